"""The allow-list of methods and of `.str` and `.dt` accessors, with the names that pandas uses."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.formula import operators
from bayeslsq.data.formula.functions import FUNCTIONS, Function, clip_numbers, round_numbers
from bayeslsq.data.formula.values import (
    Booleans,
    Operand,
    Option,
    Values,
    build_booleans,
    build_labels,
    get_row_values,
    parse_numeric_labels,
    to_dates,
    to_integer,
    to_labels,
    to_numbers,
    to_option,
)
from bayeslsq.data.sources.cell_text import format_label
from bayeslsq.types import Array

_DATE_FIELDS = (
    "year", "quarter", "month", "day", "hour", "minute", "second", "day_of_week", "day_of_year",
    "days_in_month", "days",
)  # fmt: skip
_DATE_FIELD_ALIASES = {"dayofweek": "day_of_week", "weekday": "day_of_week", "dayofyear": "day_of_year"}


def _convert_type(operand: Operand, dtype: Option) -> Values:
    if dtype in ("str", "string", "category"):
        labels = to_labels(operand)
        return labels if dtype == "category" else build_labels(labels.codes, labels.names)
    if dtype not in ("float", "float64", "int", "int64", "bool"):
        raise ValueError(f"astype takes float, int, bool, str or 'category'; found {dtype!r:.60}")
    if isinstance(operand, Labels):
        level_values = parse_numeric_labels(operand)
        if (is_invalid := np.isnan(level_values)).any():
            raise ValueError(f"the label {operand.names[is_invalid.argmax()]!r} is not a number")
        operand = get_row_values(operand, level_values)
    numbers = to_numbers(operand)
    if dtype == "bool":
        return build_booleans(numbers != 0, numbers)
    return np.trunc(numbers) if dtype.startswith("int") else numbers


def _map_values(operand: Operand, mapping: Option) -> Values:
    """Look up each label in `mapping`. A label that is not a key gives a missing value."""
    labels = to_labels(operand)
    mapping = {format_label(key): value for key, value in to_option("mapping", mapping, dict).items()}
    if not all(isinstance(value, str) for value in mapping.values()):
        return get_row_values(labels, to_numbers(tuple(mapping.get(n, np.nan) for n in labels.names)))
    indices = {key: index for index, key in enumerate(mapping)}
    codes = np.array([*(indices.get(name, -1) for name in labels.names), -1], dtype=np.intp)
    return build_labels(codes[labels.codes], mapping.values())


def _to_text(operand: Operand) -> Labels:
    if not isinstance(operand, Labels):
        raise ValueError(".str needs text; convert other values with .astype(str)")
    return operand


def _transform_text(function: Callable[[str], str], operand: Operand) -> Labels:
    return build_labels(_to_text(operand).codes, map(function, operand.names))


def _slice_text(operand: Operand, start: Option = None, stop: Option = None) -> Labels:
    start, stop = (None if index is None else to_integer("index", index) for index in (start, stop))
    return _transform_text(lambda text: text[start:stop], operand)


def _get_character(operand: Operand, i: Option) -> Labels:
    return _slice_text(operand, i, to_integer("index", i) + 1 or None)


def _count_characters(operand: Operand) -> Array:
    return get_row_values(operand, list(map(len, _to_text(operand).names)))


def _match_affix(function: Callable[[str, Any], bool], operand: Operand, pat: Option) -> Booleans:
    return Booleans(get_row_values(operand, [function(name, pat) for name in _to_text(operand).names]))


def _search_text(operand: Operand, pat: Option, case: Option = True, *, regex: Option = True) -> Booleans:
    """Search with Arrow's RE2, which takes linear time for any pattern, unlike Python's `re`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    search = pc.match_substring_regex if regex else pc.match_substring
    names = pa.array(_to_text(operand).names, pa.string())
    is_match = search(names, to_option("pat", pat, str), ignore_case=not case)
    return Booleans(get_row_values(operand, is_match.to_pylist()))


def _get_date_attribute(name: str, operand: Operand) -> Any:
    dates = to_dates(operand)
    expects_durations = name in ("days", "total_seconds")
    if not isinstance(dates, pd.TimedeltaIndex if expects_durations else pd.DatetimeIndex):
        expected = "durations, such as (end - start)" if expects_durations else "dates"
        raise ValueError(f".dt.{name} needs {expected}")
    return getattr(dates, name)


def _get_date_field(name: str, operand: Operand) -> Array:
    return np.asarray(_get_date_attribute(name, operand), dtype=float)


def _get_date_name(name: str, operand: Operand) -> Labels:
    return to_labels(_get_date_attribute(name, operand)())


def _count_seconds(operand: Operand) -> Array:
    return np.asarray(_get_date_attribute("total_seconds", operand)(), dtype=float)


ATTRIBUTES: Mapping[str, Function] = {
    **{f".dt.{name}": partial(_get_date_field, name) for name in _DATE_FIELDS},
    **{f".dt.{alias}": partial(_get_date_field, name) for alias, name in _DATE_FIELD_ALIASES.items()},
}
METHODS: Mapping[str, Function] = {
    ".abs": FUNCTIONS["abs"],
    ".clip": clip_numbers,
    ".round": round_numbers,
    ".between": operators.is_between,
    ".isin": operators.is_member,
    ".map": _map_values,
    ".astype": _convert_type,
    ".str.lower": partial(_transform_text, str.lower),
    ".str.upper": partial(_transform_text, str.upper),
    ".str.strip": partial(_transform_text, str.strip),
    ".str.slice": _slice_text,
    ".str.get": _get_character,
    ".str.len": _count_characters,
    ".str.startswith": partial(_match_affix, str.startswith),
    ".str.endswith": partial(_match_affix, str.endswith),
    ".str.contains": _search_text,
    ".dt.day_name": partial(_get_date_name, "day_name"),
    ".dt.month_name": partial(_get_date_name, "month_name"),
    ".dt.total_seconds": _count_seconds,
}
