"""Posterior modes against the classical estimators, brute force, and the PyMC route."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import toeplitz
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge
from support import DIABETES_FORMULA, FOUR_ROWS, add_intercept, get_scalar_draws, simulate_regression

import bayeslsq as bl


def get_all_coefficients(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


def test_worked_examples():
    mode = bl.Model("y ~ x", FOUR_ROWS, prior=bl.Laplace(scale=0.5), sigma=1).mode()
    assert (mode.coef["x"], mode.alpha) == pytest.approx((1.5, 0.5))
    model = bl.Model("y ~ x", FOUR_ROWS, prior=bl.Laplace(scale=0.1), sigma=1)
    assert model.mode().coef["x"] == 0
    assert model.sample(random_seed=1)["posterior"]["beta"].mean() > 0.1
    mode = bl.Model("y ~ x", FOUR_ROWS, prior=bl.Normal(alpha=1)).mode()
    assert (mode.coef["x"], mode.penalty("statsmodels")) == pytest.approx((1.6, 0.25))
    assert bl.Model("y ~ x", FOUR_ROWS).mode().sigma ** 2 == pytest.approx(4 / 5)


@pytest.mark.parametrize("method", ["exact", "pymc"])
def test_global_mode_of_a_bimodal_posterior(method):
    x = np.repeat([-1.0, 1.0], 5)
    model = bl.Model(x, 5 * x + np.tile([0.1, -0.1], 5), prior=bl.Laplace(scale=0.2))
    assert model.mode(method=method).coef["x0"] == pytest.approx(4.976, abs=5e-4)
    assert model.with_prior(bl.Laplace(scale=0.1)).mode(method=method).coef["x0"] == 0


@given(
    st.sampled_from([bl.Normal, bl.Laplace]),
    st.sampled_from(["normal", "laplace"]),
    st.sampled_from(["scale", "tau"]),
    st.floats(-1.5, 0.5),
    st.floats(-2, 0),
    st.sampled_from([None, bl.Flat(), bl.HalfCauchy(0.1)]),
)
def test_mode_dominates_a_grid_search(family, noise, scale_argument, log_scale, log_noise, sigma_prior):
    rng = np.random.default_rng(0)
    x = rng.normal(size=9)
    y, scale = 5 * x + 10**log_noise * rng.normal(size=9), 10**log_scale

    def compute_log_density(slope, sigma):
        z, prior_scale = (y - slope[..., None] * x), scale * (sigma if scale_argument == "tau" else 1)
        data_loss = (
            np.abs(z).sum(axis=-1) / sigma if noise == "laplace" else (z**2).sum(axis=-1) / sigma**2 / 2
        )
        penalty = np.abs(slope / prior_scale) if family is bl.Laplace else (slope / prior_scale) ** 2 / 2
        sigma_penalty = {None: np.log(sigma), bl.Flat(): 0}.get(sigma_prior, np.log1p((sigma / 0.1) ** 2))
        return -9 * np.log(sigma) - data_loss - np.log(prior_scale) - penalty - sigma_penalty

    mode = bl.Model(
        x, y, intercept=False, prior=family(**{scale_argument: scale}), noise=noise, sigma=sigma_prior
    ).mode()
    grid_maximum = compute_log_density(np.linspace(0, 6, 6001)[:, None], np.geomspace(1e-3, 30, 300)).max()
    assert compute_log_density(mode.coef.values, mode.sigma)[0] >= grid_maximum - 1e-9


def build_equivalent_estimator(prior, mode):
    if isinstance(prior, bl.Normal):
        return Ridge(mode.alpha, tol=1e-14)
    return Lasso(mode.alpha, tol=1e-14, max_iter=10**6)


FIXED_PRIORS = [
    (bl.Normal(alpha=50), lambda sigma, n: 50),
    (bl.Normal(scale=3), lambda sigma, n: sigma**2 / 9),
    (bl.Normal(tau=0.1), lambda sigma, n: 100),
    (bl.Laplace(alpha=5), lambda sigma, n: 5),
    (bl.Laplace(scale=2), lambda sigma, n: sigma**2 / (n * 2)),
    (bl.Laplace(tau=0.02), lambda sigma, n: sigma / (n * 0.02)),
]


@pytest.mark.parametrize(("prior", "alpha"), FIXED_PRIORS, ids=[str(prior) for prior, _ in FIXED_PRIORS])
def test_modes_on_raw_diabetes_are_ridge_and_the_lasso(prior, alpha):
    data = bl.load_example("diabetes")
    mode = bl.Model(DIABETES_FORMULA, data, prior=prior).mode()
    assert mode.alpha == pytest.approx(alpha(mode.sigma, 442), rel=1e-12)
    expected = build_equivalent_estimator(prior, mode).fit(data.iloc[:, 1:], data.progression)
    assert mode.coef.values == pytest.approx(get_all_coefficients(expected), rel=1e-8, abs=0)


def assert_pymc_agrees(model):
    idata = model.sample(random_seed=1)
    expected, actual = model.mode(idata), model.mode(idata, method="pymc")
    sd = np.array([values.std() for values in get_scalar_draws(idata).values()])[: len(expected.coef)]
    assert np.abs((actual.coef - expected.coef) / sd).max() < 1e-5
    assert ((actual.coef == 0) == (expected.coef == 0)).all()
    assert actual.sigma == pytest.approx(expected.sigma, rel=1e-6)


@pytest.mark.parametrize(
    "prior", [bl.Flat(), bl.Normal(), bl.Laplace(), *(prior for prior, _ in FIXED_PRIORS)], ids=str
)
def test_pymc_finds_the_same_mode_on_raw_diabetes(prior):
    assert_pymc_agrees(bl.Model(DIABETES_FORMULA, bl.load_example("diabetes"), prior=prior))


TERM_PRIORS = {"Intercept": bl.Normal(scale=20, mu=5), "x0": bl.Flat(), "x3": bl.Normal(scale=2, mu=-3)}


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((20, 60), {"prior": bl.Laplace()}),
        ((20, 60), {"prior": bl.Normal(alpha=2), "term_priors": TERM_PRIORS}),
        ((20, 60), {"prior": bl.Laplace(scale=2), "sigma": bl.InverseGamma(3, 200)}),
        ((40, 8), {"prior": bl.Laplace(alpha=2), "term_priors": TERM_PRIORS, "sigma": bl.HalfCauchy(3)}),
        ((40, 8), {"prior": bl.Normal(scale=2, mu=1), "term_priors": TERM_PRIORS, "intercept": True}),
        ((40, 8), {"term_priors": TERM_PRIORS, "sigma": bl.HalfNormal(3)}),
        ((40, 8), {"prior": bl.Laplace(tau=0.1), "cov": bl.AR1(0.7), "intercept": False}),
        (
            (40, 8),
            {"prior": bl.Laplace(alpha=1), "weights": np.arange(40.0), "frequencies": np.arange(40) % 3},
        ),
        ((30_000, 8), {"prior": bl.Laplace(alpha=1)}),
    ],
)
def test_pymc_finds_the_same_mode_on_simulated_data(shape, arguments):
    assert_pymc_agrees(bl.Model(*simulate_regression(*shape, sigma=10), **arguments))


@pytest.mark.parametrize("prior", [bl.Flat(), bl.Laplace()], ids=str)
def test_pymc_finds_the_same_mode_on_ill_conditioned_columns(prior):
    X, y = simulate_regression(60, 4)
    year = np.round(2000 + 5 * X[:, 0])
    assert_pymc_agrees(
        bl.Model(np.column_stack([year, year**2, X[:, 1:] * [1e12, 1e-12, 1] + [0, 0, 1e6]]), y, prior=prior)
    )


def test_maximum_likelihood_equals_ols():
    data = bl.load_example("diabetes")
    expected = sm.OLS(data.progression, sm.add_constant(data.iloc[:, 1:])).fit()
    for method in ("exact", "pymc"):
        actual = bl.Model(DIABETES_FORMULA, data, sigma=bl.Flat()).mode(method=method)
        assert actual.coef.values == pytest.approx(expected.params.values, rel=1e-8)
        assert (actual.sigma**2, actual.loglik) == pytest.approx((expected.ssr / 442, expected.llf), rel=1e-8)


def test_flat_modes_under_every_known_covariance():
    X, y = simulate_regression(30, 3)
    weights, ar1 = np.linspace(1, 5, 30), toeplitz(0.6 ** np.arange(30))
    for options, cov in (
        ({"weights": weights}, 1 / weights),
        ({"cov": ar1}, ar1),
        ({"cov": bl.AR1(0.6)}, ar1),
    ):
        expected = sm.GLS(y, add_intercept(X), cov).fit().params
        for fit in (bl.Model(X, y, **options).mode(), bl.mle(X, y, **options), bl.ols(X, y, **options)):
            assert fit.coef.values == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("shape", [(41, 6), (15, 70)])
def test_modes_under_laplace_noise_are_quantile_regression(shape):
    X, y = simulate_regression(*shape, sigma=10)
    weights = np.random.default_rng(1).uniform(0.5, 3, len(y))
    priors = [bl.Laplace(alpha=0.05), bl.Laplace(tau=0.2), bl.Laplace(scale=2)] + [bl.Flat()] * (
        shape[1] < 10
    )
    for prior in priors:
        mode = bl.Model(
            X, y, prior=prior, noise="laplace", weights=weights, sigma=bl.InverseGamma(2, 200)
        ).mode()
        expected = QuantileRegressor(alpha=getattr(prior, "alpha", 0) or mode.alpha or 0).fit(X, y, weights)
        assert mode.coef.values == pytest.approx(get_all_coefficients(expected), rel=1e-7, abs=0)


def test_term_prior_covers_a_factor_and_has_no_equivalent_estimator():
    X, y = simulate_regression(60, 2)
    data = pd.DataFrame({"y": y, "x": X[:, 0], "g": list("abc") * 20})
    mode = bl.Model("y ~ x + g", data, prior=bl.Laplace(alpha=100), term_priors={"g": bl.Flat()}).mode()
    assert mode.coef["x"] == 0
    assert mode.coef.drop("x").to_dict() == pytest.approx(bl.ols("y ~ g", data).coef.to_dict())
    assert "no standard twin" in str(mode)


@pytest.mark.parametrize("family", [bl.Normal, bl.Laplace])
def test_an_exact_fit_with_a_term_prior(family):
    term_priors = {"Intercept": bl.Normal(scale=10)}
    assert_pymc_agrees(bl.Model([-1.0, 1.0], [8.0, 12.0], prior=family(tau=1), term_priors=term_priors))
