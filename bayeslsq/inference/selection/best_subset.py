"""The mode under a spike-and-slab prior: the most probable subset, and the coefficients' mode given it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.data.arrays import ArrayDesign
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.inference.exact.scale_quadrature import build_scale_grid, integrate_scales
from bayeslsq.inference.mode.posterior_mode import Mode
from bayeslsq.inference.selection import subset_model
from bayeslsq.priors.spike_slab import SpikeSlabBlock
from bayeslsq.problem.invariant_basis import InvariantBasis
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.propriety import require_bounded
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.types import Array, Indices, Mask

_MAX_SCORED_SUBSETS = 200


def count_subsets(is_included: Mask) -> tuple[Mask, Array]:
    """Return the distinct rows of `is_included`, the most frequent first, and their frequencies."""
    packed = np.ascontiguousarray(np.packbits(is_included, axis=1))
    _, indices, counts = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_counts=True
    )
    order = np.argsort(-counts, kind="stable")
    return is_included[indices[order]], counts[order] / len(is_included)


@limit_blas_threads
def select_best_visited(problem: Problem, is_included: Mask) -> Mask:
    """Return the best of the drawn subsets: by exact probability if there is one, else by frequency."""
    subsets = count_subsets(is_included)[0][:_MAX_SCORED_SUBSETS]
    if subset_model.get_unsupported_reason(problem):
        return subsets[0]
    # If few subsets are drawn twice, the best is often among the terms that are most often included.
    frequencies = is_included.mean(axis=0)
    subsets = np.vstack([subsets, frequencies > np.linspace(0.2, 0.9, 15)[:, None]])
    model = subset_model.build_subset_model(problem)
    spectra = model.compute_spectra(np.column_stack([model.elimination.X, model.elimination.y]), subsets)
    is_valid = np.isfinite(spectra.residual_squares)
    subsets, spectra = subsets[is_valid], spectra.select_subsets(is_valid)
    log_priors = model.compute_log_priors(subsets)
    grid = build_scale_grid(model.scales, spectra, log_priors)
    return subsets[(integrate_scales(model.scales, spectra, grid) + log_priors).argmax()]


@limit_blas_threads
def find_conditional_mode(problem: Problem, subset: Mask, find_mode: Callable[[Problem], Mode]) -> Mode:
    """Return the mode given `subset`, for a problem whose other unknowns are the coefficients and sigma."""
    is_retained = np.ones(problem.basis.latent_count, dtype=bool)
    for block, term_indices in zip(problem.selection_blocks, problem.selection_term_indices, strict=True):
        is_retained[block.column_indices] = subset[term_indices]
    indices, latent = np.flatnonzero(is_retained), np.zeros(len(is_retained))
    restricted, transform = _restrict_problem(problem, indices)
    require_bounded(restricted)
    mode = find_mode(restricted)
    latent[indices] = (transform @ mode.coef)[: len(indices)]
    return replace(mode, coef=problem.basis.compute_coefficients(latent), weight=0.0, latent=latent)


def _restrict_problem(problem: Problem, indices: Indices) -> tuple[Problem, Array]:
    """Return the problem on these latent columns, and the map from its coefficients to their values."""
    data, basis, first = problem.data, problem.basis, int(problem.data.design.intercept)
    new_indices, transform, blocks = np.full(basis.latent_count, -1), np.eye(max(len(indices), 1)), []
    new_indices[indices] = np.arange(len(indices))
    for block in problem.blocks:
        is_retained = new_indices[block.column_indices] >= 0
        columns = new_indices[block.column_indices[is_retained]]
        if not isinstance(block, SpikeSlabBlock):
            blocks.append(replace(block, column_indices=columns))
        elif len(columns):
            blocks.append(replace(block.build_slab(columns), unit=block.unit[is_retained]))
            if block.has_g_prior:
                order = np.append(np.flatnonzero(problem.is_flat), indices[columns])
                R = np.linalg.qr(data.system[0][:, order], mode="r")[-len(columns) :, -len(columns) :]
                transform[np.ix_(columns, columns)] = solve_triangular(R, np.eye(len(R)))
    if not len(indices):  # the solvers require a coefficient, so add one on a column of zeros
        blocks.append(replace(problem.selection_blocks[0].build_slab(np.arange(1)), tau=1.0, sigma_power=0))

    def select_slopes(A: Array) -> Array:
        return (basis.transform_columns(A)[:, indices] @ transform[: len(indices)])[:, first:]

    factor, source = data.reduction.factor, data.source
    factor = compress_rows(np.column_stack([factor[:, 0], select_slopes(data.system[0]), factor[:, -1]]))
    if isinstance(source, Rows):
        source = replace(source, X=select_slopes(np.column_stack([np.ones((len(source), first)), source.X])))
    count = len(transform)
    design = ArrayDesign(
        data.design.response, tuple(f"x{j}" for j in range(count - first)), bool(first), False
    )
    reduction = replace(data.reduction, factor=factor, well_conditioned=False, uncorrelated_moments=None)
    data = replace(data, design=design, source=source, reduction=reduction)
    identity = InvariantBasis((), count, np.arange(count), None)
    return replace(problem, data=data, basis=identity, blocks=tuple(blocks)), transform
