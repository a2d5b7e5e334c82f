"""The posterior under flat and normal priors, which is normal given sigma and tau.

In the singular directions of the penalized columns, and with ratio = prior scale / sigma, integrating the
coefficients out leaves

    log p(y | sigma, tau) = -dof log(sigma) - sum(log(1 + (ratio values)**2)) / 2 - squares / (2 sigma**2),

where squares = residual_squares + sum(projections**2 / (1 + (ratio values)**2)).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.capabilities import Gaussian
from bayeslsq.noise.protocol import Parameters
from bayeslsq.priors import PriorBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.saved_problem import SavedClosedForm, SavedProblem
from bayeslsq.problem.standard_form import (
    StandardForm,
    build_standard_form,
    merge_fixed_blocks,
    partition_blocks,
)
from bayeslsq.solvers.partial_elimination import Elimination, eliminate_columns
from bayeslsq.solvers.ridge import Spectrum, compute_spectrum
from bayeslsq.solvers.sparse_matrix import get_sparse_entries
from bayeslsq.types import Array

_MIN_MAPPED_ROWS = 16  # fewer sparse rows are made dense


def get_unsupported_reason(problem: Problem) -> str | None:
    """Return why the posterior is not a normal mixed over at most one marginal, or None if it is."""
    if problem.group_blocks:
        return "the variances of the group effects have no closed form"
    if reason := problem.find_missing_capability(Gaussian, Gaussian):
        return reason
    if problem.data.learns_autocorrelation:
        return f"{problem.data.correlation_name} is learned, beside another unknown with no closed form"
    groups = partition_blocks(problem.blocks, not problem.learns_sigma)
    row_count = len(problem.data.reduction.factor)
    if sum(not _is_absorbable(group, row_count, problem.learns_sigma) for group in groups) > 1:
        return "the priors have several scales whose ratios to sigma are unknown, or several wide blocks"
    if problem.learns_tau and not (isinstance(problem.sigma, float) or problem.sigma.density.is_conjugate):
        return "sigma and tau would need a two-dimensional marginal"
    return None


def _is_absorbable(blocks: list[PriorBlock], row_count: int, learns_sigma: bool) -> bool:
    """Return whether these normal priors equal a few constant rows of data."""
    return blocks[0].has_fixed_ratio(learns_sigma) and sum(block.size for block in blocks) <= row_count


@dataclass(frozen=True)
class StudentPosterior:
    """A closed form: sigma**2 is `squares` over a chi-square with `dof`, or known if `dof` is infinite."""

    dof: float
    squares: float
    sigma: float  # the root of squares / dof, or the known value
    ratio: Array


@dataclass(frozen=True)
class GaussianPosterior:
    """A standard form with at most one block, in the singular directions of that block's columns."""

    standard_form: StandardForm
    elimination: Elimination
    spectrum: Spectrum

    @property
    def block(self) -> PriorBlock | None:
        """The block, if there is one."""
        return self.standard_form.blocks[0] if self.standard_form.blocks else None

    @property
    def dof(self) -> float:
        """The number of observations minus that of the flat coefficients."""
        return float(self.standard_form.n - np.count_nonzero(self.standard_form.is_flat))

    @property
    def is_sigma_conjugate(self) -> bool:
        """Whether sigma**2 is unknown, and inverse gamma given tau."""
        sigma, scales_with_sigma = self.standard_form.sigma, self.block is None or self.block.sigma_power == 1
        return not isinstance(sigma, float) and sigma.is_conjugate and scales_with_sigma

    def compute_ratio(self, parameters: Parameters) -> Array:
        """Return the prior's scale over sigma: one entry per draw, or a single one if it is constant."""
        if (block := self.block) is None:
            return np.ones(1)
        sigma_factor = (
            1.0 if block.sigma_power == 1 else np.power(parameters["sigma"], block.sigma_power - 1.0)
        )
        return np.atleast_1d(block.get_tau(parameters) * sigma_factor)

    def compute_squares(self, ratio: Array) -> Array:
        """Return the residual sum of squares plus the penalty, at the best coefficients for each ratio."""
        spectrum = self.spectrum
        inflation = np.multiply.outer(spectrum.values**2, ratio**2)
        inflation += 1
        return spectrum.residual_squares + spectrum.projections**2 @ np.reciprocal(inflation, out=inflation)

    def compute_log_determinant(self, ratio: Array) -> Array:
        """Return the log determinant of y's covariance over sigma**2."""
        return np.log1p(self.spectrum.values[:, None] ** 2 * ratio**2).sum(axis=0)

    def compute_log_evidence(self, sigma: Any, ratio: Array) -> Array:
        """Return log p(y | sigma, ratio), up to a constant."""
        log_det, squares = self.compute_log_determinant(ratio), self.compute_squares(ratio)
        return -self.dof * np.log(sigma) - log_det / 2 - squares / (2 * sigma**2)

    def find_student_posterior(self) -> StudentPosterior | None:
        """Return the closed form, if there is one."""
        sigma = self.standard_form.sigma
        if self.block and self.block.learns_tau:
            return None
        if isinstance(sigma, float):
            return StudentPosterior(np.inf, np.inf, sigma, self.compute_ratio({"sigma": sigma}))
        if not self.is_sigma_conjugate:
            return None
        ratio = self.compute_ratio({})
        dof, squares = self.dof - sigma.power - 1, float(self.compute_squares(ratio)[0]) + 2 * sigma.inverse
        return StudentPosterior(dof, squares, float(np.sqrt(squares / dof)), ratio)

    def compute_row_moments(self, rows: Array, ratio: Array, is_in_row_space: bool) -> tuple[Array, Array]:
        """Return the mean of `rows @ coefficients` and its variance over sigma**2, with a column per ratio.

        `is_in_row_space` states that `rows` are linear combinations of the fitted rows.
        """
        spectrum, (row_count, k) = self.spectrum, self.standard_form.A.shape
        if get_sparse_entries(rows) is not None and len(rows) >= _MIN_MAPPED_ROWS and k <= row_count:
            mean, flat, projections, remainder = (rows @ matrix for matrix in self._row_maps)
        else:
            mean, flat, projections, remainder = self._map_rows(np.asarray(rows), is_in_row_space)
        variance = np.vecdot(flat, flat)[:, None]
        if self.block is None:
            return mean, variance
        inverse = 1 / (spectrum.values[:, None] ** 2 + ratio**-2.0)
        variance = variance + projections**2 @ inverse
        if remainder.size and not is_in_row_space:
            variance += np.vecdot(remainder, remainder)[:, None] * ratio**2
        return mean + (projections * spectrum.values * spectrum.projections) @ inverse, variance

    def _map_rows(self, rows: Array, is_in_row_space: bool) -> tuple[Array, Array, Array, Array]:
        """Return `eliminate_rows`, with the penalized part split along and across the singular directions."""
        mean, flat, penalized = eliminate_rows(self.standard_form, self.elimination, rows)
        V = self.spectrum.directions
        projections = penalized @ V
        has_remainder = not is_in_row_space and V.shape[0] > V.shape[1]
        return mean, flat, projections, penalized - projections @ V.T if has_remainder else penalized[:, :0]

    @cached_property
    def _row_maps(self) -> list[Array]:
        """The matrices of the linear function `_map_rows`, for products with sparse rows."""
        identity = np.eye(self.standard_form.basis.coefficient_count)
        return [np.ascontiguousarray(matrix) for matrix in self._map_rows(identity, is_in_row_space=False)]


def eliminate_rows(
    standard_form: StandardForm, elimination: Elimination, rows: Array
) -> tuple[Array, Array, Array]:
    """Split `rows @ coefficients` into a part that the flat coefficients determine, and the rest.

    Return the former's mean as a column, rows whose squared norms are its variance over sigma**2, and the
    rows of the penalized theta.
    """
    rows = standard_form.basis.transform_columns(np.asarray(rows))
    scaled = rows * standard_form.unit
    flat = scaled if elimination.free.all() else scaled[:, elimination.free]
    if flat.size:
        flat = solve_triangular(elimination.triangle, flat.T, trans="T", check_finite=False).T
    mean = rows @ standard_form.center + flat @ elimination.target
    return mean[:, None], flat, scaled[:, ~elimination.free] - flat @ elimination.coupling


def build_gaussian_posterior(problem: Problem) -> GaussianPosterior:
    """Decompose a problem for which `get_unsupported_reason` returns None. The result is cached."""
    if GaussianPosterior not in problem.cache:
        problem.cache[GaussianPosterior] = _decompose_problem(problem)
    return cast(GaussianPosterior, problem.cache[GaussianPosterior])


def _decompose_problem(problem: Problem) -> GaussianPosterior:
    standard_form = merge_fixed_blocks(build_standard_form(problem))
    sigma = problem.sigma if isinstance(problem.sigma, float) else 1.0
    for block in standard_form.blocks:
        if _is_absorbable([block], len(problem.data.reduction.factor), problem.learns_sigma):
            standard_form = standard_form.absorb_block(block, sigma)
    return decompose_standard_form(standard_form)


def find_closed_form(problem: Problem) -> tuple[GaussianPosterior | SavedClosedForm, StudentPosterior] | None:
    """Return the posterior, if it is Student's t or normal."""
    if isinstance(problem, SavedProblem):
        if (saved := problem.closed_form) is None:
            return None
        return saved, StudentPosterior(saved.dof, saved.dof * saved.sigma**2, saved.sigma, np.ones(1))
    gaussian = (
        None if problem.learns_tau or get_unsupported_reason(problem) else build_gaussian_posterior(problem)
    )
    student = gaussian and gaussian.find_student_posterior()
    return (gaussian, student) if gaussian and student else None


def decompose_standard_form(standard_form: StandardForm) -> GaussianPosterior:
    """Decompose a standard form with at most one block, which is taken to be normal."""
    elimination = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat)
    return GaussianPosterior(standard_form, elimination, compute_spectrum(elimination.X, elimination.y))
