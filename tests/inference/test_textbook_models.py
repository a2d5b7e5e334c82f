"""The library's log density equals that of the stand-alone models, up to a constant."""

import runpy

import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from scipy import stats
from scipy.linalg import toeplitz
from support import export_unwhitened, simulate_regression

import bayeslsq as bl
from bayeslsq.inference.pymc.model_export import build_pymc_model
from bayeslsq.problem.standard_form import build_standard_form
from models import elastic_net, flat, gls, laplace, laplace_noise, nonnegative, normal

X, y = simulate_regression(12, 3, sigma=7)
COV = toeplitz(0.6 ** np.arange(12))
WEIGHTS = np.linspace(1, 4, 12)
CASES = {
    "flat": (lambda: flat.build_model(X, y), {}),
    "normal": (lambda: normal.build_model(X, y, 2.5), {"prior": bl.Normal(alpha=2.5)}),
    "laplace": (lambda: laplace.build_model(X, y, 2.5), {"prior": bl.Laplace(alpha=2.5)}),
    "elastic net": (lambda: elastic_net.build_model(X, y, 2.5, 0.8), {"prior": bl.ElasticNet(2.5, 0.8)}),
    "dense": (lambda: gls.build_model(X, y, COV), {"cov": COV}),
    "ar1": (lambda: gls.build_model(X, y, COV), {"cov": bl.AR1(0.6)}),
    "weights": (lambda: gls.build_model(X, y, np.diag(1 / WEIGHTS)), {"weights": WEIGHTS}),
    "both": (
        lambda: gls.build_model(X, y, COV / np.outer(WEIGHTS, WEIGHTS)),
        {"cov": bl.AR1(0.6), "weights": WEIGHTS**2},
    ),
    "laplace noise": (lambda: laplace_noise.build_model(X, y), {"noise": "laplace"}),
}
POINTS = np.random.default_rng(0).normal(0, 2, size=(5, 5))


def evaluate_log_density(model, points=POINTS):
    density = model.compile_fn(model.logp(jacobian=False), mode=Mode("py", "fast_compile"))
    return np.array(
        [density({"intercept": p[0], "beta": p[1:4], "sigma_log__": 2 + p[4] / 4}) for p in points]
    )


@pytest.mark.parametrize("name", CASES)
def test_same_log_density(name):
    build_reference_model, arguments = CASES[name]
    model, expected = bl.Model(X, y, **arguments), evaluate_log_density(build_reference_model())
    standard_form = build_standard_form(model.problem)
    thetas = POINTS[:, :4].copy()
    if standard_form.offset is not None:
        thetas[:, 0] += thetas @ standard_form.offset[:-1] - standard_form.offset[-1]
    log_densities = [
        standard_form.compute_log_density(theta, {"sigma": np.exp(2 + p[4] / 4)})
        for theta, p in zip(thetas, POINTS, strict=True)
    ]
    for actual in (
        log_densities,
        evaluate_log_density(export_unwhitened(model)),
        evaluate_log_density(build_pymc_model(model.problem, by_rows=False)),
    ):
        assert np.ptp(actual - expected) < 1e-9


def test_same_log_density_within_bounds():
    densities = []
    for model in (nonnegative.build_model(X, y), export_unwhitened(bl.Model(X, y, prior=bl.Flat(lower=0)))):
        untransformed = remove_value_transforms(model, [model["beta"]])
        densities.append(evaluate_log_density(untransformed, np.vstack([np.abs(POINTS), -np.ones(5)])))
    assert np.ptp(densities[0][:-1] - densities[1][:-1]) < 1e-9
    assert densities[1][-1] == -np.inf


def test_pymc_computes_log_likelihood_from_the_draws():
    model = bl.Model(X, y, prior=bl.Laplace(tau=bl.InverseGamma(1, 1)))
    idata = model.sample(random_seed=1).isel(draw=slice(3))
    actual = pm.compute_log_likelihood(idata, model=model.to_pymc(), progressbar=False)["log_likelihood"]["y"]
    draw = idata["posterior"].isel(chain=1, draw=2)
    expected = stats.norm.logpdf(y, float(draw["intercept"]) + X @ draw["beta"].values, float(draw["sigma"]))
    assert actual.values[1, 2] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("module", [flat, normal, laplace, elastic_net, nonnegative, gls, laplace_noise])
def test_reference_model_runs_as_a_script(module, capsys):
    runpy.run_path(module.__file__, run_name="__main__")
    assert "beta[1]" in capsys.readouterr().out


@pytest.mark.parametrize("prior", [bl.Flat(), bl.Normal(scale=1), bl.Laplace(scale=1)], ids=str)
def test_exported_model_has_only_term_and_obs_dimensions(prior):
    assert set(bl.Model(X, y, prior=prior).to_pymc().coords) == {"term", "obs"}
