"""Which posterior moments are finite, from the power of sigma that the density follows near infinity."""

import numpy as np

from bayeslsq.priors import ScalePrior
from bayeslsq.problem.column_rank import compute_column_span
from bayeslsq.problem.problem import Problem, build_bounds, build_flat_mask
from bayeslsq.problem.saved_problem import SavedProblem
from bayeslsq.types import Array


def compute_sigma_moment_order(problem: Problem) -> float:
    """Return the order below which the moments of sigma, and of what scales with it, are finite."""
    if isinstance(problem, SavedProblem):
        return problem.sigma_moment_order
    sigma = problem.sigma_density
    if sigma is None:
        return np.inf
    return float(problem.data.n - np.count_nonzero(problem.is_improper) - sigma.power_at_infinity - 1)


def compute_moment_orders(
    problem: Problem, is_forecast: bool = False, varies_constants: bool = True
) -> Array:
    """Return, for each coefficient, an order below which its posterior moments are finite.

    For a prediction, `is_forecast` states that it multiplies the intercept by 1 - rho**h, and
    `varies_constants` that it changes a column that was constant in the fitted rows.
    """
    if isinstance(problem, SavedProblem):
        return problem.moment_orders[int(is_forecast), int(varies_constants)].copy()
    count = problem.coefficient_count
    sigma_order = compute_sigma_moment_order(problem)
    sigma = problem.sigma_density
    orders = np.full(count, sigma_order)
    for block in problem.blocks:
        orders[~build_flat_mask([block], count)] = (
            sigma_order if block.sigma_power or not block.is_proper else np.inf
        )
    for block in problem.blocks:
        if not (block.sigma_power == 2 or block.learns_tau or block.tail_index < np.inf):
            continue
        # Where the columns are dependent, some direction has only the prior's distribution.
        span = compute_column_span(problem.data, problem.is_flat | ~build_flat_mask([block], count))
        # A dependence involves at least two of the block's columns, unless one is constant.
        rank, order = span.rank - np.count_nonzero(problem.is_flat), 2 * block.tail_index + 1
        if isinstance(block.tau, ScalePrior):
            order = min(order, rank - block.tau.density.power_at_infinity - 1)
        if block.sigma_power == 2:
            order = min(order, (sigma_order + rank) / 2)
        dependent = np.array(span.dependent, dtype=np.intp)
        orders[dependent] = np.minimum(orders[dependent], order)
        if varies_constants:
            is_constant = np.append(
                [False] * problem.data.design.intercept, problem.data.reduction.is_constant
            )
            undetermined = [j for j in span.dependent if is_constant[j]]
            undetermined += [0] * bool(undetermined and span.dependent[0] == 0 and problem.has_flat_intercept)
            orders[undetermined] = np.minimum(orders[undetermined], block.tail_index)
    if problem.has_bounds:
        orders[np.isfinite(build_bounds(problem.blocks, count)).all(axis=0)] = np.inf
    scales_with_sigma = any(block.sigma_power for block in problem.blocks)
    if (
        problem.data.learns_autocorrelation
        and problem.data.design.intercept
        and problem.is_improper[0]
        and sigma is not None
        and not (scales_with_sigma or is_forecast)
    ):
        # As rho nears 1, sigma and the intercept grow together at no cost in likelihood.
        # Each series whose level no flat coefficient can absorb makes that less likely.
        assert problem.data.series_ends is not None
        extra_count = max(problem.data.series_ends.series_count - int(problem.is_improper.sum()), 0)
        orders[0] = min(orders[0], 1 + extra_count - sigma.power_at_infinity)
    return orders
