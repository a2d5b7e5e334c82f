"""A problem in coordinates where every prior is centred on zero and has no units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayeslsq.capabilities import CheckLoss, Gaussian, PowerLoss
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.noise.laplace import LaplaceNoise
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.noise.protocol import Parameters
from bayeslsq.priors import PriorBlock, ScalePrior
from bayeslsq.problem.invariant_basis import InvariantBasis
from bayeslsq.problem.problem import Problem, build_bounds, build_flat_mask
from bayeslsq.solvers.partial_elimination import append_penalty_rows
from bayeslsq.types import Array, Indices, Mask


@dataclass(frozen=True)
class StandardForm:
    """The posterior of theta, where `basis` maps the latent values `center + unit * theta` to coefficients.

    The residuals b - A theta have scale sigma, and a block's entries of theta have its `compute_scale`. A is
    the triangular factor under normal noise. Otherwise it holds the rows, and `offset` undoes their centring.
    """

    A: Array
    b: Array
    n: float
    noise: PowerLoss
    blocks: tuple[PriorBlock, ...]  # `center` and `unit` below supersede those of the blocks
    sigma: float | ScaleDensity
    center: Array
    unit: Array
    basis: InvariantBasis
    offset: Array | None = None
    tilt: float = 0.0  # the loss includes tilt times the sum of the residuals

    @cached_property
    def is_flat(self) -> Mask:
        """The mask of the entries of theta with a flat prior."""
        return build_flat_mask(self.blocks, self.A.shape[1])

    @property
    def has_bounds(self) -> bool:
        """Whether any entry of theta has a bound."""
        return any(block.has_bounds for block in self.blocks)

    @cached_property
    def bounds(self) -> Array:
        """A row of lower and a row of upper bounds on theta."""
        return (build_bounds(self.blocks, len(self.unit)) - self.center) / self.unit

    def to_latent(self, theta: Array) -> Array:
        """Convert theta, along the last axis, to latent values."""
        latent = self.center + self.unit * theta
        if self.has_bounds:  # a value at its bound stays exactly there
            lower, upper = build_bounds(self.blocks, len(self.unit))
            latent = np.where(
                theta <= self.bounds[0], lower, np.where(theta >= self.bounds[1], upper, latent)
            )
        if self.offset is not None:
            latent[..., 0] += self.offset[-1] - latent @ self.offset[:-1]
        return latent

    def to_coefficients(self, theta: Array) -> Array:
        """Convert theta, along the last axis, to coefficients in the data's units."""
        return self.basis.compute_coefficients(self.to_latent(theta))

    def to_directions(self, changes: Array) -> Array:
        """Convert each column of changes in theta to the change in the coefficients."""
        latent = self.unit * changes.T
        if self.offset is not None:
            latent[:, 0] -= latent @ self.offset[:-1]
        return self.basis.compute_coefficients(latent).T

    def to_theta(self, latent: Array) -> Array:
        """Invert `to_latent`."""
        if self.offset is not None:
            latent = latent.copy()
            latent[..., 0] -= self.offset[-1] - latent @ self.offset[:-1]
        return (latent - self.center) / self.unit

    def scale_columns(self, A: Array) -> Array:
        """Return the columns that multiply theta, given `A` with one column per coefficient."""
        return self.basis.transform_columns(A) * self.unit

    def compute_data_loss(self, theta: Array) -> float:
        """Return minus the log likelihood at sigma = 1, up to a constant."""
        residual = self.b - self.A @ theta
        return self.noise.compute_loss(residual) + (self.tilt and self.tilt * float(residual.sum()))

    def compute_log_density(self, theta: Array, parameters: Parameters) -> float:
        """Return the log posterior density of theta, sigma and each learned tau, up to a constant."""
        sigma = parameters["sigma"]
        total = -self.n * np.log(sigma) - self.compute_data_loss(theta) / sigma**self.noise.degree
        if isinstance(self.sigma, ScaleDensity):
            total += self.sigma.compute_log_density(sigma)
        for block in self.blocks:
            total += block.compute_log_density(
                theta[block.column_indices], block.compute_scale(parameters)
            ).sum()
            if isinstance(block.tau, ScalePrior):
                total += block.tau.density.compute_log_density(parameters[block.tau_name])
        return float(total)

    def select_columns(self, indices: Indices) -> StandardForm:
        """Return the form with only these columns, in this order. A block is kept or dropped whole."""
        new_indices = np.full(self.A.shape[1], -1)
        new_indices[indices] = np.arange(len(indices))
        blocks = (replace(block, column_indices=new_indices[block.column_indices]) for block in self.blocks)
        retained = tuple(block for block in blocks if block.column_indices[0] >= 0)
        return replace(
            self, A=self.A[:, indices], blocks=retained, center=self.center[indices], unit=self.unit[indices]
        )

    def absorb_block(self, block: PriorBlock, sigma: float) -> StandardForm:
        """Replace a block of fixed tau by one row per coefficient.

        For a normal block this is exact at `sigma`.
        """
        weight = sigma / block.compute_scale({"sigma": sigma})
        A, b = append_penalty_rows(self.A, self.b, ~build_flat_mask([block], self.A.shape[1]), weight)
        blocks = tuple(other for other in self.blocks if other is not block)
        return replace(self, A=A, b=b, n=self.n + block.size, blocks=blocks)


def partition_blocks(blocks: Sequence[PriorBlock], is_sigma_known: bool) -> list[list[PriorBlock]]:
    """Group the blocks of one family whose scales have a fixed ratio. Every other block is its own group."""
    groups: dict[Any, list[PriorBlock]] = {}
    for index, block in enumerate(blocks):
        is_mergeable = isinstance(block, PowerLoss) and not block.learns_tau
        key = (type(block), is_sigma_known or block.sigma_power) if is_mergeable else index
        groups.setdefault(key, []).append(block)
    return list(groups.values())


def merge_fixed_blocks(standard_form: StandardForm) -> StandardForm:
    """Return the same posterior with one block for each of `partition_blocks`, by rescaling the columns."""
    sigma = standard_form.sigma
    groups = partition_blocks(standard_form.blocks, isinstance(sigma, float))
    if len(groups) == len(standard_form.blocks):
        return standard_form
    parameters = {"sigma": sigma if isinstance(sigma, float) else 1.0}
    factors = np.ones(len(standard_form.unit))
    for first, *others in groups:
        for block in others:
            factors[block.column_indices] = block.compute_scale(parameters) / first.compute_scale(parameters)
    blocks = tuple(join_blocks(group) for group in groups)
    return replace(
        standard_form, A=standard_form.A * factors, unit=standard_form.unit * factors, blocks=blocks
    )


def join_blocks(blocks: Sequence[PriorBlock]) -> PriorBlock:
    """Return the first of `blocks`, extended to the columns of them all."""
    return replace(
        blocks[0], column_indices=np.sort(np.concatenate([block.column_indices for block in blocks]))
    )


def is_overdetermined(row_count: float, column_count: int) -> bool:
    """Return whether, under absolute loss, there are enough rows for methods that work among the columns."""
    return bool(row_count >= 1.5 * column_count)


def build_standard_form(problem: Problem, repeat_rows: bool = False) -> StandardForm:
    """Return the standard form. With `repeat_rows`, it has one row per observation.

    The check loss becomes absolute loss with a tilt. Any other noise that is no `PowerLoss` requires
    `repeat_rows`, and becomes squared loss, for the caller to reweight.
    """
    noise, tilt = problem.noise, 0.0
    if isinstance(noise, CheckLoss):
        tilt, noise = noise.tilt, LaplaceNoise()
    elif repeat_rows and not isinstance(noise, PowerLoss):
        noise = NormalNoise()
    assert isinstance(noise, PowerLoss)
    center, unit = np.zeros(problem.basis.latent_count), np.ones(problem.basis.latent_count)
    for block in problem.blocks:
        center[block.column_indices], unit[block.column_indices] = block.center, block.unit
    if isinstance(problem.noise, Gaussian):
        (A, b), offset = problem.data.system, None
    else:
        rows = problem.data.get_rows(f"{problem.noise.title} noise")
        rows = rows.expand_frequencies() if repeat_rows else rows
        A, b, offset = build_weighted_rows(problem, rows, problem.has_flat_intercept)
    A = problem.basis.transform_columns(A)
    offset = None if offset is None else problem.basis.transform_system(offset)
    if center.any():
        b = b - A @ center
    if (unit != 1).any():
        A = A * unit
    sigma = problem.sigma if isinstance(problem.sigma, float) else problem.sigma.density
    return StandardForm(
        A, b, problem.data.n, noise, problem.blocks, sigma, center, unit, problem.basis, offset, tilt
    )


def build_weighted_rows(problem: Problem, rows: Rows, is_centered: bool) -> tuple[Array, Array, Array | None]:
    """Return the rows over their scales and times any frequencies, and their origin if `is_centered`."""
    data = problem.data
    origin = RowBlocks(rows).origin if is_centered else np.zeros(rows.X.shape[1] + 2)
    origin[-1] = (
        np.median(rows.y) * is_centered
    )  # a mean near a gross outlier would round the other rows away
    block = RowBlocks(rows, origin).build_shifted_rows()
    if rows.weights is not None:
        block /= problem.noise.compute_row_scales(rows.weights)[:, None]
    if rows.frequencies is not None:
        block *= rows.frequencies[:, None]
    return block[:, 0 if data.design.intercept else 1 : -1], block[:, -1], origin if is_centered else None
