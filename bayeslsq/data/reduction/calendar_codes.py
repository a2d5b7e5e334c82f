"""Recognize and decode integer times that spell dates, such as 202401 for January 2024."""

from typing import Literal

import numpy as np

from bayeslsq.errors import BayeslsqError
from bayeslsq.types import Array

type CalendarCode = Literal["YYYYQ", "YYYYMM", "YYYYMMDD"]

_YEAR_DIVISORS: dict[CalendarCode, int] = {"YYYYQ": 10, "YYYYMM": 100, "YYYYMMDD": 10_000}
_MIN_YEAR, _MAX_YEAR, _MAX_WEEK, _MAX_QUARTER = 1800, 2200, 53, 4


def infer_calendar_code(column: str, times: Array) -> CalendarCode | None:
    """Return the code in which all `times` are dates, or None if they count steps."""
    for code, divisor in _YEAR_DIVISORS.items():
        years, periods = np.divmod(times, divisor)
        if years.min() < _MIN_YEAR or years.max() > _MAX_YEAR:
            continue
        is_valid, has_several_years = not np.isnan(_convert_to_seconds(times, code)).any(), np.ptp(years) > 0
        if code == "YYYYMM" and has_several_years and periods.min() >= 1:
            last_period = periods.max()
            if 1 < last_period <= _MAX_QUARTER or 12 < last_period <= _MAX_WEEK:
                raise BayeslsqError(
                    f"The time column {column!r} looks like a year followed by a period from 1 to "
                    f"{last_period:.0f}, as in {times[0]:.0f}, which does not give the length of a period. "
                    "Write dates, such as 2024-01-31 or 2024Q1, or number the periods consecutively."
                )
        if is_valid and (has_several_years or code != "YYYYQ"):
            return code
    return None


def decode_calendar_codes(column: str, times: Array, code: CalendarCode) -> Array:
    """Convert `times` to seconds since 1970."""
    seconds = _convert_to_seconds(times, code)
    if (is_invalid := np.isnan(seconds)).any():
        raise BayeslsqError(
            f"The fitted times in {column!r} are dates in the form {code}, but {times[is_invalid][0]:.10g} "
            "is not. Correct it; or, if the times count steps, subtract the first from all of them and refit."
        )
    return seconds


def _convert_to_seconds(times: Array, code: CalendarCode) -> Array:
    """Return the seconds since 1970, or NaN where a time is no date in `code`."""
    integers = np.clip(times, 0, 10**9).astype(np.intp)
    years, periods = np.divmod(integers, _YEAR_DIVISORS[code])
    months, days = (
        np.divmod(periods, 100)
        if code == "YYYYMMDD"
        else (3 * periods - 2 if code == "YYYYQ" else periods, 1)
    )
    month_starts = (12 * (years - 1970) + months - 1).astype("M8[M]")
    dates = month_starts.astype("M8[D]") + np.asarray(days - 1).astype("m8[D]")
    is_valid = (integers == times) & (years >= _MIN_YEAR) & (years <= 9999) & (months >= 1) & (months <= 12)
    is_valid &= dates.astype("M8[M]") == month_starts
    return np.where(is_valid, dates.astype("M8[s]").astype(float), np.nan)
