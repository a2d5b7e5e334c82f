"""Group effects in `to_pymc()` and under NUTS."""

import runpy

import numpy as np
import pytest
from pytensor.compile.mode import Mode
from scipy import stats
from support import assert_same_posterior, export_unwhitened

import bayeslsq as bl
from bayeslsq.inference.pymc.model_export import build_pymc_model
from models import group_effects
from tests.groups.dense_posterior import make_data

DATA = make_data()


def compile_outputs(model, outputs):
    return model.compile_fn(
        outputs, inputs=model.value_vars, mode=Mode("py", "fast_compile"), on_unused_input="ignore"
    )


def test_log_density_equals_the_textbook_model():
    model = bl.Model("y ~ x + (x | a)", DATA, group_priors={"a": bl.GroupPrior(bl.HalfNormal(2), eta=3)})
    textbook = group_effects.build_model(DATA.x.to_numpy(), DATA.y.to_numpy(), DATA.a.to_numpy(), 2, 3)
    models = (textbook, export_unwhitened(model), build_pymc_model(model.problem, by_rows=False))
    reference, *functions = (compile_outputs(each, each.logp()) for each in models)
    differences = []
    for p in np.random.default_rng(0).normal(size=(4, 14)):
        shared = {"intercept": p[0], "beta": p[1:2], "sigma_log__": p[2]}
        expected = reference(
            shared | {"sd_log__": p[3:5], "fraction_logodds__": p[5], "z": p[6:].reshape(2, 4)}
        )
        point = {
            "group_scale_0_log__": p[3],
            "group_scale_1_log__": p[4],
            "group_partial_0_logodds__": p[5:6],
        }
        differences.append(
            [function(shared | point | {"group_z": p[6:]}) - expected for function in functions]
        )
    assert np.ptp(differences, axis=0).max() < 1e-9


@pytest.mark.slow
def test_reported_variables_give_the_likelihood_of_crossed_weighted_rows():
    model = bl.Model("y ~ x + (x + z | a) + (1 | b)", DATA, weights="w")
    exported, reduced = export_unwhitened(model), build_pymc_model(model.problem, by_rows=False)
    names = ["group_sd", "group_corr", "group_effect"]
    outputs = [*exported.replace_rvs_by_values([exported[name] for name in names]), exported.observedlogp]
    function = compile_outputs(exported, [*outputs, exported.logp()])
    reduced_density, rng, differences = compile_outputs(reduced, reduced.logp()), np.random.default_rng(0), []
    shapes = {"beta": 1, "group_partial_0_logodds__": 3}
    for _ in range(2):
        point = {value.name: rng.normal(size=shapes.get(value.name, ())) for value in exported.value_vars}
        # With one standard normal per level, the effects are a root of their covariance.
        point["group_z"] = np.append(np.eye(3, 4), rng.normal(size=3))
        sd, corr, effects, log_likelihood, log_density = function(point)
        root = effects[:12].reshape(3, 4)
        assert sd[:3] == pytest.approx(np.linalg.norm(root, axis=1))
        assert corr == pytest.approx((root @ root.T / np.outer(sd[:3], sd[:3]))[np.triu_indices(3, 1)])
        a, x = root[:, DATA.a], DATA.x
        mean = point["intercept"] + point["beta"] * x + a[0] + a[1] * x + a[2] * DATA.z + effects[12:][DATA.b]
        scale = np.exp(point["sigma_log__"]) / np.sqrt(DATA.w)
        assert log_likelihood == pytest.approx(stats.norm.logpdf(DATA.y, mean, scale).sum())
        differences.append(reduced_density(point) - log_density)
    assert differences[0] == pytest.approx(differences[1])
    assert exported.coords["group_pair"] == ("1, x|a", "1, z|a", "x, z|a")


def make_larger_data():
    rng = np.random.default_rng(1)
    data = make_data(240).assign(a=rng.integers(12, size=240), b=rng.integers(9, size=240))
    effects = rng.normal(size=(3, 12))
    fit = 3 * effects[0, data.a] + effects[1, data.a] * data.x + 0.3 * effects[2, data.b]
    return data.assign(y=100 + 2 * data.x + fit + rng.standard_t(4, 240))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z + (x + z | a)", {"weights": "w"}),
        ("y ~ x + z + (x | a) + (1 | b)", {"prior": bl.Normal(), "noise": "laplace", "weights": "w"}),
    ],
)
def test_nuts_agrees_with_the_sweeps(formula, options):
    model = bl.Model(formula, make_larger_data(), **options)
    assert_same_posterior(model.sample(random_seed=1, method="nuts"), model.sample(random_seed=1))


@pytest.mark.slow
def test_bounds_run_on_nuts_and_truncate_the_posterior():
    formula, data = "y ~ x + z + (1 | a)", make_larger_data()
    bounded = bl.Model(formula, data, term_priors={"z": bl.Flat(lower=0)}).sample(random_seed=1)
    free = bl.Model(formula, data).sample(10_000, random_seed=1).posterior
    retained = np.flatnonzero(free.beta.sel(term="z").values.ravel() > 0)[:4000].reshape(4, -1)
    truncated = {
        name: (values.dims, values.values.reshape(-1, *values.shape[2:])[retained])
        for name, values in free.data_vars.items()
    }
    assert bounded.attrs["method"] == "nuts"
    assert_same_posterior(bounded, {"posterior": type(free.to_dataset())(truncated)})


@pytest.mark.slow
def test_textbook_model_runs_as_a_script(capsys):
    runpy.run_path(group_effects.__file__, run_name="__main__")
    assert "rho" in capsys.readouterr().out
