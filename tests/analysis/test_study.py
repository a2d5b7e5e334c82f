import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge

import bayeslsq as bl

X = np.column_stack([np.linspace(0, 4, 60), np.random.default_rng(0).normal(size=(60, 2))])
DESIGN = np.column_stack([np.ones(60), X])
COEF = np.array([2.0, 0.3, -0.2, 0.0])
COV = 0.8 ** np.abs(np.subtract.outer(np.arange(60), np.arange(60)))
WEIGHTS = np.geomspace(0.1, 10, 60)


def run_study(**arguments):
    return bl.sampling_study(X, COEF, **{"repeats": 4000, "random_seed": 1, **arguments})


def is_within_monte_carlo_error(study, name, column, expected):
    rows = study.table[study.table["estimator"] == name]
    return (np.abs(rows[column] - expected) <= 4 * rows[f"{column}_se"]).all()


def has_significantly_lower_mse(study, name):
    ratio, error = study.summary.loc[name, ["relative_mse", "relative_mse_se"]]
    return ratio + 4 * error < 1


def test_ols_has_lower_variance_than_another_linear_unbiased_estimator():
    other = np.linalg.solve(DESIGN.T * WEIGHTS @ DESIGN, DESIGN.T * WEIGHTS)
    study = run_study(estimators={"other": other, "OLS": "ols"}, sigma=3.0, ci_prob=0.9)
    for name, matrix in {"other": other, "OLS": np.linalg.pinv(DESIGN)}.items():
        assert is_within_monte_carlo_error(study, name, "bias", 0)
        assert is_within_monte_carlo_error(study, name, "variance", 9 * (matrix**2).sum(axis=1))
    assert is_within_monte_carlo_error(study, "OLS", "coverage", 0.9)
    assert has_significantly_lower_mse(study, "OLS")


def test_ridge_trades_bias_for_lower_error():
    study = run_study(estimators={"OLS": "ols", "ridge": bl.Normal(alpha=40)}, sigma=2.0)
    matrix = np.linalg.solve(DESIGN.T @ DESIGN + np.diag([0, 40, 40, 40]), DESIGN.T)
    bias = matrix @ DESIGN @ COEF - COEF
    assert is_within_monte_carlo_error(study, "ridge", "bias", bias)
    assert not is_within_monte_carlo_error(study, "ridge", "bias", 0)
    assert is_within_monte_carlo_error(study, "ridge", "mse", bias**2 + 4 * (matrix**2).sum(axis=1))
    assert has_significantly_lower_mse(study, "ridge")


@pytest.mark.parametrize(
    ("options", "name", "cov"),
    [
        ({"cov": bl.AR1(0.8)}, "GLS", COV),
        ({"cov": COV, "weights": WEIGHTS}, "GLS", COV / np.sqrt(np.outer(WEIGHTS, WEIGHTS))),
        ({"weights": WEIGHTS}, "WLS", np.diag(1 / WEIGHTS)),
    ],
)
def test_gls_has_lower_mse_and_ols_intervals_undercover(options, name, cov):
    study, ols_matrix = run_study(**options), np.linalg.pinv(DESIGN)
    assert is_within_monte_carlo_error(
        study, name, "variance", np.linalg.inv(DESIGN.T @ np.linalg.solve(cov, DESIGN)).diagonal()
    )
    assert is_within_monte_carlo_error(study, "OLS", "variance", (ols_matrix @ cov @ ols_matrix.T).diagonal())
    assert is_within_monte_carlo_error(study, name, "coverage", 0.95)
    assert study.table.query("estimator == 'OLS'")["coverage"].min() < 0.85
    assert has_significantly_lower_mse(study, name)


def test_lad_has_lower_mse_only_with_outliers():
    study = run_study(noise="contaminated", repeats=300)
    assert has_significantly_lower_mse(study, "LAD")
    assert np.isnan(study.summary.loc["LAD", "coverage"])
    assert "no intervals" in str(study)
    assert has_significantly_lower_mse(run_study(estimators=["lad", "ols"], repeats=300), "OLS")


@pytest.mark.parametrize(
    ("noise", "variance"),
    [("laplace", 2), ("contaminated", 10.9), (lambda rng, shape: rng.uniform(-1, 1, shape), 1 / 3)],
)
def test_each_noise_has_its_variance(noise, variance):
    study = run_study(estimators="ols", noise=noise)
    assert is_within_monte_carlo_error(
        study, "OLS", "variance", variance * np.linalg.inv(DESIGN.T @ DESIGN).diagonal()
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_built_in_estimators_match_scikit_learn(intercept):
    def wrap_regressor(regressor):
        def fit(X, y):
            regressor.set_params(fit_intercept=intercept).fit(X, y)
            return np.append(regressor.intercept_, regressor.coef_)[1 - intercept :]

        return fit

    pairs = [
        (bl.Normal(alpha=7), wrap_regressor(Ridge(alpha=7))),
        (bl.Laplace(alpha=0.1), wrap_regressor(Lasso(alpha=0.1, tol=1e-13))),
        ("lad", wrap_regressor(QuantileRegressor(alpha=0))),
        (
            bl.Laplace(alpha=0.1, standardize=True),
            lambda X, y: bl.lasso(X, y, alpha=0.1, standardize=True, intercept=intercept),
        ),
        ("ols", lambda X, y: bl.ols(X, y, intercept=intercept)),
    ]
    estimators = dict(enumerate(spec for pair in pairs for spec in pair))
    study = bl.sampling_study(
        X,
        COEF[1 - intercept :],
        estimators=estimators,
        intercept=intercept,
        repeats=8,
        ci_prob=0.5,
        random_seed=1,
    )
    np.testing.assert_allclose(study.estimates[::2], study.estimates[1::2], atol=1e-7)
    assert study.summary.loc["8", "coverage"] == study.summary.loc["9", "coverage"]


def test_monte_carlo_errors_match_standard_deviation_across_seeds():
    estimators = {"OLS": "ols", "ridge": bl.Normal(alpha=40)}
    runs = [run_study(estimators=estimators, repeats=300, random_seed=seed).summary for seed in range(60)]
    ridge = pd.concat(runs).loc["ridge"]
    for column in ("variance", "mse", "relative_mse", "coverage"):
        assert ridge[column].std() == pytest.approx(ridge[f"{column}_se"].mean(), rel=4 / np.sqrt(2 * 59))


def test_coefficients_are_matched_by_name_and_names_are_escaped():
    frame = pd.DataFrame(X, columns=["$\\oops{$", "b", "c"])
    coef = pd.Series(COEF, ["Intercept", *frame.columns])[::-1]
    study = bl.sampling_study(frame, coef, estimators={"$\\x{$\x1b": "ols"}, repeats=50, random_seed=1)
    np.testing.assert_allclose(study.estimates, run_study(repeats=50).estimates, atol=1e-12)
    assert "\x1b" not in str(study)
    figure = study.plot()
    figure.canvas.draw()
    np.testing.assert_allclose(
        figure.axes[3].containers[0][0].get_xdata()[1:].astype(float), study.table["coverage"]
    )
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"coef": COEF[1:]}, "intercept comes first"),
        ({"coef": {"x0": 1}}, "coef must name"),
        ({"cov": bl.AR1()}, "true rho"),
        ({"weights": np.arange(60.0)}, "infinite variance"),
        ({"noise": "cauchy"}, "Choose from"),
        ({"noise": lambda rng, shape: np.ones(60)}, "must return finite numbers"),
        ({"estimators": ["ridge"]}, r"Normal\(alpha=...\) for ridge"),
        ({"estimators": ["ols", "ols"]}, "distinct names"),
        ({"estimators": [np.ones((60, 4))]}, "4 x 60 matrix"),
        ({"estimators": [lambda X, y: y]}, "must return an Estimate"),
        ({"X": X[:3]}, "cannot determine"),
        ({"X": "y ~ x"}, "array or a frame"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.sampling_study(**{"X": X, "coef": COEF, **arguments})
