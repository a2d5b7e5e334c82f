"""The elastic net's mode, cross-validation and density, against scikit-learn, glmnet and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from sklearn.linear_model import ElasticNet, ElasticNetCV
from sklearn.model_selection import KFold
from support import simulate_regression

import bayeslsq as bl

X, y = simulate_regression(40, 6, sigma=7)


def assert_optimal(X, y, coef, alpha, l1_ratio):
    residual, slopes = y - coef[0] - X @ coef[1:], coef[1:]
    gradient, threshold = X.T @ residual / len(y) - alpha * (1 - l1_ratio) * slopes, alpha * l1_ratio
    np.testing.assert_allclose(gradient[slopes != 0], threshold * np.sign(slopes[slopes != 0]), atol=1e-10)
    assert (np.abs(gradient) <= threshold + 1e-10).all()
    assert abs(residual.mean()) < 1e-10


@pytest.mark.parametrize("shape", [(40, 6), (15, 60)])
@pytest.mark.parametrize("sigma", [None, 0.01, bl.HalfCauchy(500)])
def test_mode_matches_scikit_learn_for_any_sigma(shape, sigma):
    X, y = simulate_regression(*shape, sigma=7)
    weights = np.linspace(1, 3, len(y))
    expected = ElasticNet(0.8, l1_ratio=0.7, tol=1e-14, max_iter=100_000).fit(X, y, weights)
    mode = bl.Model(X, y, prior=bl.ElasticNet(0.8, 0.7), sigma=sigma, weights=weights).mode()
    for estimate in (mode, bl.lasso(X, y, alpha=0.8, l1_ratio=0.7, weights=weights)):
        np.testing.assert_allclose(estimate.values, [expected.intercept_, *expected.coef_], atol=1e-9)
        np.testing.assert_array_equal(estimate.values[1:] == 0, expected.coef_ == 0)
        assert estimate.alpha == pytest.approx(0.8)
        assert "elastic net" in estimate.title.lower()


@pytest.mark.parametrize(
    ("standardize", "expected"),
    [
        (
            False,
            [
                0.0404488687,
                0.6588539342,
                -0.3746557778,
                0.0020444997,
                0.0089174610,
                0.1253613231,
                0.0051992720,
            ],
        ),
        (
            True,
            [
                0.0235124367,
                0.6455559474,
                -0.3504091273,
                0.0000000000,
                0.0023913539,
                0.1113878900,
                0.0000000000,
            ],
        ),
    ],
)
def test_matches_glmnet(standardize, expected):
    """The values are from elastic_net_glmnet.R."""
    i, j = np.arange(1, 31), np.arange(1, 7)
    X, weights = j * np.sin(np.outer(i, j)) + np.cos(i)[:, None], 1 + i % 3
    y = X @ [2, -1, 0, 0, 0.3, 0] + np.cos(i**2)
    y /= np.sqrt(np.cov(y, aweights=weights, ddof=0))
    estimate = bl.lasso(X, y, alpha=0.1, l1_ratio=0.3, weights=weights, standardize=standardize)
    np.testing.assert_allclose(estimate.values, expected, atol=1e-9)
    assert estimate.penalty("glmnet") == pytest.approx(0.1)


@pytest.mark.parametrize("shape", [(60, 20), (20, 400)])
@pytest.mark.parametrize("l1_ratio", [0, 0.01, 0.5, 1 - 1e-6])
@pytest.mark.parametrize("alpha", [1e-5, 0.1, 100])
def test_optimality_with_duplicated_and_constant_columns(shape, l1_ratio, alpha):
    X, y = simulate_regression(*shape, correlation=0.95)
    X[:, 5], X[:, 6] = X[:, 0], 1.0
    estimate = bl.lasso(X, y, alpha=alpha, l1_ratio=l1_ratio)
    assert_optimal(X, y, estimate.values, alpha, l1_ratio)
    assert estimate.unique


def test_limits_are_ridge_and_the_lasso():
    np.testing.assert_allclose(bl.lasso(X, y, alpha=0.5, l1_ratio=0).values, bl.ridge(X, y, alpha=20).values)
    priors = bl.ElasticNet(0.5, l1_ratio=1), bl.Laplace(alpha=0.5)
    first, second = (bl.Model(X, y, prior=prior).sample(random_seed=1)["posterior"] for prior in priors)
    np.testing.assert_array_equal(first["beta"], second["beta"])


@pytest.mark.parametrize("shape", [(12, 3), (8, 60)])
def test_mode_under_laplace_noise_minimizes_the_objective(shape):
    """By weak duality, any dual point bounds the objective from below."""
    X, y = simulate_regression(*shape, sigma=7)
    coef = bl.Model(X, y, prior=bl.ElasticNet(0.1, 0.6), noise="laplace", intercept=False).mode().values
    l1, l2 = 2 * len(y) * 0.1 * np.array([0.6, 0.4])

    def compute_negative_dual(dual):
        slopes = (dual @ X - (dual @ X).clip(-l1, l1)) / l2
        return l2 * slopes @ slopes / 2 - dual @ y, X @ slopes - y

    options = {"jac": True, "bounds": [(-1, 1)] * len(y), "tol": 1e-15}
    bound = -optimize.minimize(compute_negative_dual, np.zeros(len(y)), **options).fun
    objective = np.abs(y - X @ coef).sum() + l1 * np.abs(coef).sum() + l2 * coef @ coef / 2
    assert objective == pytest.approx(bound, rel=1e-9)


@pytest.mark.parametrize("l1_ratio", [0.05, 0.5])
def test_cross_validation_matches_scikit_learn(l1_ratio):
    estimate = bl.lasso(X, y, alpha="cv", l1_ratio=l1_ratio, folds=KFold(4))
    scores = estimate.cv_scores
    expected = ElasticNetCV(l1_ratio=l1_ratio, alphas=scores["alpha"].to_numpy(), cv=KFold(4), tol=1e-12)
    expected.fit(X, y)
    np.testing.assert_allclose(scores["mean"], expected.mse_path_.mean(axis=1), rtol=1e-7)
    assert estimate.alpha == pytest.approx(expected.alpha_)


def test_prior_path_has_the_modes_and_marks_both_alphas():
    model = bl.Model(X, y, prior=bl.ElasticNet(0.8, 0.3))
    path = bl.prior_path(model, alphas=[0.1, 5], random_seed=1)
    for alpha, rows in path.table.groupby("alpha"):
        assert_optimal(X, y, rows["mode"].to_numpy(), alpha, 0.3)
    expected = {"this model": 0.8, "cross-validated": bl.lasso(X, y, alpha="cv", l1_ratio=0.3).alpha}
    assert path.reference_alphas == pytest.approx(expected)
    assert "ElasticNet" in path.axis_label


@pytest.mark.parametrize("alpha", [1e-3, 1, 1e7])
def test_sigma_at_the_mode_accounts_for_the_normalizing_constant(alpha):
    mode = bl.Model(X, y, prior=bl.ElasticNet(alpha), sigma=bl.Flat()).mode()
    slopes, weight = mode.values[1:], len(y) * alpha / 2
    loss = np.sum((y - mode.values[0] - X @ slopes) ** 2) / 2 + weight * np.sum(
        np.abs(slopes) + slopes**2 / 2
    )

    def compute_negative_log_density(sigma):
        unit = min(sigma**2 / weight, sigma / np.sqrt(weight))
        integral = integrate.quad(
            lambda z: np.exp(-weight * (unit * z + (unit * z) ** 2 / 2) / sigma**2), 0, 50
        )
        return loss / sigma**2 + len(y) * np.log(sigma) + len(slopes) * np.log(unit * integral[0])

    expected = optimize.minimize_scalar(compute_negative_log_density, bounds=(1, 50), options={"xatol": 1e-9})
    assert mode.sigma == pytest.approx(expected.x, rel=1e-6)


def test_prior_groups_have_the_documented_density():
    model = bl.Model(X * 10, y, prior=bl.ElasticNet(0.5, 0.4, standardize=True), sigma=7)
    idata, sd = model.add_groups(model.sample(random_seed=1), "prior", "log_prior"), 10 * X.std(axis=0)
    l1, l2 = 40 * 0.5 * 0.4, 40 * 0.5 * 0.6
    magnitude = stats.truncnorm(l1 / (7 * np.sqrt(l2)), np.inf, -l1 / l2, 7 / np.sqrt(l2))
    expected = magnitude.logpdf(np.abs(idata["posterior"]["beta"].values) * sd) + np.log(sd / 2)
    np.testing.assert_allclose(idata["log_prior"]["beta"], expected)
    draws = (idata["prior"]["beta"].values * sd).ravel()
    assert stats.kstest(draws, lambda b: (1 + np.sign(b) * magnitude.cdf(np.abs(b))) / 2).pvalue > 0.001


def test_loo_of_wide_data_matches_refits():
    X, y = simulate_regression(12, 30, sigma=7)
    model = bl.Model(X, y, prior=bl.ElasticNet(1, 0.9), sigma=4)
    actual = model.loo(model.sample(random_seed=1)).elpd_i.values
    for row in range(3):
        is_kept = np.arange(12) != row
        refit = bl.Model(X[is_kept], y[is_kept], prior=bl.ElasticNet(12 / 11, 0.9), sigma=4)
        means = refit.predict_draws(refit.sample(5000, random_seed=1), X[[row]], kind="mean")
        assert actual[row] == pytest.approx(np.log(stats.norm.pdf(y[row], means, 4).mean()), abs=0.08)


def test_chunked_data_give_the_same_mode():
    import dask.dataframe as dd

    frame = pd.DataFrame(X, columns=list("abcdef")).assign(y=y)
    mode = bl.Model("y ~ .", dd.from_pandas(frame, npartitions=3), prior=bl.ElasticNet(0.8, 0.3)).mode()
    assert_optimal(X, y, mode.values, 0.8, 0.3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bl.ElasticNet(0), "Use Flat"),
        (lambda: bl.ElasticNet(-1), "alpha must be a positive"),
        (lambda: bl.ElasticNet(1, 1.5), "l1_ratio must be a number from 0"),
        (lambda: bl.ElasticNet(1, standardize="yes"), "standardize must be"),
        (lambda: bl.lasso(X, y, l1_ratio=np.nan), "l1_ratio must be a number from 0"),
    ],
)
def test_invalid_arguments_are_refused(build, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        build()
