"""LOO scores and thinned draws in ArviZ's own functions."""

import copy
import pickle

import arviz as az
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayeslsq as bl

pytestmark = pytest.mark.filterwarnings("ignore:(LOO|Dropped):bayeslsq.errors.BayeslsqWarning")


def simulate_frame(row_count):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, 3)), columns=["x", "z", "y"])
    return frame.assign(y=frame["y"] + frame["x"] + 0.3 * frame["z"])


def score_model(formula, data, **options):
    model = bl.Model(formula, data, **options)
    return model.loo(model.sample(100, random_seed=0))


def test_subsampled_scores_compare_as_in_memory(monkeypatch):
    monkeypatch.setattr("bayeslsq.results.loo.row_selection.SUBSAMPLE", 2000)
    frame = simulate_frame(40_000)
    scores = [
        {formula: score_model(formula, data) for formula in ("y ~ x + z", "y ~ x")}
        for data in (frame, dd.from_pandas(frame, 2))
    ]
    options = {"method": "pseudo-BMA", "round_to": "none"}
    expected, actual = (az.compare(pair, **options).loc["y ~ x"] for pair in scores)
    assert actual["weight"] == pytest.approx(expected["weight"], abs=0.1)
    assert actual[["se", "dse"]].tolist() == pytest.approx(expected[["se", "dse"]].tolist(), rel=0.1)
    assert abs(actual["elpd_diff"] - expected["elpd_diff"]) < 3 * actual["subsampling_dse"]
    subsampled = scores[1]["y ~ x"]
    assert abs(subsampled.elpd - expected["elpd"]) < 3 * subsampled.subsampling_se
    assert "subsampling SE" in str(subsampled)
    with pytest.raises(ValueError, match="only support method='pseudo-BMA'"):
        az.compare(scores[1])
    with pytest.warns(bl.BayeslsqWarning, match="rows that all have"):
        mixed = az.compare({"y ~ x + z": scores[0]["y ~ x + z"], "y ~ x": subsampled}, **options)
    pd.testing.assert_frame_equal(mixed, az.compare(scores[1], **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"missing": "drop"}, "different subsamples"), ({"frequencies": "count"}, "rows with frequencies")],
)
def test_subsamples_that_arviz_would_misreport_are_refused(options, message, monkeypatch):
    monkeypatch.setattr("bayeslsq.results.loo.row_selection.SUBSAMPLE", 100)
    frame = simulate_frame(400).assign(count=2)
    if "missing" in options:
        frame.loc[200, "z"] = np.nan
    scores = {name: score_model(f"y ~ {name}", dd.from_pandas(frame, 2), **options) for name in "xz"}
    with pytest.raises(bl.BayeslsqError, match=message):
        az.compare(scores, method="pseudo-BMA")


@pytest.mark.parametrize("cause", ["missing value", "indicator", "unequal counts"])
def test_models_that_omit_different_rows_are_compared_on_common_rows(cause):
    frame = simulate_frame(80)
    is_first, is_last = frame.index == 0, frame.index == 79
    if cause == "indicator":
        frame = frame.assign(first=1.0 * is_first, last=1.0 * is_last)
    else:
        frame = frame.assign(first=frame["z"].mask(is_first), last=frame["z"].abs().mask(is_last))
    formulas = {"a": "y ~ x + z" if cause == "unequal counts" else "y ~ x + first", "b": "y ~ x + last"}
    scores = {name: score_model(formula, frame, missing="drop") for name, formula in formulas.items()}
    original_total = scores["a"].elpd
    with pytest.warns(bl.BayeslsqWarning, match="rows that all have"):
        table = az.compare(scores, round_to="none")
    a, b = (scores[name].elpd_i.to_series() for name in "ab")
    differences = (a - b).dropna()
    assert table["dse"].max() == pytest.approx(differences.std(ddof=1) * len(differences) ** 0.5)
    assert table["elpd"]["a"] - table["elpd"]["b"] == pytest.approx(differences.sum())
    assert table["elpd_diff"].min() == pytest.approx(-abs(differences.sum()))
    assert scores["a"].elpd == original_total


def test_scores_without_common_rows_are_refused():
    frame = simulate_frame(40)
    scores = {str(i): score_model("y ~ x", frame, weights=1.0 * (frame.index % 2 == i)) for i in (0, 1)}
    with pytest.raises(bl.BayeslsqError, match="no rows in common"):
        az.compare(scores)


@pytest.mark.filterwarnings("error::UserWarning:arviz_stats")
@pytest.mark.parametrize("change", ["shuffled", "relabeled", "offset"])
def test_same_observations_compare_alike_in_any_form(change):
    frame = simulate_frame(40)
    reference = score_model("y ~ x", frame)
    formula, data = {
        "shuffled": ("y ~ x + z", frame.sample(frac=1, random_state=0)),
        "relabeled": ("y ~ x + z", frame.set_axis(frame.index[::-1])),
        "offset": ("y ~ x + z + offset(1000 * x)", frame),
    }[change]
    expected, actual = (
        az.compare({"a": reference, "b": score}, round_to="none")
        for score in (score_model("y ~ x + z", frame), score_model(formula, data))
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_scores_of_different_responses_can_be_copied_but_not_compared():
    frame = simulate_frame(40)
    scores = {name: score_model(f"{name} ~ x", frame) for name in "yz"}
    assert copy.deepcopy(scores)["z"].elpd == scores["z"].elpd
    with pytest.raises(bl.BayeslsqError, match="responses differ"):
        az.compare(scores)


@pytest.mark.filterwarnings("error::UserWarning:arviz_stats")
def test_score_compares_with_a_tree_of_the_same_observations():
    frame = simulate_frame(40)
    model = bl.Model("y ~ x", frame)
    idata = model.add_groups(model.sample(random_seed=0), "log_likelihood")
    table = az.compare({"exact": model.loo(idata), "tree": idata}, round_to="none")
    assert table["se"]["exact"] == pytest.approx(table["se"]["tree"], rel=0.02)
    with pytest.raises(UserWarning, match="same observed data"):
        az.compare({"other response": score_model("z ~ x", frame), "tree": idata})


def test_copies_of_one_score_are_equal_and_independent():
    score = score_model("y ~ x", simulate_frame(40))
    for duplicate in (copy.deepcopy(score), pickle.loads(pickle.dumps(score))):
        assert duplicate.elpd_i.equals(score.elpd_i)
        assert not np.shares_memory(duplicate.elpd_i.values, score.elpd_i.values)


def test_closed_form_scores_have_a_pareto_k_plot():
    plot = az.plot_khat(score_model("y ~ x", simulate_frame(40)), backend="matplotlib")
    points = plot.viz["figure"].item().axes[0].collections[0].get_offsets()
    np.testing.assert_array_equal(points[:, 1], np.zeros(40))
    pyplot.close("all")


def test_thinned_draws_work_as_a_slice_of_the_tree():
    frame = simulate_frame(40)
    model = bl.Model("y ~ x + z", frame, prior=bl.Normal())
    idata = model.sample(random_seed=0)
    thinned, sliced = az.thin(idata, factor=5), idata.isel(draw=slice(None, None, 5))
    pd.testing.assert_frame_equal(model.predict(thinned, frame), model.predict(sliced, frame))
    assert model.loo(thinned).elpd == model.loo(sliced).elpd
    np.testing.assert_array_equal(model.mode(thinned).coef, model.mode(sliced).coef)
    np.testing.assert_array_equal(
        *(model.predict_draws(tree, frame, random_seed=1) for tree in (thinned, sliced))
    )
    np.testing.assert_array_equal(
        *(model.add_groups(tree)["log_likelihood"]["y"] for tree in (thinned, sliced))
    )
    with pytest.raises(bl.BayeslsqError, match="idata was sampled with prior"):
        model.with_prior(bl.Laplace()).predict(idata["posterior"], frame)
