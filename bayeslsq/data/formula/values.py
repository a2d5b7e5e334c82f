"""The types of the values in an expression, and the conversions between them.

Conversions raise `ValueError`, to which the evaluator adds the name of the factor.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels, parse_categorical_column
from bayeslsq.data.formula.date_text import parse_dates
from bayeslsq.errors import LimitError
from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class Booleans:
    """Truth values, stored as 1, 0 and NaN so that they can be missing."""

    numbers: Array

    def __getitem__(self, selection: Any) -> Booleans:
        return Booleans(self.numbers[selection])


class OrderedLabels(Labels):
    """An ordered categorical column. `names` holds all levels of the fit, in ascending order."""


type Values = Array | Booleans | Labels | pd.Index  # an index holds dates or durations
type Operand = Any  # `Values`, or a constant number, Boolean or string
type Option = Any  # a parameter with this annotation must be a constant, and may be a list or a dict


def to_numbers(value: Operand) -> Array:
    """Convert numbers or Booleans to float64. A constant gives an array of shape ()."""
    if isinstance(value, Booleans):
        return value.numbers
    if isinstance(value, np.ndarray | int | float):
        return np.asarray(value, dtype=float)
    if isinstance(value, tuple) and all(isinstance(item, int | float) for item in value):
        return np.array(value, dtype=float)
    if isinstance(value, Labels):
        raise ValueError("expected numbers, found categories; convert numeric labels with .astype(float)")
    if isinstance(value, pd.Index):
        raise ValueError(
            "expected numbers, found dates or durations; use a field such as .dt.year or .dt.days"
        )
    raise ValueError(f"expected numbers, found {value!r:.60}")


def to_truth_values(value: Operand) -> Array:
    """Convert Booleans, or numbers that are all 0 or 1, to float64."""
    numbers = to_numbers(value)
    if (is_invalid := (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)).any():
        raise ValueError(f"expected Booleans, found {numbers[is_invalid][0]:g}; write a test such as (x > 0)")
    return numbers


def build_booleans(is_true: Any, *operands: Array) -> Booleans:
    """Return `is_true` as `Booleans` that are missing wherever one of `operands` is NaN."""
    numbers = np.asarray(is_true, dtype=float)
    for operand in operands:
        numbers = np.where(np.isnan(operand), np.nan, numbers)
    return Booleans(numbers)


def to_labels(value: Operand) -> Labels:
    """Convert `value` to categories. A constant gives codes of shape ()."""
    if isinstance(value, Labels):
        return value
    if isinstance(value, str):
        return Labels(np.zeros((), np.intp), (value,), False)
    if isinstance(value, Booleans):
        codes = np.nan_to_num(to_truth_values(value), nan=-1).astype(np.intp)
        return Labels(codes, ("False", "True"), False)
    # Adding 0.0 turns -0.0 into 0.0, which would otherwise have another label.
    cells = value if isinstance(value, pd.Index) else np.ravel(to_numbers(value) + 0.0)
    labels = parse_categorical_column("", pd.Series(cells))
    return labels if np.ndim(value) else labels[0]


def build_labels(codes: Indices, names: Iterable[str]) -> Labels:
    """Return the labels `names[codes]`, with equal names merged. The code -1 stays missing."""
    indices: dict[str, int] = {}
    new_codes = np.array([*(indices.setdefault(name, len(indices)) for name in names), -1], dtype=np.intp)
    return Labels(new_codes[codes], tuple(indices), False)


def get_row_values(labels: Labels, level_values: Any) -> Array:
    """Return each row's entry of `level_values`, which has one number per name, or NaN if it is missing."""
    return np.append(np.asarray(level_values, dtype=float), np.nan)[labels.codes]


def parse_numeric_labels(labels: Labels) -> Array:
    """Return the number that each of `labels.names` denotes, or NaN."""
    return pd.to_numeric(np.array(labels.names, dtype=object), errors="coerce").astype(float)


def to_dates(value: Operand, timezone: Any = None, *, is_utc: bool = False) -> Any:
    """Convert text to a `DatetimeIndex` or `Timestamp`, in `timezone` if it has no offset.

    With `is_utc` the result is in UTC, and the offsets may differ.
    """
    if isinstance(value, pd.Index):
        return value
    if not isinstance(value, Labels | str):
        raise ValueError("expected dates, found numbers")
    labels = to_labels(value)
    dates = parse_dates(labels.names, is_utc)
    if dates.tz is None:
        dates = dates.tz_localize(timezone)
    return dates.take(labels.codes, fill_value=pd.NaT) if np.ndim(labels.codes) else dates[0]


def to_date_pair(left: Operand, right: Operand) -> tuple[Any, Any]:
    """Apply `to_dates` to two operands. Text takes the time zone of the other operand."""
    return to_dates(left, getattr(right, "tz", None)), to_dates(right, getattr(left, "tz", None))


def to_integer(name: str, value: Any, minimum: float = -np.inf, limit: int = 2**31 - 1) -> int:
    """Validate the option `name` as an integer. Raise `LimitError` if its magnitude exceeds `limit`."""
    if isinstance(value, int | float) and abs(value) > limit:
        raise LimitError(f"{name}={value:,.0f} exceeds the limit of {limit:,}. Use a smaller value.")
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        raise ValueError(f"{name} must be an integer; found {value!r:.60}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}; found {value:g}")
    return int(value)


def to_option[T](name: str, value: Any, expected_type: type[T]) -> T:
    """Validate that the option `name` has `expected_type`."""
    if not isinstance(value, expected_type):
        type_name = "list" if expected_type is tuple else expected_type.__name__
        raise ValueError(f"{name} must be a {type_name}; found {value!r:.60}")
    return value
