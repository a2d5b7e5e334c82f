"""The change of basis under which a g-prior is a normal prior on independent latent values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.errors import ImproperPosteriorError
from bayeslsq.messages import format_call
from bayeslsq.priors import PriorBlock
from bayeslsq.priors.g_prior import GPriorBlock
from bayeslsq.problem.column_rank import compute_column_span, describe_dependence, require_independent
from bayeslsq.problem.invariant_basis import BasisBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.propriety import substitute_constant


def apply_g_priors(problem: Problem) -> Problem:
    """Return the problem with orthonormal latent columns for each g-prior."""
    blocks: Sequence[PriorBlock] = [block for block in problem.blocks if isinstance(block, GPriorBlock)]
    if not blocks:
        return problem
    basis_blocks = (*problem.basis.blocks, *(_orthonormalize_columns(problem, block) for block in blocks))
    return replace(problem, basis=replace(problem.basis, blocks=basis_blocks))


@limit_blas_threads
def _orthonormalize_columns(problem: Problem, block: PriorBlock) -> BasisBlock:
    data, indices, is_projected = substitute_constant(problem), block.column_indices, problem.is_flat.copy()
    require_independent(data, is_projected)
    is_projected[0] |= data.design.intercept
    is_used = is_projected.copy()
    is_used[indices] = True
    count, row_count = int(is_used.sum()), data.reduction.totals.rows
    if (span := compute_column_span(data, is_used)).rank < count:
        cause = (
            describe_dependence(data, span)
            if count <= row_count
            else f"There are {count:,} columns for {row_count:,} rows"
        )
        raise ImproperPosteriorError(
            t"{cause}, so X'X has no inverse and {format_call('GPrior')} is not defined. Remove "
            t"{count - span.rank:,} column(s), or use {format_call('Normal')} or {format_call('SpikeSlab')}."
        )
    R = np.linalg.qr(data.system[0][:, np.append(np.flatnonzero(is_projected), indices)], mode="r")
    return BasisBlock(indices, indices, solve_triangular(R[-block.size :, -block.size :], np.eye(block.size)))
