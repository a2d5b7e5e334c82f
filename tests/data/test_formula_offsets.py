"""`offset(z)` is the regression of y - z, with z added back to everything on the scale of y."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import export_unwhitened

import bayeslsq as bl

FORMULA, SHIFTED_FORMULA = "y ~ x + offset(z) + offset(2 * k)", "I(y - (z + 2 * k)) ~ x"


def compute_offset(frame):
    return (frame.z + 2 * frame.k).to_numpy()


def test_least_squares_matches_r():
    # f <- lm(y ~ x + offset(z), d); coef(f); sigma(f); logLik(f); predict(f, new, interval = "prediction")
    data = {"y": [1, 3, 6, 8, 10, 14], "x": [-2, -1, 0.5, 1, 2, 4], "z": [1, 0, 2, 5, 3, 1]}
    new_row = {"x": [3], "z": [10]}
    fit, model = bl.ols("y ~ x + offset(z)", data), bl.Model("y ~ x + offset(z)", data)
    np.testing.assert_allclose([*fit.coef, fit.sigma], [3.50819672131, 1.98907103825, 1.695381060379])
    assert bl.mle("y ~ x + offset(z)", data).loglik == pytest.approx(-10.464681054592)
    assert fit.predict(new_row).item() == pytest.approx(19.4754098361)
    summary = model.predict(model.sample(random_seed=0), new_row, ci_prob=0.95)
    np.testing.assert_allclose(
        summary[["mean", "lower", "upper"]], [[19.4754098361, 13.9298201687, 25.0209995034]]
    )
    assert "intercept + X beta + offset(z)" in str(model)


@pytest.mark.parametrize(
    ("estimator", "options"),
    [(bl.ols, {"weights": "k"}), (bl.ridge, {"alpha": "cv"}), (bl.lasso, {"alpha": 0.1}), (bl.lad, {})],
)
def test_estimators_add_the_offset_to_predictions(estimator, options, frame):
    actual, expected = (estimator(formula, frame, **options) for formula in (FORMULA, SHIFTED_FORMULA))
    np.testing.assert_allclose(actual.coef, expected.coef)
    np.testing.assert_allclose(actual.predict(frame), expected.predict(frame) + compute_offset(frame))


@pytest.mark.parametrize(
    "options", [{"frequencies": "k"}, {"prior": bl.Laplace(), "noise": "laplace"}, {"cov": bl.AR1(0.6)}]
)
def test_posterior_results_add_the_offset(options, frame):
    fitted, new_rows = frame[:100], frame[100:]
    model, shifted = (bl.Model(formula, fitted, **options) for formula in (FORMULA, SHIFTED_FORMULA))
    idata, offset = model.sample(random_seed=0), compute_offset(new_rows)
    np.testing.assert_allclose(
        model.predict(idata, new_rows), shifted.predict(idata, new_rows) + np.outer(offset, [1, 0, 1, 1])
    )
    np.testing.assert_allclose(
        model.predict_draws(idata, new_rows), shifted.predict_draws(idata, new_rows) + offset
    )
    np.testing.assert_allclose(model.loo(idata).elpd_i, shifted.loo(idata).elpd_i)
    idata = idata.isel(draw=slice(20))
    actual, expected = model.add_groups(idata), shifted.add_groups(idata)
    observed = fitted.loc[fitted.index.repeat(fitted.k if "frequencies" in options else 1)]
    np.testing.assert_allclose(actual.observed_data.y, observed.y)
    np.testing.assert_allclose(actual.log_likelihood.y, expected.log_likelihood.y)
    np.testing.assert_allclose(
        actual.posterior_predictive.y, expected.posterior_predictive.y + compute_offset(observed)
    )


@pytest.mark.parametrize("rho", [0, 0.6])
def test_pymc_model_observes_the_response(rho, frame):
    frame = frame[:20]
    model = export_unwhitened(bl.Model(FORMULA, frame, sigma=2.0, cov=bl.AR1(rho) if rho else None))
    np.testing.assert_allclose(model.rvs_to_values[model["y"]].eval(mode="FAST_COMPILE"), frame.y)
    covariance = 4 * rho ** np.abs(np.subtract.outer(range(20), range(20)))
    expected = stats.multivariate_normal(1 + 3 * frame.x + compute_offset(frame), covariance).logpdf(frame.y)
    actual = model.compile_logp(mode="FAST_COMPILE")({"intercept": 1.0, "beta": np.array([3.0])})
    assert actual == pytest.approx(expected)


def test_chunked_fit_and_loo_match_memory(frame, tmp_path, in_chunks):
    frame[:0].to_parquet(tmp_path / "1.parquet")
    frame.to_parquet(tmp_path / "2.parquet")
    streamed, in_memory = bl.Model(FORMULA, tmp_path / "*.parquet"), bl.Model(SHIFTED_FORMULA, frame)
    np.testing.assert_allclose(streamed.mode().coef, in_memory.mode().coef)
    idata = in_memory.sample(random_seed=0)
    assert streamed.loo(idata).elpd == pytest.approx(in_memory.loo(idata).elpd)


def test_missing_offset_gives_a_missing_prediction(frame):
    predictions = bl.ols("y ~ offset(z)", frame).predict(pd.DataFrame({"z": [5, None]}))
    np.testing.assert_allclose(predictions, [5 + (frame.y - frame.z).mean(), np.nan])


def test_assumption_checks_report_the_mean_of_the_response(frame):
    text = " ".join(str(bl.check_assumptions(FORMULA, frame)).split())
    assert f"the mean of y ({frame.y.mean():.6g})" in text


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x - offset(z)", r"must be added with \+"),
        ("y ~ g * (x + offset(z))", r"must be added with \+"),
        ("y ~ x + log(offset(z))", "must be the outermost call"),
        ("y ~ x + offset(z, 2)", "takes one expression"),
        ("y ~ x + offset(g)", "must be numbers"),
        ("y ~ offset(poly(x, 2))", "has several columns"),
        ("offset(y) ~ x", "one column of numbers"),
    ],
)
def test_invalid_offset_raises(formula, message, frame):
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.ols(formula, frame)
