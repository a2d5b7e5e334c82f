"""A loaded model positions new rows and forecasts them as the original does."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from saved_models import FRAME, NEW_ROWS, assert_same_predictions, save_and_load

import bayeslsq as bl

SERIES = FRAME.reset_index(drop=True)
FUTURE = NEW_ROWS.set_axis(range(60, 67))
KNOWN_AR2 = {"order": 2, "phi": (0.5, 0.2)}


def fit_and_reload(directory, data, cov, formula="y ~ x + year", **options):
    model = bl.Model(formula, data, cov=cov, **options)
    original = model, model.sample(random_seed=1).isel(draw=slice(20))
    return original, save_and_load(*original, directory)


@pytest.mark.parametrize(
    "cov",
    [
        bl.AR1(0.7),
        pytest.param(bl.AR1(), marks=pytest.mark.slow),
        bl.AR(**KNOWN_AR2, group="g"),
        pytest.param(bl.AR(**KNOWN_AR2, time="t", group="g"), marks=pytest.mark.slow),
        pytest.param(bl.AR(2, time="t"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_future_and_fitted_rows_are_predicted_alike(cov, tmp_path):
    original, loaded = fit_and_reload(tmp_path, SERIES, cov, weights="w")
    shifted = SERIES.assign(x=SERIES["x"] + 1, t=SERIES["t"] + 60)
    for new_rows in (FUTURE, SERIES, pd.concat([SERIES, FUTURE]), shifted):
        assert_same_predictions(original, loaded, new_rows, ["response"], weights="w")


@pytest.mark.parametrize("formula", ["y ~ 0 + x", "y ~ g", "y ~ 1"])
@pytest.mark.slow
def test_other_designs_are_forecast_alike(formula, tmp_path):
    original, loaded = fit_and_reload(tmp_path, SERIES, bl.AR1(0.7), formula)
    for new_rows in (FUTURE, SERIES, pd.concat([SERIES, FUTURE])):
        assert_same_predictions(original, loaded, new_rows, ["response"])


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("is_chunked", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_dropped_rows_count_as_steps(is_chunked, tmp_path):
    data = SERIES.assign(y=SERIES["y"].mask(SERIES.index.isin([5, 58, 59])))
    original, loaded = fit_and_reload(
        tmp_path, dd.from_pandas(data, 2) if is_chunked else data, bl.AR1(0.7), missing="drop"
    )
    for new_rows in (FUTURE, SERIES, SERIES.tail(2)):
        assert_same_predictions(original, loaded, new_rows, ["response"])


@pytest.mark.slow
def test_dates_continue_on_their_grid(tmp_path):
    months = pd.date_range("2020-01-01", periods=70, freq="MS")
    original, loaded = fit_and_reload(tmp_path, SERIES.assign(t=months[:60]), bl.AR1(0.7, time="t"))
    loaded = save_and_load(*loaded, tmp_path)
    assert_same_predictions(original, loaded, FUTURE.assign(t=months[63:].strftime("%Y-%m-%d")))


def test_time_zone_of_the_dates_is_saved(tmp_path):
    hours = pd.date_range("2020-01-01", periods=67, freq="h", tz="Asia/Tokyo")
    original, loaded = fit_and_reload(tmp_path, SERIES.assign(t=hours[:60]), bl.AR1(0.7, time="t"))
    assert_same_predictions(original, loaded, FUTURE.assign(t=hours[60:].tz_convert("UTC")), ["response"])
    with pytest.raises(bl.BayeslsqError, match="had dates with a time zone"):
        loaded[0].predict(loaded[1], FUTURE.assign(t=hours[60:].tz_localize(None)))


@pytest.mark.parametrize(
    "labels",
    [
        pd.RangeIndex(67),
        pd.date_range("2020-01-01", periods=67),
        pytest.param(pd.RangeIndex(100, 167), marks=pytest.mark.slow),
        pytest.param(pd.period_range("2020Q1", periods=67, freq="Q"), marks=pytest.mark.slow),
    ],
    ids=["default", "dates", "integers", "periods"],
)
def test_some_fitted_rows_are_never_forecast(labels, tmp_path):
    data = SERIES.set_axis(labels[:60])
    original, loaded = fit_and_reload(tmp_path, data, bl.AR1(0.7))
    for rows in (data.head(3), data.iloc[20:25], data.iloc[[7, 3]], data.tail(3)):
        with pytest.raises(bl.BayeslsqError, match="may be a fitted row"):
            loaded[0].predict(loaded[1], rows)
        pd.testing.assert_frame_equal(
            loaded[0].predict(loaded[1], rows, "marginal"), original[0].predict(original[1], rows)
        )
    repeated_last_row = data.iloc[[-1, -1]].reset_index(drop=True)
    for rows in (FUTURE.set_axis(labels[60:]), NEW_ROWS, repeated_last_row):
        assert_same_predictions(original, loaded, rows, ["response"])


def test_fitted_rows_with_text_labels_are_never_forecast(tmp_path):
    original, loaded = fit_and_reload(tmp_path, FRAME, bl.AR1(0.7))
    with pytest.raises(bl.BayeslsqError, match="'patient 20' may be a fitted row"):
        loaded[0].predict(loaded[1], FRAME.iloc[20:25])
    assert_same_predictions(original, loaded, NEW_ROWS, ["response"])


def test_file_holds_only_the_last_residuals(tmp_path):
    fit_and_reload(tmp_path, SERIES, bl.AR(**KNOWN_AR2, group="g"))
    contents = (tmp_path / "model.nc").read_bytes()
    assert not any(value.tobytes() in contents for value in np.ravel(SERIES[["x", "year", "y"]]))
