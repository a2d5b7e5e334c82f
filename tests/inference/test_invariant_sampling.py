"""Every sampler and result under an invariant prior, against a fit to latent columns built from the rows."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from problem.test_invariant_priors import simulate_frame
from scipy import stats
from support import assert_same_posterior

import bayeslsq as bl
from bayeslsq.analysis.geometry import SlopePlane
from bayeslsq.inference.mode.posterior_mode import find_mode

FORMULA = "y ~ g + z + I(z**2)"


def build_latent_columns(data, column_count):
    """Return the latent columns of `FORMULA`, with a total variance of `column_count` in the indicators."""
    indicators = pd.get_dummies(data.g).to_numpy(float, copy=True)
    square = data.z**2 - np.polyval(np.polyfit(data.z, data.z**2, 1), data.z)
    indicators /= np.sqrt(indicators.var(axis=0).sum() / column_count)
    return np.column_stack([indicators, data.z / data.z.std(ddof=0), square / square.std(ddof=0)])


def replace_coefficients_by_means(model, idata, rows):
    """Return a tree with the draws of the scalar parameters and of the regression line at `rows`."""
    posterior = idata["posterior"].to_dataset().drop_vars(["intercept", "beta"])
    return xr.DataTree.from_dict(
        {"posterior": posterior.assign(mean=model.predict_draws(idata, rows, "mean"))}
    )


@pytest.mark.parametrize(
    ("family", "tau", "options", "method"),
    [
        (bl.Normal, bl.HalfCauchy(0.2), {}, "exact"),
        (bl.Normal, 0.1, {"cov": bl.AR1()}, "exact"),
        (bl.Laplace, bl.HalfCauchy(0.2), {}, "gibbs"),
        (bl.Laplace, bl.HalfCauchy(0.2), {"noise": "laplace"}, "gibbs"),
        (bl.Laplace, bl.HalfCauchy(0.2), {"cov": bl.AR1()}, "gibbs"),
    ],
    ids=str,
)
def test_draws_match_a_fit_to_the_latent_columns(family, tau, options, method):
    data = simulate_frame(60).assign(z=lambda frame: frame.z + 100)
    X = build_latent_columns(data, 3 if family is bl.Normal else 4)
    model = bl.Model(FORMULA, data, prior=family(tau=tau, standardize="invariant"), **options)
    idata = model.sample(random_seed=0, method=method)
    if "cov" in options and family is bl.Laplace:
        X = np.column_stack(
            [X[:, :3], X[:, 3] + 1e-3 * np.cos(np.arange(60)), X[:, 4:]]
        )  # full rank, for Gibbs
    reference = bl.Model(X, data.y, prior=family(tau=tau), **options)
    assert_same_posterior(
        replace_coefficients_by_means(model, idata, data[:8]),
        replace_coefficients_by_means(reference, reference.sample(random_seed=1), X[:8]),
    )


@pytest.mark.parametrize(
    ("formula", "row_count", "options"),
    [
        ("y ~ g * many", 30, {"prior": bl.Normal(), "noise": "laplace"}),
        ("y ~ g * h * x + many * z", 40, {"prior": bl.Laplace()}),
    ],
)
def test_wide_data_with_empty_cells_converge(formula, row_count, options):
    posterior = bl.Model(formula, simulate_frame()[:row_count], **options).sample(random_seed=0)["posterior"]
    assert az.rhat(posterior["sigma"].values) < 1.01
    assert 0.5 < posterior["sigma"].median() < 2  # the noise has sd 1


@pytest.mark.parametrize("formula", ["y ~ g * x + many", "y ~ 0 + h + z + I(z**2)"])
def test_compare_verifies_the_modes(formula):
    data = simulate_frame().assign(z=lambda frame: frame.z + 2000)
    priors = {"normal": bl.Normal(), "laplace": bl.Laplace()}
    comparison = bl.compare(formula, data, priors=priors, verify=True, random_seed=0)
    assert comparison.summary["verified"].tolist() == [True, True]
    assert comparison.summary["standardised"].tolist() == ["invariant"] * 2
    assert "(invariant)" in str(comparison)


@pytest.mark.parametrize(("prior", "estimator"), [(bl.Normal(), bl.ridge), (bl.Laplace(), bl.lasso)])
def test_mode_and_path_equal_the_invariant_estimator(prior, estimator):
    data = simulate_frame()
    model = bl.Model(FORMULA, data, prior=prior)
    idata = model.sample(random_seed=0)
    mode = model.mode(idata)
    expected = estimator(FORMULA, data, alpha=mode.alpha, standardize="invariant").coef
    np.testing.assert_allclose(mode.coef, expected, atol=1e-9)
    path = bl.prior_path(model, idata, alphas=[mode.alpha], random_seed=0)
    np.testing.assert_allclose(path.table["mode"], expected, atol=1e-9)
    assert path.axis_label.endswith("on invariant columns")


def test_exact_loo_and_predictions_match_the_latent_columns():
    data = simulate_frame(40)
    X, prior = build_latent_columns(data, 3), bl.Normal(tau=0.2, standardize="invariant")
    reference = bl.Model(X, data.y, prior=bl.Normal(tau=0.2))
    expected = reference.sample(10, random_seed=0)
    for formula in (FORMULA, f"{FORMULA} - 1"):
        model = bl.Model(formula, data, prior=prior)
        idata = model.sample(10, random_seed=0)
        np.testing.assert_allclose(model.loo(idata).elpd_i, reference.loo(expected).elpd_i)
        np.testing.assert_allclose(model.predict(idata, data), reference.predict(expected, X))


def test_loo_of_influential_rows_uses_the_saved_latent_values(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": np.arange(30) % 20, "y": rng.normal(0, 3, 20)[np.arange(30) % 20] + rng.normal(size=30)}
    )
    X = pd.get_dummies(data.g).to_numpy(float, copy=True)
    X /= np.sqrt(X.var(axis=0).mean())
    model = bl.Model("y ~ C(g)", data, prior=bl.Laplace(tau=0.5, standardize="invariant"), sigma=1)
    model.sample(random_seed=0).to_netcdf(tmp_path / "draws.nc")
    idata, reference = (
        xr.load_datatree(tmp_path / "draws.nc"),
        bl.Model(X, data.y, prior=bl.Laplace(tau=0.5), sigma=1),
    )
    with warnings.catch_warnings(action="ignore", category=bl.BayeslsqWarning):
        actual, expected = model.loo(idata), reference.loo(reference.sample(random_seed=1))
    assert actual.n_samples == expected.n_samples == 1000
    assert actual.elpd == pytest.approx(expected.elpd, abs=1)
    with pytest.warns(bl.BayeslsqWarning, match="Pareto k"):
        assert model.loo(idata.drop_nodes("latent_posterior")).n_samples == 4000


@pytest.mark.parametrize("prior", [bl.Normal(), bl.Laplace()], ids=str)
def test_log_prior_matches_the_pymc_model(prior):
    model = bl.Model(FORMULA, simulate_frame(), prior=prior, sigma=bl.HalfNormal(2))
    idata = model.add_groups(model.sample(random_seed=0).isel(draw=[0, 500]), "log_prior")
    exported, draw = model.to_pymc(), idata["posterior"].to_dataset().isel(chain=0, draw=1)
    density = idata["log_prior"]["beta_latent"].isel(chain=0, draw=1).values
    if "latent_posterior" in idata.children:
        latent = idata["latent_posterior"]["beta_latent"].sel(chain=0, draw=draw["draw"]).values
    else:
        latent = np.linalg.solve(model.problem.basis.build_matrix()[1:, 1:], draw["beta"].values)
    fixed = pm.do(exported, {"sigma": float(draw["sigma"]), "tau": float(draw["tau"])})
    np.testing.assert_allclose(pm.logp(fixed["beta_latent"], latent).eval(mode="FAST_COMPILE"), density)
    beta = exported["beta"].eval({exported["beta_latent"]: latent}, mode="FAST_COMPILE")
    np.testing.assert_allclose(beta, draw["beta"])


def test_log_prior_without_the_latent_group_raises():
    model = bl.Model(FORMULA, simulate_frame(), prior=bl.Laplace())
    with pytest.raises(bl.BayeslsqError, match="latent_posterior"):
        model.add_groups(model.sample(random_seed=0).drop_nodes("latent_posterior"), "log_prior")


def test_prior_draws_treat_the_reference_level_like_any_other():
    data = simulate_frame()
    model = bl.Model("y ~ g", data, prior=bl.Normal(scale=2, standardize="invariant"))
    beta = model.add_groups(model.sample(random_seed=0), "prior")["prior"]["beta"].values.reshape(-1, 3)
    level_sd = 2 * np.sqrt(3 / pd.get_dummies(data.g).to_numpy(float).var(axis=0).sum())
    for difference in (beta[:, 0], beta[:, 2] - beta[:, 1]):
        assert stats.kstest(difference, stats.norm(scale=np.sqrt(2) * level_sd).cdf).pvalue > 0.001


def test_pymc_finds_the_mode_when_the_penalty_is_tiny_beside_the_signal():
    data = simulate_frame(300)
    data["y"] = data.u + 1000 * ((data.g == "a") + data.x + 2.0 * ((data.h == "q") & (data.g == "b")))
    model = bl.Model("y ~ g * h + x", data, prior=bl.Laplace(tau=300.0, standardize="invariant"), sigma=1)
    np.testing.assert_allclose(model.mode(method="pymc").coef, model.mode().coef, atol=1e-7)


@pytest.mark.parametrize("noise", ["normal", "laplace"])
def test_uniqueness_refers_to_the_coefficients(noise):
    # With four distinct effects, any shift between the middle two minimizes the penalty.
    data = simulate_frame(151).assign(y=lambda frame: frame.u + 5 * frame.g.map(ord) + frame.x, zero=0.0)
    options = {"prior": bl.Laplace(alpha=0.0123, standardize="invariant"), "noise": noise}
    assert bl.Model("y ~ g + x + zero", data, weights="w", **options).mode().unique
    assert not bl.Model("y ~ g + x + zero", data.assign(zero=data.x), weights="w", **options).mode().unique


@pytest.mark.parametrize("family", [bl.Normal, bl.Laplace])
def test_contours_of_two_levels_are_tangent_at_the_mode(family):
    problem = bl.Model(FORMULA, simulate_frame(), prior=family(tau=0.1, standardize="invariant")).problem
    plane = SlopePlane(problem, find_mode(problem), [1, 5])
    points = plane.mode + 1e-3 * np.vstack([np.zeros(2), np.random.default_rng(0).normal(size=(50, 2))])
    likelihood = plane.compute_negative_log_likelihood(points)
    assert likelihood.argmin() != 0
    assert (likelihood + plane.compute_negative_log_prior(points)).argmin() == 0
