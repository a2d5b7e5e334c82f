"""ArviZ accepts the returned DataTree without conversion."""

from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.linalg import toeplitz
from support import FOUR_ROWS, assert_mean, simulate_regression

import bayeslsq as bl

X, y = simulate_regression(40, 3, sigma=5)
DATA = pd.DataFrame(X, columns=["km/h", "âge réel", "x"]).assign(y=y)
PROPER_PRIORS = {"sigma": bl.InverseGamma(3, 50), "term_priors": {"Intercept": bl.Normal(scale=30, mu=2)}}
MODELS = {
    "flat": {},
    "normal": {"prior": bl.Normal()},
    "laplace": {"prior": bl.Laplace(tau=bl.HalfNormal(1)), **PROPER_PRIORS},
    "laplace noise": {"prior": bl.Normal(scale=9), "noise": "laplace"},
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def fit_model(name):
    model = bl.Model("y ~ .", DATA, **MODELS[name])
    return model, model.sample(random_seed=1)


@pytest.mark.parametrize("method", ["exact", "gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_every_method_returns_a_tree_that_plots_and_saves(method, tmp_path):
    model = bl.Model("y ~ .", DATA, prior=bl.Normal())
    idata = model.sample(random_seed=1, method=method)
    assert az.summary(idata).index.tolist() == [
        "intercept",
        "beta[km/h]",
        "beta[âge réel]",
        "beta[x]",
        "sigma",
        "tau",
    ]
    for plot in (az.plot_forest, az.plot_trace_dist):
        assert plot(idata).viz["figure"].item().axes
    idata.to_netcdf(tmp_path / "draws.nc")
    with xr.open_datatree(tmp_path / "draws.nc") as saved:
        assert saved.load().identical(idata)
    assert (saved.attrs["method"], saved.attrs["seed"], saved.attrs["model"]) == (method, 1, str(model))
    assert model.predict(saved, DATA).equals(model.predict(idata, DATA))


def test_a_posterior_saved_in_layout_1_still_opens():
    model = bl.Model("y ~ x", FOUR_ROWS, prior=bl.Normal(tau=bl.HalfCauchy(1)), sigma=bl.InverseGamma(2, 2))
    with xr.open_datatree(Path(__file__).with_name("layout_1.nc")) as saved:
        saved.load()
    assert saved.attrs["layout_version"] == 1
    assert model.mode(saved).alpha == pytest.approx(float(saved["posterior"]["tau"].median()) ** -2)
    assert len(model.add_groups(saved).children) == 8


@pytest.mark.parametrize("name", MODELS)
def test_posterior_predictive_checks(name):
    model, idata = fit_model(name)
    extended = model.add_groups(idata)
    assert list(idata.children) == ["posterior"]
    assert az.loo(extended).elpd == pytest.approx(model.loo(idata).elpd, abs=0.5)
    for collection in (
        az.plot_ppc_dist(extended),
        az.plot_loo_pit(extended),
        az.plot_pair(extended, var_names=["beta"]),
    ):
        assert collection.viz["figure"].item().axes


def test_compare_accepts_exact_results_psis_results_and_trees():
    fits = {name: fit_model(name) for name in MODELS}
    loo_results = {name: model.loo(idata) for name, (model, idata) in fits.items()}
    expected = {name: result.elpd for name, result in loo_results.items()}
    loo_results["laplace"] = fits["laplace"][0].add_groups(fits["laplace"][1], "log_likelihood")
    assert az.compare(loo_results, round_to="none")["elpd"].to_dict() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("name", "proper_variables"),
    [
        ("normal", {"beta", "tau"}),
        ("laplace", {"intercept", "beta", "sigma", "tau"}),
        ("laplace noise", {"beta"}),
    ],
)
def test_prior_checks(name, proper_variables):
    model, idata = fit_model(name)
    extended = model.add_groups(idata)
    assert set(extended["prior"].data_vars) == proper_variables
    assert az.plot_prior_posterior(extended, var_names=list(proper_variables)).viz["figure"].item().axes
    assert np.isfinite(az.psense_summary(extended, var_names="~mu")[["prior", "likelihood"]]).all(axis=None)


def test_prior_groups_follow_the_prior_distribution():
    model, idata = fit_model("laplace")
    extended = model.add_groups(idata, "prior", "log_prior")
    prior, draw = extended["prior"], extended["posterior"].isel(chain=0, draw=0)
    assert_mean(prior["sigma"].values ** -2.0, 3 / 50)
    assert_mean(prior["intercept"].values, 2)
    assert_mean(np.abs(prior["beta"][..., 0] / prior["sigma"] / prior["tau"]).values, 1)
    sigma, tau = float(draw["sigma"]), float(draw["tau"])
    actual = extended["log_prior"].isel(chain=0, draw=0)
    assert actual["beta"].values == pytest.approx(stats.laplace.logpdf(draw["beta"], 0, sigma * tau))
    assert float(actual["sigma"]) == pytest.approx(
        np.log(stats.gamma.pdf(sigma**-2, 3, scale=1 / 50) * 2 / sigma**3)
    )


@pytest.mark.parametrize("cov", [bl.AR1(0.7), toeplitz(0.7 ** np.arange(40))], ids=["AR1", "dense"])
def test_replicates_have_the_errors_covariance(cov):
    model = bl.Model(X, y, cov=cov, sigma=3, weights=np.where(np.arange(40) == 1, 0, 4.0))
    extended = model.add_groups(model.sample(random_seed=1), "posterior_predictive")
    mean = (
        extended["posterior"]["intercept"].values[..., None]
        + extended["posterior"]["beta"].values @ X[[0, 2]].T
    )
    errors = extended["posterior_predictive"]["y"].values[..., :2] - mean
    assert_mean(errors[..., 1] ** 2, 9 / 4)
    assert_mean(errors.prod(axis=-1), 9 / 4 * 0.49)


def test_oversized_or_undefined_groups_raise():
    model = bl.Model(*simulate_regression(100_000, 1))
    with pytest.raises(bl.LimitError, match=r"3.2 GB.*model.loo\(\)"):
        model.add_groups(model.sample())
    with pytest.raises(bl.BayeslsqError, match="no prior group"):
        model.add_groups(model.sample(), "prior")
