"""Numeric columns: conversion to float64, or an error that shows the invalid cell."""

import re
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.sources.cell_text import DATE_PATTERN, cast_to_float, is_number_like, try_parse_floats
from bayeslsq.data.sources.column_chunk import Notation
from bayeslsq.data.sources.missing_markers import NUMERIC_NA_VALUES
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import Message, format_option, join_messages, to_message
from bayeslsq.types import Array

BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_FLOAT_PATTERN = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"


def parse_numeric_column(name: str, column: pd.Series, notation: Notation | None = None) -> Array:
    """Convert `column` to float64, with NaN for missing values and 1 and 0 for booleans."""
    values = _convert_to_float(name, column, notation)
    if notation and notation.na_values:  # by value, so that -999 matches -999.0
        codes = [float(text) for text in notation.na_values if re.fullmatch(_FLOAT_PATTERN, text.lower())]
        return np.where(np.isin(values, codes), np.nan, values)
    return values


def _convert_to_float(name: str, column: pd.Series, notation: Notation | None) -> Array:
    if column.dtype == np.float64:
        return column.to_numpy()
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if isinstance(column.dtype, pd.StringDtype):
        return _from_text(name, column, notation)
    cells = column.to_numpy(dtype=object)
    values = np.full(len(cells), np.nan)
    is_text = np.array([isinstance(cell, str) for cell in cells], dtype=bool)
    is_typed = ~is_text & ~pd.isna(cells)
    for cell in {type(cell): cell for cell in cells[is_typed][::-1]}.values():
        if not isinstance(cell, Real | Decimal | np.bool_) or isinstance(cell, np.timedelta64):
            raise build_non_numeric_error(name, cell, notation)
    values[is_typed] = cells[is_typed]
    if is_text.any():
        values[is_text] = _from_text(name, pd.Series(cells[is_text], dtype="str"), notation)
    return values


def _from_text(name: str, column: pd.Series, notation: Notation | None) -> Array:
    if notation and notation.has_float_syntax and (values := try_parse_floats(column)) is not None:
        return values
    text = column.astype("str").str.strip().str.lower().str.replace("−", "-")
    text = text.mask(text.isin(NUMERIC_NA_VALUES) if notation and notation.na_values is None else text == "")
    if notation and (text.isin(BOOLEAN_VALUES) | text.isna()).all():
        return text.map(BOOLEAN_VALUES).to_numpy(dtype=float)
    text = _normalize_separators(text, notation or Notation())
    is_invalid = text.notna() & ~text.str.fullmatch(_FLOAT_PATTERN)
    if is_invalid.any():
        raise build_non_numeric_error(name, column[is_invalid.to_numpy()].iloc[0], notation)
    if notation is None and text.notna().any():
        raise BayeslsqError(
            f"{name!r} holds numbers as text, such as {column[text.notna().to_numpy()].iloc[0]!r}. "
            f"Convert it with pd.to_numeric, or write {format_categorical_term(name)} "
            "in a formula for categories."
        )
    return cast_to_float(text)


def _normalize_separators(text: pd.Series, notation: Notation) -> pd.Series:
    """Remove thousands separators and use a decimal point. Misplaced separators stay invalid."""
    if notation.thousands:
        separator = {" ": "[ \u00a0\u202f]", "'": "['’]"}.get(
            notation.thousands, re.escape(notation.thousands)
        )
        integer_part = f"[+-]?[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}}"
        is_grouped = text.str.fullmatch(f"{integer_part}(?:{re.escape(notation.decimal)}[0-9]*)?")
        text = text.mask(is_grouped, text.str.replace(separator, "", regex=True))
    if notation.decimal != ".":
        text = text.str.replace(".", "?").str.replace(notation.decimal, ".")
    return text


def format_categorical_term(name: str) -> str:
    """Format the formula term that declares column `name` categorical."""
    return f"C({quote_column(name)})"


def quote_column(name: str) -> str:
    """Return the name of a column as a formula spells it."""
    return name if name.isidentifier() else f"`{name}`"


def build_non_numeric_error(name: str, cell: Any, notation: Notation | None) -> BayeslsqError:
    """Build the error for a non-numeric `cell` in column `name`."""
    categorical_hint = f"If the values are categories, write {format_categorical_term(name)} in a formula."
    is_date = DATE_PATTERN.fullmatch(cell.strip()) if isinstance(cell, str) else _is_time(cell)
    if is_date:
        column = quote_column(name)
        return BayeslsqError(
            f"{name!r} holds dates or times, such as {str(cell)!r}. Make it a number: in a formula, "
            f"I(({column} - '2000-01-01').dt.days) is a trend, and C({column}.dt.month) a season. "
            f"{categorical_hint}"
        )
    if not isinstance(cell, str):
        return BayeslsqError(f"{name!r} holds {cell!r}, a {type(cell).__name__}. Convert it to real numbers.")
    if options := _suggest_number_format(cell.strip()):
        fix: str = join_messages("", "Pass " if notation else "Read the file with ", options, ".")
    elif is_number_like(cell.strip()):
        fix = "Write plain numbers, such as -3.5: no units, currency or brackets, and any minus in front."
    else:
        fix = "Correct that cell or empty it, or remove its row if that holds units or notes."
        if notation:
            fix = to_message(t"{fix} If it means a missing value, pass it in {format_option('na_values')}.")
    return BayeslsqError(t"{name!r} should hold numbers, but one cell is {cell!r}. {fix} {categorical_hint}")


def _is_time(cell: Any) -> bool:
    kind = pd.api.types.infer_dtype([cell])
    return kind.startswith(("date", "time", "period"))


def _suggest_number_format(cell: str) -> Message:
    """Format the `decimal` and `thousands` options under which `cell` is a number."""
    cell = re.sub(r"\s", " ", cell).replace("’", "'").lstrip("+-−")
    suggestions = []
    for decimal in ",.":
        fraction = rf"(?:{re.escape(decimal)}\d+)"
        grouping = re.fullmatch(rf"[1-9]\d{{0,2}}([ .,'])(?:\d{{2,3}}\1)*\d{{3}}({fraction})?", cell)
        if re.fullmatch(rf"\d*{fraction}(?:[eE][-+]?\d+)?", cell):
            suggestions.append(format_option("decimal", decimal))
        elif grouping and grouping[1] != decimal:
            options = [format_option("thousands", grouping[1])]
            if decimal == "," and (grouping[2] or grouping[1] == "."):
                options.append(format_option("decimal", ","))
            suggestions.append(join_messages(" with ", *options))
    return join_messages(" or ", *dict.fromkeys(suggestions))
