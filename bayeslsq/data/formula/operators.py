"""The arithmetic, comparison and logical operators of expressions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.columns.numeric_columns import BOOLEAN_VALUES
from bayeslsq.data.formula.date_text import is_date_text
from bayeslsq.data.formula.values import (
    Booleans,
    Operand,
    Option,
    OrderedLabels,
    Values,
    build_booleans,
    build_labels,
    get_row_values,
    parse_numeric_labels,
    to_date_pair,
    to_labels,
    to_numbers,
    to_option,
    to_truth_values,
)
from bayeslsq.data.sources.cell_text import format_label
from bayeslsq.errors import LimitError, format_names
from bayeslsq.limits import MAX_LABEL_LENGTH
from bayeslsq.types import Array


def add_values(left: Operand, right: Operand) -> Values:
    """Add numbers, or concatenate text."""
    if not (isinstance(left, Labels | str) and isinstance(right, Labels | str)):
        return to_numbers(left) + to_numbers(right)
    left, right = to_labels(left), to_labels(right)
    length = sum(max(map(len, labels.names), default=0) for labels in (left, right))
    if length > MAX_LABEL_LENGTH:
        raise LimitError(f"A label would have {length:,} characters; the limit is {MAX_LABEL_LENGTH:,}.")
    is_missing = (left.codes < 0) | (right.codes < 0)
    pairs, codes = np.unique(left.codes * len(right.names) + right.codes, return_inverse=True)
    indices = (divmod(max(pair, 0), len(right.names)) for pair in pairs.tolist())
    return build_labels(np.where(is_missing, -1, codes), (left.names[i] + right.names[j] for i, j in indices))


def subtract_values(left: Operand, right: Operand) -> Values:
    """Subtract numbers or dates."""
    if isinstance(left, pd.Index | Labels | str) and isinstance(right, pd.Index | Labels | str):
        left, right = to_date_pair(left, right)
        return left - right
    return to_numbers(left) - to_numbers(right)


def compute_power(base: Operand, exponent: Operand) -> Array:
    """Raise `base` to `exponent`."""
    return to_numbers(base) ** to_numbers(exponent)


def compute_negation(operand: Operand) -> Booleans:
    """Return logical NOT."""
    return Booleans(1 - to_truth_values(operand))


def compute_conjunction(left: Operand, right: Operand) -> Booleans:
    """Return logical AND. False AND missing is false."""
    left, right = to_truth_values(left), to_truth_values(right)
    return Booleans(np.where((left == 0) | (right == 0), 0.0, left * right))


def compute_disjunction(left: Operand, right: Operand) -> Booleans:
    """Return logical OR. True OR missing is true."""
    return compute_negation(compute_conjunction(compute_negation(left), compute_negation(right)))


def is_member(operand: Operand, values: Option) -> Booleans:
    """Return whether `operand` equals one of `values`. A number matches a label by value."""
    values = to_option("values", values, tuple)
    if isinstance(operand, pd.Index):
        return build_booleans(operand.isin([to_date_pair(operand, value)[1] for value in values]))
    if not isinstance(operand, Labels):
        numbers = to_numbers(operand)
        return build_booleans(np.isin(numbers, to_numbers(tuple(map(_parse_constant, values)))), numbers)
    texts = set(map(format_label, values))
    is_match = np.array([name in texts for name in operand.names], dtype=bool)
    if numeric_values := [value for value in values if isinstance(value, int | float)]:
        is_match |= np.isin(parse_numeric_labels(operand), numeric_values)
    return Booleans(get_row_values(operand, is_match))


def is_equal(left: Operand, right: Operand) -> Booleans:
    """Return whether two operands are equal."""
    if isinstance(right, Labels):
        left, right = right, left
    if not isinstance(left, Labels) or isinstance(right, pd.Index):
        return compare_values(np.equal, left, right)
    if isinstance(right, str | int | float):
        return is_member(left, (right,))
    right = to_labels(right)
    indices = {name: index for index, name in enumerate(left.names)}
    right_codes = get_row_values(right, [indices.get(name, -1) for name in right.names])
    return compare_values(np.equal, _get_ranks(left), right_codes)


def is_unequal(left: Operand, right: Operand) -> Booleans:
    """Return whether two operands differ."""
    return compute_negation(is_equal(left, right))


def is_between(operand: Operand, left: Operand, right: Operand, inclusive: Option = "both") -> Booleans:
    """Return whether `operand` lies between `left` and `right`."""
    if inclusive not in ("both", "neither", "left", "right"):
        raise ValueError(f"inclusive must be 'both', 'neither', 'left' or 'right'; found {inclusive!r:.60}")
    return compute_conjunction(
        compare_values(np.less_equal if inclusive in ("both", "left") else np.less, left, operand),
        compare_values(np.less_equal if inclusive in ("both", "right") else np.less, operand, right),
    )


def compare_values(comparison: Callable[[Any, Any], Any], left: Operand, right: Operand) -> Booleans:
    """Apply `comparison` to numbers, dates, or the ranks of ordered categories."""
    if isinstance(left, OrderedLabels) or isinstance(right, OrderedLabels):
        levels = (left if isinstance(left, OrderedLabels) else right).names
        left, right = _find_ranks(left, levels), _find_ranks(right, levels)
    elif _is_date_like(left) or _is_date_like(right):
        left, right = to_date_pair(left, right)
        is_missing = pd.isna(left) | pd.isna(right)
        return Booleans(np.where(is_missing, np.nan, comparison(left, right)))
    else:
        left, right = _to_comparable_numbers(left), _to_comparable_numbers(right)
    return build_booleans(comparison(left, right), left, right)


def _is_date_like(operand: Operand) -> bool:
    if isinstance(operand, Labels | str):
        return any(map(is_date_text, to_labels(operand).names[:1]))
    return isinstance(operand, pd.Index)


def _get_ranks(labels: Labels) -> Array:
    return get_row_values(labels, range(len(labels.names)))


def _find_ranks(operand: Operand, levels: tuple[str, ...]) -> Array:
    if isinstance(operand, OrderedLabels) and operand.names != levels:
        raise ValueError("the two ordered categoricals have different levels")
    labels = to_labels(format_label(operand) if isinstance(operand, str | int | float) else operand)
    ranks = {level: rank for rank, level in enumerate(levels)}
    if unknown := [name for name in labels.names if name not in ranks]:
        raise ValueError(f"{unknown[0]!r} is not among the ordered levels {format_names(levels)}")
    return get_row_values(labels, [ranks[name] for name in labels.names])


def _to_comparable_numbers(operand: Operand) -> Array:
    if not isinstance(operand, Labels):
        return to_numbers(_parse_constant(operand))
    numbers = parse_numeric_labels(operand)
    if np.isnan(numbers).any():
        raise ValueError(
            f"the categories {format_names(operand.names, 3)} have no order; "
            "make the column an ordered categorical, or list the levels with .isin([...])"
        )
    return get_row_values(operand, numbers)


def _parse_constant(constant: Operand) -> Operand:
    """Convert a string that is compared with numbers or Booleans. Return other values unchanged."""
    if not isinstance(constant, str):
        return constant
    try:
        return float(BOOLEAN_VALUES.get(constant.lower(), constant))
    except ValueError:
        raise ValueError(f"numbers cannot be compared with the text {constant!r:.60}") from None
