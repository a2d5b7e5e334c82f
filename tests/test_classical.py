"""The classical estimators against statsmodels, scikit-learn, exact arithmetic and linear programming."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.linalg import toeplitz
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler
from support import DIABETES_FORMULA, FOUR_ROWS, add_intercept, simulate_regression

import bayeslsq as bl


def assert_same_fit(fit, expected, tolerance=1e-9):
    assert fit.coef.values == pytest.approx(np.asarray(expected.params), rel=tolerance)
    assert fit.se.values == pytest.approx(np.asarray(expected.bse), rel=tolerance)
    assert fit.conf_int(0.9).values == pytest.approx(np.asarray(expected.conf_int(0.1)), rel=1e-7)
    assert (fit.sigma**2, fit.r2, fit.loglik) == pytest.approx(
        (expected.scale, expected.rsquared, expected.llf), rel=tolerance
    )


def test_ols_on_diabetes():
    data = bl.load_example("diabetes")
    fit, expected = (
        bl.ols(DIABETES_FORMULA, data),
        sm.OLS(data.progression, sm.add_constant(data.iloc[:, 1:])).fit(),
    )
    assert_same_fit(fit, expected)
    assert fit.table()["p"].values == pytest.approx(expected.pvalues.values, rel=1e-7)
    assert fit.predict(data.iloc[5:9]).to_dict() == pytest.approx(expected.fittedvalues.iloc[5:9].to_dict())


def test_r2_without_intercept_is_labeled_uncentered():
    X, y = simulate_regression(30, 3)
    fit = bl.ols(X, y, intercept=False)
    assert_same_fit(fit, sm.OLS(y, X).fit())
    assert "R² (uncentred)" in str(fit)
    assert "R² (uncentred)" in str(bl.ridge(X, y, intercept=False))


def test_mle_divides_by_n_and_ols_by_n_minus_k():
    assert bl.mle("y ~ x", FOUR_ROWS).sigma == pytest.approx(1)
    assert bl.ols("y ~ x", FOUR_ROWS).sigma == pytest.approx(2**0.5)
    assert bl.mle("y ~ x", FOUR_ROWS, noise="laplace").sigma == pytest.approx(1)


def test_weights_and_covariances():
    X, y = simulate_regression(60, 4)
    rng = np.random.default_rng(1)
    weights, root = rng.uniform(0.1, 9, 60), rng.normal(size=(60, 90))
    A, ar1 = add_intercept(X), toeplitz((-0.6) ** np.arange(60))
    assert_same_fit(bl.ols(X, y, weights=weights), sm.WLS(y, A, weights).fit())
    assert_same_fit(bl.ols(X, y, cov=root @ root.T), sm.GLS(y, A, root @ root.T).fit())
    assert_same_fit(bl.ols(X, y, cov=bl.AR1(-0.6)), sm.GLS(y, A, ar1).fit())
    both = ar1 / np.sqrt(np.outer(weights, weights))
    assert_same_fit(bl.ols(X, y, cov=bl.AR1(-0.6), weights=weights), sm.GLS(y, A, both).fit())


def test_rho_estimate_preserves_the_lags_across_dropped_rows():
    X, y = simulate_regression(40, 2)
    y += np.sin(np.arange(40) / 2) * 2
    is_retained = np.ones(40, dtype=bool)
    is_retained[[0, 7, 8, 20]] = False
    fit = bl.mle(X, y, cov=bl.AR1(), weights=is_retained.astype(float))

    def fit_reference(rho):
        return sm.GLS(
            y[is_retained],
            add_intercept(X[is_retained]),
            toeplitz(rho ** np.arange(40))[np.ix_(is_retained, is_retained)],
        ).fit()

    assert fit.loglik == pytest.approx(fit_reference(fit.rho).llf, rel=1e-10)
    assert fit.loglik > max(fit_reference(fit.rho + step).llf for step in (-1e-4, 1e-4))


def test_ml_rho_converges_near_a_unit_root():
    X, _ = simulate_regression(20_000, 1)
    y = X[:, 0] + np.random.default_rng(1).normal(size=20_000).cumsum().cumsum()
    with pytest.warns(bl.BayeslsqWarning, match="at the boundary"):
        fit = bl.mle(X, y, cov=bl.AR1())
    boundary_distance = 1 - fit.rho
    assert boundary_distance < 1e-6
    assert fit.loglik > max(
        bl.mle(X, y, cov=bl.AR1(1 - boundary_distance * step)).loglik for step in (0.99, 1.01)
    )


@pytest.mark.parametrize("shape", [(50, 6), (20, 150)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_weighted_ridge_and_lasso_match_scikit_learn(shape, intercept, standardize):
    X, y = simulate_regression(*shape)
    X *= np.linspace(0.5, 3, shape[1])
    weights = np.random.default_rng(1).uniform(0.5, 4, len(y))
    scale = StandardScaler().fit(X, sample_weight=weights).scale_ if standardize else 1
    pairs = [
        (bl.ridge, linear_model.Ridge(3.0, fit_intercept=intercept)),
        (bl.lasso, linear_model.Lasso(0.1, fit_intercept=intercept, tol=1e-14, max_iter=10**6)),
    ]
    for estimator, reference in pairs:
        reference.fit(X / scale, y, sample_weight=weights)
        fit = estimator(
            X, y, alpha=reference.alpha, standardize=standardize, weights=weights, intercept=intercept
        )
        assert fit.coef.values[int(intercept) :] == pytest.approx(reference.coef_ / scale, rel=1e-7, abs=0)
        assert fit.predict(X).values == pytest.approx(reference.predict(X / scale))
        assert fit.alpha == pytest.approx(reference.alpha)
        assert ("standardised" in str(fit)) == standardize


def test_penalties_in_other_conventions():
    X, y = simulate_regression(40, 3, sigma=5)
    X, y = X - X.mean(axis=0), y - y.mean()
    ridge, lasso = bl.ridge(X, y, alpha=7), bl.lasso(X, y, alpha=0.8)
    expected = sm.OLS(y, X).fit_regularized(alpha=ridge.penalty("statsmodels"), L1_wt=0)
    assert ridge.coef.values[1:] == pytest.approx(expected.params)
    # glmnet solves the problem for y / sd(y), with its penalty divided by sd(y) too.
    assert ridge.penalty("glmnet") / y.std() * 40 == pytest.approx(7)
    assert lasso.penalty("glmnet") == lasso.penalty("statsmodels") == pytest.approx(0.8)
    for fit, slope in ((ridge, 2 * ridge.coef.values[1:]), (lasso, np.sign(lasso.coef.values[1:]))):
        gradient = 2 * X.T @ (y - fit.predict(X).values)
        assert gradient[slope != 0] == pytest.approx(fit.penalty("textbook") * slope[slope != 0])


@pytest.mark.parametrize("estimator", [bl.ols, bl.mle, bl.lad, bl.ridge, bl.lasso])
def test_frequencies_repeat_rows_and_zero_weights_remove_rows(estimator):
    X, y = simulate_regression(50, 3, sigma=4)
    counts = np.random.default_rng(1).integers(0, 4, 50)
    is_retained = np.arange(50) % 5 == 0
    pairs = [
        (estimator(X, y, frequencies=counts), estimator(X.repeat(counts, axis=0), y.repeat(counts))),
        (estimator(X, y, weights=is_retained * 1.0), estimator(X[is_retained], y[is_retained])),
    ]
    for fit, expected in pairs:
        assert fit.table().values == pytest.approx(expected.table().values)
        assert (fit.sigma, fit.loglik, fit.r2) == pytest.approx(
            (expected.sigma, expected.loglik, expected.r2)
        )


def solve_least_squares_exactly(X, y):
    """By elimination on the normal equations, in rational arithmetic."""
    rows = np.array([[Fraction(v) for v in row] for row in np.column_stack([add_intercept(X), y])])
    system = rows[:, :-1].T @ rows
    for i in range(len(system)):
        system[i] /= system[i, i]
        for j in set(range(len(system))) - {i}:
            system[j] -= system[j, i] * system[i]
    return system[:, -1].astype(float), float(((rows[:, -1] - rows[:, :-1] @ system[:, -1]) ** 2).sum())


ILL_SCALED_TRANSFORMS = {
    "millions and hundredths": lambda X, y: (X * [1e6, 1e-2], y),
    "1e12 and 1e-12": lambda X, y: (X * [1e12, 1e-12], y),
    "timestamp": lambda X, y: (X * [3600, 1] + [1.7e9, 0], y),
    "year and its square": lambda X, y: (np.round(2000 + 5 * X[:, :1]) ** [1, 2], y),
    "y + 1e9": lambda X, y: (X, y + 1e9),
    "float32": lambda X, y: (X.astype(np.float32), y.astype(np.float32)),
}


@pytest.mark.parametrize("rows", [40, 900])
@pytest.mark.parametrize("name", ILL_SCALED_TRANSFORMS)
def test_ill_scaled_data_match_rational_arithmetic(name, rows):
    X, y = ILL_SCALED_TRANSFORMS[name](*simulate_regression(rows, 2))
    coef, rss = solve_least_squares_exactly(X.astype(float), y.astype(float))
    fit = bl.ols(X, y)
    assert fit.coef.values == pytest.approx(coef, rel=1e-11, abs=0)
    assert fit.sigma**2 == pytest.approx(rss / (rows - 3), rel=1e-11)
    assert bl.lasso(X, y, alpha=1e-30).coef.values == pytest.approx(coef, rel=1e-7, abs=0)
    assert bl.ridge(X, y, alpha=1e-40).coef.values == pytest.approx(coef, rel=1e-7, abs=0)


def test_a_perfect_fit_is_returned():
    fit = bl.ols("y ~ x", FOUR_ROWS.assign(y=1 + 3 * FOUR_ROWS.x))
    assert fit.coef.values == pytest.approx([1, 3])
    assert fit.sigma < 1e-15
    line = bl.ols([1.0, 2.0], [3.0, 5.0])
    assert line.coef.values == pytest.approx([1, 2])
    assert line.se is None
    assert line.sigma is None


def test_lad_between_two_points_is_not_unique():
    fits = [bl.lad("y ~ 1", pd.DataFrame({"y": y})) for y in ([0, 2], [2, 0])]
    assert 0 <= fits[0].coef.iloc[0] <= 2
    assert fits[0].coef.iloc[0] == pytest.approx(fits[1].coef.iloc[0], abs=1e-12)
    assert not fits[0].unique
    assert "Not unique" in str(fits[0])
    assert bl.lad("y ~ 1", pd.DataFrame({"y": [0, 2, 7]})).unique


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.ols("y ~ x", FOUR_ROWS, weights=[1, 1, -1, 1]), "not negative; found -1"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS, weights=[1, 1, np.inf, 1]), "finite"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS, weights=[0, 0, 0, 0]), "No rows are left"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS, frequencies=[1, 1, 1.5, 1]), "whole numbers; found 1.5"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS, cov=np.eye(3)), "4 x 4 matrix"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS, cov=np.eye(4) + np.eye(4, k=1) / 9), r"not symmetric: \[0, 1\]"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS, cov=np.ones((4, 4))), "not positive definite"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS, cov=np.eye(4) * np.nan), "NaN"),
        (
            lambda: bl.ols("y ~ x", FOUR_ROWS, cov=pd.DataFrame(np.eye(4), [3, 2, 1, 0], [3, 2, 1, 0])),
            "labels",
        ),
        (lambda: bl.ols("y ~ x", FOUR_ROWS, cov=bl.AR1(0.5), frequencies=[1, 1, 2, 1]), "cannot go with cov"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS[1:], cov=bl.AR1()), "too few to estimate rho"),
        (lambda: bl.AR1(1), "strictly between"),
        (lambda: bl.lad("y ~ x", FOUR_ROWS, cov=bl.AR1(0.5)), "correlated Laplace"),
        (lambda: bl.mle("y ~ x", FOUR_ROWS, noise="cauchy"), "Choose from"),
        (lambda: bl.ridge("y ~ x", FOUR_ROWS, alpha=-1), "not negative"),
        (lambda: bl.ridge("y ~ x", FOUR_ROWS, cov=bl.AR1()), "cannot estimate rho"),
        (lambda: bl.lasso("y ~ x", FOUR_ROWS, alpha="cv"), "at least 5 rows"),
        (lambda: bl.lasso("y ~ x", FOUR_ROWS).conf_int(), "no exact confidence intervals"),
        (lambda: bl.lasso("y ~ x", FOUR_ROWS).penalty("R"), "'glmnet'"),
        (lambda: bl.ols("y ~ x", FOUR_ROWS).conf_int(95), "such as 0.95"),
        (lambda: bl.load_example("iris"), "'diabetes'"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("outlier", [1e9, 1e15, 1e20, 9.97e36])
def test_lad_depends_only_on_the_sign_of_an_outlier(outlier):
    X, y = simulate_regression(50, 2)
    near, far = (bl.lad(X, np.append(value, y[1:])) for value in (1e3, outlier))
    assert far.coef.values == pytest.approx(near.coef.values, rel=1e-9)


# From R's glmnet 5.0, as in: coef(glmnet(X, y, alpha=0, lambda=6.77..., weights=w, thresh=1e-22, maxit=1e8))
GLMNET = [
    (bl.ridge, False, False, True, 14.180695947, [-39.3203725, 0.7761484534, 0.9926728786, -0.1274606237]),
    (bl.ridge, True, True, True, 6.773747824, [-37.51805264, 0.3946157895, 1.044750859, 0.1021355778]),
    (bl.ridge, True, False, False, 28.771408981, [0.2857326895, 0.7193458755, -0.1700860088]),
    (bl.lasso, True, False, True, 0.8, [-44.25610377, 0.6209750235, 1.149798814, 0]),
    (bl.lasso, False, True, False, 0.8, [0.8292578058, 0.7754954082, -0.5677795571]),
]


@pytest.mark.parametrize(("fit", "standardize", "weighted", "intercept", "penalty", "coef"), GLMNET)
def test_glmnet_gives_the_same_fit_at_the_converted_penalty(
    fit, standardize, weighted, intercept, penalty, coef
):
    data, weights = bl.load_example("stackloss"), 1 + np.arange(21) % 3 if weighted else None
    options = {"standardize": standardize, "weights": weights, "intercept": intercept}
    estimate = fit(data.iloc[:, 1:], data["stack_loss"], alpha=30 if fit is bl.ridge else 0.8, **options)
    assert estimate.penalty("glmnet") == pytest.approx(penalty)
    assert estimate.values == pytest.approx(coef, abs=1e-7)
