"""Classical estimates of the partial autocorrelations of AR errors."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayeslsq.data.reduction.ar_statistics import compute_lag_statistics
from bayeslsq.data.reduction.dataset import Dataset, limit_blas_threads
from bayeslsq.errors import BayeslsqError
from bayeslsq.noise.autoregression import MAX_ARCTANH_RHO
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.propriety import describe_short_series
from bayeslsq.types import Array, Mask

# In arctanh(rho): within 2e-6 of 1. Unlike the likelihood, the restricted one often levels off towards 1.
_MAX_RESTRICTED_ARCTANH_RHO = 7.0
_SPACING, _GRADIENT_SPACING = 3e-3, 1e-5
# The first two derivatives, from five values.
_DIFFERENCES = np.array([[1, -8, 0, 8, -1], [-1, 16, -30, 16, -1]]) / [[12 * _SPACING], [12 * _SPACING**2]]

# From a column of angles, arctanh of the partial autocorrelations, to minus the log likelihood.
type _Deviance = Callable[[Array], Array]


@limit_blas_threads
def estimate_autocorrelation(data: Dataset, columns: Mask, restricted: bool) -> Dataset:
    """Return the dataset at the maximum of the likelihood, or of the restricted one, for `columns`."""
    k = int(np.count_nonzero(columns))
    if reason := describe_short_series(data, k):
        raise BayeslsqError(reason)
    statistics = compute_lag_statistics(data)
    selected_indices = np.append(np.flatnonzero(columns) + (not data.design.intercept), -1)
    # A flat intercept absorbs the origin, which then need not be put back at a cost in digits.
    origin = statistics.origin * (not (data.design.intercept and columns[0]))
    selected = statistics.map_columns(lambda rows: (rows + rows[:, :1] * origin)[:, selected_indices])

    def compute_deviance(angles: Array) -> Array:
        step, parts = max(1, 1_000_000 // selected.size), []
        for start in range(0, angles.shape[1], step):
            rows, log_det = selected.whiten_rows(np.tanh(angles[:, start : start + step]))
            diagonal = np.diagonal(np.linalg.qr(rows, mode="r"), axis1=1, axis2=2)
            logs = 2 * np.log(np.maximum(np.abs(diagonal), 1e-150))
            parts.append(
                (data.n - k * restricted) * logs[:, k] + log_det + restricted * logs[:, :k].sum(axis=1)
            )
        return np.concatenate(parts)

    angles = np.zeros(statistics.cov.order)
    limit = _MAX_RESTRICTED_ARCTANH_RHO if restricted else MAX_ARCTANH_RHO
    for lag in range(len(angles)):
        angles[lag] = _search_line(compute_deviance, angles, lag, limit)
    if len(angles) > 1:
        angles = _minimize_jointly(compute_deviance, angles, limit, data.n)
    return statistics.build_dataset(np.tanh(angles))


def _search_line(compute_deviance: _Deviance, angles: Array, lag: int, limit: float) -> float:
    """Return the best angle at index `lag`, given the others."""

    def evaluate_line(values: Array) -> Array:
        points = np.repeat(angles[:, None], len(values), axis=1)
        points[lag] = values
        return compute_deviance(points)

    # The likelihood can have several local maxima, so search a global grid first, and then refine it.
    grid = np.sinh(np.linspace(-1, 1, 31) * np.arcsinh(limit))
    for _ in range(3 if len(angles) == 1 else 2):
        best = int(evaluate_line(grid).argmin())
        angle, grid = grid[best], np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 17)
    # Function values locate a minimum to half the digits; Newton steps on finite differences do better.
    for _ in range(3 if len(angles) == 1 else 0):
        slope, curvature = _DIFFERENCES @ evaluate_line(angle + _SPACING * np.arange(-2, 3))
        step = slope / curvature if abs(slope) < 0.05 * curvature else 0
        angle -= step
        if abs(step) < 1e-5:
            break
    return float(angle)


def _minimize_jointly(compute_deviance: _Deviance, angles: Array, limit: float, row_count: float) -> Array:
    from scipy.optimize import minimize

    count = len(angles)
    offsets = _GRADIENT_SPACING * np.hstack([np.zeros((count, 1)), np.eye(count), -np.eye(count)])

    def evaluate_point(point: Array) -> tuple[float, Array]:
        values = compute_deviance(point[:, None] + offsets) / row_count
        return values[0], (values[1 : count + 1] - values[count + 1 :]) / (2 * _GRADIENT_SPACING)

    options = {"ftol": 1e-15, "gtol": 1e-9, "maxls": 8}
    return minimize(
        evaluate_point, angles, jac=True, method="L-BFGS-B", bounds=[(-limit, limit)] * count, options=options
    ).x


def fix_pilot_autocorrelation(problem: Problem) -> Problem:
    """Return the problem with a learned autocorrelation fixed at a likely value, to start the chains."""
    data = problem.data
    if not data.learns_autocorrelation:
        return problem
    has_enough_rows = data.n > 2 * problem.coefficient_count + len(data.pacf) - 1
    columns = problem.is_flat | (has_enough_rows and data.reduction.well_conditioned)
    return replace(problem, data=estimate_autocorrelation(data, columns, restricted=False))
