"""Refuse a posterior in which the group effects let sigma collapse to zero.

The priors of the group variances are proper, so that is the only way in which they can make it improper. If
the columns and the effects fit y exactly, the likelihood follows sigma**(rank - n) near zero.
"""

from collections.abc import Iterator

import numpy as np

from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.errors import ImproperPosteriorError, format_names
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.messages import format_call, format_option
from bayeslsq.priors import ScalePrior
from bayeslsq.problem.problem import Problem, build_flat_mask
from bayeslsq.solvers.factor import EPS
from bayeslsq.solvers.mixed.group_factor import build_sparse_design
from bayeslsq.types import Array

_MAX_JOINT_ROWS = 1_000  # with more, the sampler's check of its precision detects a collapse of sigma


def require_group_residuals(problem: Problem, sigma: ScaleDensity) -> None:
    """Raise `ImproperPosteriorError` if no residual variation bounds sigma away from zero."""
    data, count, first = problem.data, problem.coefficient_count, int(not problem.data.design.intercept)
    # A block that scales with sigma can only contribute to the fit if its tau grows, at the cost of a power.
    scaled_blocks = [block for block in problem.blocks if block.sigma_power]
    tails = [
        b.tau.density.power_at_infinity if isinstance(b.tau, ScalePrior) else -np.inf for b in scaled_blocks
    ]
    cases = [(scaled_blocks, 0.0)]
    if cost := sum(-tail - 1 for tail in tails if tail > -np.inf):
        cases.append(([b for b, tail in zip(scaled_blocks, tails, strict=True) if tail == -np.inf], cost))
    moments = data.reduction.moments
    tolerances = 100 * EPS * np.sqrt(moments[2] + moments[0] * moments[1] ** 2).clip(np.finfo(float).tiny)
    for names, effect_rank, residuals in _iterate_residuals(problem):
        scaled = residuals / tolerances
        for excluded_blocks, cost in cases:
            X, y = scaled[:, first:-1][:, build_flat_mask(excluded_blocks, count)], scaled[:, -1]
            U, values, _ = np.linalg.svd(X, full_matrices=False)
            U, values = U[:, values > 1], values[values > 1]
            fits_exactly = np.linalg.norm(y - U @ (y @ U)) <= 1 + np.abs(y @ U / values).sum()
            residual_count = data.n - effect_rank - len(values)
            if fits_exactly and residual_count >= sigma.power + 1 + cost:
                fix = format_call("InverseGamma" if residual_count else "HalfNormal", "...")
                raise ImproperPosteriorError(
                    t"The posterior is improper: with the effects of {format_names(names)}, the model fits "
                    t"{data.design.response!r} exactly, so sigma collapses to zero. Remove a group term, or "
                    t"give {format_option('sigma')} a known value or a prior such as {fix}."
                )


def _iterate_residuals(problem: Problem) -> Iterator[tuple[list[str], int, Array]]:
    """Yield the names of factors, the rank of their Z, and a factor of the residuals of [1 X y] given Z."""
    data = problem.data
    factors = data.design.structure.group_factors
    for factor, reduction in zip(factors, data.level_reductions, strict=True):
        rank = int(np.count_nonzero(reduction.level_factors.diagonal(axis1=1, axis2=2)))
        yield [factor.grouping], rank, reduction.shift_origin(0 * reduction.origin).within_factor
    row_count = data.reduction.totals.rows
    column_count = problem.coefficient_count + sum(factor.effect_count for factor in factors)
    if len(factors) > 1 and row_count <= min(column_count, _MAX_JOINT_ROWS):
        rows = data.get_rows("More than one grouping factor")
        Z = build_sparse_design(
            build_group_factors(data.design.structure, rows), rows.total_weights
        ).toarray()
        U, values, _ = np.linalg.svd(Z / np.linalg.norm(Z, axis=0).clip(np.finfo(float).tiny))
        rank = int(np.count_nonzero(values > 1e-12 * values[0]))
        dense = RowBlocks(rows, np.zeros(rows.X.shape[1] + 2)).build_weighted_rows()
        yield [factor.grouping for factor in factors], rank, U[:, rank:].T @ dense
