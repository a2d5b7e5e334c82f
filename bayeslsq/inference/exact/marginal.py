"""Tabulation of a smooth univariate density, for inverse-CDF sampling and for quadrature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslsq.types import Array, Indices

_MAX_LOG_DROP = 30.0  # the grid is not refined where the log density is this far below its maximum
_TOLERANCE = 2e-5  # interpolation error of the log density near the mode
_COARSE_GRID = np.concatenate([np.arange(-120, -20, 1.0), np.arange(-20, 20, 0.25), np.arange(20, 121, 1.0)])

type LogDensity = Callable[[Array], Array]


@dataclass(frozen=True)
class Marginal:
    """A density whose logarithm is linear between consecutive `points`."""

    points: Array
    log_increments: Array  # change of the log density across each interval
    cdf: Array  # at `points`

    def _find_intervals(self, probability: Array) -> Indices:
        return np.searchsorted(self.cdf, probability, side="right") - 1

    @cached_property
    def _guide_table(self) -> Indices:
        """The interval index at evenly spaced probabilities, which replaces most binary searches."""
        return self._find_intervals(np.arange(8192) / 8192)

    def compute_quantiles(self, probability: Array) -> Array:
        """Evaluate the inverse CDF at each `probability` in [0, 1)."""
        i = self._guide_table[(probability * len(self._guide_table)).astype(np.intp)]
        unresolved = np.flatnonzero(self.cdf[i + 1] <= probability)
        i[unresolved] = self._find_intervals(probability[unresolved])
        fraction = (probability - self.cdf[i]) / (self.cdf[i + 1] - self.cdf[i])
        increment, width = self.log_increments[i], self.points[i + 1] - self.points[i]
        return self.points[i] + width * np.log1p(fraction * np.expm1(increment)) / increment


def _evaluate_finite(log_density: LogDensity, points: Array) -> Array:
    """Evaluate `log_density` at `points`, replacing NaN and -inf with -1e300."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        return np.fmax(log_density(points), -1e300)


def tabulate_density(log_density: LogDensity, center: float) -> Marginal:
    """Tabulate the density of a variable such as log(sigma), whose mass lies within 120 of `center`.

    However narrow a mode is, the log density around it is smooth on a scale of about 1, so each mode is a
    local maximum on the coarse grid. An interval is bisected if it may have non-negligible mass and its
    linear interpolation error exceeds the tolerance.
    """
    points = center + _COARSE_GRID
    log_densities = _evaluate_finite(log_density, points)
    for _ in range(60):
        widths = np.diff(points)
        with np.errstate(over="ignore", invalid="ignore"):
            curvatures = np.abs(np.diff(np.diff(log_densities) / widths)) / (widths[1:] + widths[:-1])
            errors = np.maximum(np.append(curvatures, 0), np.append(0, curvatures)) * widths**2 / 4
        interval_maxima = np.maximum(log_densities[1:], log_densities[:-1])
        is_local_maximum = np.diff(np.sign(np.diff(log_densities))) < 0
        is_next_to_maximum = np.append(is_local_maximum, False) | np.append(False, is_local_maximum)
        max_overshoot = np.where(is_next_to_maximum, 4 * errors, 0)
        log_drop = np.maximum(log_densities.max() - interval_maxima - max_overshoot, 0)
        rounding_error = 1e-14 * abs(log_densities.max())
        tolerances = np.maximum(_TOLERANCE * np.exp(np.minimum(log_drop, _MAX_LOG_DROP) / 3), rounding_error)
        split_indices = np.flatnonzero((log_drop < _MAX_LOG_DROP) & (errors > tolerances) & (widths > 1e-10))
        if len(split_indices) == 0 or len(points) > 50_000:
            break
        midpoints = points[split_indices] + widths[split_indices] / 2
        points = np.insert(points, split_indices + 1, midpoints)
        log_densities = np.insert(log_densities, split_indices + 1, _evaluate_finite(log_density, midpoints))
    log_densities = np.maximum(log_densities - log_densities.max(), -600)
    increments = np.diff(log_densities)
    increments[increments == 0] = 1e-100
    masses = np.diff(points) * np.exp(log_densities[:-1]) * np.expm1(increments) / increments
    cdf = np.append(0, np.cumsum(masses))
    return Marginal(points, increments, cdf / cdf[-1])


def build_quadrature_rule(log_density: LogDensity, center: float) -> tuple[Array, Array]:
    """Return nodes and normalized weights for the expectation of a smooth function under `log_density`.

    For a unimodal density the trapezoidal rule is exact to rounding once the spacing is below 0.7 sd.
    Other densities use the midpoints of `tabulate_density`.
    """
    log_densities = _evaluate_finite(log_density, center + _COARSE_GRID)
    is_increasing = log_densities[1:] > log_densities[:-1]
    support = np.flatnonzero(log_densities > log_densities.max() - _MAX_LOG_DROP)
    is_unimodal = np.count_nonzero(is_increasing[:-1] > is_increasing[1:]) == 1
    if is_unimodal and 0 < support[0] <= support[-1] < len(log_densities) - 1:
        low, high = _COARSE_GRID[support[0] - 1], _COARSE_GRID[support[-1] + 1]
        points = center + np.linspace(low, high, 64 + int(8 * (high - low)))
        log_densities = _evaluate_finite(log_density, points)
        masses = np.exp(log_densities - log_densities.max())
        if (np.abs(np.diff(log_densities, 2))[masses[1:-1] > 1e-6] < 0.5).all():
            return points, masses / masses.sum()
    table = tabulate_density(log_density, center)
    points, masses = table.points[:-1] + np.diff(table.points) / 2, np.diff(table.cdf)
    return points[masses > 1e-15], masses[masses > 1e-15]
