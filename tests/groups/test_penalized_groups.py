"""`ridge` and `lasso` with group terms, against dense generalized least squares."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import bayeslsq as bl
from tests.groups.mixed_data import build_effect_covariance, simulate_groups

DATA = simulate_groups(0).assign(x=lambda data: data["x"] + 3, fold=np.arange(70) % 3)
TERMS = ["(x | g)", "(1 | g) + (1 | h)"]


def build_X(data):
    return np.column_stack([np.ones(len(data)), data[["x", "z"]]])


def predict_dense(reml, train, test, solve_whitened):
    """Return the coefficients from `train`, and the predictions of `test`, at the covariances of `reml`."""
    shared, cross = (
        build_effect_covariance(rows, train, reml.group_sd, reml.group_corr) / reml.sigma**2
        for rows in (train, test)
    )
    covariance = shared + np.diag(1 / (train["w"] * train["f"]))
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), np.column_stack([build_X(train), train["y"]]))
    constant, columns = whitened[:, 0], whitened[:, 1:]
    means = constant @ columns / (constant @ constant)
    centered = columns - np.outer(constant, means)
    slopes = solve_whitened(centered[:, :-1], centered[:, -1], train["w"] @ train["f"])
    coef = np.append(means[-1] - means[:-1] @ slopes, slopes)
    return coef, build_X(test) @ coef + cross @ np.linalg.solve(
        covariance, train["y"] - build_X(train) @ coef
    )


def make_solver(estimator, alpha):
    if estimator is bl.ridge:
        return lambda X, y, _: np.linalg.solve(X.T @ X + alpha * np.eye(2), X.T @ y)
    return lambda X, y, weight: Lasso(alpha * weight / len(y), fit_intercept=False, tol=1e-13).fit(X, y).coef_


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize(("estimator", "alpha"), [(bl.ridge, 30.0), (bl.lasso, 0.02)])
def test_fit_minimizes_the_penalized_generalized_squares(terms, estimator, alpha):
    formula, options = f"y ~ x + z + {terms}", {"weights": "w", "frequencies": "f"}
    fit, reml = estimator(formula, DATA, alpha=alpha, **options), bl.ols(formula, DATA, **options)
    coef, fitted = predict_dense(reml, DATA, DATA, make_solver(estimator, alpha))
    np.testing.assert_allclose(fit.values, coef, atol=1e-7)
    np.testing.assert_allclose(fit.fitted, fitted, atol=1e-7)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).predict(DATA), fitted, atol=1e-7)
    pd.testing.assert_series_equal(fit.group_sd, reml.group_sd)
    assert fit.alpha == pytest.approx(alpha)
    assert "group_sd (REML, unpenalized)" in repr(fit)


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize(("estimator", "folds"), [(bl.ridge, "fold"), (bl.lasso, "g")])
def test_cross_validation_predicts_the_effects_from_each_training_set(terms, estimator, folds):
    formula, options = f"y ~ x + z + {terms}", {"weights": "w", "frequencies": "f"}
    fit, reml = estimator(formula, DATA, alpha="cv", folds=folds, **options), bl.ols(formula, DATA, **options)
    for score in fit.cv_scores.iloc[[5, 40]].itertuples():
        solver, errors = make_solver(estimator, score.alpha), pd.Series(np.nan, DATA.index)
        for _, test in DATA.groupby(folds):
            errors[test.index] = test["y"] - predict_dense(reml, DATA.drop(test.index), test, solver)[1]
        assert score.mean == pytest.approx(np.average(errors**2, weights=DATA["w"] * DATA["f"]))


def test_default_folds_do_not_depend_on_row_order_or_units():
    formula = "y ~ x + z + (x | g)"
    changed = DATA.assign(x=DATA["x"] * 1e-3 + 50).sample(frac=1, random_state=0)
    first, second = (bl.lasso(formula, data, alpha="cv", standardize=True) for data in (DATA, changed))
    np.testing.assert_allclose(first.fitted, second.fitted.sort_index(), rtol=1e-5)


def test_dependent_columns_are_refused():
    with pytest.raises(bl.BayeslsqError, match=r"found rank 2 for 3 columns.*mode\(\)"):
        bl.ridge("y ~ x + I(2 * x) + (1 | g)", DATA)
