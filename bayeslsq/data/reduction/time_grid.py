"""The evenly spaced grid on which the times of a series lie."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bayeslsq.data.reduction.calendar_codes import CalendarCode, decode_calendar_codes, infer_calendar_code
from bayeslsq.errors import BayeslsqError
from bayeslsq.types import Array, Indices, Mask

_DAY, _MAX_CLOCK_CHANGE = 86_400.0, 3_600.0  # seconds
_TICKS_PER_SECOND = 100_000  # a float of seconds since 1970 resolves a tenth of a tick
MIN_MONTH_DAYS, _MAX_DAY_SPREAD = 25, 3  # the first or last business day of each month is monthly


@dataclass(frozen=True)
class TimeGrid:
    """Times are whole ticks of `unit`, and neighbors in a series are `step` ticks apart."""

    column: str
    unit: Literal["integer", "clock", "day", "month"]
    step: int = 1
    phase: float = 0.0  # the time of day of the dates, in seconds
    code: CalendarCode | None = None  # if the dates are written as integers

    def count_ticks(self, times: Array) -> Indices:
        """Convert numbers, or dates as seconds since 1970, to ticks."""
        if self.code:
            times = decode_calendar_codes(self.column, times, self.code)
        if self.unit == "integer":
            if (is_invalid := (times % 1 != 0) | (np.abs(times) > 2**53)).any():
                raise BayeslsqError(
                    f"The time column {self.column!r} must hold integers or dates; found "
                    f"{times[is_invalid][0]:.10g}. Count the steps, as in round(12 * year) for months."
                )
            return times.astype(np.intp)
        if self.unit == "clock":
            return np.rint(times * _TICKS_PER_SECOND).astype(np.intp)
        days = np.rint((times - self.phase) / _DAY).astype(np.intp)
        if (is_invalid := ~_has_time_of_day(times, self.phase)).any():
            raise BayeslsqError(
                f"The fitted dates in {self.column!r} are whole days apart, at about "
                f"{np.datetime_as_string(np.datetime64(round(self.phase), 's'))[-8:]}, but "
                f"{self.format_time(times[is_invalid][0])} has another time of day. Give the new rows the "
                "fitted time of day, or remove it from both with .dt.normalize()."
            )
        return days if self.unit == "day" else days.astype("M8[D]").astype("M8[M]").astype(np.intp)

    def count_steps(self, times: Array, reference_ticks: Indices) -> Indices:
        """Return the number of steps from `reference_ticks` to `times`, which must lie on the grid."""
        steps, remainders = np.divmod(self.count_ticks(times) - reference_ticks, self.step)
        if remainders.any():
            raise BayeslsqError(
                f"The dates in {self.column!r} must be evenly spaced, apart from gaps, but "
                f"{self.format_time(times[remainders != 0][0])} is not a whole number of steps of "
                f"{self._format_step()} from the others in its series. Round the dates to a common "
                "frequency, or use a column of integers."
            )
        return steps

    def format_time(self, time: float) -> str:
        """Format a time for a message."""
        if self.unit == "integer" or self.code:
            return f"{time:.0f}"
        return str(np.datetime64(round(time), "s")).removesuffix("T00:00:00")

    def _format_step(self) -> str:
        return (
            f"{self.step / _TICKS_PER_SECOND:g} second(s)"
            if self.unit == "clock"
            else f"{self.step} {self.unit}(s)"
        )


def infer_time_grid(column: str, times: Array, has_previous: Mask, is_date: bool) -> TimeGrid:
    """Return the grid of sorted `times`. `has_previous` marks those that continue a series.

    The step of integers is 1, and that of dates is the shortest interval within a series.
    """
    if not is_date:
        if code := infer_calendar_code(column, times):
            dates = decode_calendar_codes(column, times, code)
            return replace(infer_time_grid(column, dates, has_previous, is_date=True), code=code)
        return TimeGrid(column, "integer")
    grid, phase = TimeGrid(column, "clock"), float(times[0] % _DAY)
    intervals = np.diff(times)[has_previous[1:]]
    if (
        _has_time_of_day(times, phase).all()
        and (min_interval := intervals[intervals > 0].min(initial=np.inf)) >= _DAY - _MAX_CLOCK_CHANGE
    ):
        grid = TimeGrid(column, "day", phase=phase)
        if min_interval >= MIN_MONTH_DAYS * _DAY and _is_monthly(grid.count_ticks(times).astype("M8[D]")):
            grid = TimeGrid(column, "month", phase=phase)
    differences = np.diff(grid.count_ticks(times))[has_previous[1:]]
    step = int(differences[differences > 0].min()) if differences.any() else 1
    return TimeGrid(column, grid.unit, step, grid.phase)


def _has_time_of_day(times: Array, phase: float) -> Mask:
    """Return whether each time is `phase` seconds into a day, within the hour of daylight saving time."""
    return np.abs((times - phase + _DAY / 2) % _DAY - _DAY / 2) <= _MAX_CLOCK_CHANGE


def _is_monthly(days: Array) -> bool:
    """Return whether the dates are at about the same distance from the start or the end of their months."""
    months = days.astype("M8[M]")
    return any(
        np.ptp((days - edge).astype(int)) <= _MAX_DAY_SPREAD
        for edge in (months, months + np.timedelta64(1, "M"))
    )
