"""Marginal means under absorbed effects, group effects and large factors."""

import numpy as np
import pandas as pd
import pytest

import bayeslsq as bl

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 3, 120),
        "g": RNG.choice(list("abc"), 120),
        "firm": RNG.integers(0, 8, 120),
        "year": RNG.integers(0, 4, 120),
        "w": RNG.uniform(0.5, 2, 120),
        "count": RNG.integers(1, 3, 120),
    }
)
TABLE["y"] = TABLE.x + TABLE.firm + TABLE.year + RNG.normal(size=120)
ABSORBED, DUMMIES = (
    "y ~ log(x) * g + offset(w) | firm + year",
    "y ~ log(x) * g + offset(w) + C(firm) + C(year)",
)
OPTIONS = {"weights": "w", "frequencies": "count"}


@pytest.mark.parametrize(("variable", "by"), [("g", None), ("x", "g"), ("x", "firm")])
def test_means_equal_those_with_dummies(variable, by):
    expected = bl.ols(DUMMIES, TABLE, **OPTIONS).compute_marginal_means(variable, by)
    actual = bl.ols(ABSORBED, TABLE, **OPTIONS).compute_marginal_means(variable, by)
    assert actual.values == pytest.approx(expected.values)
    model, columns = bl.Model(ABSORBED, TABLE, **OPTIONS), ["mean", "lower", "upper"]
    posterior = model.compute_marginal_means(model.sample(draws=5, random_seed=0), variable, by)
    assert posterior[columns].values == pytest.approx(expected[columns].values)


def test_means_from_draws_include_the_uncertainty_of_the_effects():
    model = bl.Model(ABSORBED, TABLE, prior=bl.Normal(scale=1e4))
    actual = model.compute_marginal_means(model.sample(random_seed=0), "g", "firm")
    expected = bl.ols(DUMMIES, TABLE).compute_marginal_means("g", "firm")
    # The Monte Carlo error of a 2.5% quantile of 4,000 draws is 0.04 standard deviations.
    assert (np.abs(actual.upper.values - expected.upper.values) < 0.2 * expected.se.values).all()


def test_clustered_means_have_no_interval():
    result = bl.ols(ABSORBED, TABLE, cluster="firm", cov_type="HC3").compute_marginal_means("g")
    assert result["mean"].values == pytest.approx(
        bl.ols(DUMMIES, TABLE).compute_marginal_means("g")["mean"].values
    )
    assert result[["se", "lower", "upper"]].isna().all(axis=None)


def test_absorbed_variable_cannot_be_set():
    fit = bl.ols("y ~ x:C(year) | year", TABLE)
    for variable, at in (("year", None), ("x", {"year": 1})):
        with pytest.raises(bl.BayeslsqError, match="defines absorbed effects"):
            fit.compute_marginal_means(variable, at=at)
    assert fit.compute_marginal_effects("x", by="year")["mean"].values == pytest.approx(fit.values)


def test_group_effects_are_included_only_by_level():
    table = TABLE.assign(y=TABLE.y + TABLE.firm * TABLE.x**2)
    fit = bl.ols("y ~ log(x) + (I(x**2) || firm) + (1 | year)", table)
    new = pd.DataFrame({"x": 2.0, "firm": range(8), "year": 0})
    columns = ["mean", "lower", "upper"]
    population = fit.compute_marginal_means("x", at={"x": 2})[columns].values
    assert population == pytest.approx(fit.predict_interval(new[:1], "mean", include_groups=False).values)
    by_both = fit.compute_marginal_means("x", by=["year", "firm"], at={"x": 2}).loc["0"]
    new = new.iloc[by_both.index.get_level_values("firm").astype(int)]
    assert by_both[columns].values == pytest.approx(fit.predict_interval(new, "mean").values)
    slopes = (
        fit.predict(table.assign(x=table.x + 1e-6)) - fit.predict(table.assign(x=table.x - 1e-6))
    ) / 2e-6
    actual = fit.compute_marginal_effects("x", by="firm")["mean"].values
    assert actual == pytest.approx(slopes.groupby(table.firm).mean().values)
    with pytest.raises(bl.BayeslsqError, match="pass by='firm'"):
        fit.compute_marginal_means("firm")


def test_sparse_design_gives_the_same_results():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"k": np.arange(600) % 120, "x": rng.normal(size=600), "y": rng.normal(size=600)})
    fit = bl.ols("y ~ C(k) * x", table)
    slopes = [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in table.groupby("k")]
    assert fit.compute_marginal_effects("x", by="k")["mean"].values == pytest.approx(slopes)
    assert fit.compute_marginal_means("k")["mean"][7] == pytest.approx(fit.predict(table.assign(k=7)).mean())
    assert fit.compute_marginal_means("x", at={"x": 1})["mean"][1] == pytest.approx(
        fit.predict(table.assign(x=1)).mean()
    )
    intervals = fit.predict_interval(table.assign(x=table.x.mask(table.index == 0))[:2], "mean")
    assert intervals.iloc[0].isna().all()
    expected = fit.compute_marginal_means("k", at={"k": 1, "x": table.x[1]})[["mean", "lower", "upper"]]
    assert intervals.values[1] == pytest.approx(expected.values[0])
