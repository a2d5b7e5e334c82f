"""The lasso and LAD solvers, against their optimality conditions and a linear program."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.linalg import lapack
from scipy.optimize import linprog, lsq_linear
from support import add_intercept, simulate_regression

import bayeslsq as bl
from bayeslsq.solvers.lad import solve_lad
from bayeslsq.solvers.ridge import compute_spectrum

seeds = st.integers(0, 10**6)


def assert_lasso_is_optimal(X, y, alpha_fraction):
    centered = X - X.mean(axis=0)
    alpha_max = np.abs(centered.T @ y).max() / len(y)
    fit = bl.lasso(X, y, alpha=alpha_fraction * alpha_max)
    slopes = fit.coef.values[1:]
    gradient = centered.T @ (y - fit.predict(X).values) / len(y) / alpha_max
    assert np.abs(gradient - alpha_fraction * np.sign(slopes))[slopes != 0].max(initial=0) < 1e-9
    assert np.abs(gradient).max() < alpha_fraction + 1e-9
    return fit


@pytest.mark.parametrize("alpha_fraction", [1.1, 0.5, 1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("shape", [(100, 10), (40, 300)])
def test_lasso_on_strongly_correlated_columns(shape, alpha_fraction):
    assert assert_lasso_is_optimal(*simulate_regression(*shape, correlation=0.999), alpha_fraction).unique


@given(seeds, st.integers(3, 40), st.integers(1, 150), st.floats(-6, 0), st.booleans())
def test_lasso_is_optimal(seed, n, p, log_alpha_fraction, has_ties):
    X, y = simulate_regression(n, p, seed)
    if has_ties:  # few distinct values, so columns repeat and depend on each other
        X = (X.mean(axis=0) < X) * 1.0
    assert_lasso_is_optimal(X, y, 10**log_alpha_fraction)


def test_lasso_with_a_duplicated_column():
    X, y = simulate_regression(50, 5)
    assert not assert_lasso_is_optimal(X[:, [0, 1, 2, 0]], y, 0.01).unique
    assert assert_lasso_is_optimal(X[:, [0, 1, 2, 0]], y, 1.5).unique


def solve_linear_program(X, y, l1):
    n = len(y)
    cost, identity = np.concatenate([l1, l1, np.ones(2 * n)]), np.eye(n)
    return linprog(cost, A_eq=np.hstack([X, -X, identity, -identity]), b_eq=y).fun


def assert_ridge_lad_is_optimal(X, y, l2):
    """Signs in [-1, 1] for the zero residuals must balance the gradient."""
    coef = solve_lad(X, y, 0 * l2, l2).coef
    residual = y - X @ coef
    is_zero = np.abs(residual) < 1e-9
    residual_gradient = l2 * coef - np.sign(residual[~is_zero]) @ X[~is_zero]
    assert (
        np.abs(
            lsq_linear(X[is_zero].T, residual_gradient, (-1, 1), "bvls").fun
            if is_zero.any()
            else residual_gradient
        ).max()
        < 1e-7
    )


@example(seed=23, n=23, p=13, log_weight=0.9999, has_ties=True)  # a degenerate vertex
@given(seeds, st.integers(2, 60), st.integers(1, 120), st.floats(-2, 1.5), st.booleans())
def test_penalized_lad_is_optimal(seed, n, p, log_weight, has_ties):
    X, y = simulate_regression(n, p, seed)
    X, y = (add_intercept(X.round()), y.round()) if has_ties else (add_intercept(X), y)
    l1 = np.append(0, np.full(p, 10**log_weight))
    coef = solve_lad(X, y, l1, 0 * l1).coef
    assert np.abs(y - X @ coef).sum() + l1 @ np.abs(coef) == pytest.approx(
        solve_linear_program(X, y, l1), abs=1e-8
    )
    assert not ((coef[1:] != 0) & (np.abs(coef[1:]) < 1e-13)).any()

    assert_ridge_lad_is_optimal(X, y, l1)


@pytest.mark.parametrize("seed", [1916, 39759, 92096])
def test_ridge_lad_where_full_steps_would_cycle(seed):
    X, y = simulate_regression(20, 2, seed)
    assert_ridge_lad_is_optimal(add_intercept(X), y, np.array([0, 7.0, 7.0]))


def test_lad_with_near_ties():
    """Integers with small perturbations: the optimal fit passes through three of the rows."""
    rng, triples = np.random.default_rng(0), np.array(list(combinations(range(20), 3)))
    for _ in range(200):
        X = rng.normal(size=(20, 2)).round()
        y = (X.sum(axis=1) + rng.normal(size=20)).round()
        X = add_intercept(X + 10 ** rng.uniform(-9, -6) * rng.normal(size=X.shape))
        nonsingular_triples = triples[np.abs(np.linalg.det(X[triples])) > 1e-14]
        min_loss = (
            np.abs(y - np.linalg.solve(X[nonsingular_triples], y[nonsingular_triples, None])[..., 0] @ X.T)
            .sum(axis=1)
            .min()
        )
        assert bl.lad(X[:, 1:], y).sigma * 20 == pytest.approx(min_loss, rel=1e-9)


@given(
    seeds,
    st.integers(12, 300),
    st.integers(1, 5),
    st.sampled_from(["continuous", "tied", "outlier", "exact"]),
)
def test_lad_is_optimal_in_any_row_order(seed, n, p, kind):
    X, y = simulate_regression(n, p, seed, correlation=0.1)
    if kind == "tied":
        X, y = (2 * X).round(), y.round()
    if kind == "exact":
        y[n // 5 :] = X[n // 5 :].sum(axis=1)
    y[0] += 1e7 * (kind == "outlier")
    fit, order = bl.lad(X, y), np.random.default_rng(seed).permutation(n)
    assert fit.sigma * n == pytest.approx(
        solve_linear_program(add_intercept(X), y, np.zeros(p + 1)), abs=1e-6
    )
    assert bl.lad(X[order], y[order]).coef.values == pytest.approx(fit.coef.values, abs=1e-6)


@given(seeds, st.integers(2, 12), st.integers(2, 12), st.booleans())
def test_spectrum_reconstructs_badly_scaled_columns(seed, n, p, has_duplicate):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, p)), rng.normal(size=n)
    if has_duplicate:
        X[:, -1] = X[:, 0]
    scales = np.logspace(-8, 8, p)
    spectrum = compute_spectrum(X * scales, y)
    factor = (spectrum.directions * spectrum.values).T / scales
    assert factor.T @ factor == pytest.approx(X.T @ X, abs=1e-9)


def test_unconverged_jacobi_svd_raises(monkeypatch):
    dgejsv = lapack.dgejsv
    monkeypatch.setattr(lapack, "dgejsv", lambda *args, **options: (*dgejsv(*args, **options)[:5], 29))
    X, y = simulate_regression(20, 2)
    with pytest.raises(bl.BayeslsqError, match=r"did not converge \(dgejsv returned 29\)"):
        compute_spectrum(X * [1e-8, 1e8], y)
