"""A problem with one spike-and-slab block, in which everything but the subset can be integrated out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayeslsq.capabilities import Gaussian
from bayeslsq.inference.exact.scale_quadrature import ScaleModel, Spectra
from bayeslsq.priors import PriorBlock
from bayeslsq.priors.spike_slab import SpikeSlabBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import StandardForm, build_standard_form
from bayeslsq.solvers.factor import EPS
from bayeslsq.solvers.partial_elimination import Elimination, eliminate_columns
from bayeslsq.types import Array, Indices, Mask

# Under a g-prior, a subset with a smaller pivot is dependent, and has probability 0.
MIN_RELATIVE_PIVOT = 1e-10


def is_absorbable(problem: Problem, block: PriorBlock) -> bool:
    """Return whether the block is a normal prior that equals constant rows of data."""
    return block.has_fixed_ratio(problem.learns_sigma) and isinstance(block, Gaussian)


def get_unsupported_reason(problem: Problem) -> str | None:
    """Return why a subset has no exact marginal likelihood, or None if it has one."""
    block, *others = problem.selection_blocks
    if not isinstance(problem.noise, Gaussian):
        return f"the noise is {problem.noise.title}"
    if problem.data.learns_autocorrelation:
        return f"{problem.data.correlation_name} is learned"
    if others or not all(other is block or is_absorbable(problem, other) for other in problem.blocks):
        return "another prior is neither flat nor normal with a fixed ratio to sigma"
    if len(ScaleModel(block, problem.sigma, 0).integrated_names) > 1:
        return "sigma and tau would need a two-dimensional marginal"
    return None


def absorb_normal_blocks(problem: Problem, blocks: list[PriorBlock]) -> tuple[StandardForm, float]:
    """Return the standard form with `blocks` replaced by rows, and the log Jacobian of those rows."""
    standard_form, log_jacobian = build_standard_form(problem), 0.0
    sigma = problem.sigma if isinstance(problem.sigma, float) else 1.0
    for block in blocks:
        standard_form = standard_form.absorb_block(block, sigma)
        log_jacobian += block.size * np.log(sigma / block.compute_scale({"sigma": sigma}))
    return standard_form, log_jacobian


def eliminate_flat_columns(standard_form: StandardForm) -> Elimination:
    """Project out the flat columns. A column of which only rounding error remains becomes exactly 0."""
    elimination = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat)
    X, coupling = elimination.X, elimination.coupling
    is_spanned = np.einsum("ij,ij->j", X, X) < (64 * EPS) ** 2 * np.einsum("ij,ij->j", coupling, coupling)
    if not is_spanned.any():
        return elimination
    return Elimination(**vars(elimination) | {"X": np.where(is_spanned, 0.0, X)})


def compute_flat_log_factor(problem: Problem, elimination: Elimination) -> float:
    """Return the part of the log marginal likelihood from the flat coefficients and from whitening."""
    return float(
        -np.log(np.abs(elimination.triangle.diagonal())).sum() - problem.data.reduction.totals.log_det / 2
    )


@dataclass(frozen=True)
class SubsetModel:
    """The block's columns and y, after the other coefficients are integrated out."""

    block: SpikeSlabBlock
    standard_form: StandardForm
    elimination: Elimination
    scales: ScaleModel
    log_constant: float  # completes the log marginal likelihood of `scales`

    @cached_property
    def factor(self) -> Array:
        """The square triangular factor of the columns and y."""
        return _factorize_square(np.column_stack([self.elimination.X, self.elimination.y]))

    def decompose_subsets(self, system: Array, column_indices: Indices) -> tuple[Spectra, Array, Array]:
        """Return the spectra of subsets of equal size, their directions, and X'y in those directions.

        `system` holds the columns and then y, and `column_indices` has one row per subset. Under a g-prior
        the columns are orthonormalized, and a dependent subset gets an infinite residual.
        """
        count, size = column_indices.shape
        selected = system.T[np.column_stack([column_indices, np.full(count, -1)])].transpose(0, 2, 1)
        R = _factorize_square(selected)
        triangles = R[:, :size, :size]
        projections = R[:, :size, size]
        residual_squares = R[:, size, size] ** 2
        if not self.block.has_g_prior:
            left, values, right = np.linalg.svd(triangles)
            projections = np.einsum("sij,si->sj", left, projections)
            return Spectra(values**2, projections**2, residual_squares), right.mT, values * projections
        pivots = np.abs(np.diagonal(triangles, axis1=1, axis2=2))
        is_dependent = (pivots <= MIN_RELATIVE_PIVOT * np.linalg.norm(triangles, axis=1)).any(axis=1)
        triangles[is_dependent], residual_squares[is_dependent] = np.eye(size), np.inf
        spectra = Spectra(np.ones((count, size)), projections**2, residual_squares)
        return spectra, np.linalg.inv(triangles), projections

    def compute_spectra(self, system: Array, subsets: Mask) -> Spectra:
        """Return the spectra of subsets of any sizes, each a row with one entry per term."""
        is_selected = subsets[:, self.block.term_indices]
        sizes = is_selected.sum(axis=1)
        shape = (len(subsets), sizes.max())
        spectra = Spectra(np.zeros(shape), np.zeros(shape), np.zeros(len(subsets)))
        for size in np.unique(sizes):
            rows = np.flatnonzero(sizes == size)
            part = self.decompose_subsets(system, np.nonzero(is_selected[rows])[1].reshape(len(rows), size))[
                0
            ]
            spectra[0][rows, :size], spectra[1][rows, :size], spectra[2][rows] = part
        return spectra

    def compute_log_priors(self, subsets: Mask) -> Array:
        """Return the log prior probability of each row of `subsets`."""
        return self.block.compute_log_subset_prior(subsets.sum(axis=1), self.block.term_count)


def _factorize_square(matrices: Array) -> Array:
    """Return square triangular factors, padded with zero rows if the matrices are wide."""
    padding: Any = [(0, 0)] * matrices.ndim
    padding[-2] = (0, max(matrices.shape[-1] - matrices.shape[-2], 0))
    return np.linalg.qr(np.pad(matrices, padding) if padding[-2][1] else matrices, mode="r")


def build_subset_model(problem: Problem) -> SubsetModel:
    """Reduce a problem for which `get_unsupported_reason` returns None."""
    block = problem.selection_blocks[0]
    standard_form, log_jacobian = absorb_normal_blocks(problem, [b for b in problem.blocks if b is not block])
    elimination = eliminate_flat_columns(standard_form)
    scales = ScaleModel(block, problem.sigma, standard_form.n - len(elimination.target))
    return SubsetModel(
        block,
        standard_form,
        elimination,
        scales,
        log_jacobian + compute_flat_log_factor(problem, elimination),
    )
