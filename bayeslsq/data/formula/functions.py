"""The allow-list of functions. Each maps one row to one value, and has no side effect."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.formula import operators
from bayeslsq.data.formula.values import (
    Booleans,
    Operand,
    Option,
    Values,
    build_booleans,
    build_labels,
    to_integer,
    to_labels,
    to_numbers,
    to_option,
    to_truth_values,
)
from bayeslsq.limits import MAX_DEGREE
from bayeslsq.types import Array

type Function = Callable[..., Values]

_UNPREFIXED_NAMES = ("log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "abs", "sin", "cos", "tan")
_UNARY_NAMES = (
    *_UNPREFIXED_NAMES, "log", "absolute", "fabs", "sign", "negative", "positive", "reciprocal", "square",
    "cbrt", "floor", "ceil", "trunc", "rint", "arcsin", "arccos", "arctan", "asin", "acos", "atan", "sinh",
    "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "asinh", "acosh", "atanh", "sinc", "i0", "deg2rad",
    "rad2deg", "degrees", "radians", "nan_to_num", "ones_like", "zeros_like", "float64",
)  # fmt: skip
_BINARY_NAMES = (
    "multiply", "divide", "true_divide", "floor_divide", "mod", "remainder", "fmod", "maximum", "minimum",
    "fmax", "fmin", "hypot", "arctan2", "atan2", "logaddexp", "logaddexp2", "copysign", "heaviside",
)  # fmt: skip
_PREDICATE_NAMES = ("isnan", "isinf", "isfinite", "signbit")
_ORDERING_NAMES = ("less", "less_equal", "greater", "greater_equal")


def _apply_unary(function: Callable[[Array], Array], x: Operand) -> Array:
    return function(to_numbers(x))


def _apply_binary(function: Callable[[Array, Array], Array], x1: Operand, x2: Operand) -> Array:
    return function(to_numbers(x1), to_numbers(x2))


def _apply_predicate(function: Callable[[Array], Any], x: Operand) -> Booleans:
    return build_booleans(function(to_numbers(x)))


def _compute_logarithm(x: Operand, base: Operand = None) -> Array:
    return np.log(to_numbers(x)) if base is None else np.log2(to_numbers(x)) / np.log2(to_numbers(base))


def _compute_exclusive_or(x1: Operand, x2: Operand) -> Booleans:
    return Booleans(np.abs(to_truth_values(x1) - to_truth_values(x2)))


def clip_numbers(x: Operand, lower: Operand = None, upper: Operand = None) -> Array:
    """Limit `x` to the bounds that are not None."""
    bounds: list[Any] = [None if bound is None else to_numbers(bound) for bound in (lower, upper)]
    return np.clip(to_numbers(x), bounds[0], bounds[1])


def _clip_with_numpy_names(
    a: Operand, a_min: Operand = None, a_max: Operand = None, *, min: Operand = None, max: Operand = None
) -> Array:
    return clip_numbers(clip_numbers(a, a_min, a_max), min, max)


def _is_close(a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8) -> Booleans:
    a, b, rtol, atol = map(to_numbers, (a, b, rtol, atol))
    return build_booleans(np.isclose(a, b, rtol, atol), a, b)


def _evaluate_polynomial(p: Option, x: Operand) -> Array:
    to_integer("degree", len(to_option("p", p, tuple)) - 1, 0, MAX_DEGREE)
    return np.asarray(np.polyval(to_numbers(p), to_numbers(x)), dtype=float)


def round_numbers(x: Operand, decimals: Option = 0) -> Array:
    """Round `x`, with ties to even."""
    return np.round(to_numbers(x), to_integer("decimals", decimals, limit=300))


def select_values(condition: Operand, if_true: Operand, if_false: Operand) -> Values:
    """Select from two numeric or two categorical operands. A missing `condition` gives a missing value."""
    condition = to_numbers(condition)
    if not (isinstance(if_true, Labels | str) or isinstance(if_false, Labels | str)):
        numbers = np.where(condition, to_numbers(if_true), to_numbers(if_false))
        return np.where(np.isnan(condition), np.nan, numbers)
    if_true, if_false = to_labels(if_true), to_labels(if_false)
    false_codes = np.where(if_false.codes < 0, -1, if_false.codes + len(if_true.names))
    codes = np.where(np.isnan(condition), -1, np.where(condition, if_true.codes, false_codes))
    return build_labels(codes, if_true.names + if_false.names)


def _apply_isin(element: Operand, test_elements: Option, *, invert: Option = False) -> Booleans:
    is_member = operators.is_member(element, test_elements)
    return operators.compute_negation(is_member) if to_option("invert", invert, bool) else is_member


def _find_bins(x: Operand, bins: Option, right: Option = False) -> Array:
    x = to_numbers(x)
    return np.where(np.isnan(x), np.nan, np.digitize(x, to_numbers(bins), to_option("right", right, bool)))


def _interpolate_linearly(x: Operand, xp: Option, fp: Option) -> Array:
    return np.interp(to_numbers(x), to_numbers(xp), to_numbers(fp))


FUNCTIONS: Mapping[str, Function] = {
    "log": _compute_logarithm,
    **{name: partial(_apply_unary, getattr(np, name)) for name in _UNPREFIXED_NAMES},
    **{f"np.{name}": partial(_apply_unary, getattr(np, name)) for name in _UNARY_NAMES},
    **{f"np.{name}": partial(_apply_binary, getattr(np, name)) for name in _BINARY_NAMES},
    **{f"np.{name}": partial(_apply_predicate, getattr(np, name)) for name in _PREDICATE_NAMES},
    **{f"np.{name}": partial(operators.compare_values, getattr(np, name)) for name in _ORDERING_NAMES},
    **dict.fromkeys(("np.power", "np.pow", "np.float_power"), operators.compute_power),
    **dict.fromkeys(("np.round", "np.around"), round_numbers),
    "np.add": operators.add_values,
    "np.subtract": operators.subtract_values,
    "np.equal": operators.is_equal,
    "np.not_equal": operators.is_unequal,
    "np.isin": _apply_isin,
    "np.logical_not": operators.compute_negation,
    "np.logical_and": operators.compute_conjunction,
    "np.logical_or": operators.compute_disjunction,
    "np.logical_xor": _compute_exclusive_or,
    "np.clip": _clip_with_numpy_names,
    "np.isclose": _is_close,
    "np.polyval": _evaluate_polynomial,
    "np.where": select_values,
    "np.digitize": _find_bins,
    "np.interp": _interpolate_linearly,
}
