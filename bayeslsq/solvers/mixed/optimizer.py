"""Minimize the profiled deviance over positive semidefinite covariances, by Newton's method.

At each iterate a term's covariance is U L L' U', with U its eigenvectors and L diagonal and descending. The
step is in the lower triangle of L. That is unconstrained and stays regular at a variance of 0 or a
correlation of 1, so convergence to the boundary is as fast as to an interior point.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import lapack

from bayeslsq.indexing import list_block_slices
from bayeslsq.solvers.mixed.deviance import Deviance, MixedSystem, compute_deviance
from bayeslsq.types import Array, Indices

# Standard deviations are relative to that of the noise in an average level.
_ZERO_SD, _MIN_INITIAL_SD, _MAX_SD = 1e-5, 0.3, 1e7
_STEP_TOLERANCE = 1e-6  # relative to the standard deviation
# Rounding errors in the gradient can exceed that if the variances are huge. Later iterations accept this one.
_MAX_STRICT_ITERATIONS, _NOISY_TOLERANCE = 25, 1e-4
_MAX_ITERATIONS, _MAX_BACKTRACKS, _MAX_APPROXIMATE_ITERATIONS = 200, 12, 6
_DIFFERENCE_STEP = 1e-5
_SINGULAR_TOLERANCE = 1e-9
_FLAT_TOLERANCE = 1e-4  # for the Hessian in L, which also depends on the remaining gradient
# With few unbalanced levels the deviance can have several minima. The second limit is for a boundary fit.
_RESTART_SDS, _MAX_RESTART_LEVELS = (0.1, 10.0), (12, 100)


class NoOptimumError(ValueError):
    """The deviance decreases without bound, or rounding errors prevent convergence."""


class UnidentifiedVarianceError(ValueError):
    """The deviance is constant along a direction in the covariances of `factor_indices`."""

    def __init__(self, factor_indices: list[int]) -> None:
        super().__init__(factor_indices)
        self.factor_indices = factor_indices


@dataclass(frozen=True)
class _Layout:
    """Indices into the block-diagonal matrix of all factors' covariances."""

    factor_slices: list[slice]
    term_slices: list[slice]
    rows: Indices  # of each parameter in L
    columns: Indices
    entry_rows: Indices  # of each entry of `Deviance.gradient`
    entry_columns: Indices


@cache
def _build_layout(block_sizes: tuple[tuple[int, ...], ...]) -> _Layout:
    factor_sizes, term_sizes = list(map(sum, block_sizes)), [s for sizes in block_sizes for s in sizes]
    terms, factors = (np.repeat(np.arange(len(sizes)), sizes) for sizes in (term_sizes, factor_sizes))
    rows, columns = np.nonzero(np.tril(terms[:, None] == terms))
    entry_rows, entry_columns = np.nonzero(factors[:, None] == factors)
    slices = list_block_slices(factor_sizes), list_block_slices(term_sizes)
    return _Layout(*slices, rows, columns, entry_rows, entry_columns)


@dataclass(frozen=True)
class Iterate:
    """The covariances U diag(sd**2) U' of all terms side by side, and the deviance there."""

    vectors: Array
    sd: Array
    deviance: Deviance


@dataclass(frozen=True)
class Optimum:
    """The minimum of the deviance.

    Attributes
    ----------
    roots
        For each factor, a root of its relative covariance. A column is zero for each direction on the
        boundary.
    deviance
        The deviance there.
    uncertainty
        J with J J' the inverse Hessian, mapped to the entries of the covariances.
    root_errors
        For each column of J, the change in the block-diagonal matrix of the `roots`.
    """

    roots: list[Array]
    deviance: Deviance
    uncertainty: Array
    root_errors: Array


class DevianceOptimizer:
    """Newton's method for one `system`, whose factors have terms of `block_sizes`."""

    def __init__(
        self,
        system: MixedSystem,
        block_sizes: Sequence[tuple[int, ...]],
        observation_count: float,
        is_restricted: bool,
    ) -> None:
        self._system, self._layout = system, _build_layout(tuple(block_sizes))
        self._criterion = observation_count, is_restricted

    def find_optimum(self) -> Optimum:
        """Return the optimum, starting from moment estimates."""
        layout = self._layout
        initial = np.zeros((layout.factor_slices[-1].stop,) * 2)
        estimates = self._system.estimate_covariances(*self._criterion)
        initial[layout.entry_rows, layout.entry_columns] = np.concatenate([g.ravel() for g in estimates])
        iterate, hessian = self._run_newton(self._build_iterate(initial, _MIN_INITIAL_SD))
        level_count = min(map(len, iterate.deviance.whitened.precisions))
        if self._system.is_small and level_count <= _MAX_RESTART_LEVELS[not iterate.sd.all()]:
            for sd in _RESTART_SDS:
                with suppress(NoOptimumError):
                    other = self._run_newton(self._build_iterate(sd**2 * np.eye(len(initial))))
                    if other[0].deviance.value < iterate.deviance.value - 1e-7:
                        iterate, hessian = other
        if len(layout.factor_slices) > 1 and self._system.is_small:
            hessian = self._compute_hessian_by_differences(iterate)
        jacobian, scales = self._compute_jacobian(iterate), self._compute_scales(iterate)
        values, vectors, _ = lapack.dsyev(hessian * scales * scales[:, None])
        if len(layout.factor_slices) > 1 or values[0] < _FLAT_TOLERANCE * max(values[-1], 1):
            self._require_identified(iterate)
        root = iterate.vectors * iterate.sd
        axes = scales[:, None] * vectors / np.sqrt(np.maximum(values, _SINGULAR_TOLERANCE))
        lowers = np.zeros((len(axes), *root.shape))
        lowers[:, layout.rows, layout.columns] = axes.T
        roots = [root[block, block] for block in layout.factor_slices]
        return Optimum(roots, iterate.deviance, jacobian @ axes, iterate.vectors @ lowers)

    def _run_newton(self, iterate: Iterate) -> tuple[Iterate, Array]:
        """Return a local minimum, and the Hessian in L there."""
        for iteration in range(_MAX_ITERATIONS):
            if iterate.sd.max() > _MAX_SD:
                break
            jacobian, deviance = self._compute_jacobian(iterate), iterate.deviance
            gradient, scales = deviance.gradient @ jacobian, self._compute_scales(iterate)
            if iteration >= _MAX_APPROXIMATE_ITERATIONS and deviance.hessian is not deviance.information:
                hessian = self._compute_hessian_by_differences(iterate)
            else:
                hessian = self._transform_hessian(iterate, jacobian, deviance.hessian)
            step = scales * _solve_newton_step(hessian * scales * scales[:, None], gradient * scales)
            error = (np.abs(step) / (iterate.sd[self._layout.rows] + 0.01)).max()
            if error <= _STEP_TOLERANCE or (
                iteration >= _MAX_STRICT_ITERATIONS and error <= _NOISY_TOLERANCE
            ):
                return iterate, hessian
            rounding = 1e-13 * (abs(deviance.value) + self._criterion[0]) + 1e-14 * iterate.sd.max() ** 2
            for _ in range(_MAX_BACKTRACKS):
                root = iterate.vectors @ self._add_step(iterate, step)
                candidate = self._build_iterate(root @ root.T)
                if candidate.deviance.value <= deviance.value + 1e-4 * (gradient @ step) + rounding:
                    break
                step /= 4
            else:
                if error <= _NOISY_TOLERANCE:
                    return iterate, hessian
                break
            iterate = candidate
        raise NoOptimumError

    def _build_iterate(self, covariance: Array, min_sd: float = 0.0) -> Iterate:
        vectors, variances = np.eye(len(covariance)), covariance.diagonal().copy()
        for block in self._layout.term_slices:
            if block.stop - block.start > 1:
                values, block_vectors, _ = lapack.dsyev(covariance[block, block])
                variances[block], vectors[block, block] = values[::-1], block_vectors[:, ::-1]
        sd = np.sqrt(np.where(variances < _ZERO_SD**2, min_sd**2, variances))
        return Iterate(vectors, sd, self._compute_deviance(vectors * sd))

    def _compute_deviance(self, root: Array) -> Deviance:
        covariance = root @ root.T
        whitened = self._system.whiten_system(
            [covariance[block, block] for block in self._layout.factor_slices]
        )
        return compute_deviance(whitened, *self._criterion)

    def _add_step(self, iterate: Iterate, step: Array) -> Array:
        lower = np.diag(iterate.sd)
        lower[self._layout.rows, self._layout.columns] += step
        return lower

    def _compute_scales(self, iterate: Iterate) -> Array:
        """Return the change in each parameter over which the deviance is roughly quadratic."""
        return np.hypot(iterate.sd, 1)[self._layout.rows]

    def _compute_directions(self, iterate: Iterate) -> Array:
        """Return the entries of u_i u_j' + u_j u_i' for each parameter (i, j), as columns."""
        layout = self._layout
        left, right = iterate.vectors[layout.entry_rows], iterate.vectors[layout.entry_columns]
        rows, columns = layout.rows, layout.columns
        return left[:, rows] * right[:, columns] + left[:, columns] * right[:, rows]

    def _compute_jacobian(self, iterate: Iterate) -> Array:
        return self._compute_directions(iterate) * iterate.sd[self._layout.columns]

    def _rotate_gradient(self, iterate: Iterate, deviance: Deviance) -> Array:
        matrix = np.zeros(iterate.vectors.shape)
        matrix[self._layout.entry_rows, self._layout.entry_columns] = deviance.gradient
        return iterate.vectors.T @ matrix @ iterate.vectors

    def _transform_hessian(self, iterate: Iterate, jacobian: Array, hessian: Array) -> Array:
        rows, columns = self._layout.rows, self._layout.columns
        curvature = self._rotate_gradient(iterate, iterate.deviance)[rows[:, None], rows]
        return jacobian.T @ hessian @ jacobian + 2 * curvature * (columns[:, None] == columns)

    def _compute_hessian_by_differences(self, iterate: Iterate) -> Array:
        def compute_gradient(lower: Array, deviance: Deviance) -> Array:
            matrix = 2 * self._rotate_gradient(iterate, deviance) @ lower
            return matrix[self._layout.rows, self._layout.columns]

        # The gradient's relative rounding error grows as the square of the largest standard deviation.
        steps = min(max(_DIFFERENCE_STEP, 1e-7 * iterate.sd.max()), 0.01) * self._compute_scales(iterate)
        lowers = [self._add_step(iterate, step) for step in np.diag(steps)]
        gradients = [compute_gradient(L, self._compute_deviance(iterate.vectors @ L)) for L in lowers]
        hessian = (np.array(gradients) - compute_gradient(np.diag(iterate.sd), iterate.deviance)) / steps[
            :, None
        ]
        return (hessian + hessian.T) / 2

    def _require_identified(self, iterate: Iterate) -> None:
        """Raise if the information is singular both in L and in the covariances themselves."""
        layout, scales = self._layout, self._compute_scales(iterate)
        information, directions = iterate.deviance.information, self._compute_directions(iterate)
        in_roots = self._transform_hessian(iterate, self._compute_jacobian(iterate), information)
        directions *= scales * np.hypot(iterate.sd, 1)[layout.columns]
        for matrix, tolerance in (
            (in_roots * scales * scales[:, None], _FLAT_TOLERANCE),
            (directions.T @ information @ directions, _SINGULAR_TOLERANCE),
        ):
            _, values, vectors = np.linalg.svd(matrix)
            if values[-1] > tolerance * max(values[0], 100):
                return
        rows = layout.rows[np.abs(vectors[-1]) > 1e-3]
        raise UnidentifiedVarianceError(
            [i for i, s in enumerate(layout.factor_slices) if ((s.start <= rows) & (rows < s.stop)).any()]
        )


def _solve_newton_step(hessian: Array, gradient: Array) -> Array:
    """Return a descent step of at most 1 in each eigendirection, which also leaves a saddle point."""
    values, vectors, _ = lapack.dsyev(hessian)
    slopes = gradient @ vectors
    lengths = np.abs(slopes) / np.maximum(np.abs(values), 1e-5)
    lengths[values < -1e-5] += 0.1
    return vectors @ -np.copysign(np.minimum(lengths, 0.9), slopes)
