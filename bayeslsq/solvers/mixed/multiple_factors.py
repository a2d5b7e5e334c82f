"""The mixed system of several grouping factors, nested or crossed. It needs the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayeslsq.limits import CHUNK_CELLS
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.solvers.mixed.deviance import WhitenedSystem
from bayeslsq.solvers.mixed.effect_precision import EffectPrecision, EffectStructure
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.solvers.mixed.single_factor import SingleFactorSystem
from bayeslsq.types import Array

# Z' V^-1 Z is recovered as L^-T (I - C^-1) L^-1, so a variance of 0 is evaluated at this relative variance.
_MIN_VARIANCE = 1e-9
_MAX_SMALL_CELLS, _MAX_SMALL_ROWS = 100_000, 20_000


class MultipleFactorSystem:
    """A `MixedSystem`.

    Parameters
    ----------
    factors, separate_systems
        The grouping factors, and the system of each alone.
    columns
        D, unweighted.
    weights
        Each row's weight times its frequency.
    """

    def __init__(
        self,
        factors: Sequence[GroupFactor],
        separate_systems: Sequence[SingleFactorSystem],
        columns: Array,
        weights: Array | None,
    ) -> None:
        self._separate_systems = separate_systems
        self.bases = [system.bases[0] for system in separate_systems]
        self._structure = structure = EffectStructure(
            [replace(f, columns=f.columns @ basis) for f, basis in zip(factors, self.bases, strict=True)],
            weights,
        )
        self._columns = columns if weights is None else columns * np.sqrt(weights)[:, None]
        self._cross_products = structure.design.T @ self._columns
        self.is_small = structure.layout.cell_count <= _MAX_SMALL_CELLS and len(columns) <= _MAX_SMALL_ROWS

    def whiten_system(self, covariances: Sequence[Array]) -> WhitenedSystem:
        """Return the products at each factor's relative covariance."""
        structure, spectra = self._structure, [np.linalg.eigh(covariance) for covariance in covariances]
        roots = [vectors * np.sqrt(np.maximum(values, _MIN_VARIANCE)) for values, vectors in spectra]
        precision = EffectPrecision(structure, roots)
        effects = precision.solve_columns(precision.root.T @ self._cross_products)
        factor = self._factor_residuals(precision.root @ effects, effects)
        log_det, products, precisions = 2 * float(np.log(precision.pivots).sum()), [], []
        for rows, root, (values, vectors), blocks in zip(
            structure.slices, roots, spectra, precision.compute_inverse_blocks(), strict=True
        ):
            inverse_root = np.linalg.inv(root)
            products.append(inverse_root.T @ effects[rows].reshape(*blocks.shape[:2], -1))
            precisions.append(inverse_root.T @ (np.eye(len(root)) - blocks) @ inverse_root)
            if values[0] < _MIN_VARIANCE:
                # Remove the first-order effect of `_MIN_VARIANCE` from log |V| and from D' V^-1 D.
                excess_root = vectors * np.sqrt(np.maximum(_MIN_VARIANCE - values, 0))
                log_det -= float(np.sum(excess_root * (precisions[-1].sum(axis=0) @ excess_root)))
                correction = (excess_root.T @ products[-1]).reshape(-1, effects.shape[1])
                factor = compress_rows(np.vstack([factor, correction]))

        def multiply_precision(matrix: Array) -> Array:
            product = structure.gram @ matrix
            solution = precision.root @ precision.solve_columns(precision.root.T @ product)
            return product - structure.gram @ solution

        return WhitenedSystem(log_det, factor, products, precisions, multiply_precision)

    def _factor_residuals(self, effects: Array, standardized: Array) -> Array:
        """Return the factor of [D - Z b; u], whose cross-product is D' V^-1 D without cancellation."""
        design, factor = self._structure.design, standardized
        step = max(CHUNK_CELLS // factor.shape[1], factor.shape[1])
        for start in range(0, len(self._columns), step):
            block = design if step >= len(self._columns) else design[start : start + step]
            factor = compress_rows(np.vstack([factor, self._columns[start : start + step] - block @ effects]))
        return factor

    def estimate_covariances(self, observation_count: float, is_restricted: bool) -> list[Array]:
        """Return each factor's estimate alone, relative to an estimate of the common sigma**2."""
        moments = [s.estimate_moments(observation_count, is_restricted) for s in self._separate_systems]
        variance = min(variance for _, variance in moments)
        return [covariance * (own_variance / variance) for covariance, own_variance in moments]
