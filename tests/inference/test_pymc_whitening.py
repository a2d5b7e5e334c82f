"""`to_pymc()` has a nearly isotropic posterior in its value variables, and an unchanged density."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.compile.mode import Mode
from support import assert_same_posterior

import bayeslsq as bl
from bayeslsq.inference.pymc.model_export import build_pymc_model

PYTHON_MODE = Mode("py", "fast_compile")
FORMULA = "y ~ year * dose + I(year**2)"
CASES = {
    "flat": (FORMULA, {}),
    "learned scale": (FORMULA, {"prior": bl.Normal()}),
    "proper intercept": ("y ~ year + dose", {"term_priors": {"Intercept": bl.Normal(scale=2000)}}),
    "bounded intercept": ("y ~ year + dose", {"term_priors": {"Intercept": bl.Flat(upper=0)}}),
    "bounded slope": ("y ~ year + dose", {"term_priors": {"dose": bl.Flat(lower=0)}}),
    "no intercept": ("y ~ 0 + site + year", {}),
    "horseshoe": ("y ~ year + dose + site", {"term_priors": {"site": bl.Horseshoe()}}),
    "ar1": ("y ~ year + dose", {"cov": bl.AR1()}),
    "laplace noise": (FORMULA, {"noise": "laplace"}),
}


def build_model(name):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"year": rng.uniform(1990, 2020, 80), "dose": rng.normal(100, 2, 80), "site": list("abcd") * 20}
    )
    frame["y"] = 0.3 * (frame["year"] - 2000) + frame["dose"] + rng.normal(size=80)
    formula, options = CASES[name]
    return bl.Model(formula, frame, **options)


def compile_density(model, jacobian):
    """Return a function of a point that gives the log density and the free variables."""
    outputs = [model.logp(jacobian=jacobian), *model.replace_rvs_by_values(model.free_RVs)]
    return model.compile_fn(outputs, inputs=model.value_vars, mode=PYTHON_MODE, on_unused_input="ignore")


@pytest.mark.parametrize("name", ["flat", "proper intercept", "no intercept"])
def test_conditional_posterior_is_standard_normal(name):
    model = build_model(name)
    exported, log_sigma = model.to_pymc(), np.log(model.mode().sigma)
    evaluate = compile_density(exported, jacobian=True)
    slope_count, log_densities = len(exported.coords["term"]), []
    for z in np.random.default_rng(0).normal(size=(20, slope_count + 1)) * np.linspace(0, 1, 20)[:, None]:
        point = {"sigma_log__": log_sigma, "beta_whitened__": z[1:]}
        if "intercept" in exported.named_vars:
            point["intercept_whitened__"] = z[0]
        log_densities.append(evaluate(point)[0] + (z[1:] @ z[1:] + (len(point) == 3) * z[0] ** 2) / 2)
    # The pilot sigma differs from the mode's by about 1%.
    assert np.ptp(log_densities) < 0.15


@pytest.mark.parametrize("name", ["learned scale", "proper intercept", "bounded intercept", "bounded slope"])
def test_density_of_the_coefficients_is_unchanged(name):
    model = build_model(name)
    whitened = model.to_pymc()
    reference = build_pymc_model(model.problem, by_rows=True, transforms_bounds=False)
    evaluate, evaluate_reference = (
        compile_density(pymc_model, False) for pymc_model in (whitened, reference)
    )
    rng = np.random.default_rng(0)
    point = {
        whitened.rvs_to_values[rv].name: rng.normal(
            size=(len(model.problem.basis.build_matrix().T) - 1,) * rv.ndim
        )
        for rv in whitened.free_RVs
    }
    actual, *values = evaluate(point)
    coefficients = {rv.name: value for rv, value in zip(whitened.free_RVs, values, strict=True)}
    expected = evaluate_reference(
        {value.name: (point | coefficients)[value.name] for value in reference.value_vars}
    )
    assert np.isfinite(actual)
    assert actual == pytest.approx(expected[0], rel=1e-9)


@pytest.mark.slow
def test_pymc_samples_the_prior_of_the_intercept():
    options = {"prior": bl.Normal(scale=3), "term_priors": {"Intercept": bl.Normal(scale=5)}, "sigma": 1.0}
    exported = bl.Model(np.arange(100.0, 110)[:, None], np.arange(10.0), **options).to_pymc()
    prior = pm.sample_prior_predictive(2000, model=exported, random_seed=0)["prior"]
    assert float(prior["intercept"].std()) == pytest.approx(5, rel=0.08)
    assert abs(np.corrcoef(prior["intercept"][0], prior["beta"][0, :, 0])[0, 1]) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_plain_sampling_mixes_on_uncentered_columns(name):
    model = build_model(name)
    idata = pm.sample(model=model.to_pymc(), chains=4, random_seed=1, quiet=True)
    ess, stats = az.ess(idata, var_names=["beta", "sigma"]), idata["sample_stats"]
    assert min(ess["beta"].min(), ess["sigma"]) > 800
    assert stats["n_steps"].mean() < 32
    assert stats["diverging"].mean() < 0.01
    expected = model.sample(random_seed=1)
    assert_same_posterior(
        {"posterior": idata["posterior"].to_dataset()[list(expected["posterior"].data_vars)]}, expected
    )
