"""Interactions whose lower-order terms are absorbed, and predictions under clustered errors."""

import numpy as np
import pandas as pd
import pytest

import bayeslsq as bl
from bayeslsq.cli import main
from tests.econometrics.panels import load_wagepan

EVENT_STUDY = "lwage ~ educ * C(year) + married + union | nr + year"


@pytest.fixture(scope="module")
def wages():
    return load_wagepan(False)


def test_event_study_equals_explicit_products(wages):
    products = {f"educ{year}": wages["educ"] * (wages["year"] == year) for year in range(1981, 1988)}
    formula = f"lwage ~ married + union + {' + '.join(products)} | nr + year"
    expected = bl.ols(formula, wages.assign(**products), cluster="nr")
    fit = bl.ols(EVENT_STUDY, wages, cluster="nr")
    np.testing.assert_allclose(fit.table(), expected.table(), 1e-9)
    assert fit.coef.index[-1] == "educ:C(year)[T.1987]"
    assert "they include 'educ', 'C(year)'" in str(fit)
    with pytest.raises(bl.BayeslsqError, match="do not determine the effect of setting 'educ'"):
        fit.compute_marginal_effects("educ")


def test_difference_in_differences_equals_that_of_the_means(wages):
    data = wages.assign(group=wages["black"].map({0: "a", 1: "b"}), post=wages["year"] > 1983)
    means = data.groupby(["group", "post"])["lwage"].mean().to_numpy()
    fit = bl.ols("lwage ~ group * post | nr + year", data)
    assert fit.coef.tolist() == pytest.approx([means @ [1, -1, -1, 1]])


def test_absorbed_terms_outside_interactions_are_refused(wages):
    with pytest.raises(bl.BayeslsqError, match="absorb 'educ':"):
        bl.ols("lwage ~ educ + black * union | nr", wages)


def test_saved_clustered_model_predicts_means_without_intervals(wages, tmp_path, capsys):
    model = bl.Model(EVENT_STUDY, wages, cluster="nr")
    idata = model.sample(10, random_seed=1)
    bl.save_model(model, idata, tmp_path / "model.nc")
    wages.head(9).to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", str(tmp_path / "model.nc"), str(tmp_path / "new.csv")]
    assert main(command) == 2
    assert "or pass --kind mean" in capsys.readouterr().err
    assert main([*command, "--kind", "mean", "--out", str(tmp_path / "out.csv")]) == 0
    actual = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(actual["mean"], bl.ols(EVENT_STUDY, wages).fitted[:9])
    assert actual[["sd", "lower", "upper"]].isna().all(axis=None)
    with pytest.raises(bl.BayeslsqError, match="Sampling absorbed effects"):
        model.predict_draws(idata, wages.head(), kind="mean")
