"""A standard form in coordinates where most columns, such as the levels of a large factor, are diagonal.

With L diagonal columns and q others, a sweep or a Newton step costs L q**2 instead of (L + q)**2 or more.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.capabilities import Gaussian
from bayeslsq.problem.factor_basis import FactorBlock
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.orthogonal_columns import are_orthogonal, find_orthogonal_run
from bayeslsq.solvers.partial_diagonalization import PartialDiagonalization, diagonalize_orthogonal_columns
from bayeslsq.types import Array, Indices

MIN_DIAGONAL_SIZE = 100  # below this, the general routes are about as fast


@dataclass(frozen=True)
class DiagonalForm:
    """The posterior of `standard_form` in new coordinates: the diagonal ones, and then the others.

    The others are ordered by block, with the diagonal's own block first and the flat ones last. The flat
    ones are orthonormal, and orthogonal to the rest of the others.

    Attributes
    ----------
    standard_form, system
        The original form, and its least-squares system in the new coordinates.
    diagonal_indices, other_indices
        The entries of theta that the two kinds of coordinates replace.
    factor_block
        If set, the diagonal coordinates are the effects of all its levels, which also shift the intercept.
    other_map
        The affine map from the other coordinates, followed by 1, to theta at `other_indices`.
    """

    standard_form: StandardForm
    system: PartialDiagonalization
    diagonal_indices: Indices
    other_indices: Indices
    factor_block: FactorBlock | None
    other_map: Array

    @property
    def source_indices(self) -> Indices:
        """For each new coordinate, an entry of theta with the same prior."""
        return np.append(np.resize(self.diagonal_indices, len(self.system.values)), self.other_indices)

    @cached_property
    def dense_form(self) -> StandardForm:
        """The form in the new coordinates, for methods that evaluate it. Its `to_latent` is not valid."""
        sources, system, original = self.source_indices, self.system.build_system(), self.standard_form
        blocks = [
            replace(block, column_indices=np.flatnonzero(np.isin(sources, block.column_indices)))
            for block in original.blocks
        ]
        blocks.sort(key=lambda block: block.column_indices[0])
        center, unit = original.center[sources], original.unit[sources]
        return replace(
            original, A=system[:, :-1], b=system[:, -1], blocks=tuple(blocks), center=center, unit=unit
        )

    def restore_theta(self, values: Array) -> Array:
        """Convert rows of new coordinates to rows of theta."""
        effects, others = np.split(values, [len(self.system.values)], axis=1)
        theta, indices = np.empty((len(values), len(self.standard_form.unit))), self.diagonal_indices
        theta[:, self.other_indices] = others @ self.other_map[:, :-1].T + self.other_map[:, -1]
        latent = effects if self.factor_block is None else self.factor_block.convert_effects(effects)
        # All but the last are consecutive, and a slice is several times faster than an index array.
        theta[:, indices[0] : indices[-2] + 1], theta[:, indices[-1]] = latent[:, :-1], latent[:, -1]
        if self.factor_block is not None:
            theta[:, 0] += self.factor_block.scale * self.standard_form.unit[indices[0]] * effects[:, 0]
        return theta

    def transform_rows(self, rows: Array) -> tuple[Array, Array]:
        """Split `rows @ theta` into multipliers of the diagonal coordinates, and of the others and 1."""
        diagonal = _select_diagonal_columns(
            self.standard_form, rows, self.diagonal_indices, self.factor_block
        )
        return diagonal, rows[:, self.other_indices] @ self.other_map


def _select_diagonal_columns(
    standard_form: StandardForm, A: Array, indices: Indices, factor_block: FactorBlock | None
) -> Array:
    columns = A.take(indices, axis=1) if A.flags.c_contiguous else A[:, indices]
    if factor_block is None:
        return columns
    return factor_block.restore_indicators(columns, A[:, 0] * standard_form.unit[indices[0]])


def _find_factor_block(standard_form: StandardForm) -> FactorBlock | None:
    """Return the largest factor's block, if column 0 is flat and the prior treats all its levels alike."""
    blocks = [block for block in standard_form.basis.blocks if isinstance(block, FactorBlock)]
    if not blocks or len(standard_form.unit) != standard_form.basis.latent_count:
        return None
    block = max(blocks, key=lambda block: len(block.latent_indices))
    is_uniform = np.ptp(standard_form.unit[block.latent_indices]) == 0
    return block if is_uniform and standard_form.is_flat[0] else None


def find_diagonal_form(standard_form: StandardForm) -> DiagonalForm | None:
    """Return the diagonal form of a tall form under normal noise, if it has one that is much cheaper."""
    A, blocks = standard_form.A, standard_form.blocks
    # The diagonal size L must exceed a quarter of the square of the number of other columns.
    min_size = max(MIN_DIAGONAL_SIZE, A.shape[1] + 2 - 2 * np.sqrt(A.shape[1] + 1))
    is_supported = isinstance(standard_form.noise, Gaussian) and not standard_form.has_bounds
    if not is_supported or max((block.size for block in blocks), default=0) < min_size:
        return None
    if len(A) <= min(standard_form.basis.coefficient_count, A.shape[1]):
        return None
    factor_block, block = _find_factor_block(standard_form), max(blocks, key=lambda block: block.size)
    if factor_block is not None:
        indices = factor_block.latent_indices
    elif (run := find_orthogonal_run(A, min_size)) is not None:
        indices = np.intersect1d(np.arange(run.start, run.stop), block.column_indices)
    else:
        return None
    if (
        len(indices) < min_size
        or not np.isin(indices, block.column_indices).all()
        or np.ptp(indices[:-1]) >= len(indices) - 1
    ):
        return None
    diagonal = _select_diagonal_columns(standard_form, A, indices, factor_block)
    # This also fails if the errors are correlated, or if column 0 is not the constant.
    if factor_block is not None and not are_orthogonal(diagonal):
        return None
    groups = [
        np.setdiff1d(block.column_indices, indices),
        *(other.column_indices for other in blocks if other is not block),
    ]
    penalized, flat = np.concatenate(groups), np.flatnonzero(standard_form.is_flat)
    others, other_map = _orthogonalize_flat_columns(A[:, penalized], A[:, flat], standard_form.b)
    system = diagonalize_orthogonal_columns(diagonal, others)
    return DiagonalForm(standard_form, system, indices, np.append(penalized, flat), factor_block, other_map)


def _orthogonalize_flat_columns(penalized: Array, flat: Array, b: Array) -> tuple[Array, Array]:
    """Return [penalized flat b] in the coordinates of `DiagonalForm`, and its `other_map`."""
    count, (Q, R) = penalized.shape[1], np.linalg.qr(flat)
    remaining = np.column_stack([penalized, b])
    projections = Q.T @ remaining
    remaining -= Q @ projections
    other_map = np.eye(count + len(R), count + len(R) + 1)
    right_side = np.column_stack([-projections[:, :-1], np.eye(len(R)), projections[:, -1]])
    other_map[count:] = solve_triangular(R, right_side, check_finite=False)
    return np.column_stack([remaining[:, :-1], Q, remaining[:, -1]]), other_map
