"""Every way of using a fit, for each estimator, prior, noise model and structure, against its predictions."""

import numpy as np
import pandas as pd
import pytest

import bayeslsq as bl

slow = pytest.mark.slow
FORMULA = "y ~ log(x) * g + z"
INTERVAL_COLUMNS = ["mean", "lower", "upper"]


def simulate_panel():
    rng = np.random.default_rng(0)
    unit, time = np.divmod(np.arange(180), 6)
    x, g, z = rng.uniform(1, 4, 180), rng.choice(list("ab"), 180), rng.normal(size=180)
    y = 20 + np.log(x) * (1 + (g == "b")) + rng.normal(size=30)[unit] + rng.standard_t(6, 180)
    return pd.DataFrame(
        {"y": y, "x": x, "g": g, "z": z, "unit": unit, "time": time, "w": rng.uniform(1, 2, 180)}
    )


TABLE = simulate_panel()
ESTIMATES = {
    "weights": (bl.ols, FORMULA, {"weights": "w"}),
    "mle": (bl.mle, FORMULA, {}),
    "known_covariance": (bl.ols, FORMULA, {"cov": np.eye(180) + 0.5}),
    "ar1": (bl.ols, FORMULA, {"cov": bl.AR1(0.3)}),
    "ar2": (bl.ols, FORMULA, {"cov": bl.AR(2, time="time", group="unit")}),
    "hc3": (bl.ols, FORMULA, {"cov_type": "HC3"}),
    "hac": (bl.ols, FORMULA, {"cov_type": "HAC", "max_lag": 3}),
    "cluster": (bl.ols, FORMULA, {"cluster": "unit"}),
    "absorbed": (bl.ols, f"{FORMULA} | unit", {}),
    "groups": (bl.ols, f"{FORMULA} + (1 | unit)", {}),
    "ridge": (bl.ridge, FORMULA, {"standardize": "invariant"}),
    "absorbed_ridge": (bl.ridge, f"{FORMULA} | unit", {}),
    "lasso": (bl.lasso, FORMULA, {"alpha": 0.01}),
    "lad": (bl.lad, FORMULA, {}),
    "quantile": (bl.lad, FORMULA, {"quantile": 0.7}),
    "student_t": (bl.mle, FORMULA, {"noise": "student_t"}),
    "sigma_formula": (bl.ols, FORMULA, {"sigma_formula": "w + g"}),
}
MODELS = {
    "normal": (FORMULA, {"prior": bl.Normal()}),
    "ridge": (FORMULA, {"prior": bl.Normal(alpha=3, standardize="invariant")}),
    "g_prior": (FORMULA, {"prior": bl.GPrior(g=5)}),
    "ar1": (FORMULA, {"cov": bl.AR1(0.3)}),
    "ar2": (FORMULA, {"cov": bl.AR(2, time="time", group="unit"), "prior": bl.Normal()}),
    "cluster": (FORMULA, {"cluster": "unit", "prior": bl.Normal(scale=1)}),
    "absorbed": (f"{FORMULA} | unit", {"prior": bl.Normal()}),
    "laplace": (FORMULA, {"prior": bl.Laplace()}),
    "horseshoe": (FORMULA, {"prior": bl.Horseshoe()}),
    "spike_slab": (FORMULA, {"prior": bl.SpikeSlab()}),
    "elastic_net": (FORMULA, {"prior": bl.ElasticNet(0.05)}),
    "bounds": (FORMULA, {"prior": bl.Flat(lower=0)}),
    "laplace_noise": (FORMULA, {"noise": "laplace"}),
    "groups": (f"{FORMULA} + (1 | unit)", {}),
    "student_t": (FORMULA, {"noise": "student_t", "prior": bl.Normal()}),
    "quantile": (FORMULA, {"noise": bl.Quantile(0.7)}),
    "sigma_formula": (FORMULA, {"sigma_formula": "w + g"}),
}
COMPILED_CASES = {
    "lasso",
    "lad",
    "quantile",
    "laplace",
    "horseshoe",
    "spike_slab",
    "elastic_net",
    "bounds",
    "laplace_noise",
}


def list_cases(cases, *slow_names):
    return [
        pytest.param(*case, id=name, marks=[slow] * (name in {*COMPILED_CASES, *slow_names}))
        for name, case in cases.items()
    ]


@pytest.mark.parametrize(("estimator", "formula", "options"), list_cases(ESTIMATES))
def test_estimate_agrees_with_its_predictions(estimator, formula, options):
    fit = estimator(formula, TABLE, **options)
    assert fit.fitted.values == pytest.approx(fit.predict(TABLE).values)
    assert (fit.fitted + fit.residuals).values == pytest.approx(TABLE.y.values)
    assert fit.nobs == 180
    population = {"include_groups": False} if "(1" in formula else {}
    means = fit.compute_marginal_means("g")
    assert means["mean"]["b"] == pytest.approx(fit.predict(TABLE.assign(g="b"), **population).mean())
    assert f"{fit.coef['log(x)']:.3f}" in bl.format_table(fit)
    assert "log(x):g[T.b]" in fit._repr_html_()
    if fit.vcov is None:
        assert means.lower.isna().all()
        return
    weights = pd.Series(
        {"log(x)": (1 / TABLE.x).mean(), "log(x):g[T.b]": ((TABLE.g == "b") / TABLE.x).mean()}
    )
    expected = (
        weights @ fit.coef[weights.index],
        np.sqrt(weights @ fit.vcov.loc[weights.index, weights.index] @ weights),
    )
    assert fit.compute_marginal_effects("x").values[0, :2] == pytest.approx(expected)
    assert fit.compute_marginal_effects("z").values[0, 2:] == pytest.approx(fit.conf_int().loc["z"].values)
    for spec in ("z = 0", ["z"]):
        assert fit.test_hypothesis(spec).p_value.item() == pytest.approx(fit.table().p_value["z"])
    at = {"x": 2, "g": "b", "z": 0.5}
    result = fit.compute_marginal_means("x", by="unit" if "| unit" in formula else None, at=at)
    interval = fit.predict_interval({**at, "unit": [0], "time": 0}, "mean")
    assert result[INTERVAL_COLUMNS].values[0] == pytest.approx(interval.values[0])


def assert_summarizes_draws(summary, draws):
    """The tolerances are 4.5 Monte Carlo errors of 4,000 independent draws, for summaries that are exact."""
    assert summary["mean"] == pytest.approx(draws.mean(), abs=0.075 * draws.std())
    expected = np.quantile(draws, [0.025, 0.975])
    assert summary[["lower", "upper"]].values == pytest.approx(expected, abs=0.27 * draws.std())


@pytest.mark.filterwarnings("ignore:.*Pareto k is above:bayeslsq.BayeslsqWarning")
@pytest.mark.parametrize(
    ("formula", "options"), list_cases(MODELS, "groups", "ar2", "student_t", "sigma_formula")
)
def test_posterior_agrees_with_its_predictions(formula, options, tmp_path):
    model = bl.Model(formula, TABLE, **options)
    idata = model.sample(random_seed=0)

    def average_draws(rows, **arguments):
        return model.predict_draws(idata, rows, "mean", **arguments).mean("obs").values.ravel()

    population = {"include_groups": False} if "(1" in formula else {}
    first, second = (average_draws(TABLE.assign(g=level), **population) for level in "ab")
    assert_summarizes_draws(model.compute_marginal_means(idata, "g").loc["b"], second)
    assert_summarizes_draws(model.compute_marginal_effects(idata, "g").loc["b"], second - first)
    if "| unit" in formula:
        by_unit = model.compute_marginal_means(idata, "g", by="unit").loc["3", "b"]
        assert_summarizes_draws(by_unit, average_draws(TABLE[TABLE.unit == 3].assign(g="b")))

    beta = idata["posterior"]["beta"]
    differences = (beta.sel(term="log(x):g[T.b]") - 2 * beta.sel(term="log(x)")).values.ravel()
    result = model.test_hypothesis(idata, "log(x):g[T.b] > 2 * log(x)")
    assert_summarizes_draws(result.iloc[0], differences)
    assert result.probability.item() == pytest.approx((differences > 0).mean(), abs=0.036)
    mean = model.test_hypothesis(idata, "log(x) = 0")["mean"].item()
    assert f"{mean:.3f}" in bl.format_table([(model, idata)])

    if "cluster" in options or isinstance(options.get("noise"), bl.Quantile):
        with pytest.raises(bl.BayeslsqError, match="cannot be compared"):
            bl.compare_models({"model": (model, idata)})
    else:
        ranking = bl.compare_models({"model": (model, idata), "log": bl.Model("log(y) ~ x", TABLE)})
        assert ranking.elpd_loo["model"] == pytest.approx(model.loo(idata).elpd)

    bl.save_model(model, idata, tmp_path / "model.nc")
    loaded_model, loaded_idata = bl.load_model(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(loaded_model.test_hypothesis(loaded_idata, result.index[0]), result)
    assert bl.format_table([(loaded_model, loaded_idata)]) == bl.format_table([(model, idata)])
    with pytest.raises(bl.BayeslsqError, match="rows"):
        loaded_model.compute_marginal_means(loaded_idata, "g")
