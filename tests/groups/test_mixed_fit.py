"""`ols` and `mle` with group terms, against lme4 and lmerTest (write_expected.R) and dense algebra."""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from groups.mixed_data import build_effect_covariance, load_table, load_unbalanced_sleep, simulate_groups
from scipy import optimize, stats

import bayeslsq as bl
from bayeslsq import limits
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.results.groups.prediction_error import compute_conditional_moments
from bayeslsq.solvers.mixed import effect_precision

EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())
CASES = {
    "sleepstudy": ("Reaction ~ Days + (Days | Subject)", "sleepstudy"),
    "independent": ("Reaction ~ Days + (Days || Subject)", "sleepstudy"),
    "weighted": ("Reaction ~ Days + offset(o) + (Days | Subject)", None),
    "no_intercept": ("Reaction ~ 0 + Days + (0 + Days | Subject)", None),
    "crossed_slopes": ("Reaction ~ Days + (Days | Subject) + (1 | Days)", None),
    "Penicillin": ("diameter ~ 1 + (1 | plate) + (1 | sample)", "Penicillin"),
    "Pastes": ("strength ~ 1 + (1 | batch/cask)", "Pastes"),
    "Dyestuff2": ("Yield ~ 1 + (1 | Batch)", "Dyestuff2"),
    "cake": ("angle ~ recipe * C(temperature) + (1 | recipe:replicate)", "cake"),
    "Oats": ("output ~ nitro + (nitro | Block) + (1 | Block:Variety)", "Oats"),
    "InstEval": ("y ~ service + (1 | s) + (1 | d)", "InstEval"),
}


def fit_case(name, method):
    formula, table = CASES[name]
    if table == "Oats":
        return getattr(bl, method)(formula, load_table(table, "nlme").rename(columns={"yield": "output"}))
    options = {"weights": "w"} if name in ("weighted", "crossed_slopes") else {}
    return getattr(bl, method)(formula, load_table(table) if table else load_unbalanced_sleep(), **options)


@pytest.mark.parametrize(
    "key", [pytest.param(key, marks=[pytest.mark.slow] * (key == "InstEval mle")) for key in EXPECTED]
)
def test_estimates_match_lme4(key):
    fit, expected = fit_case(*key.split()), EXPECTED[key]
    # The order of an interaction's columns is not R's.
    order = np.lexsort((fit.values.round(6), fit.standard_errors.round(4)))
    expected_order = np.lexsort((np.round(expected["coef"], 6), np.round(expected["se"], 4)))
    for actual, name in ((fit.values, "coef"), (fit.standard_errors, "se")):
        np.testing.assert_allclose(actual[order], np.array(expected[name])[expected_order], rtol=1e-5)
    if expected["dof"]:
        np.testing.assert_allclose(
            fit.table()["dof"].iloc[order], np.array(expected["dof"])[expected_order], rtol=1e-3
        )
    np.testing.assert_allclose(np.sort(fit.group_sd), expected["sorted_sd"], rtol=1e-5)
    np.testing.assert_allclose(fit.group_corr, expected["corr"], atol=1e-5)
    np.testing.assert_allclose(fit.fitted[:4], expected["fitted"], rtol=1e-6)
    assert fit.sigma == pytest.approx(expected["sigma"], rel=1e-6)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-5)
    assert fit.aic == pytest.approx(expected["aic"], abs=2e-5)
    assert fit.is_singular == expected["singular"] == ("Boundary fit" in repr(fit))


def test_effects_match_lme4():
    effects = fit_case("sleepstudy", "ols").group_effects
    first = effects.loc[["1|Subject[308]", "Days|Subject[308]"]]
    assert first[["group", "term", "level"]].iloc[1].tolist() == ["Subject", "Days", "308"]
    np.testing.assert_allclose(
        first["effect"], EXPECTED["sleepstudy ols"]["first_effects"]["Subject"], rtol=1e-5
    )


def compute_dense_deviance(data, sd, corr, sigma, is_restricted):
    X = np.column_stack([np.ones(len(data)), data["x"]])
    V = build_effect_covariance(data, data, sd, corr) + np.diag(sigma**2 / data["w"])
    information = X.T @ np.linalg.solve(V, X)
    coef = np.linalg.solve(information, X.T @ np.linalg.solve(V, data["y"]))
    deviance = -2 * stats.multivariate_normal(X @ coef, V).logpdf(data["y"])
    return deviance + is_restricted * np.linalg.slogdet(information / (2 * np.pi))[1]


@pytest.mark.parametrize("terms", ["(x | g)", "(x + z | g)", "(1 | g) + (x | h)", "(x || g/h)"])
@pytest.mark.parametrize("seed", range(3))
def test_fit_is_a_minimum_of_the_dense_deviance(seed, terms):
    data, is_restricted = simulate_groups(seed), seed != 1
    fit = (bl.ols if is_restricted else bl.mle)(f"y ~ x + {terms}", data, weights="w")
    sd, corr, rng = fit.group_sd, fit.group_corr, np.random.default_rng(seed)
    minimum = compute_dense_deviance(data, sd, corr, fit.sigma, is_restricted)
    assert -2 * fit.loglik == pytest.approx(minimum, abs=1e-7)
    for _ in range(8):
        changed = (sd + 1e-3 * rng.normal(size=len(sd))).abs(), corr * (1 - 1e-3 * rng.integers(2))
        assert compute_dense_deviance(data, *changed, fit.sigma, is_restricted) > minimum - 1e-9
    residuals = data["y"] - fit.predict(data, include_groups=False)
    shared = build_effect_covariance(data, data, sd, corr)
    effects = shared @ np.linalg.solve(shared + np.diag(fit.sigma**2 / data["w"]), residuals)
    np.testing.assert_allclose(fit.residuals, residuals - effects, atol=1e-6)
    np.testing.assert_allclose(fit.predict(data), fit.fitted, atol=1e-12)


def test_the_lower_of_two_local_minima_is_found():
    rng, g = np.random.default_rng(0), np.repeat([0, 1, 2], [30, 30, 1])
    noise = rng.normal(size=61)
    noise -= (np.bincount(g, noise) / np.bincount(g))[g]
    data = pd.DataFrame({"y": noise + 3.7 * (g == 2), "g": g})

    def compute_deviance(log_ratio):
        V = np.eye(61) + np.exp(log_ratio) * np.equal.outer(g, g)
        residuals = data["y"] - np.average(data["y"], weights=np.linalg.solve(V, np.ones(61)))
        return np.linalg.slogdet(V)[1] + 61 * (
            1 + np.log(2 * np.pi * residuals @ np.linalg.solve(V, residuals) / 61)
        )

    deviances = np.array([compute_deviance(value) for value in np.linspace(-20, 4, 49)])
    assert np.count_nonzero(np.diff(np.sign(np.diff(deviances)))) == 2
    interior = optimize.minimize_scalar(compute_deviance, bounds=(-1, 4)).fun
    assert -2 * bl.mle("y ~ 1 + (1 | g)", data).loglik == pytest.approx(min(interior, deviances[0]), abs=1e-5)


@pytest.mark.parametrize("terms", ["(x | g)", "(x | g) + (1 | h)"])
def test_frequencies_equal_repeated_rows(terms):
    data, formula = simulate_groups(3), f"y ~ x + {terms}"
    actual = bl.ols(formula, data, weights="w", frequencies="f")
    expected = bl.ols(formula, data.loc[data.index.repeat(data["f"])].reset_index(drop=True), weights="w")
    pd.testing.assert_frame_equal(actual.table(), expected.table(), rtol=1e-4)
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-8)


@pytest.mark.parametrize("terms", ["(x | g)", "(x | g) + (1 | h)"])
def test_fit_does_not_depend_on_units_or_origins(terms):
    data, formula = simulate_groups(0), f"y ~ x + {terms}"
    moved = data.assign(x=1e3 * (data["x"] + 1e6), y=1e-5 * (data["y"] + 1e6))
    actual, expected = bl.ols(formula, moved), bl.ols(formula, data)
    np.testing.assert_allclose(1e5 * actual.residuals, expected.residuals, atol=1e-5)
    assert 1e8 * actual.se["x"] == pytest.approx(expected.se["x"], rel=1e-5)


def test_a_large_variance_ratio_gives_the_analysis_of_variance():
    rng, g = np.random.default_rng(1), np.repeat(np.arange(20), 5)
    y = 1e5 * rng.normal(size=20)[g] + rng.normal(size=100)
    fit, within = bl.ols("y ~ 1 + (1 | g)", {"y": y, "g": g}), y.reshape(20, 5).var(axis=1, ddof=1).mean()
    assert fit.sigma**2 == pytest.approx(within, rel=1e-6)
    between = y.reshape(20, 5).mean(axis=1).var(ddof=1) - within / 5
    assert fit.group_sd["1|g"] ** 2 == pytest.approx(between, rel=1e-5)


def test_variances_beyond_the_precision_of_a_crossed_system_raise():
    rng, (g, h) = np.random.default_rng(0), np.divmod(np.arange(200), 10)
    y = rng.normal(size=200) + 1e6 * (rng.normal(size=20)[g] + rng.normal(size=10)[h])
    with pytest.raises(bl.BayeslsqError, match="exactly or nearly so"):
        bl.ols("y ~ 1 + (1 | g) + (1 | h)", {"y": y, "g": g, "h": h})


def test_chunked_rows_give_the_same_fit(tmp_path, monkeypatch):
    data, formula = simulate_groups(4, 300), "y ~ x + (x | g)"
    expected = bl.ols(formula, data, weights="w")
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(limits, "MAX_FILE_CELLS", 100)
    monkeypatch.setattr(limits, "CHUNK_CELLS", 50)
    actual = pickle.loads(pickle.dumps(bl.ols(formula, path, weights="w")))
    pd.testing.assert_frame_equal(actual.table(), expected.table(), rtol=1e-6)
    pd.testing.assert_frame_equal(actual.group_effects, expected.group_effects, rtol=1e-6)
    with pytest.raises(bl.BayeslsqError, match="More than one grouping factor"):
        bl.ols("y ~ x + (1 | g) + (1 | h)", path)


def test_the_limit_applies_to_crossed_levels_and_not_to_nested_ones(monkeypatch):
    monkeypatch.setattr(effect_precision, "MAX_COMPLEMENT_CELLS", 20)
    data = simulate_groups(0)
    assert len(bl.ols("y ~ x + (1 | g/h)", data).group_sd) == 2
    with pytest.raises(bl.LimitError, match="5 group effects are crossed"):
        bl.ols("y ~ x + (1 | g) + (1 | h)", data)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + g + (1 | g)", "do not determine the variances of the effects of 'g'"),
        ("y ~ x + (1 | g) + (1 | copy) + (1 | h)", "variances of the effects of 'g', 'copy'. Look"),
        ("y ~ x + (is_first | g)", "do not determine the variances"),
        ("level_mean ~ x + (1 | g)", "fits 'level_mean' exactly or nearly so"),
        ("level_mean ~ x + (1 | g) + (1 | h)", "fits 'level_mean' exactly or nearly so"),
        ("line ~ x + (1 | g)", "The columns fit 'line' exactly"),
        ("y ~ x + (x | pair)", "70 effects for 70 rows"),
    ],
)
def test_undetermined_variances_raise(formula, message):
    data = simulate_groups(0)
    data = data.assign(
        copy=data["g"].str.upper(),
        is_first=1.0 * data["g"].isin(["g0", "g2", "g4", "g6"]),
        level_mean=data.groupby("g")["y"].transform("mean"),
        line=2 * data["x"],
        pair=np.arange(70) // 2,
    )
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.ols(formula, data)


@pytest.mark.parametrize(
    "estimator",
    [bl.lad, partial(bl.mle, noise="student_t"), partial(bl.mle, noise="laplace")],
)
def test_other_estimators_refuse_group_terms(estimator):
    with pytest.raises(bl.BayeslsqError, match="does not support group terms, which the formula has for 'g'"):
        estimator("y ~ x + (1 | g)", simulate_groups(0))


def test_new_levels_and_missing_values_in_predictions():
    fit = bl.ols("y ~ x + (x | g) + (1 | h)", simulate_groups(0))
    new = pd.DataFrame({"x": [1.0, 1.0, 1.0, np.nan], "g": ["g1", "other", None, "g1"], "h": "h2"})
    with pytest.raises(bl.BayeslsqError, match=r"'g' has the level\(s\) 'other'.*allow_new_levels=True"):
        fit.predict(new)
    effects, line = fit.group_effects["effect"], fit.coef.sum()
    expected = (
        line + effects["1|h[h2]"] + np.array([effects["1|g[g1]"] + effects["x|g[g1]"], 0, np.nan, np.nan])
    )
    np.testing.assert_allclose(fit.predict(new, allow_new_levels=True), expected)
    np.testing.assert_allclose(fit.predict(new[["x"]], include_groups=False), [line] * 3 + [np.nan])


@pytest.mark.parametrize("terms", ["(x | g)", "(x | g) + (1 | h)", "(1 | h) + (x || h:g)"])
def test_intervals_have_the_dense_prediction_error_variance(terms):
    data = simulate_groups(2)
    fit = bl.ols(f"y ~ x + {terms}", data, weights="w")
    new = pd.DataFrame(
        {"x": [0.5, -2, 1, 1], "g": ["g1", "other", "g2", "g3"], "h": ["h0", "h1", "other", "h4"]}
    )
    shared, cross, new_covariance = (
        build_effect_covariance(left, right, fit.group_sd, fit.group_corr)
        for left, right in ((data, data), (new, data), (new, new))
    )
    gains = cross @ np.linalg.inv(shared + np.diag(fit.sigma**2 / data["w"]))
    contrasts = np.column_stack([np.ones(4), new["x"]]) - gains @ np.column_stack([np.ones(70), data["x"]])
    expected_sd = np.sqrt(
        np.diag(new_covariance - gains @ cross.T + contrasts @ fit.vcov.to_numpy() @ contrasts.T)
    )
    design = fit.design
    factors = build_group_factors(design.structure, design.encode_rows(new, ["group_terms"]))
    rows = np.column_stack([np.ones(4), new["x"]])
    _, variances = compute_conditional_moments(fit.problem.data, fit.group_fit.solution, rows, factors)
    np.testing.assert_allclose(np.sqrt(variances), expected_sd, rtol=1e-6)
    intervals = fit.predict_interval(new, "mean", allow_new_levels=True)
    np.testing.assert_allclose(intervals["mean"], gains @ data["y"] + contrasts @ fit.values)
    assert (intervals["upper"] - intervals["mean"] > 1.96 * expected_sd).all()


def test_interval_of_a_new_level_has_the_degrees_of_freedom_of_the_mean_squares():
    data = load_table("Dyestuff")
    between, within = (
        5 * data.groupby("Batch")["Yield"].mean().var(),
        data.groupby("Batch")["Yield"].var().mean(),
    )
    parts = np.array([between * (1 / 5 + 1 / 30), -within / 5])
    dof = parts.sum() ** 2 / (parts**2 @ [1 / 5, 1 / 24])
    fit = bl.ols("Yield ~ 1 + (1 | Batch)", data)
    interval = fit.predict_interval({"Batch": ["Z"]}, "mean", allow_new_levels=True).iloc[0]
    expected = stats.t.ppf(0.975, dof) * np.sqrt(parts.sum())
    assert interval["upper"] - interval["mean"] == pytest.approx(expected, rel=1e-3)


def test_hypotheses_of_a_split_plot_have_the_exact_degrees_of_freedom():
    fit = bl.ols("angle ~ recipe + C(temperature) + (1 | recipe:replicate)", load_table("cake"))
    assert fit.test_hypothesis("recipe")["df_den"].item() == pytest.approx(42, rel=1e-4)
    assert fit.test_hypothesis("C(temperature)")["df_den"].item() == pytest.approx(220, rel=1e-4)
    assert fit.test_hypothesis(f"{fit.coef.index[1]} = 0")["df_den"].item() == pytest.approx(42, rel=1e-4)


@pytest.mark.parametrize(
    "options", [{"cov": bl.AR1()}, {"cov": bl.AR1(0.3)}, {"sigma_formula": "x"}, {"cluster": "h"}]
)
def test_other_models_of_the_errors_are_refused(options):
    with pytest.raises(bl.BayeslsqError, match=r"(?i)group terms"):
        bl.ols("y ~ x + (1 | g)", simulate_groups(0), **options)


def test_dask_partitions_give_the_same_fit():
    import dask.dataframe as dd

    data, formula = simulate_groups(4, 300).sort_values("g"), "y ~ x + (x | g)"
    actual, expected = (bl.mle(formula, table) for table in (dd.from_pandas(data, 4, sort=False), data))
    pd.testing.assert_frame_equal(actual.predict_interval(data), expected.predict_interval(data), rtol=1e-6)


@pytest.mark.slow
def test_a_sparse_factor_gives_the_fit_of_its_dense_columns():
    data = simulate_groups(5, 500).assign(k=np.arange(500) % 110)
    actual = bl.ols("y ~ C(k) + (x | g) + (1 | h)", data)
    dummies = pd.get_dummies(data["k"], prefix="k", drop_first=True, dtype=float)
    expected = bl.ols(f"y ~ {' + '.join(dummies)} + (x | g) + (1 | h)", data.join(dummies))
    np.testing.assert_allclose(actual.table(), expected.table(), rtol=1e-4, atol=1e-8)
    np.testing.assert_allclose(
        actual.predict_interval(data), expected.predict_interval(data.join(dummies)), atol=1e-5
    )


@pytest.mark.slow
def test_intervals_cover_with_few_unbalanced_levels():
    rng, count = np.random.default_rng(0), 800
    g, hits = np.repeat(np.arange(14), [1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 10, 12, 15, 20]), np.zeros(4)
    new = pd.DataFrame({"x": 1.0, "z": 0.0, "g": [2, 14]})
    for _ in range(count):
        x, z, effects = rng.normal(size=len(g)), rng.normal(size=14)[g], rng.normal(size=15)
        fit = bl.ols(
            "y ~ x + z + (1 | g)", {"y": effects[g] + rng.normal(size=len(g)), "x": x, "z": z, "g": g}
        )
        bounds = pd.concat([fit.conf_int()[1:], fit.predict_interval(new, "mean", allow_new_levels=True)])
        truth = np.append([0, 0], effects[[2, 14]])
        hits += (bounds["lower"] < truth).to_numpy() & (truth < bounds["upper"]).to_numpy()
    assert (np.abs(hits / count - 0.95) < 3 * np.sqrt(0.95 * 0.05 / count)).all(), hits / count
