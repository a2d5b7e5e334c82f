"""The splines `bs`, `cr` and `cc`. Knots are selected here, and formulaic evaluates the basis for them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.data.formula.transforms import State, Transform
from bayeslsq.data.formula.value_counts import ValueCounts
from bayeslsq.data.formula.values import Option, to_integer, to_numbers, to_option
from bayeslsq.indexing import split_range
from bayeslsq.limits import MAX_DEGREE, MAX_SPLINE_DF, compute_chunk_row_count
from bayeslsq.types import Array

_EXTRAPOLATIONS = ("raise", "clip", "na", "zero", "extend")


@dataclass(frozen=True)
class Spline(Transform):
    """The knots, bounds and extrapolation that all splines share. None means fitted to the rows."""

    knot_count: int  # of interior knots
    knots: tuple[float, ...] | None
    lower_bound: float | None
    upper_bound: float | None
    extrapolation: str

    def __post_init__(self) -> None:
        if self.extrapolation not in _EXTRAPOLATIONS:
            raise ValueError(
                f"extrapolation must be one of {_EXTRAPOLATIONS}; found {self.extrapolation!r:.60}"
            )
        for name, bound in (("lower_bound", self.lower_bound), ("upper_bound", self.upper_bound)):
            if not (bound is None or (isinstance(bound, int | float) and np.isfinite(bound))):
                raise ValueError(f"{name} must be a finite number; found {bound!r:.60}")

    @property
    def is_stateful(self) -> bool:
        """Whether the knots or a bound are fitted."""
        return None in (self.knots, self.lower_bound, self.upper_bound)

    @property
    def has_zero_rows(self) -> bool:
        """Whether fitted rows can lie outside the bounds, where the whole basis is 0."""
        return self.extrapolation == "zero" and (self.lower_bound, self.upper_bound) != (None, None)

    def find_valid_rows(self, x: Array) -> Any:
        """Return the mask of the rows for which the result is not missing."""
        if self.extrapolation != "na":
            return np.isfinite(x)
        return np.isfinite(x) & (x == np.clip(x, self.lower_bound, self.upper_bound))

    def fit_state(self, summary: ValueCounts) -> State:
        """Return the bounds and the interior knots."""
        x, counts = summary.merge_chunks()
        lower = float(x[0] if self.lower_bound is None else self.lower_bound)
        upper = float(x[-1] if self.upper_bound is None else self.upper_bound)
        if not (is_inside := (lower <= x) & (x <= upper)).any():
            raise ValueError(f"no value lies between lower_bound={lower:g} and upper_bound={upper:g}")
        knots = self.select_knots(x, counts, is_inside) if self.knots is None else self.knots
        return {"knots": list(map(float, knots)), "lower_bound": lower, "upper_bound": upper}

    def compute_columns(self, x: Array, state: State) -> Array:
        """Evaluate the basis, and apply `extrapolation` outside the bounds."""
        state = {
            "knots": self.knots,
            "lower_bound": self.lower_bound,
            "upper_bound": self.upper_bound,
        } | state
        lower, upper = state["lower_bound"], state["upper_bound"]
        if lower >= upper or not all(lower <= knot <= upper for knot in state["knots"]):
            raise ValueError(f"the bounds {lower:g} and {upper:g} must increase and enclose all knots")
        is_outside = (x < lower) | (x > upper)
        if self.extrapolation == "raise" and is_outside.any():
            raise ValueError(
                f"the value {x[is_outside][0]:g} is outside the spline's bounds, {lower:g} to {upper:g}; "
                "set wider lower_bound and upper_bound, or extrapolation='extend', 'clip', 'na' or 'zero'"
            )
        matrix = self.evaluate_basis(x if self.extrapolation == "extend" else np.clip(x, lower, upper), state)
        if self.extrapolation in ("na", "zero"):
            matrix[is_outside] = np.nan if self.extrapolation == "na" else 0.0
        matrix[~np.isfinite(x)] = np.nan
        return matrix

    @abstractmethod
    def select_knots(self, x: Array, counts: Array, is_inside: Any) -> Array:
        """Return the interior knots for the distinct values `x`, of which `is_inside` are in bounds."""

    @abstractmethod
    def evaluate_basis(self, x: Array, state: State) -> Array:
        """Return the basis at `x`, extended beyond the bounds."""


@dataclass(frozen=True)
class BSpline(Spline):
    """A B-spline basis, as in R's `splines::bs`."""

    degree: int
    include_intercept: bool

    @property
    def basis_names(self) -> tuple[str, ...]:
        """The column suffixes."""
        return tuple(map(str, range(not self.include_intercept, self.knot_count + self.degree + 1)))

    @property
    def spans_constant(self) -> bool:
        """Whether the basis is complete."""
        return self.include_intercept and not self.has_zero_rows

    def select_knots(self, x: Array, counts: Array, is_inside: Any) -> Array:
        """Return equally spaced quantiles of the rows."""
        if self.extrapolation != "extend":
            x, counts = x[is_inside], counts[is_inside]
        return _compute_quantiles(x, counts, self.knot_count)

    def evaluate_basis(self, x: Array, state: State) -> Array:
        """Return the basis at `x`, extended beyond the bounds."""
        from formulaic.transforms import basis_spline

        options = {"degree": self.degree, "include_intercept": self.include_intercept}
        # At the upper bound, "extend" and "clip" agree unless the last knot interval is empty.
        mode = "extend" if self.extrapolation == "extend" else "clip"
        return np.array(list(basis_spline(x, extrapolation=mode, **options, **state).values())).T


@dataclass(frozen=True)
class CubicSpline(Spline):
    """A natural or cyclic cubic regression spline, as in mgcv."""

    is_cyclic: bool
    constraints: str | tuple[tuple[float, ...], ...]  # "center", or the rows of a matrix

    @property
    def is_stateful(self) -> bool:
        """Whether the knots, a bound or the constraint are fitted."""
        return super().is_stateful or self.constraints == "center"

    @property
    def basis_names(self) -> tuple[str, ...]:
        """The column suffixes."""
        column_count = self.knot_count + 2 - self.is_cyclic - _count_constraints(self.constraints)
        return tuple(map(str, range(1, column_count + 1)))

    @property
    def spans_constant(self) -> bool:
        """Whether the basis is unconstrained."""
        return not (self.constraints or self.has_zero_rows)

    def select_knots(self, x: Array, counts: Array, is_inside: Any) -> Array:
        """Return equally spaced quantiles of the distinct values."""
        return _compute_quantiles(x[is_inside], np.ones(is_inside.sum()), self.knot_count)

    def fit_state(self, summary: ValueCounts) -> State:
        """Return the bounds, the interior knots and, for "center", the column means as the constraint."""
        x, counts = summary.merge_chunks()
        state = super().fit_state(ValueCounts(((x, counts),)))
        if self.constraints != "center":
            return state
        if self.extrapolation == "clip":
            x = np.clip(x, state["lower_bound"], state["upper_bound"])
        step = compute_chunk_row_count(self.knot_count + 2)
        blocks = split_range(len(x), step)
        sums = sum(
            counts[rows] @ self.evaluate_basis(x[rows], state | {"constraints": None}) for rows in blocks
        )
        return state | {"constraints": [(sums / counts.sum()).tolist()]}

    def evaluate_basis(self, x: Array, state: State) -> Array:
        """Return the basis at `x`, extended beyond the bounds."""
        from formulaic.transforms import cyclic_cubic_spline, natural_cubic_spline

        evaluate = cyclic_cubic_spline if self.is_cyclic else natural_cubic_spline
        return np.array(list(evaluate(x, **{"constraints": self.constraints or None} | state).values())).T


def _compute_quantiles(x: Array, counts: Array, count: int) -> Array:
    """Return `count` equally spaced interior quantiles of `np.repeat(x, counts)`, for sorted `x`."""
    cumulative_counts = np.cumsum(counts)
    ranks = np.linspace(0, 1, count + 2)[1:-1] * (cumulative_counts[-1] - 1)
    below, above = (
        x[np.searchsorted(cumulative_counts, r, "right")] for r in (np.floor(ranks), np.ceil(ranks))
    )
    return below + (above - below) * (ranks % 1)


def _count_constraints(constraints: str | tuple[Any, ...]) -> int:
    return 1 if constraints == "center" else len(constraints)


def _resolve_knots(df: Any, knots: Any, base_df: int) -> tuple[int, tuple[float, ...] | None]:
    """Return the interior knot count and the knots, for a spline that has `base_df` columns with none."""
    if df is not None:
        if knots is not None:
            raise ValueError("give either df or knots, not both")
        return to_integer("df", df, max(base_df, 1), MAX_SPLINE_DF) - base_df, None
    knots = tuple(sorted(np.ravel(to_numbers(() if knots is None else knots)).tolist()))
    to_integer("df", len(knots) + base_df, 1, MAX_SPLINE_DF)
    return len(knots), knots


def build_b_spline(
    df: Option = None,
    knots: Option = None,
    degree: Option = 3,
    include_intercept: Option = False,
    lower_bound: Option = None,
    upper_bound: Option = None,
    extrapolation: Option = "raise",
) -> BSpline:
    """Validate the options of `bs(x, ...)`."""
    degree = to_integer("degree", degree, 0, MAX_DEGREE)
    include_intercept = bool(to_option("include_intercept", include_intercept, int))
    knot_count, knots = _resolve_knots(df, knots, degree + include_intercept)
    return BSpline(knot_count, knots, lower_bound, upper_bound, extrapolation, degree, include_intercept)


def build_cubic_spline(
    is_cyclic: bool,
    df: Option = None,
    knots: Option = None,
    lower_bound: Option = None,
    upper_bound: Option = None,
    constraints: Option = None,
    *,
    extrapolation: Option = "extend",
) -> CubicSpline:
    """Validate the options of `cr(x, ...)` or `cc(x, ...)`."""
    if df is None and knots is None:
        raise ValueError("give df or knots")
    if constraints != "center":
        rows = to_option("constraints", () if constraints is None else constraints, tuple)
        rows = (rows,) if rows and not isinstance(rows[0], tuple) else rows
        constraints = tuple(tuple(np.ravel(to_numbers(row)).tolist()) for row in rows)
    knot_count, knots = _resolve_knots(df, knots, 2 - is_cyclic - _count_constraints(constraints))
    if knots and len(set(knots)) < len(knots):
        raise ValueError("the knots must be distinct")
    return CubicSpline(knot_count, knots, lower_bound, upper_bound, extrapolation, is_cyclic, constraints)
