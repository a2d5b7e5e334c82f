"""Validation of scalar arguments: numbers, counts, probabilities and choices."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from bayeslsq.errors import BayeslsqError, LimitError, format_names
from bayeslsq.messages import format_argument_name, format_option


def is_number(value: object) -> bool:
    """Return whether `value` is a finite real number other than a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def require_positive(name: str, value: Any) -> float:
    """Return `value` as a float; raise BayeslsqError unless it is positive and finite."""
    if not is_number(value) or value <= 0:
        raise BayeslsqError(f"{name} must be a positive, finite number; found {value!r}.")
    return float(value)


def require_integer(name: str, value: Any, minimum: int, limit: float = math.inf) -> int:
    """Return `value` as an int; raise BayeslsqError below `minimum` and LimitError above `limit`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise BayeslsqError(
            t"{format_argument_name(name)} must be a whole number, at least {minimum}; found {value!r}."
        )
    if int(value) > limit:
        raise LimitError(
            t"{format_option(name, int(value))} exceeds the limit. Pass {format_option(name, limit)} or less."
        )
    return int(value)


def require_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    """Raise BayeslsqError unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise BayeslsqError(f"{argument}={value!r} is not known. Choose from {format_names(choices)}.")


def require_probability(argument: str, value: float) -> None:
    """Raise BayeslsqError unless `value` is a number in the open interval (0, 1)."""
    if not is_number(value) or not 0 < value < 1:
        raise BayeslsqError(f"{argument} must lie between 0 and 1, such as 0.95; found {value!r}.")
