"""Absorbed effects give the answers of pyfixest, and of the same model with a flat prior on dummies."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit

import bayeslsq as bl
from bayeslsq.cli import main
from bayeslsq.errors import BayeslsqError, BayeslsqWarning, ImproperPosteriorError
from tests.econometrics.panels import load_wagepan, simulate_panel
from tests.support import assert_same_posterior, export_unwhitened

ABSORBED, DUMMIES = "y ~ x + z | firm + year", "y ~ x + z + C(firm) + C(year)"
FLAT_DUMMIES = {"C(firm)": bl.Flat(), "C(year)": bl.Flat()}
SLOPES = ["x", "z"]
WEIGHTINGS = [{}, {"weights": "w", "frequencies": "f"}]


def test_wagepan_matches_pyfixest():
    for case in json.loads(Path(__file__).with_name("pyfixest.json").read_text()):
        table = bl.ols(case["formula"], load_wagepan(case["is_unbalanced"]), **case["options"]).table()
        for column in ("coef", "se", "p"):
            np.testing.assert_allclose(table[column], case[column], 1e-6, 1e-13, err_msg=str(case))


@pytest.mark.parametrize("estimator", [bl.ols, bl.mle])
@pytest.mark.parametrize("options", WEIGHTINGS)
def test_least_squares_equals_the_fit_with_dummies(panel, estimator, options):
    actual, expected = (estimator(formula, panel, **options) for formula in (ABSORBED, DUMMIES))
    pd.testing.assert_frame_equal(actual.table(), expected.table().loc[SLOPES], rtol=1e-9)
    for name in ("sigma", "loglik", "aic", "bic", "nobs", "df_resid"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=1e-10), name
    np.testing.assert_allclose(actual.residuals, expected.residuals, atol=1e-10)
    new_rows = panel.assign(x=panel["x"][::-1].to_numpy(), year=panel["year"] // 2)
    np.testing.assert_allclose(actual.predict(new_rows), expected.predict(new_rows), atol=1e-10)
    for kind in ("response", "mean"):
        pd.testing.assert_frame_equal(
            *(fit.predict_interval(new_rows, kind, weights=1) for fit in (actual, expected))
        )


@pytest.mark.parametrize("quantile", [0.5, 0.7])
def test_lad_equals_the_fit_with_dummies(panel, quantile):
    actual, expected = (
        bl.lad(formula, panel, quantile=quantile, weights="w") for formula in (ABSORBED, DUMMIES)
    )
    pd.testing.assert_frame_equal(actual.table(), expected.table().loc[SLOPES], rtol=1e-6)
    assert (actual.aic, actual.df_resid) == pytest.approx((expected.aic, expected.df_resid))
    for values in (actual.fitted, actual.predict(panel)):
        np.testing.assert_allclose(values, expected.fitted, atol=1e-8)
    means = actual.compute_marginal_means("x", at={"x": [1]})
    assert means["mean"].item() == pytest.approx(expected.predict(panel.assign(x=1)).mean())
    assert means["lower"].isna().all()
    with pytest.raises(BayeslsqError, match="known only for least squares"):
        actual.predict_interval(panel, "mean")


def test_degrees_of_freedom_count_components_and_redundant_factors(panel):
    panel["year"] += 5 * (panel["firm"] > 7)
    panel["industry"] = panel["firm"] % 3
    dummies = pd.get_dummies(panel[["firm", "year", "industry", "plant"]].astype(str)).to_numpy(float)
    fit = bl.ols("y ~ x | firm + year + industry + plant", panel)
    assert fit.df_resid == len(panel) - 1 - np.linalg.matrix_rank(dummies) == 120 - 1 - (16 + 10 - 2 + 2)
    assert "26 independent effects, of which 1 fit singleton rows" in repr(fit)
    with pytest.raises(BayeslsqError, match=r"Row\(s\) '1' combine levels .* do not connect"):
        fit.predict({"x": [0, 0], "firm": [0, 0], "year": [1, 6], "industry": [0, 0], "plant": ["a", "a"]})


def test_large_effects_and_means_cost_no_accuracy(panel):
    shifted = panel.assign(x=panel["x"] + 1e8 + 1e6 * panel["year"], y=panel["y"] + 1e6 * panel["firm"])
    np.testing.assert_allclose(bl.ols(ABSORBED, shifted).coef, bl.ols(ABSORBED, panel).coef, rtol=1e-7)


@pytest.mark.parametrize(
    "fit", [bl.ols, bl.ridge, lambda *arguments: bl.Model(*arguments, prior=bl.Normal())]
)
def test_absorbed_regressor_is_named(fit):
    with pytest.raises(BayeslsqError, match="effects of 'nr', 'year' absorb 'educ', 'exper':"):
        fit("lwage ~ educ + union + exper | nr + year", load_wagepan(True))


def test_absorbed_combination_and_exact_fit_are_detected(panel):
    panel["u"] = panel["x"] + 1e3 * np.sqrt(panel["firm"]) - 1e3 * np.sqrt(panel["year"])
    with pytest.raises(ImproperPosteriorError, match="'x', 'u' are linearly dependent given the effects"):
        bl.ols("y ~ x + z + u | firm + year", panel)
    with pytest.raises(ImproperPosteriorError, match="fit 'u' exactly"):
        bl.Model("u ~ x + z | firm + year", panel)
    ridge = bl.ridge("y ~ x + u | firm + year", panel).coef
    assert ridge["x"] == pytest.approx(ridge["u"])


@pytest.mark.parametrize(
    "prior",
    [bl.Normal(alpha=30), bl.Laplace(alpha=0.2), bl.ElasticNet(0.2), bl.GPrior(g=3), bl.Flat(lower=0)],
    ids=str,
)
def test_modes_equal_those_with_flat_dummies(panel, prior):
    actual = bl.Model(ABSORBED, panel, prior=prior, weights="w").mode()
    expected = bl.Model(DUMMIES, panel, prior=prior, weights="w", term_priors=FLAT_DUMMIES).mode()
    np.testing.assert_allclose(actual.coef, expected.coef[SLOPES], atol=1e-9)


def test_penalized_estimators_equal_the_modes(panel):
    for estimator, prior in ((bl.ridge, bl.Normal(alpha=0.2)), (bl.lasso, bl.Laplace(alpha=0.2))):
        expected = bl.Model(DUMMIES, panel, prior=prior, term_priors=FLAT_DUMMIES).mode()
        np.testing.assert_allclose(estimator(ABSORBED, panel, alpha=0.2).fitted, expected.fitted, atol=1e-9)


@pytest.mark.parametrize(
    "prior",
    [
        bl.Normal(tau=bl.HalfCauchy(0.1)),
        *(
            pytest.param(prior, marks=pytest.mark.slow)
            for prior in (bl.Laplace(tau=0.1), bl.Horseshoe(tau=0.05), bl.SpikeSlab(bl.Normal(tau=0.5)))
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("column_count", [2, pytest.param(40, marks=pytest.mark.slow)])
def test_draws_equal_those_with_flat_dummies(prior, column_count):
    panel = simulate_panel(row_count=40, firm_count=8)
    names = [*SLOPES, *(f"v{j}" for j in range(column_count - 2))]
    panel[names[2:]] = np.random.default_rng(1).normal(size=(40, column_count - 2))
    terms, options = " + ".join(names), {"prior": prior, "sigma": bl.InverseGamma(3, 3)}
    actual = bl.Model(f"y ~ {terms} | firm + year", panel, **options).sample(random_seed=1)
    dummies = bl.Model(f"y ~ {terms} + C(firm) + C(year)", panel, term_priors=FLAT_DUMMIES, **options)
    expected = dummies.sample(random_seed=2)
    variables = [name for name in ("beta", "sigma", "tau") if name in actual["posterior"]]
    assert_same_posterior(
        *({"posterior": tree["posterior"].dataset[variables].sel(term=["x"])} for tree in (actual, expected))
    )


def test_bare_prior_does_not_depend_on_the_coding_or_on_the_effects(panel):
    recoded = panel.assign(plant=panel["plant"].replace("a", "z"), x=10 * panel["x"] + panel["firm"])
    predictions = []
    for data in (panel, recoded):
        model = bl.Model("y ~ x + z * plant | firm", data, prior=bl.Normal(standardize="invariant", alpha=20))
        predictions.append(model.mode().predict(data))
    np.testing.assert_allclose(*predictions, atol=1e-9)


@pytest.mark.parametrize("prior", [bl.Flat(), bl.Normal(alpha=30)], ids=str)
@pytest.mark.parametrize("options", WEIGHTINGS)
def test_predictions_and_loo_equal_those_with_flat_dummies(panel, prior, options):
    model = pickle.loads(pickle.dumps(bl.Model(ABSORBED, panel, prior=prior, **options)))
    dummies = bl.Model(DUMMIES, panel, prior=prior, term_priors=FLAT_DUMMIES, **options)
    idata, dummy_idata = model.sample(random_seed=1), dummies.sample(random_seed=1)
    new_rows = panel.head(20).assign(year=lambda rows: rows["year"] // 2, x=[np.nan, *range(19)])
    for kind in ("response", "mean"):
        expected = dummies.predict(dummy_idata, new_rows, kind, weights="w")
        pd.testing.assert_frame_equal(model.predict(idata, new_rows, kind, weights="w"), expected, rtol=1e-8)
    with pytest.warns(BayeslsqWarning, match="LOO leaves out row.s. '119'"):
        scores = [each.loo(draws).elpd_i for each, draws in ((model, idata), (dummies, dummy_idata))]
    np.testing.assert_allclose(*scores, atol=1e-9)


def test_draws_of_predictions_include_the_effects_jointly(panel):
    model, dummies, rows = bl.Model(ABSORBED, panel), bl.Model(DUMMIES, panel), panel.head(12)
    idata, dummy_idata = model.sample(10_000, 1, random_seed=1), dummies.sample(10_000, 1, random_seed=2)
    expected = dummies.predict_draws(dummy_idata, rows, "mean").values[0]
    tolerance = 5 * np.sqrt(4 / 10_000) * expected.var(axis=0).max()
    means = model.add_groups(idata, "mu")["posterior"]["mu"].values[0, :, :12]
    for actual in (model.predict_draws(idata, rows, "mean").values[0], means):
        np.testing.assert_allclose(np.cov(actual.T), np.cov(expected.T), atol=tolerance)
        np.testing.assert_allclose(actual.mean(axis=0), expected.mean(axis=0), atol=0.03)


def test_bayes_factor_between_weightings_is_refused(panel):
    weighted, unweighted = (
        bl.Model("y ~ x | firm", panel, prior=bl.GPrior(g=20), weights=weights) for weights in ("w", None)
    )
    with pytest.raises(bl.BayeslsqError, match="the same rows and weights"):
        bl.compute_log_bayes_factor(weighted, unweighted)


def test_predictions_without_the_effects_are_refused(panel):
    fit = bl.ols("y ~ x | firm", panel)
    for predict in (fit.predict, fit.predict_interval):
        with pytest.raises(bl.BayeslsqError, match="include_groups=False does not apply to absorbed"):
            predict(panel, include_groups=False)


def test_new_level_is_refused(panel):
    with pytest.raises(BayeslsqError, match=r"'firm' has the level\(s\) '99'.*\(1 \| firm\)"):
        bl.ols(ABSORBED, panel).predict(panel.assign(firm=99))


def test_pymc_density_is_the_marginal_of_the_dummy_model(panel):
    from pytensor.compile.mode import Mode

    exported = export_unwhitened(bl.Model(ABSORBED, panel))
    density = exported.compile_fn(exported.logp(jacobian=False), mode=Mode("py", "fast_compile"))
    differences = []
    for x, z, log_sigma in np.random.default_rng(0).normal(size=(4, 3)):
        fit = bl.ols(f"I(y - {x} * x - {z} * z) ~ C(firm) + C(year)", panel)
        expected = -(fit.df_resid + 1) * log_sigma - (fit.residuals**2).sum() / 2 * np.exp(-2 * log_sigma)
        differences.append(density({"beta": np.array([x, z]), "sigma_log__": log_sigma}) - expected)
    assert np.ptp(differences) < 1e-8


def test_bayes_factor_equals_that_with_flat_dummies(panel):
    def compute_factor(suffix, term_priors):
        formulas = (f"y ~ {terms}{suffix}" for terms in ("x + z", "x"))
        models = (bl.Model(f, panel, prior=bl.GPrior(g=9), term_priors=term_priors) for f in formulas)
        return bl.compute_log_bayes_factor(*models)

    assert compute_factor(" | firm", {}) == pytest.approx(
        compute_factor(" + C(firm)", {"C(firm)": bl.Flat()})
    )
    with pytest.raises(BayeslsqError, match="only one model has a flat prior on 'year'"):
        bl.compute_log_bayes_factor(*(bl.Model(f, panel) for f in (ABSORBED, "y ~ x + z | firm")))


def compute_held_out_error(panel, splits, alpha):
    """Refit with dummies on each training set. Rows of unseen firms are centered within the test set."""
    squares = weight = 0
    for train, test in ((panel.iloc[a], panel.iloc[b]) for a, b in splits):
        options = {"prior": bl.Normal(alpha=alpha), "term_priors": {"C(firm)": bl.Flat()}, "weights": "w"}
        fit = bl.Model("y ~ x + z + C(firm)", train, **options).mode()
        seen, unseen = (test[test["firm"].isin(train["firm"]) == flag] for flag in (True, False))
        squares += seen["w"] @ (seen["y"] - fit.predict(seen)) ** 2 if len(seen) else 0
        for _, rows in unseen.groupby("firm"):
            errors = rows["y"] - rows[SLOPES] @ fit.coef[SLOPES]
            squares += rows["w"] @ (errors - np.average(errors, weights=rows["w"])) ** 2
        weight += test["w"].sum() - unseen["w"].sum() * unseen["firm"].nunique() / max(len(unseen), 1)
    return squares / weight


@pytest.mark.parametrize("scheme", ["rows", "firms", "splitter"])
def test_cross_validation_fits_the_effects_to_each_training_set(panel, scheme):
    folds = (np.arange(len(panel)) if scheme == "rows" else panel["firm"].to_numpy()) % 3
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(3)]
    if scheme == "splitter":
        folds = ShuffleSplit(2, test_size=0.5, random_state=0)
        splits = list(folds.split(panel))
    scores = bl.ridge("y ~ x + z | firm", panel, alpha="cv", folds=folds, weights="w").cv_scores
    for alpha, mean, _ in scores.to_numpy()[[30, 60]]:
        assert mean == pytest.approx(compute_held_out_error(panel, splits, alpha), rel=1e-9)


def test_cross_validation_of_two_factors_matches_refits(panel):
    panel, folds = panel[:-1], np.arange(len(panel) - 1) % 10
    alpha, mean, _ = bl.lasso(ABSORBED, panel, alpha="cv", folds=folds).cv_scores.iloc[20]
    fits = [bl.lasso(ABSORBED, panel[folds != fold], alpha=alpha) for fold in range(10)]
    errors = pd.concat([fit.predict(panel[folds == i]) for i, fit in enumerate(fits)]) - panel["y"]
    assert mean == pytest.approx(np.mean(errors**2), rel=1e-9)


def test_one_factor_in_chunks(panel, split_rows):
    def summarize(data):
        options = {"weights": "w", "frequencies": "f"}
        model = bl.Model("y ~ x + z | firm", data, **options)
        idata = model.sample(random_seed=1)
        with pytest.warns(BayeslsqWarning, match="LOO leaves out"):
            scores = model.loo(idata).elpd_i
        return [
            bl.ols("y ~ x + z | firm", data, **options).table(),
            model.predict(idata, panel, weights=1),
            scores,
            bl.ridge("y ~ x + z | firm", data, alpha="cv", **options).cv_scores,
        ]

    expected, chunks = summarize(panel), split_rows(panel)
    for actual_values, expected_values in zip(summarize(chunks), expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values, rtol=1e-8)
    with pytest.raises(BayeslsqError, match=r"Absorbing 2 factors needs all the rows.*C\(year\)"):
        bl.ols(ABSORBED, chunks)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"frequencies": "f"}])
def test_assumption_checks_equal_those_with_dummies(panel, options):
    actual, expected = (
        bl.check_assumptions(formula, panel, **options).table.set_index("assumption")["p_value"]
        for formula in (ABSORBED, DUMMIES)
    )
    names = ["linearity", "independence", "influential outliers"]
    np.testing.assert_allclose(actual[names], expected[names], rtol=1e-7)
    assert actual["normality"] == pytest.approx(expected["normality"], rel=0.05)


def test_command_line_compares_priors_and_writes_a_report(panel, tmp_path, capsys):
    panel.to_csv(tmp_path / "panel.csv", index=False)
    arguments = ["--prior", "flat", "--prior", "normal:alpha=cv", "--report", str(tmp_path / "report.html")]
    assert main(["compare", str(tmp_path / "panel.csv"), ABSORBED, "--seed", "1", *arguments]) == 0
    assert "Absorbed: firm (16 levels), year (5 levels)" in capsys.readouterr().out
    assert "effect[firm]" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"cov": bl.AR1(0.5)}, "cannot go with cov="), ({"noise": "laplace"}, "cannot go with Laplace noise")],
)
def test_other_error_models_are_refused(panel, options, message):
    with pytest.raises(BayeslsqError, match=message):
        bl.Model(ABSORBED, panel, **options)


@pytest.mark.parametrize("exponent", [3, 6])
def test_extreme_weights_cost_no_accuracy(panel, exponent):
    weights = 10 ** np.random.default_rng(0).uniform(-exponent, exponent, len(panel))
    actual, expected = (bl.ols(formula, panel, weights=weights) for formula in (ABSORBED, DUMMIES))
    pd.testing.assert_frame_equal(actual.table(), expected.table().loc[SLOPES], rtol=1e-7)
