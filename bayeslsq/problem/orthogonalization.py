"""Make each component of a design orthogonal to its lower-order components, for the invariant basis."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from bayeslsq.problem.term_components import (
    ColumnGroup,
    Component,
    compute_kronecker_product,
)
from bayeslsq.solvers.factor import EPS
from bayeslsq.types import Array

_ROUNDING_TOLERANCE = 256 * EPS  # of a residual, relative to the terms that cancel in it
_NULL_TOLERANCE = 1e-10  # of an eigenvalue of the lower-order columns' Gram matrix, relative to the largest
type Coefficients = dict[ColumnGroup, Array]  # of some functions, each a column of every matrix


class Orthogonalizer:
    """Computes the full-rank latent columns of each component, and caches them."""

    def __init__(self, factor: Array, has_intercept: bool, lower: dict[Component, list[Component]]) -> None:
        self._constant_column, self._lower = factor[:, :1], lower
        self._columns = factor if has_intercept else factor[:, 1:]
        self._column_norms = np.linalg.norm(self._columns, axis=0)
        self._has_constant = has_intercept or any(not component.monomial for component in lower)
        self.get_latent = cache(self._compute_latent)

    def _evaluate_directions(self, component: Component) -> tuple[Array, Array]:
        """Return the component's coefficients before orthogonalization, and their columns in the factor."""
        directions = component.compute_directions()
        return directions, self._columns[:, component.group.column_indices] @ directions

    def _compute_latent(self, component: Component) -> tuple[Coefficients, Array]:
        """Return the coefficients of the latent columns, and those columns in the factor."""
        directions, raw_columns = self._evaluate_directions(component)
        coefficients, columns = {component.group: directions}, raw_columns.copy()
        if not component.monomial:
            return coefficients, columns
        if self._has_constant:
            columns[0] = 0  # the first row holds the means
        if lower := self._lower[component]:
            lower_columns = np.hstack([self.get_latent(other)[1] for other in lower])
            eigenvalues, eigenvectors = np.linalg.eigh(lower_columns.T @ lower_columns)
            is_null = eigenvalues <= _NULL_TOLERANCE * eigenvalues[-1]
            root = eigenvectors[:, ~is_null] / np.sqrt(eigenvalues[~is_null])
            weights = np.zeros((len(root), columns.shape[1]))
            for _ in range(2):  # the second pass removes the rounding error of the normal equations
                step = root @ (root.T @ (lower_columns.T @ columns))
                columns -= lower_columns @ step
                weights += step
            if is_null.any():
                weights += self._resolve_null_space(component, directions, weights, eigenvectors[:, is_null])
            coefficients = self._combine_lower(lower, -weights, coefficients)

        rounding = _ROUNDING_TOLERANCE * np.linalg.norm(
            sum(self._column_norms[g.column_indices] @ np.abs(matrix) for g, matrix in coefficients.items())
        )
        if np.linalg.norm(columns) <= rounding:
            columns[:] = 0  # the lower-order components span it
        norms = (np.linalg.norm(candidate) for candidate in (columns[1:], raw_columns[1:], raw_columns))
        unit_norm = abs(self._constant_column[0, 0]) * np.sqrt(columns.shape[1])
        scale = unit_norm / next((norm for norm in norms if norm > rounding), unit_norm)
        return {group: matrix * scale for group, matrix in coefficients.items()}, columns * scale

    def _combine_lower(
        self, lower: Sequence[Component], weights: Array, initial: Coefficients
    ) -> Coefficients:
        """Return `initial` plus the combinations `weights` of the latent columns of `lower`."""
        total, start = dict(initial), 0
        for other in lower:
            other_weights = weights[start : (start := start + len(other.latent_indices))]
            for group, matrix in self.get_latent(other)[0].items():
                total[group] = total.get(group, 0.0) + matrix @ other_weights
        return total

    def _resolve_null_space(
        self, component: Component, directions: Array, weights: Array, null: Array
    ) -> Array:
        """Return the change in `weights`, within `null`, that the data leave undetermined.

        Empty cells and levels with few rows cause this. The change minimizes the variance of the latent
        columns over every combination of levels and numeric rows, so that predictions in empty cells are
        invariant too.
        """
        lower = self._lower[component]
        residual = self._combine_lower(lower, -weights, {component.group: directions})
        numeric_columns = {frozenset[tuple[str, int]](): self._constant_column} | {
            other.group.numeric_key: self._evaluate_directions(other)[1]
            for other in (component, *lower)
            if not other.factor_keys
        }
        if any(group.numeric_key not in numeric_columns for group in residual):
            return np.zeros_like(weights)
        triangle = np.linalg.qr(np.hstack(list(numeric_columns.values())), mode="r")
        numeric_columns = dict(zip(numeric_columns, triangle.T[:, :, None], strict=True))
        grid_keys = {key for other in (component, *lower) for key in other.factor_keys}

        def evaluate_group(group: ColumnGroup) -> Array:
            matrices = {key: np.ones((key[1], 1)) for key in grid_keys} | {
                key: factor.contrasts if key in grid_keys else factor.contrasts.mean(axis=0, keepdims=True)
                for key, factor in group.factors.items()
            }
            return compute_kronecker_product(
                [numeric_columns[group.numeric_key], *map(matrices.get, sorted(matrices))]
            )

        def evaluate_on_grid(coefficients: Coefficients) -> Array:
            values = np.asarray(sum(evaluate_group(group) @ matrix for group, matrix in coefficients.items()))
            if self._has_constant:
                cell_means = values[: len(values) // len(triangle)]  # the first row of `triangle`
                cell_means -= cell_means.mean(axis=0)
            return values

        null_values = evaluate_on_grid(self._combine_lower(lower, null, {}))
        scale = np.linalg.norm(triangle[:, 0])  # the latent columns have this norm per cell, on average
        left, singular_values, right = np.linalg.svd(null_values, full_matrices=False)
        is_visible = singular_values > np.sqrt(_NULL_TOLERANCE) * scale
        projections = left[:, is_visible].T @ evaluate_on_grid(residual)
        return null @ (right[is_visible].T / singular_values[is_visible]) @ projections
