"""The sweep for group effects under Student-t or Laplace noise. It is linear in the rows.

Given a latent precision for each row, it is `normal_sweep` on cross-products that are recomputed.
"""

from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_kernel
from bayeslsq.kernels.gram_update import refresh_variances, update_coefficients
from bayeslsq.kernels.groups.crossing import Shifts, apply_shifts
from bayeslsq.kernels.groups.hierarchy import eliminate_hierarchy, get_column_start, sample_hierarchy
from bayeslsq.kernels.groups.layout import EffectLayout, Workspace, record_effects
from bayeslsq.kernels.mixtures.laplace import sample_laplace_variances
from bayeslsq.kernels.mixtures.protocol import Mixtures
from bayeslsq.kernels.noise.student_t import sample_nu, sample_row_precisions
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot
from bayeslsq.types import Array, Indices, Mask


class GroupRows(NamedTuple):
    """One entry per observation along each array's last axis, divided by its noise scale."""

    columns: Array  # those of [X y Z], in the order of the rows of `Workspace.products`
    codes: Indices  # by factor
    is_member: Mask  # by hierarchy and factor
    is_student: bool  # otherwise the noise is Laplace
    learns_nu: bool
    nu_index: int  # in `ChainState.extra`


@compile_borrowing
def _subtract_effects(layout: EffectLayout, rows: GroupRows, f: int, effects: Array, out: Array) -> None:
    factor, codes = layout.factors[f], rows.codes[f]
    for a in range(factor.width):
        column, values = rows.columns[factor.product_row + a], effects[get_column_start(factor, a) :]
        for i in range(len(out)):
            out[i] -= column[i] * values[codes[i]]


@compile_borrowing
def _load_rows(layout: EffectLayout, rows: GroupRows, h: int, vectors: Array, work: Workspace) -> None:
    """Fill `work` with the cross-products for hierarchy h, given the effects outside it."""
    precisions, response, weighted, k, n = (
        vectors[0],
        vectors[1],
        vectors[2],
        len(work.gram) - 1,
        vectors.shape[1],
    )
    for i in range(n):
        response[i] = rows.columns[k, i]
    for f in range(len(layout.factors)):
        if not rows.is_member[h, f]:
            _subtract_effects(layout, rows, f, work.effects, response)
    for row in range(k + 1):
        column = response if row == k else rows.columns[row]
        for i in range(n):
            weighted[i] = precisions[i] * column[i]
        for other in range(row + 1):
            work.gram[row, other] = compute_dot(weighted, response if other == k else rows.columns[other], n)
    for depth in range(layout.depths[h]):
        factor, codes = layout.factors[layout.hierarchies[h, depth]], rows.codes[layout.hierarchies[h, depth]]
        for a in range(factor.width):
            for i in range(n):
                weighted[i] = precisions[i] * rows.columns[factor.product_row + a, i]
            for row in layout.product_rows[h, : layout.row_counts[h, depth] + factor.width]:
                column = response if row == k else rows.columns[row]
                sums = work.products[row, get_column_start(factor, a) :]
                for level in range(factor.level_count):
                    sums[level] = 0.0
                for i in range(n):
                    sums[codes[i]] += weighted[i] * column[i]


@compile_kernel
def _update_precisions(
    rng: np.random.Generator,
    layout: EffectLayout,
    rows: GroupRows,
    effects: Array,
    vectors: Array,
    state: ChainState,
) -> None:
    """Move nu with the precisions integrated out, and then draw those into `vectors[0]`."""
    precisions, residuals, k, sigma = vectors[0], vectors[1], len(state.theta), state.sigma[0]
    for i in range(len(residuals)):
        residuals[i] = rows.columns[k, i]
    for j in range(k):
        add_scaled(residuals, layout.origin[j] - state.theta[j], rows.columns[j], len(residuals))
    for f in range(len(layout.factors)):
        _subtract_effects(layout, rows, f, effects, residuals)
    if rows.is_student:
        if rows.learns_nu:
            state.extra[rows.nu_index] = sample_nu(rng, residuals, sigma, state.extra[rows.nu_index])
        sample_row_precisions(rng, residuals, sigma, state.extra[rows.nu_index], precisions)
    else:
        sample_laplace_variances(rng, residuals, sigma, precisions, vectors[2])
        for i in range(len(residuals)):
            precisions[i] = 1 / precisions[i]


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    held_target: Target,
    layout: EffectLayout,
    shifts: Shifts,
    rows: GroupRows,
    work: Workspace,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> int:
    """Fill `draws`, one row every `thin` sweeps, and return the number of nearly singular factorizations.

    `held_target` has a known sigma: with the effects integrated out, the Gram matrix depends on sigma.
    """
    inaccurate_count, vectors = 0, np.empty((3, rows.columns.shape[1]))
    for sweep in range(len(draws.sigma) * thin):
        _update_precisions(rng, layout, rows, work.effects, vectors, state)
        for h in range(len(layout.depths)):
            _load_rows(layout, rows, h, vectors, work)
            eliminate_hierarchy(layout, h, work, state)
            refresh_variances(rng, target, mixtures, state)
            inaccurate_count += update_coefficients(
                rng, held_target, mixtures, work.gram, layout.origin, is_initial_warmup, state
            )
            sample_hierarchy(rng, target, layout, h, work, state)
        apply_shifts(rng, layout, shifts, work, state)
        if (sweep + 1) % thin == 0:
            record_effects(layout, work, state, draws, sweep // thin)
    return inaccurate_count
