import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from support import FOUR_ROWS, add_intercept, assert_mean, simulate_regression

import bayeslsq as bl
from bayeslsq.results.draw_summaries import make_direct_summarizer, make_whitened_summarizer
from bayeslsq.results.tree import read_posterior


@pytest.mark.parametrize(("kind", "interval_name"), [("mean", "mean_ci"), ("response", "obs_ci")])
def test_flat_intervals_are_those_of_least_squares(kind, interval_name):
    X, y = simulate_regression(15, 3, sigma=20)
    weights = np.linspace(1, 9, 15)
    model = bl.Model(X[:12], y[:12], weights=weights[:12])
    actual = model.predict(model.sample(10), X[12:], kind, 0.9, weights=weights[12:])
    fit = sm.WLS(y[:12], add_intercept(X[:12]), weights[:12]).fit()
    expected = fit.get_prediction(add_intercept(X[12:]), weights=weights[12:]).summary_frame(0.1)
    assert actual[["mean", "lower", "upper"]].values == pytest.approx(
        expected[["mean", f"{interval_name}_lower", f"{interval_name}_upper"]].values
    )


@pytest.mark.parametrize("kind", ["mean", "response"])
@pytest.mark.parametrize(
    ("p", "arguments"),
    [
        (3, {}),
        (40, {"prior": bl.Normal(alpha=3)}),
        (40, {"prior": bl.Normal(scale=3, mu=1), "sigma": 20.0}),
        (3, {"prior": bl.Laplace(), "cov": bl.AR1(0.5)}),
        (3, {"prior": bl.Normal(), "noise": "laplace"}),
    ],
)
def test_summaries_match_the_draws(p, arguments, kind):
    X, y = simulate_regression(23, p, sigma=20)
    model = bl.Model(X[:20], y[:20], **arguments)
    weights = [1, 4, 0.3]
    summary = model.predict(model.sample(50_000, random_seed=1), X[20:], kind, weights=weights)
    draws = model.predict_draws(model.sample(3000, random_seed=2), X[20:], kind, weights=weights)
    for i, (mean, sd, lower, upper) in enumerate(summary.values):
        values = draws.values[..., i]
        assert_mean(values, mean)
        assert_mean((values - mean) ** 2, sd**2)
        assert_mean(values < lower, 0.025)
        assert_mean(values > upper, 0.025)


@pytest.mark.parametrize("prior", [bl.Flat(), bl.Laplace()], ids=str)
def test_predictions_preserve_the_index_and_missing_values(prior):
    X, y = simulate_regression(30, 1)
    data = pd.DataFrame({"y": y, "x": X[:, 0], "g": list("abc") * 10})
    model = bl.Model("y ~ scale(x) + g", data, prior=prior)
    idata = model.sample(random_seed=1)
    new_data = pd.DataFrame({"g": ["b", "a"], "x": [X[1, 0], np.nan], "w": [1.0, 2.0]}, index=["u", "v"])
    actual = model.predict(idata, new_data, weights="w")
    assert actual.loc["u"].values == pytest.approx(model.predict(idata, data).loc[1].values)
    assert actual.loc["v"].isna().all()


def test_undefined_moments_are_nan():
    for row_count, undefined_columns in ((4, ["sd"]), (3, ["mean", "sd"])):
        model = bl.Model("y ~ x", FOUR_ROWS.head(row_count))
        actual = model.predict(model.sample(10), FOUR_ROWS)
        assert actual.columns[actual.isna().any()].tolist() == undefined_columns


def test_weighted_fit_warns_without_prediction_weights():
    model = bl.Model("y ~ x", FOUR_ROWS, weights=[1, 2, 3, 4])
    with pytest.warns(bl.BayeslsqWarning, match="Pass weights="):
        model.predict(model.sample(10), FOUR_ROWS)


def test_memory_does_not_grow_with_draws_times_rows():
    X, y = simulate_regression(20_000, 3)
    model = bl.Model(X, y, prior=bl.Laplace())
    idata = model.sample(random_seed=1)
    model.predict(idata, X[:1])
    tracemalloc.start()
    model.predict(idata, X)
    model.loo(idata)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20_000 * 4000 * 8 / 5


def test_draws_from_another_model_are_refused():
    X, y = simulate_regression(20, 2)
    model = bl.Model(X, y)
    other_models = {
        r"prior=Normal\(alpha=1\)": model.with_prior(bl.Normal(alpha=1)),
        "other data": bl.Model(X, y[::-1] * 1.01),
        "other terms": bl.Model(pd.DataFrame(X, columns=["a", "b"]), y),
    }
    for message, other in other_models.items():
        with pytest.raises(bl.BayeslsqError, match=message):
            model.predict(other.sample(10), X)


@pytest.mark.parametrize(
    "transform", [lambda X: X * [1, 1.01], lambda X: X - [0.1, 0], lambda X: X[:, ::-1], lambda X: X[::-1]]
)
def test_draws_from_other_columns_are_refused(transform):
    X, y = simulate_regression(30, 2)
    with pytest.raises(bl.BayeslsqError, match="other data"):
        bl.Model(X, y).predict(bl.Model(transform(X), y).sample(10), X)
    assert len(bl.Model(X, y).predict(bl.Model(X[::-1], y[::-1]).sample(10), X)) == 30


def test_unidentified_direction_has_undefined_sd():
    X, y = simulate_regression(30, 1)
    model = bl.Model(X[:, [0, 0]], y, prior=bl.Normal())
    actual = model.predict(model.sample(random_seed=1), np.array([[1.0, 0.0]]), "mean")
    assert actual.columns[actual.isna().any()].tolist() == ["sd"]


@pytest.mark.parametrize(("noise", "distribution"), [("laplace", stats.laplace), ("normal", stats.norm)])
def test_prediction_weights_scale_the_noise_as_documented(noise, distribution):
    """The scale is sigma / w under Laplace noise and sigma / sqrt(w) under normal noise."""
    X, y = simulate_regression(43, 2, sigma=3)
    model = bl.Model(X[:40], y[:40], prior=bl.Laplace(), noise=noise, weights=np.linspace(0.5, 2, 40))
    idata, weights = model.sample(4000, random_seed=1), np.array([0.2, 1, 9])
    posterior = idata["posterior"]
    locations = posterior["intercept"].values[..., None] + posterior["beta"].values @ X[40:].T
    divisors = weights if noise == "laplace" else np.sqrt(weights)
    components = distribution(locations, posterior["sigma"].values[..., None] / divisors)

    actual = model.predict(idata, X[40:], ci_prob=0.9, weights=weights)
    expected_variance = locations.var(axis=(0, 1)) + components.var().mean(axis=(0, 1))
    assert actual["sd"].values == pytest.approx(np.sqrt(expected_variance), rel=0.01)
    for column, probability in (("lower", 0.05), ("upper", 0.95)):
        assert components.cdf(actual[column].values).mean(axis=(0, 1)) == pytest.approx(
            probability, abs=0.007
        )

    draws = model.predict_draws(idata, X[40:], weights=weights).values
    for uniforms in components.cdf(draws).reshape(-1, 3).T:
        assert stats.kstest(uniforms, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("noise_scale", [0.0, 0.05, 30.0])
@pytest.mark.parametrize("ci_prob", [0.5, 0.95, 0.9999])
def test_summarizers_match_quantiles_of_all_draws(noise_scale, ci_prob):
    rng = np.random.default_rng(0)
    coef, errors = rng.standard_t(4, (1000, 3)) + np.array([1e6, 0, 1]), rng.laplace(size=1000)
    rows, row_scales = rng.normal(size=(50, 3)), noise_scale * rng.uniform(1, 2, 50)
    rows[7] = np.nan
    means = rows @ coef.T
    probabilities = [(1 - ci_prob) / 2, (1 + ci_prob) / 2]
    interval = np.quantile(means + np.outer(row_scales, errors), probabilities, axis=1, method="weibull")
    expected = np.array([means.mean(axis=1), np.sqrt(means.var(axis=1) + 2 * row_scales**2), *interval]).T
    for make_summarizer in (make_direct_summarizer, make_whitened_summarizer):
        actual = make_summarizer(coef, errors, 2.0, ci_prob)(rows, row_scales)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * (1 + 10 * noise_scale))


def test_large_draws_are_read_without_a_copy():
    rng = np.random.default_rng(0)
    model = bl.Model(rng.normal(size=(300, 250)), rng.normal(size=300))
    idata = model.sample(random_seed=0)
    for tree, is_shared in (
        (idata, True),
        (idata.copy(deep=True), False),
        (idata.isel(draw=slice(0, None, 2)), False),
    ):
        coef, posterior = read_posterior(model.problem, tree).coef, tree["posterior"]
        assert np.shares_memory(coef, posterior["beta"].values) == is_shared
        np.testing.assert_array_equal(coef[:, 0], posterior["intercept"].values.ravel())
        np.testing.assert_array_equal(coef[:, 1:], posterior["beta"].values.reshape(-1, 250))
