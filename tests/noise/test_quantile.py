"""Quantile regression against quantreg and scikit-learn, and the width of the corrected posterior."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.linear_model import QuantileRegressor
from support import add_intercept, simulate_regression

import bayeslsq as bl
from bayeslsq.solvers import row_screening

EXPECTED = json.loads((Path(__file__).parent / "expected.json").read_text())
ENGEL, FORMULA = bl.load_example("engel"), "foodexp ~ income"


def compute_check_loss(residuals, q):
    return float(residuals @ (q - (residuals < 0)))


def minimize_check_loss(X, y, q, bounds=(None, None)):
    """Return the minimum by linear programming, with `bounds` on the slopes."""
    (n, p), identity = X.shape, np.eye(len(y))
    costs = np.concatenate([np.zeros(p + 1), np.full(n, q), np.full(n, 1 - q)])
    limits = [(None, None), *[bounds] * p, *[(0, None)] * (2 * n)]
    return optimize.linprog(
        costs, A_eq=np.hstack([add_intercept(X), identity, -identity]), b_eq=y, bounds=limits
    ).fun


@pytest.mark.parametrize("q", [0.1, 0.25, 0.5, 0.75, 0.9])
def test_engel_matches_quantreg(q):
    fit, expected = pickle.loads(pickle.dumps(bl.lad(FORMULA, ENGEL, quantile=q))), EXPECTED[f"engel {q}"]
    assert fit.values == pytest.approx(expected["coef"], rel=1e-10)
    assert fit.standard_errors == pytest.approx(expected["se"], rel=1e-6)
    assert fit.loglik == pytest.approx(expected["loglik"][0])
    assert bl.Model(FORMULA, ENGEL, noise=bl.Quantile(q)).mode().values == pytest.approx(fit.values)
    assert bl.mle(FORMULA, ENGEL, noise=bl.Quantile(q)).values == pytest.approx(fit.values)


@given(st.integers(0, 10**6), st.floats(0.02, 0.98), st.booleans())
def test_check_loss_is_minimal(seed, q, is_tied):
    X, y = simulate_regression(25, 3, seed)
    X, y = (X.round(), y.round()) if is_tied else (X, y)
    loss = compute_check_loss(bl.lad(X, y, quantile=q).residuals.to_numpy(), q)
    assert loss == pytest.approx(minimize_check_loss(X, y, q), rel=1e-9)


@pytest.mark.parametrize("case", ["continuous", "tied", "rare levels", "penalty"])
def test_screening_of_rows_keeps_the_minimum(case, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    if case == "rare levels":
        X[:, 1:] = np.arange(5000)[:, None] // 2 == [0, 1]
    y = X @ [1, 2, 3] + rng.standard_cauchy(5000) * np.exp(X[:, 0])
    X, y = (X.round(), y.round()) if case == "tied" else (X, y)
    prior = bl.Laplace(alpha=0.02) if case == "penalty" else bl.Flat()
    model = bl.Model(X, y, noise=bl.Quantile(0.8, corrected=False), prior=prior)
    screened = model.mode()
    monkeypatch.setattr(row_screening, "_MIN_ROWS", 10**9)
    assert screened.loglik == pytest.approx(model.mode().loglik, rel=1e-11)


@pytest.mark.parametrize("shape", [(60, 5), (20, 70)])
def test_laplace_prior_mode_is_the_quantile_regressor(shape):
    X, y = simulate_regression(*shape)
    mode = bl.Model(X, y, noise=bl.Quantile(0.73), prior=bl.Laplace(alpha=0.05)).mode()
    expected = QuantileRegressor(quantile=0.73, alpha=0.05).fit(X, y)
    assert mode.values == pytest.approx(np.append(expected.intercept_, expected.coef_), abs=1e-8)
    assert mode.alpha == pytest.approx(0.05)


def test_bounded_mode_is_minimal():
    X, y = simulate_regression(40, 4)
    mode = bl.Model(X, y, noise=bl.Quantile(0.9), prior=bl.Flat(lower=0.1)).mode()
    loss = compute_check_loss(mode.residuals.to_numpy(), 0.9)
    assert loss == pytest.approx(minimize_check_loss(X, y, 0.9, (0.1, None)))


def test_frequencies_equal_repeated_rows():
    counts = np.arange(len(ENGEL)) % 3 + 1
    fit = bl.lad(FORMULA, ENGEL, quantile=0.31, frequencies=counts)
    expected = bl.lad(FORMULA, ENGEL.loc[ENGEL.index.repeat(counts)], quantile=0.31)
    pd.testing.assert_frame_equal(fit.table(), expected.table())


@pytest.mark.parametrize("prior", [bl.Flat(), bl.Laplace()], ids=str)
def test_posterior_has_the_asymptotic_sandwich_covariance(prior):
    rng, q, row_count = np.random.default_rng(0), 0.8, 4000
    x = rng.uniform(size=(row_count, 1))
    scales, A = 0.2 + 3 * x[:, 0], add_intercept(x)
    model = bl.Model(x, 5 * x[:, 0] + scales * rng.normal(size=row_count), noise=bl.Quantile(q), prior=prior)
    posterior = model.sample(500, random_seed=0)["posterior"]
    inverse = np.linalg.inv(A.T * (stats.norm.pdf(stats.norm.ppf(q)) / scales) @ A)
    expected = np.sqrt(np.diag(q * (1 - q) * inverse @ A.T @ A @ inverse))
    assert [posterior["intercept"].std(), posterior["beta"].std()] == pytest.approx(expected, rel=0.25)


def test_only_the_quantile_is_predicted():
    model = bl.Model(FORMULA, ENGEL, noise=bl.Quantile(0.9))
    idata = model.sample(random_seed=0)
    predictions = model.predict(idata, ENGEL, kind="mean")
    assert (ENGEL.foodexp < predictions["mean"]).mean() == pytest.approx(0.9, abs=0.02)
    assert "posterior_predictive" not in model.add_groups(idata).children
    for call in (
        lambda: model.predict(idata, ENGEL),
        lambda: model.add_groups(idata, "posterior_predictive"),
    ):
        with pytest.raises(bl.BayeslsqError, match="describes only one quantile"):
            call()


def test_uncorrected_predictions_include_the_mean_of_the_errors():
    model = bl.Model(FORMULA, ENGEL, noise=bl.Quantile(0.8, corrected=False))
    idata = model.sample(random_seed=0)
    summary, draws = model.predict(idata, ENGEL[:1]).iloc[0], model.predict_draws(idata, ENGEL[:1]).values
    assert abs(summary["mean"] - draws.mean()) < 4.5 * draws.std() / np.sqrt(draws.size)
    assert (draws < summary["lower"]).mean() == pytest.approx(0.025, abs=0.012)


def test_tied_responses_get_no_intervals():
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(200, 1)), rng.integers(1, 6, 200)
    fit = bl.lad(X, y)
    assert fit.se is None
    assert "require a continuous response" in repr(fit)
    with pytest.raises(bl.BayeslsqError, match="add uniform noise"):
        bl.Model(X, y, noise=bl.Quantile(0.5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.Quantile(90), "strictly between 0 and 1"),
        (lambda: bl.Quantile(0.5, corrected="no"), "True or False"),
        (lambda: bl.lad(FORMULA, ENGEL, quantile=1), "quantile must lie"),
        (lambda: bl.Model(FORMULA, ENGEL, noise="quantile"), "which one"),
        (lambda: bl.Model(FORMULA, ENGEL, noise=bl.Quantile(0.5), sigma=bl.HalfNormal(1)), "corrected=False"),
        (lambda: bl.Model(FORMULA, ENGEL, noise=bl.Quantile(0.5), cov=bl.AR1()), "cannot go with"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        call()


def test_intervals_without_an_intercept_have_the_asymptotic_width():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = X @ [1, 2] + rng.normal(size=1000) - stats.norm.ppf(0.8)
    expected = 0.4 / stats.norm.pdf(stats.norm.ppf(0.8)) / np.sqrt(1000)
    assert bl.lad(X, y, quantile=0.8, intercept=False).standard_errors == pytest.approx(expected, rel=0.25)
    beta = bl.Model(X, y, noise=bl.Quantile(0.8), intercept=False).sample(random_seed=0)["posterior"]["beta"]
    assert beta.std(["chain", "draw"]).values == pytest.approx(expected, rel=0.3)


def test_wide_data_get_a_sigma_near_that_of_the_true_errors():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 150))
    model = bl.Model(
        X, X[:, :3] @ [4, -3, 2] + rng.normal(size=80), noise=bl.Quantile(0.5), prior=bl.Horseshoe()
    )
    assert model.problem.sigma == pytest.approx(0.5 / stats.norm.pdf(0), rel=0.4)
