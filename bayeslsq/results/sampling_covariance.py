"""The sampling covariance of an estimator's coefficients, with the degrees of freedom of its tests."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayeslsq.data.reduction.sandwich_types import Sandwich
from bayeslsq.types import Array


@dataclass(frozen=True, eq=False)
class SamplingCovariance:
    """The matrix `root @ root.T`.

    A square root is stored because the variance of a linear function is then a sum of squares, which stays
    accurate for ill-conditioned designs.
    """

    root: Array  # one row per coefficient, and any number of columns
    dof: float  # of t tests, and of the denominator of F tests; infinite for normal and chi-squared tests
    label: str = ""  # such as "HC3"; empty for the model-based covariance
    sigma: float | None = None  # the noise scale that it assumes; None if it assumes no distribution for y
    partial_sandwich: Sandwich | None = None  # set if some functions of the coefficients have no variance
    # If variance components are estimated, `MixedSolution.dof_sensitivities`. `dof` is then an upper bound.
    dof_sensitivities: Array | None = None

    @classmethod
    def from_matrix(cls, matrix: Array, dof: float, label: str = "") -> Self:
        """Return the covariance of `matrix`, which must be positive semidefinite up to rounding."""
        scales = np.sqrt(np.maximum(matrix.diagonal(), 0))
        units = np.where(scales > 0, scales, 1)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix / np.outer(units, units))
        is_positive = eigenvalues > len(matrix) * np.finfo(float).eps * eigenvalues.max(initial=0)
        root = eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])
        return cls(scales[:, None] * root, dof, label)

    def transform_root(self, matrix: Array | None = None) -> Array:
        """Return `matrix @ root`, or `root`, with NaN in each row whose variance is not estimable."""
        root = self.root if matrix is None else matrix @ self.root
        if self.partial_sandwich is None:
            return root
        is_undetermined = self.partial_sandwich.find_undetermined_functions(matrix)
        return np.concatenate([root, np.where(is_undetermined, np.nan, 0)[..., None]], axis=-1)

    @cached_property
    def standard_errors(self) -> Array:
        """The square roots of the diagonal."""
        root = self.transform_root()
        return np.sqrt(np.vecdot(root, root))

    def compute_dof(self, contrasts: Array | None = None) -> float | Array:
        """Return the degrees of freedom of each row of `contrasts`, by default of each coefficient.

        They are Satterthwaite's if there are `dof_sensitivities`, and otherwise the one number `dof`.
        """
        if self.dof_sensitivities is None:
            return self.dof
        return self._compute_satterthwaite_dof(self.root if contrasts is None else contrasts @ self.root)

    def compute_joint_dof(self, contrasts: Array, rank: int) -> float:
        """Return the denominator degrees of freedom of the F test of `contrasts`, as Fai and Cornelius do."""
        if self.dof_sensitivities is None:
            return self.dof
        directions = np.linalg.svd(contrasts @ self.root, full_matrices=False)[2][:rank]
        dof = self._compute_satterthwaite_dof(directions)
        if dof.min() <= 2:
            return float(dof.min())
        return 2 + rank / float(np.sum(1 / (dof - 2)))

    def _compute_satterthwaite_dof(self, directions: Array) -> Array:
        assert self.dof_sensitivities is not None
        squares = np.vecdot(directions, directions)
        changes = sum(np.vecdot(directions @ matrix, directions) ** 2 for matrix in self.dof_sensitivities)
        return 1 / (1 / self.dof + changes / np.where(squares > 0, squares, 1) ** 2)
