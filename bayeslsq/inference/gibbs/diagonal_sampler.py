"""The sampler for normal noise where most columns, such as a large factor's, are diagonal."""

from dataclasses import replace

import numpy as np

from bayeslsq.capabilities import Gaussian, HalfCauchyMixture
from bayeslsq.inference.gibbs.sampler_protocol import Sampler, build_mixtures
from bayeslsq.inference.initial_values import InitialPoint, estimate_scales
from bayeslsq.kernels.mixtures.laplace import LaplaceMixture
from bayeslsq.kernels.sweeps.diagonal_sweep import DiagonalSystem, run_sweeps
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.orthogonal_columns import compute_column_norms
from bayeslsq.solvers.partial_diagonalization import PartialDiagonalization, diagonalize_leading_columns
from bayeslsq.solvers.ridge import solve_ridge
from bayeslsq.types import Array

_MIN_BLOCK_SIZE = 150  # below this, the coordinate sweep is about as fast


def has_dominant_normal_block(standard_form: StandardForm) -> bool:
    """Return whether `DiagonalSampler` applies to this tall form, and costs less than coordinate moves."""
    block = standard_form.blocks[0]
    other_count = standard_form.A.shape[1] - block.size
    is_dominant = block.size >= max(_MIN_BLOCK_SIZE, other_count**2 / 4)
    return isinstance(block, Gaussian) and is_dominant and _is_regular(standard_form) and other_count > 0


def _is_regular(standard_form: StandardForm) -> bool:
    """Return whether no fixed scale or unequal columns can create modes that need a search."""
    return all(block.learns_tau and block.is_standardized for block in standard_form.blocks)


class DiagonalSampler(Sampler):
    """Prepares and runs `kernels.sweeps.diagonal_sweep`, for a form whose system is `rotation`'s."""

    name = "diagonal"
    kernel = run_sweeps

    def __init__(self, standard_form: StandardForm, rotation: PartialDiagonalization) -> None:
        self._size, self._rotation = len(rotation.values), rotation
        super().__init__(standard_form)
        blocks = {
            b: block
            for b, block in enumerate(standard_form.blocks)
            if not isinstance(block, HalfCauchyMixture)
        }
        self.mixtures = build_mixtures(blocks, required_classes=(LaplaceMixture,))
        columns = self.columns[self._size :]
        squares = np.append(rotation.values**2, np.vecdot(columns, columns))
        self._system = DiagonalSystem(rotation.values, columns, self.y, squares)

    @classmethod
    def from_normal_block(cls, standard_form: StandardForm) -> DiagonalSampler:
        """Return the sampler that rotates the first block, which is normal. See `restore_theta`."""
        size = standard_form.blocks[0].size
        others = np.column_stack([standard_form.A[:, size:], standard_form.b])
        rotation = diagonalize_leading_columns(standard_form.A[:, :size], others)
        system = rotation.build_system()
        return cls(replace(standard_form, A=system[:, :-1], b=system[:, -1]), rotation)

    def find_initial_points(self) -> list[InitialPoint]:
        """Return points that attribute y to the large block first, to the others first, and to noise."""
        standard_form, rotation, size = self.standard_form, self._rotation, self._size
        if not _is_regular(standard_form):
            return super().find_initial_points()
        norms = compute_column_norms(standard_form.A)
        norms = np.maximum(norms, 1e-3 * norms.max() or 1.0)
        penalty, Z, y = 1e-4 * np.mean(norms**2), standard_form.A[:, size:], standard_form.b
        gains = np.where(standard_form.is_flat, np.sqrt(1e4 * penalty), 1)[size:]  # flat columns have norm 1
        thetas = []
        for rows in (slice(size, None), slice(None)):
            others = solve_ridge(Z[rows] * gains, y[rows], penalty) * gains if Z.size else np.zeros(0)
            leading = rotation.values * (y - Z @ others)[:size] / (rotation.values**2 + penalty)
            thetas.append(np.append(leading, others))
        thetas.append(np.zeros(len(norms)))
        return [InitialPoint(theta, estimate_scales(standard_form, theta, norms)) for theta in thetas]

    @property
    def cost(self) -> float:
        count, row_count = self._system.columns.shape
        return float(row_count) * (
            count * (count + 10) / 2 + 150 + 500 * self.target.blocks[0]["has_local_scales"]
        )

    def restore_theta(self, theta: Array) -> Array:
        if self._rotation.directions is None:
            return theta
        return np.hstack([theta[:, : self._size] @ self._rotation.directions.T, theta[:, self._size :]])
