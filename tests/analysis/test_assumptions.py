import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from assumption_scenarios import VALID_SCENARIOS, VIOLATION_SCENARIOS, simulate_flags
from matplotlib import pyplot
from scipy import stats
from statsmodels.stats.outliers_influence import variance_inflation_factor

import bayeslsq as bl
from bayeslsq.analysis.assumptions.residual_fit import compute_residuals
from bayeslsq.data.load import load_dataset
from bayeslsq.noise.normal import NormalNoise


@pytest.fixture
def xy():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, 3))
    return X, 1 + X @ [1, 0.5, 0] + rng.normal(size=200)


def get_result(checks, assumption):
    return checks.table.set_index("assumption").loc[assumption]


def list_violations(checks):
    return checks.table.query("status == 'violated'")["assumption"].tolist()


def test_false_positive_rate_is_at_most_ten_percent():
    rates = np.array(
        [simulate_flags(scenario, 40).any(axis=1).mean() for scenario in VALID_SCENARIOS.values()]
    )
    assert rates.mean() <= 0.1
    assert rates.max() <= stats.binom.ppf(0.99, 40, 0.1) / 40


@pytest.mark.parametrize("name", VIOLATION_SCENARIOS)
def test_injected_violations_are_flagged(name):
    assumption, scenario = VIOLATION_SCENARIOS[name]
    assert simulate_flags(scenario, 10)[assumption].mean() >= 0.8


def test_whitened_residuals_and_leverages_match_statsmodels(xy):
    X, y = xy
    w = np.linspace(0.5, 3, 200)
    cov = 0.6 ** np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    expected = sm.GLS(y, sm.add_constant(X), cov / np.sqrt(np.outer(w, w))).fit()
    influence = sm.OLS(expected.model.wendog, expected.model.wexog).fit().get_influence()
    for cov_argument in (cov, bl.AR1(0.6)):
        actual = compute_residuals(load_dataset(X, y, {"weights": w, "cov": cov_argument}), NormalNoise())
        np.testing.assert_allclose(actual.fitted, expected.fittedvalues, atol=1e-10)
        np.testing.assert_allclose(actual.leverage, influence.hat_matrix_diag, atol=1e-10)
        np.testing.assert_allclose(actual.standardized, influence.resid_studentized_internal, atol=1e-9)


def test_linearity_is_the_t_test_of_an_added_square(xy):
    X, y = xy
    y = y + 0.3 * X[:, 2] ** 2
    extended_model = sm.OLS(y, sm.add_constant(np.column_stack([X, X[:, 2] ** 2])))
    t = min(abs(extended_model.fit(cov_type=kind).tvalues[-1]) for kind in ("nonrobust", "HC3"))
    result = get_result(bl.check_assumptions(X, y), "linearity")
    assert result.p_value == pytest.approx(5 * 2 * stats.t.sf(t, 195), rel=1e-6)
    assert "'x2'" in result.finding


def test_outlier_p_value_and_influence_match_statsmodels(xy):
    X, y = xy
    y[17] += 9
    design, labels = sm.add_constant(X), [f"r{i}" for i in range(200)]
    fit = sm.OLS(y, design).fit()
    result = get_result(
        bl.check_assumptions(pd.DataFrame(X, labels), pd.Series(y, labels)), "influential outliers"
    )
    deleted_fit = sm.OLS(np.delete(y, 17), np.delete(design, 17, axis=0)).fit()
    assert result.p_value == pytest.approx(fit.outlier_test()[17, 2], rel=1e-6)
    assert f"'r17' move the fit by up to {abs(fit.get_influence().dffits[0][17]):.1f} " in result.finding
    assert f"factor of {np.sqrt(fit.scale / deleted_fit.scale):.2f}" in result.finding


def test_outlier_in_exact_fit_omits_statistics_dominated_by_rounding_error(xy):
    X, _ = xy
    result = get_result(bl.check_assumptions(X, X[:, 0] + (np.arange(200) == 3)), "influential outliers")
    assert (
        "'3' (the first row of data is 0) account for nearly all of the residual variance" in result.finding
    )


def test_streamed_data_are_refused(xy):
    import dask.array

    with pytest.raises(bl.BayeslsqError, match="needs all the rows"):
        bl.check_assumptions(*map(dask.array.from_array, xy))


def test_variance_inflation_matches_statsmodels():
    data = bl.load_example("diabetes")
    design = sm.add_constant(data.drop(columns="progression"))
    expected = [variance_inflation_factor(design.to_numpy(float), j) for j in range(1, 11)]
    bars = bl.check_assumptions("progression ~ .", data).plot().axes[1].patches
    np.testing.assert_allclose([1 + bar.get_width() for bar in bars], sorted(expected)[::-1], rtol=1e-8)
    pyplot.close("all")


def test_rare_reference_level_is_not_flagged_as_collinear(xy):
    X, y = xy
    data = pd.DataFrame({"y": y, "x": X[:, 0], "g": ["a"] * 2 + ["b", "c"] * 99})
    assert get_result(bl.check_assumptions("y ~ x + g", data), "collinearity").status == "ok"


@pytest.mark.parametrize("noise", ["normal", "laplace"])
def test_dependent_columns_are_reported_and_other_checks_still_run(xy, noise):
    X, y = xy
    with_dependent_column = bl.check_assumptions(np.column_stack([X, X[:, 0] - X[:, 1]]), y, noise=noise)
    assert (
        "'x0', 'x1', 'x3' are linearly dependent" in get_result(with_dependent_column, "collinearity").finding
    )
    baseline = bl.check_assumptions(X, y, noise=noise)
    assert (
        get_result(with_dependent_column, "independence").finding
        == get_result(baseline, "independence").finding
    )


def test_significant_violation_with_negligible_effect_is_not_flagged():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100_000)
    result = get_result(bl.check_assumptions(x, x + 0.02 * x**2 + rng.normal(size=len(x))), "linearity")
    assert result.p_value < 1e-6
    assert result.status == "ok"
    assert "effect size is negligible" in result.finding


def test_p_values_are_invariant_to_units_and_origins(xy):
    X, y = xy
    rescaled = bl.check_assumptions(X * [1e9, 1e-9, 1e3] + [0, 0, 1.7e9], 1e3 * y + 1e9)
    np.testing.assert_allclose(
        rescaled.table["p_value"], bl.check_assumptions(X, y).table["p_value"], rtol=1e-5
    )


def test_frequencies_are_repeated_rows_without_an_order(xy):
    X, y = xy
    counts = np.arange(200) % 3
    with_frequencies = bl.check_assumptions(X, y, frequencies=counts)
    repeated = bl.check_assumptions(X.repeat(counts, axis=0), y.repeat(counts))
    assert get_result(with_frequencies, "independence").status == "not tested"
    np.testing.assert_allclose(with_frequencies.table["p_value"].drop(3), repeated.table["p_value"].drop(3))


@pytest.mark.parametrize(
    ("formula", "options", "expected_text"),
    [
        ("y ~ x", {}, "must average to the mean of y"),
        ("y ~ g - 1", {}, "because the columns combine to a constant"),
        ("y ~ x - 1", {}, "need not average"),
        ("y ~ x", {"weights": "w"}, "must average to the weighted mean"),
        ("y ~ x", {"cov": bl.AR1(0.5)}, "Under GLS, no rule"),
        ("y ~ x", {"noise": "laplace"}, "Under LAD, no rule"),
        ("y ~ 1", {}, "because there is an intercept"),
    ],
)
def test_note_on_mean_of_fitted_values(xy, formula, options, expected_text):
    X, y = xy
    data = pd.DataFrame({"y": y, "x": X[:, 0], "g": ["a", "b"] * 100, "w": np.exp(X[:, 1])})
    checks = bl.check_assumptions(formula, data, **options)
    assert expected_text in checks.notes[-1]
    assert "cannot be tested" in get_result(checks, "exogeneity").finding
    fit = bl.lad(formula, data) if "noise" in options else bl.ols(formula, data, **options)
    mean = np.average(fit.predict(data), weights=data["w"] if "weights" in options else None)
    assert f"{mean:.6g}" in checks.notes[-1]


def test_untestable_inputs_report_the_reason(xy):
    X, y = xy
    with pytest.raises(bl.BayeslsqError, match="leave no residuals"):
        bl.check_assumptions(X[:3], y[:3])
    with pytest.raises(bl.BayeslsqError, match="fit 'y' exactly"):
        bl.check_assumptions(X, X[:, 0])
    assert "too few" in get_result(bl.check_assumptions(X[:7], y[:7]), "normality").finding
    with_indicator = bl.check_assumptions(np.column_stack([X, np.arange(200) == 0]), y)
    assert "1 row(s) of leverage 1" in with_indicator.notes[0]


def test_names_are_escaped(xy):
    X, y = xy
    frame = pd.DataFrame(X, columns=["$\\oops{$", "\x1b[2J", "<b>"])
    checks = bl.check_assumptions(frame, pd.Series(y + X[:, 0] ** 2, name="$\\y{$\x07"))
    assert str(checks).replace("\n", "").isprintable()
    figure = checks.plot()
    figure.canvas.draw()
    assert figure.axes[0].get_title("left") == "Linearity: violated"
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("errors", "shape", "remedy"),
    [
        (stats.expon(), "skewed to the right", "Transform y, as in log(y). P"),
        (stats.lognorm(0.8), "skewed to the right", "Transform y, as in log(y). P"),
        (stats.weibull_max(1), "skewed to the left", "Transform y. P"),
        (stats.t(3), "heavy-tailed", "Look for outliers"),
    ],
)
def test_skewness_is_distinguished_from_heavy_tails(xy, errors, shape, remedy):
    X = xy[0]
    result = get_result(bl.check_assumptions(X, 50 + X[:, 0] + errors.rvs(200, random_state=1)), "normality")
    assert f"are {shape}," in result.finding
    assert result.remedy.startswith(remedy)


@pytest.mark.parametrize(
    ("response", "advice"),
    [
        ("y", "transform y, as in log(y). F"),
        ("I(y - 30)", "transform y. F"),
        ("log(y)", "try another transform of y."),
    ],
)
def test_log_transform_is_suggested_only_for_positive_untransformed_response(xy, response, advice):
    x = xy[0][:, 0]
    checks = bl.check_assumptions(f"{response} ~ x", {"x": x, "y": 20 + 5 * x**2 + xy[1]})
    assert get_result(checks, "linearity").remedy.count(advice) == 1


def test_model_argument_supplies_data_and_noise(xy):
    options = {"noise": "laplace", "weights": np.linspace(1, 2, 200)}
    model = bl.Model(*xy, prior=bl.Laplace(), **options)
    assert str(bl.check_assumptions(model)) == str(bl.check_assumptions(*xy, **options))
    with pytest.raises(bl.BayeslsqError, match="a Model and nothing else"):
        bl.check_assumptions(model, noise="normal")


def test_extreme_leverage_does_not_mask_violations():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 4, (300, 2))
    y = X.sum(axis=1) + X[:, 0] ** 2 * rng.standard_t(3, 300)
    y[0] += 1e4 - X[0, 1]
    X[0, 1] = 1e4
    status = bl.check_assumptions(X, y).table.set_index("assumption")["status"]
    assert status["normality"] == status["constant variance"] == "violated"
    fit = compute_residuals(bl.Model(X, y).problem.data, NormalNoise())
    A = np.column_stack([np.ones(300), X])
    covariance = np.eye(300) - A @ np.linalg.pinv(A)
    squares = covariance**2 / np.outer(covariance.diagonal(), covariance.diagonal())
    np.testing.assert_allclose(fit.squared_correlation_sums, squares.sum(axis=1), rtol=1e-3)
