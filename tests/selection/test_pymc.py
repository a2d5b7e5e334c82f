"""The exported PyMC models have the densities of the textbook models in models/."""

import numpy as np
import pytest
from pytensor.compile.mode import Mode
from scipy import special
from support import export_unwhitened, simulate_regression

import bayeslsq as bl
from models import g_prior, spike_slab

X, y = simulate_regression(12, 3, sigma=7)
SUBSETS = np.arange(8)[:, None] >> np.arange(3) & 1


def compile_density(model, *names):
    outputs = [model.logp(jacobian=False), *model.replace_rvs_by_values([model[name] for name in names])]
    return model.compile_fn(
        outputs, inputs=model.value_vars, mode=Mode("py", "fast_compile"), on_unused_input="ignore"
    )


def test_g_prior_has_the_textbook_density():
    actual = compile_density(export_unwhitened(bl.Model(X, y, prior=bl.GPrior(g=5))), "beta")
    expected, differences = compile_density(g_prior.build_model(X, y, 5)), []
    for point in np.random.default_rng(0).normal(size=(4, 5)):
        shared = {"intercept": point[0], "sigma_log__": 2 + point[4] / 4}
        log_density, beta = actual(shared | {"beta_latent": 9 * point[1:4]})
        differences.append(log_density - expected(shared | {"beta": beta})[0])
    assert np.ptp(differences) < 1e-9


def test_spike_slab_has_the_textbook_density():
    model = bl.Model(X, y, prior=bl.SpikeSlab(bl.Normal(tau=1.0), 0.3)).to_pymc()
    actual, differences = compile_density(model, "intercept", "beta"), []
    expected, rng = compile_density(spike_slab.build_model(X, y, 1.0, 0.3)), np.random.default_rng(0)
    for subset in SUBSETS:
        point = {
            "indicator": subset,
            "sigma_log__": rng.normal(2, 0.3),
            "z": np.append(rng.normal(), subset * rng.normal(size=3)),
        }
        log_density, intercept, beta = actual(point)
        # The coefficients are linear in z. An excluded slab's value is sigma * z.
        steps = [
            np.hstack(actual(point | {"z": point["z"] + step})[1:]) - [intercept, *beta] for step in np.eye(4)
        ]
        jacobian = np.array(steps) + np.diag(np.append(0, 1 - subset)) * np.exp(point["sigma_log__"])
        values = {
            "included": subset,
            "sigma_log__": point["sigma_log__"],
            "intercept": intercept,
            "slab": beta,
        }
        differences.append(log_density - np.linalg.slogdet(jacobian)[1] - expected(values)[0])
    assert np.ptp(differences) < 1e-8


@pytest.mark.parametrize("slab", [bl.Normal(tau=0.5), bl.GPrior(g=12)])
def test_indicators_have_their_marginal_posterior_at_any_z(slab):
    model = bl.Model(X, y, prior=bl.SpikeSlab(slab, 0.3), sigma=7.0, term_priors={"x1": bl.Flat()})
    density, expected = (
        compile_density(model.to_pymc()),
        model.compute_inclusion_probabilities(model.sample(10)),
    )
    for z in np.random.default_rng(0).normal(size=(2, 4)):
        probabilities = special.softmax([density({"indicator": row, "z": z})[0] for row in SUBSETS[:4, :2]])
        assert probabilities @ SUBSETS[:4, :2] == pytest.approx(expected[["x0", "x2"]].values, abs=1e-9)
