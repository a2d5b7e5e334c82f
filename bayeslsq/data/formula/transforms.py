"""Transforms with a state that is fitted to the rows: the protocol, `scale` and `poly`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.data.columns.moments import Moments
from bayeslsq.data.formula.value_counts import ValueCounts
from bayeslsq.data.formula.values import Option, to_integer, to_option
from bayeslsq.limits import MAX_DEGREE
from bayeslsq.types import Array

type State = dict[str, Any]  # floats and lists of floats only, so that it can be stored as JSON


class Transform(ABC):
    """A function of one numeric column, with validated options."""

    @property
    def is_stateful(self) -> bool:
        """Whether `compute_columns` needs a fitted state."""
        return True

    @property
    def basis_names(self) -> tuple[str, ...] | None:
        """The column suffixes if the result is a matrix, or None if it is a vector."""
        return None

    @property
    def spans_constant(self) -> bool:
        """Whether the columns sum to 1, so that the first is redundant beside an intercept."""
        return False

    def find_valid_rows(self, x: Array) -> Any:
        """Return the mask of the rows for which the result is not missing."""
        return np.isfinite(x)

    def summarize_values(self, x: Array, frequencies: Array | None) -> Any:
        """Return the summary that `fit_state` needs. `+` merges the summaries of separate chunks."""
        return ValueCounts.from_values(x, frequencies)

    @abstractmethod
    def fit_state(self, summary: Any) -> State:
        """Return the state, from the summary of one or more rows."""

    @abstractmethod
    def compute_columns(self, x: Array, state: State) -> Array:
        """Transform `x`. `state` is empty unless `is_stateful`."""


@dataclass(frozen=True)
class Scale(Transform):
    """(x - center) / scale. For each, True is estimated, False is omitted and a number is used as given."""

    center: bool | float
    scale: bool | float
    ddof: float

    def summarize_values(self, x: Array, frequencies: Array | None) -> Moments:
        """Return the count, mean and sum of squares."""
        return Moments.from_values(x, frequencies)

    def fit_state(self, summary: Moments) -> State:
        """Return the center and the scale."""
        center = float(summary.mean if self.center is True else self.center)
        if self.scale is not True:
            return {"center": center, "scale": 1.0 if self.scale is False else float(self.scale)}
        sum_of_squares = summary.sum_of_squares + summary.n * (summary.mean - center) ** 2
        if not sum_of_squares:
            raise ValueError("the column is constant, so its standard deviation is 0")
        if summary.n <= self.ddof:
            raise ValueError(f"ddof={self.ddof:g} must be less than the row count, {summary.n:g}")
        return {"center": center, "scale": math.sqrt(sum_of_squares / (summary.n - self.ddof))}

    def compute_columns(self, x: Array, state: State) -> Array:
        """Center and scale `x`."""
        return (x - state["center"]) / state["scale"]


def build_scale(center: Option = True, scale: Option = True, ddof: Option = 1) -> Scale:
    """Validate the options of `scale(x, ...)`."""
    for name, value in (("center", center), ("scale", scale), ("ddof", ddof)):
        if not isinstance(value, int | float):
            raise ValueError(f"{name} must be a number or a Boolean; found {value!r:.60}")
    return Scale(center, scale, ddof)


def build_center() -> Scale:
    """Return the transform of `center(x)`."""
    return build_scale(scale=False)


def build_standardize(center: Option = True, rescale: Option = True, ddof: Option = 0) -> Scale:
    """Validate the options of `standardize(x, ...)`, patsy's form of `scale`."""
    return build_scale(center, rescale, ddof)


@dataclass(frozen=True)
class Polynomial(Transform):
    """Raw powers, or polynomials that are orthonormal over the fitted rows, as in R's `poly`.

    These satisfy `norms[k + 1] p[k + 1] = (x - centers[k]) p[k] - norms[k] p[k - 1]`, with
    `p[0] = 1 / norms[0]` and `p[-1] = 0`.
    """

    degree: int
    raw: bool

    @property
    def is_stateful(self) -> bool:
        """Whether the polynomials are orthogonal."""
        return not self.raw

    @property
    def basis_names(self) -> tuple[str, ...]:
        """The column suffixes. formulaic counts raw powers from 0."""
        return tuple(str(index + (not self.raw)) for index in range(self.degree))

    def fit_state(self, summary: ValueCounts) -> State:
        """Return the coefficients of the recurrence."""
        x, counts = summary.merge_chunks()
        if self.degree >= len(x):
            raise ValueError(f"degree={self.degree} needs more than {self.degree} distinct values")
        centers, norms = [], [math.sqrt(counts.sum())]
        previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
        for _ in range(self.degree):
            centers.append(float((counts * current) @ (x * current)))
            following = (x - centers[-1]) * current - norms[-1] * previous
            norms.append(math.sqrt((counts * following) @ following))
            previous, current = current, following / norms[-1]
        return {"centers": centers, "norms": norms}

    def compute_columns(self, x: Array, state: State) -> Array:
        """Evaluate the polynomials of degrees 1 to `degree`."""
        if self.raw:
            return np.array([x**power for power in range(1, self.degree + 1)]).T
        norms = state["norms"]
        columns: list[Any] = [0.0, 1 / norms[0]]
        for k, center in enumerate(state["centers"]):
            columns.append(((x - center) * columns[-1] - norms[k] * columns[-2]) / norms[k + 1])
        return np.array(columns[2:]).T


def build_polynomial(degree: Option = 1, raw: Option = False) -> Polynomial:
    """Validate the options of `poly(x, ...)`."""
    return Polynomial(to_integer("degree", degree, 1, MAX_DEGREE), bool(to_option("raw", raw, int)))
