"""Reading `time=` and `group=`, and the errors for invalid arguments."""

import re

import numpy as np
import pandas as pd
import pytest
from dense_series import simulate_panel

import bayeslsq as bl
from bayeslsq.cli.specs import parse_cov

DATA = simulate_panel([0.9, -0.5], 2, 40)
MONTHS = pd.date_range("2019-11-01", periods=45, freq="MS")
QUARTERS = pd.period_range("2019Q3", periods=45, freq="Q")
CALENDARS = {
    "month starts": pd.date_range("2019-11-01", periods=45, freq="MS"),
    "month ends": pd.date_range("2019-11-30", periods=45, freq="ME"),
    "first business days": pd.date_range("2019-11-01", periods=45, freq="BMS"),
    "quarters in London": pd.date_range("2019-01-01", periods=45, freq="QS", tz="Europe/London"),
    "years": pd.date_range("1650-01-01", periods=45, freq="YS", unit="s"),
    "four weeks": pd.date_range("2019-11-01", periods=45, freq="28D"),
    "days over a clock change": pd.date_range("2020-03-10", periods=45, freq="D", tz="Europe/Berlin"),
    "hours over a clock change": pd.date_range("2020-10-24", periods=45, freq="h", tz="Europe/Berlin"),
    "milliseconds": pd.date_range("2020-10-24", periods=45, freq="ms"),
    "periods": pd.period_range("2019Q1", periods=45, freq="Q"),
    "durations": pd.timedelta_range("0s", periods=45, freq="15min"),
    "text": pd.date_range("2019-11-01", periods=45, freq="W").strftime("%Y-%m-%d"),
    "first business days in Berlin": pd.date_range("2019-11-01", periods=45, freq="BMS", tz="Europe/Berlin"),
    "text with two UTC offsets": pd.date_range("2020-10-24", periods=45, freq="h", tz="Europe/Berlin").astype(
        str
    ),
    "quarters as text": pd.period_range("2019Q1", periods=45, freq="Q").astype(str),
    "years as categories": pd.CategoricalIndex(range(1980, 2025), ordered=True),
    **{
        f"months as {pattern}": MONTHS.strftime(pattern)
        for pattern in ("%b %Y", "%Y %b", "%B %d, %Y", "%d-%b-%Y", "%d.%m.%Y", "%m/%Y", "%YM%m")
    },
    **{
        f"month ends as {pattern}": (MONTHS - pd.Timedelta(days=1)).strftime(pattern)
        for pattern in ("%d/%m/%Y", "%m/%d/%Y")
    },
    **{f"quarters as {pattern}": QUARTERS.strftime(pattern) for pattern in ("%YQ%q", "%Y Q%q", "Q%q %Y")},
    "YYYYQ": QUARTERS.strftime("%Y%q").astype(int),
    "YYYYMM": MONTHS.strftime("%Y%m").astype(int),
    "months as YYYYMMDD": MONTHS.strftime("%Y%m%d").astype(int),
    "days as YYYYMMDD": pd.date_range("2020-02-01", periods=45).strftime("%Y%m%d").astype(int),
    "integers in the range of YYYYMM": pd.Index(200_080 + np.arange(45)),
    "date objects": pd.Index(pd.date_range("2019-11-01", periods=45).date),
}


def forecast_panel(data, new):
    model = bl.Model("y ~ x", data, cov=bl.AR(2, "t", "g", phi=[0.9, -0.5]))
    return model.predict(model.sample(10), new)


@pytest.mark.parametrize("name", CALENDARS)
def test_dates_equal_their_step_numbers(name):
    new = pd.DataFrame({"g": ["s0", "s1", "s0"], "t": [43, 40, 41], "x": 0.0})
    dated = [frame.assign(t=CALENDARS[name][frame["t"].to_numpy()]) for frame in (DATA, new)]
    np.testing.assert_allclose(forecast_panel(*dated), forecast_panel(DATA, new))


def forecast_with_calendars(fitted_calendar, new_calendar):
    new = pd.DataFrame({"g": "s0", "t": new_calendar[40:42], "x": 0.0})
    return forecast_panel(DATA.assign(t=fitted_calendar[DATA["t"].to_numpy()]), new)


def test_new_dates_count_in_their_local_month():
    starts, ends = (pd.date_range("2020-01-01", periods=45, freq=f, tz="Europe/Berlin") for f in ("MS", "ME"))
    expected = forecast_with_calendars(np.arange(45), np.arange(45))
    np.testing.assert_allclose(forecast_with_calendars(starts, ends), expected)
    np.testing.assert_allclose(forecast_with_calendars(starts, starts.tz_convert("UTC")), expected)


DAYS = pd.date_range("2020-01-01", periods=45)


@pytest.mark.parametrize(
    ("fitted_calendar", "new_calendar", "message"),
    [
        (DAYS + pd.Timedelta(hours=16), DAYS, "at about 16:00:00, but 2020-02-10 has another time of day"),
        (DAYS.tz_localize("Pacific/Auckland"), DAYS, "had dates with a time zone"),
        (DAYS.tz_localize("Pacific/Auckland"), DAYS.astype(str), "had dates with a time zone"),
        (DAYS, DAYS.tz_localize("Asia/Tokyo"), "had dates without a time zone"),
        (DAYS, DAYS - DAYS[0], "has durations"),
        (DAYS, np.arange(45), "has numbers"),
        (DAYS, np.array(["2020-03-01 00:00Z", "2020-03-02"] * 22), "only some of its dates"),
    ],
)
def test_new_times_of_another_type_raise(fitted_calendar, new_calendar, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        forecast_with_calendars(fitted_calendar, new_calendar)


def test_row_order_within_groups_equals_consecutive_times():
    data = simulate_panel([0.9, -0.5], 2, 10, 1.0).sort_values("t")
    new = pd.DataFrame({"g": ["s1", None, "s0", "s1", "other"], "t": [10, 10, 10, 11, 0], "x": 0.0})
    model = bl.Model("y ~ x", data, cov=bl.AR(2, group="g", phi=[0.9, -0.5]))
    for rows in (new, data, data.tail(3), pd.concat([data, new])):
        np.testing.assert_allclose(model.predict(model.sample(10), rows), forecast_panel(data, rows))


def test_rows_up_to_the_last_fitted_time_and_rows_without_a_time_are_not_forecasts():
    model = bl.Model("y ~ x", DATA, cov=bl.AR1(0.9, "t", "g"))
    idata, new = model.sample(10), pd.DataFrame({"g": "s0", "t": [-5, 20, np.nan], "x": 0.0})
    summary = model.predict(idata, new)
    np.testing.assert_allclose(summary, model.predict(idata, new, kind="marginal"))
    assert summary["mean"].isna().tolist() == [False, False, True]
    assert len(model.predict(idata, new[["x"]], kind="mean")) == 3


def test_penalized_fits_and_loo_do_not_depend_on_row_order():
    cov, results = bl.AR(2, "t", "g", phi=[0.9, -0.5]), []
    for data in (DATA, DATA.sort_values(["g", "t"])):
        model = bl.Model("y ~ . - w", data, cov=cov)
        ridge = bl.ridge("y ~ . - w", data, alpha="cv", folds=data["t"] // 10, cov=cov)
        results.append([*ridge.coef, model.loo(model.sample(10)).elpd])
    np.testing.assert_allclose(*results)
    assert ridge.coef.index.tolist() == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("data", "cov", "message"),
    [
        (DATA, bl.AR(2, "t"), r"'t' repeats \d+, in rows .* group="),
        (pd.concat([DATA, DATA.head(1)]), bl.AR1(0.5, "t", "g"), r"repeats \d+ for g 's\d'"),
        (DATA.assign(t=DATA["t"] / 4), bl.AR(2, "t", "g"), "must hold integers or dates"),
        (DATA.assign(t=DATA["t"] * 5), bl.AR(2, "t", "g"), "multiple of 5"),
        (DATA.assign(t=DATA["t"] * 10**12), bl.AR1(0.5, "t", "g"), "the limit is"),
        (
            DATA.assign(t=pd.to_datetime(DATA["t"] ** 2 + 6 * DATA["t"], unit="D")),
            bl.AR(2, "t", "g"),
            "evenly spaced",
        ),
        (DATA.assign(t=DATA["g"]), bl.AR(2, "t"), "expected dates"),
        (DATA.assign(g=range(len(DATA))), bl.AR1(group="g"), "Each series has one row"),
        (DATA.assign(g=np.arange(len(DATA)) // 2), bl.AR(2, group="g"), "order below 2"),
        (DATA.assign(w=1.0 * (DATA["t"] > 3)), bl.AR1(group="g"), "Also pass time="),
        (DATA.head(4), bl.AR(2), "too few to estimate the coefficients of AR"),
        (DATA, bl.AR(2, "year"), "year"),
    ],
)
def test_invalid_data_raise(data, cov, message):
    for fit in (bl.ols, bl.Model):
        with pytest.raises(bl.BayeslsqError, match=message):
            fit("y ~ x", data, cov=cov, weights="w")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.AR(0), "at least 1"),
        (lambda: bl.AR(0.5), r"use AR1\(rho\)"),
        (lambda: bl.AR(51), "exceeds the limit"),
        (lambda: bl.AR(2, phi=[0.5]), "must be 2 number"),
        (lambda: bl.AR(2, phi=[0.5, 0.5]), "not stationary"),
        (lambda: bl.AR1(time=[1, 2]), "name of a column"),
        (lambda: bl.AR(1, "t", "t"), "both name"),
        (lambda: bl.ols(DATA[["x", "t"]], DATA["y"], cov=bl.AR(2, "t")), "requires a formula"),
        (lambda: bl.ridge("y ~ x", DATA, alpha=1, cov=bl.AR(2)), "cannot estimate phi"),
        (lambda: parse_cov("ar"), "whole number of lags"),
        (lambda: parse_cov("ar:2,rho=0.5"), "each at most once"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        call()


@pytest.mark.parametrize("cov", [bl.AR(2), bl.AR(2, phi=[0.5, 0.1]), bl.AR1(0.5, "t", "g")])
def test_chunked_data_are_refused(cov):
    import dask.dataframe as dd

    with pytest.raises(bl.BayeslsqError, match="needs all the rows at once"):
        bl.ols("y ~ x", dd.from_pandas(DATA, 2), cov=cov)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (MONTHS.strftime("%m/%d/%Y"), r"'\d+/01/20\d+' may be 20.* or 20"),
        (MONTHS.strftime("%b-%y"), "four-digit years"),
        ((MONTHS - pd.Timestamp("1899-12-30")).days, "at least 28 steps apart"),
        (QUARTERS.strftime("%Y0%q").astype(int), "a period from 1 to 4"),
        (pd.date_range("2019-11-01", periods=45, freq="W").strftime("%G%V").astype(int), "from 1 to 52"),
    ],
)
def test_ambiguous_times_are_refused(times, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.ols("y ~ x", DATA.assign(t=times[DATA["t"].to_numpy()]), cov=bl.AR(2, "t", "g"))


def test_saved_calendar_codes_continue_into_the_next_year(tmp_path):
    data, cov = DATA.iloc[:12].assign(t=range(202401, 202413)), bl.AR1(0.9, "t")
    model = bl.Model("y ~ x", data, cov=cov)
    bl.save_model(model, model.sample(10), tmp_path / "model.nc")
    model, idata = bl.load_model(tmp_path / "model.nc")
    expected = bl.ols("y ~ x", data.assign(t=range(12)), cov=cov).predict_interval({"t": [12], "x": 0})
    np.testing.assert_allclose(model.predict(idata, {"t": [202501], "x": 0})[list(expected)], expected)
    with pytest.raises(bl.BayeslsqError, match="YYYYMM, but 202413 is not"):
        model.predict(idata, {"t": [202413], "x": 0})


def test_error_for_a_date_predictor_names_valid_terms():
    data = pd.DataFrame({"the date": MONTHS.strftime("%Y-%m-%d"), "y": 2.0 * (MONTHS - MONTHS[0]).days})
    with pytest.raises(bl.BayeslsqError, match="is a trend") as error:
        bl.ols("y ~ `the date`", data)
    trend, season = re.search(r"formula, (.*) is a trend, and (.*) a season", str(error.value)).groups()
    fit = bl.ols(f"y ~ {trend} + {season}", data.assign(y=data["y"] + 1e-6 * np.sin(np.arange(45))))
    assert fit.coef.iloc[1] == pytest.approx(2)


def test_draws_from_other_series_are_refused():
    idata = bl.Model("y ~ x", DATA, cov=bl.AR1()).sample(10)
    with pytest.raises(bl.BayeslsqError, match="sampled with time=None"):
        bl.Model("y ~ x", DATA, cov=bl.AR1(time="t", group="g")).mode(idata)


def test_command_line_specifications():
    assert parse_cov("AR:2,time=Year, group=Firm") == bl.AR(2, "Year", "Firm")
    assert parse_cov("ar:2,phi=0.5/-0.2") == bl.AR(2, phi=[0.5, -0.2])
    assert parse_cov("ar1:0.5,time=Year") == bl.AR1(0.5, "Year")
    assert parse_cov("ar1:group=Firm") == bl.AR1(group="Firm")
