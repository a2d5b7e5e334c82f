"""A loaded model gives the results of the original."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from saved_models import FRAME, NEW_ROWS, assert_same_predictions, save_and_load
from scipy import sparse
from scipy.linalg import toeplitz

import bayeslsq as bl

pytestmark = pytest.mark.filterwarnings("ignore::bayeslsq.errors.ConvergenceWarning")

TRANSFORMS = "y ~ bs(x, df=4) + cr(w, df=3, constraints='center') + poly(`km/h`, 2) + scale(year) + offset(w)"
CODINGS = "y ~ C(g, contr.sum) * x + C(h) + I(size > 'S') + flag"
CASES = {
    "transforms": (TRANSFORMS, {}),
    "codings": (CODINGS, {"prior": bl.Normal(alpha=2, standardize="invariant")}),
    "complete spline": (
        "y ~ cr(x, df=4)",
        {"prior": bl.Normal(alpha=1), "term_priors": {"cr(x, df=4)[1]": bl.Flat()}},
    ),
    "uncentered": ("y ~ year + I(year**2)", {}),
    "dot": ("y ~ . - t - size", {"sigma": 2, "prior": bl.Normal(scale=np.float32(3), mu=1)}),
    "intercept only": ("y ~ 1", {}),
    "no intercept": ("y ~ 0 + g + x", {"prior": bl.GPrior(g=9)}),
    "learned scale": ("y ~ g + x", {"prior": bl.Normal(), "term_priors": {("x",): bl.Normal(tau=1)}}),
    "weights": ("y ~ x", {"weights": "w", "frequencies": np.arange(60) % 3}),
    "covariance matrix": ("y ~ x", {"cov": toeplitz(0.5 ** np.arange(60))}),
    "absorbed": ("y ~ x | g", {"prior": bl.Normal()}),
    "two absorbed": ("y ~ x + w | g + h", {"weights": "w"}),
    "spike and slab": ("y ~ g + x", {"prior": bl.SpikeSlab(inclusion=bl.Beta(1, 2))}),
}
DEFAULT_CASES = ("codings", "dot", "covariance matrix")
CASES |= {
    "laplace": ("y ~ g + x", {"prior": bl.Laplace(), "noise": "laplace", "sigma": bl.HalfCauchy(1)}),
    "horseshoe": ("y ~ g + x", {"prior": bl.Horseshoe(), "sigma": bl.InverseGamma(2, 2)}),
    "bounds": ("y ~ g + x", {"prior": bl.ElasticNet(0.1), "term_priors": {"x": bl.HalfNormal(1)}}),
}


def fit_model(formula, data=FRAME, **options):
    model = bl.Model(formula, data, **options)
    return model, model.sample(100, 2, random_seed=1)


@pytest.mark.parametrize(
    "name", [name if name in DEFAULT_CASES else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_loaded_model_equals_the_original(name, tmp_path):
    formula, options = CASES[name]
    original = fit_model(formula, **options)
    model, idata = loaded = save_and_load(*original, tmp_path)
    assert idata.identical(original[1])
    assert str(model) == str(original[0])
    new_rows = NEW_ROWS.assign(x=NEW_ROWS["x"].mask(NEW_ROWS.index == 2))
    assert_same_predictions(original, loaded, new_rows, weights="w")
    names = [f"`{name}`" for name in model.problem.data.names]
    hypotheses = [f"{names[-1]} = 0", f"2 * {names[0]} > {names[-1]} + 1"]
    pd.testing.assert_frame_equal(
        model.test_hypothesis(idata, hypotheses),
        original[0].test_hypothesis(original[1], hypotheses),
        rtol=1e-8,
    )


@pytest.mark.slow
def test_loaded_model_can_be_saved_again_copied_and_thinned(tmp_path):
    original = fit_model(CODINGS)
    model, idata = save_and_load(*save_and_load(*original, tmp_path), tmp_path)
    for duplicate in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        thinned = idata.isel(draw=slice(None, None, 5))
        assert_same_predictions((original[0], thinned), (duplicate, thinned), NEW_ROWS, ["response"])


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.slow
def test_arrays_round_trip(has_names, tmp_path):
    X, new_X = (
        frame[["x", "w"]] if has_names else frame[["x", "w"]].to_numpy() for frame in (FRAME, NEW_ROWS)
    )
    original = fit_model(X, FRAME["y"], intercept=has_names)
    loaded = save_and_load(*original, tmp_path)
    assert_same_predictions(original, loaded, NEW_ROWS if has_names else new_X)


@pytest.mark.parametrize("sigma_formula", ["scale(x1) + I(x0 > 0)", "."])
@pytest.mark.slow
def test_arrays_with_sigma_formula_round_trip(sigma_formula, tmp_path):
    X, new_X = (frame[["x", "w"]].to_numpy() for frame in (FRAME, NEW_ROWS))
    original = fit_model(X, FRAME["y"].to_numpy(), sigma_formula=sigma_formula)
    assert_same_predictions(original, save_and_load(*save_and_load(*original, tmp_path), tmp_path), new_X)


def test_sparse_arrays_round_trip(tmp_path):
    X = sparse.random_array((60, 8), density=0.3, rng=0, format="csr")
    original = fit_model(X, FRAME["y"].to_numpy())
    assert_same_predictions(original, save_and_load(*original, tmp_path), X[:5])


@pytest.mark.parametrize(
    "options",
    [{"cov_type": "HAC", "max_lag": 2}, {"cluster": "id"}, {"cluster": FRAME["h"].map("id {}".format)}],
)
@pytest.mark.filterwarnings("ignore:.* has only 5 clusters")
@pytest.mark.slow
def test_sandwich_round_trips_without_cluster_labels(options, tmp_path):
    original = fit_model("y ~ x", FRAME.assign(id=FRAME["h"].map("id {}".format)), **options)
    model, idata = loaded = save_and_load(*save_and_load(*original, tmp_path), tmp_path)
    assert_same_predictions(original, loaded, NEW_ROWS, ["mean"])
    assert b"id 10" not in (tmp_path / "model.nc").read_bytes()
    with pytest.raises(bl.BayeslsqError, match="needs a distribution for y"):
        model.predict(idata, NEW_ROWS)


@pytest.mark.slow
def test_chunked_data_round_trip(tmp_path):
    original = fit_model(TRANSFORMS, dd.from_pandas(FRAME, 3))
    assert_same_predictions(original, save_and_load(*original, tmp_path), NEW_ROWS)


@pytest.mark.slow
def test_new_files_are_read_with_the_options_of_the_fit(tmp_path):
    for name, frame in (("old", FRAME), ("new", NEW_ROWS)):
        frame.to_csv(tmp_path / f"{name}.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    original = fit_model("y ~ x + g", tmp_path / "old.csv", decimal=",", encoding="cp1252")
    assert_same_predictions(original, save_and_load(*original, tmp_path), tmp_path / "new.csv")


@pytest.mark.slow
def test_undefined_moments_stay_undefined(tmp_path):
    original = fit_model("y ~ x", FRAME.head(4), prior=bl.Flat(), sigma=bl.Flat())
    model, idata = loaded = save_and_load(*original, tmp_path)
    assert model.predict(idata, NEW_ROWS)["sd"].isna().all()
    assert_same_predictions(original, loaded, NEW_ROWS)


@pytest.mark.slow
def test_unequal_variances_still_warn(tmp_path):
    model, idata = save_and_load(*fit_model("y ~ x", weights="w"), tmp_path)
    with pytest.warns(bl.BayeslsqWarning, match="unequal variances"):
        model.predict(idata, NEW_ROWS)


@pytest.mark.slow
def test_loaded_model_gives_the_same_table(tmp_path):
    original = fit_model("y ~ x + g", prior=bl.Normal())
    assert bl.format_table([save_and_load(*original, tmp_path)]) == bl.format_table([original])


@pytest.mark.slow
def test_inclusion_probabilities_round_trip(tmp_path):
    original = fit_model("y ~ g + x", prior=bl.SpikeSlab())
    actual, expected = (
        m.compute_inclusion_probabilities(i) for m, i in (save_and_load(*original, tmp_path), original)
    )
    pd.testing.assert_series_equal(actual, expected)


def test_wide_closed_form_keeps_its_mean_and_estimates_its_spread(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 3, (12, 30)), rng.normal(size=12)
    model = bl.Model(X, y, prior=bl.Normal(alpha=1))
    idata = model.sample(random_seed=1)
    loaded_model, loaded_idata = save_and_load(model, idata, tmp_path)
    actual, expected = loaded_model.predict(loaded_idata, X + 1, "mean"), model.predict(idata, X + 1, "mean")
    np.testing.assert_allclose(actual["mean"], expected["mean"], rtol=1e-9)
    np.testing.assert_allclose(actual["sd"], expected["sd"], rtol=4.5 / np.sqrt(2 * 4000))
    with xr.open_dataset(tmp_path / "model.nc", group="saved_model") as record:
        assert max(values.size for values in record.values()) <= 4 * 31


@pytest.fixture(scope="module")
def loaded_fit(tmp_path_factory):
    return save_and_load(*fit_model("y ~ x"), tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(
    "call",
    [
        lambda model, idata: model.loo(idata),
        lambda model, idata: model.mode(idata),
        lambda model, idata: model.sample(),
        pytest.param(lambda model, idata: model.to_pymc(), marks=pytest.mark.slow),
        lambda model, idata: model.with_prior(bl.Normal()),
        lambda model, idata: model.add_groups(idata),
        lambda model, idata: model.add_groups(idata, "log_likelihood"),
        lambda model, idata: model.compute_marginal_effects(idata, "x"),
        lambda model, idata: bl.compare_models({"a": model, "b": model}),
        lambda model, idata: bl.compute_log_bayes_factor(model, model),
    ],
)
def test_what_needs_the_rows_says_so(call, loaded_fit):
    with pytest.raises(bl.BayeslsqError, match="needs the training rows"):
        call(*loaded_fit)


@pytest.mark.slow
def test_loaded_draws_work_with_the_rebuilt_model(tmp_path):
    model, idata = fit_model("y ~ x + g", prior=bl.Normal())
    assert model.loo(save_and_load(model, idata, tmp_path)[1]).elpd == model.loo(idata).elpd


def test_draws_of_another_model_are_refused(tmp_path):
    (model, idata), other_idata = fit_model("y ~ x"), fit_model("y ~ x", FRAME.head(30))[1]
    with pytest.raises(bl.BayeslsqError, match="other data"):
        bl.save_model(model, other_idata, tmp_path / "model.nc")
    assert not list(tmp_path.iterdir())
    with pytest.raises(bl.BayeslsqError, match="other data"):
        save_and_load(model, idata, tmp_path)[0].predict(other_idata, NEW_ROWS)
