"""Decompose the columns of a design into components whose spans do not depend on the contrasts.

A component is one set of categorical factors, each through its contrasts, times one numeric column. A factor
that is coded in full contributes two: its constant and its contrasts. So `g:x` is `x` plus its deviations.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import lapack

from bayeslsq.data.formula.term_structure import FactorCoding, Monomial, TermStructure
from bayeslsq.types import Array, Indices

_MIN_RELATIVE_PIVOT = 1e-6  # below this, a contrast matrix is treated as rank-deficient

type FactorKey = tuple[str, int, int]  # the name, the level count, and the occurrence within a product
type NumericKey = frozenset[tuple[str, int]]  # the name and column index of each numeric factor


@dataclass(frozen=True)
class CodedFactor:
    """One categorical factor of a product.

    Attributes
    ----------
    contrasts
        The (levels, columns) matrix of the formula.
    directions
        Coefficients whose level effects, once centered, are orthonormal and span those of `contrasts`.
    constant_direction
        The (columns, 1) coefficients whose level effects are all 1, or None unless it is coded in full.
    monomial
        The variables that it contributes to the order of the components.
    """

    contrasts: Array
    directions: Array
    constant_direction: Array | None
    monomial: Monomial

    def compute_level_map(self) -> Array:
        """Return the map from one effect per level to `directions`. One direction is left as it is."""
        if self.directions.shape[1] == 1:
            return np.ones((1, 1))  # it is unique up to its sign
        effects = self.contrasts @ self.directions
        return (effects - effects.mean(axis=0)).T


@dataclass(frozen=True, eq=False)
class ColumnGroup:
    """The columns of one product that share a numeric column. The last of `factors` varies fastest."""

    column_indices: Indices
    factors: dict[FactorKey, CodedFactor]  # sorted by key
    numeric_key: NumericKey


@dataclass(frozen=True, eq=False)
class Component:
    """The contrasts of `factor_keys`, times the numeric column of `group`.

    The `latent_indices` of a group's components partition its `column_indices`.
    """

    group: ColumnGroup
    factor_keys: tuple[FactorKey, ...]
    monomial: Counter[str]
    latent_indices: Indices

    def compute_directions(self) -> Array:
        """Return the coefficients of the group's columns for each degree of freedom of the component."""
        return compute_kronecker_product(
            factor.directions if key in self.factor_keys else factor.constant_direction
            for key, factor in self.group.factors.items()
        )

    def compute_cell_map(self) -> Array:
        """Return the map from one effect per cell to the degrees of freedom. Its rows are orthonormal."""
        return compute_kronecker_product(
            self.group.factors[key].compute_level_map() for key in self.factor_keys
        )


def compute_kronecker_product(matrices: Iterable[Array | None]) -> Array:
    """Return the Kronecker product of `matrices`, skipping None. The empty product is [[1]]."""
    result: Array = np.ones((1, 1))
    for matrix in matrices:
        if matrix is not None:
            result = matrix * result if result.size == 1 else np.asarray(np.kron(result, matrix), dtype=float)
    return result


def list_components(
    terms: Iterable[TermStructure], first_index: int, excluded_terms: Collection[str] = ()
) -> list[Component]:
    """Return the components of `terms`, whose first column has the coefficient index `first_index`."""
    components: list[Component] = []
    for name, codings in ((term.name, codings) for term in terms for codings in term.products):
        widths = [len(c.monomials) if c.contrasts is None else c.contrasts.shape[1] for c in codings]
        if column_count := math.prod(widths):
            indices = np.arange(first_index, first_index + column_count).reshape(widths, order="F")
            if name not in excluded_terms:
                components += _iter_product_components(codings, indices)
            first_index += column_count
    return components


def find_lower_components(components: Sequence[Component]) -> dict[Component, list[Component]]:
    """Return, for each component, the nonconstant components whose monomials properly divide its own."""
    by_variable: dict[str, list[Component]] = defaultdict(list)
    max_degree = max((component.monomial.total() for component in components), default=0)
    for component in components:
        if 0 < component.monomial.total() < max_degree:
            by_variable[min(component.monomial)].append(component)
    return {
        component: [
            other
            for variable in component.monomial
            for other in by_variable[variable]
            if other.monomial < component.monomial
        ]
        for component in components
    }


def _iter_product_components(codings: Sequence[FactorCoding], indices: Indices) -> Iterator[Component]:
    """Yield the components of one product. `indices` has its coefficient indices, with an axis per coding."""
    factors: dict[FactorKey, CodedFactor] = {}
    factor_axes: dict[FactorKey, int] = {}
    numeric_columns: dict[int, Sequence[Monomial]] = {}
    for axis, coding in enumerate(codings):
        if (factor := _analyze_contrasts(coding)) is not None:
            occurrence = sum(name == coding.factor for name, *_ in factors)
            key = (coding.factor, len(factor.contrasts), occurrence)
            factors[key], factor_axes[key] = factor, axis
        elif coding.contrasts is None:
            numeric_columns[axis] = coding.monomials
        else:
            numeric_columns[axis] = [{f"{coding.factor}[{j}]": 1} for j in range(indices.shape[axis])]
    factors = dict(sorted(factors.items()))
    indices = indices.transpose([*numeric_columns, *(factor_axes[key] for key in factors)])
    subsets = [[(key,)] + [()] * (factor.constant_direction is not None) for key, factor in factors.items()]
    for position in np.ndindex(indices.shape[: len(numeric_columns)]):
        selected = list(zip(numeric_columns, position, strict=True))
        numeric_key = frozenset((codings[axis].factor, column) for axis, column in selected)
        group, start = ColumnGroup(indices[position].ravel(), factors, numeric_key), 0
        for choice in product(*subsets):
            keys = tuple(key for option in choice for key in option)
            monomial = Counter[str]()
            for part in [numeric_columns[a][j] for a, j in selected] + [factors[k].monomial for k in keys]:
                monomial.update(part)
            if size := math.prod(factors[key].directions.shape[1] for key in keys):
                yield Component(group, keys, monomial, group.column_indices[start : (start := start + size)])


def _analyze_contrasts(coding: FactorCoding) -> CodedFactor | None:
    """Return the directions of `coding`, or None if it is numeric or its contrasts are rank-deficient."""
    if (contrasts := coding.contrasts) is None:
        return None
    level_count, column_count = contrasts.shape
    # A two-level factor shares its name with the Boolean in I(x * flag). C(k) must not divide I(k**2).
    name = coding.factor if level_count == 2 else f"C({coding.factor})"
    monomial = coding.monomials[0] if coding.monomials else {name: 1}
    if column_count < level_count:
        directions = _compute_orthonormal_directions(contrasts - contrasts.mean(axis=0))
        return None if directions is None else CodedFactor(contrasts, directions, None, monomial)
    if (inverse_root := _compute_orthonormal_directions(contrasts)) is None:
        return None
    # The Householder reflection that maps the first level to the constant maps the others to contrasts.
    vector = np.full(level_count, level_count**-0.5) + np.eye(1, level_count)[0]
    inverse = inverse_root @ (contrasts @ inverse_root).T
    directions = inverse[:, 1:] - np.outer(inverse @ vector, vector[1:] / vector[0])
    return CodedFactor(contrasts, directions, inverse.sum(axis=1, keepdims=True), monomial)


def _compute_orthonormal_directions(matrix: Array) -> Array | None:
    """Return T such that `matrix @ T` has orthonormal columns, or None if `matrix` is rank-deficient."""
    gram = matrix.T @ matrix
    root, status = lapack.dpotrf(gram)
    if status or (root.diagonal() <= _MIN_RELATIVE_PIVOT * np.sqrt(gram.diagonal())).any():
        return None
    return np.asarray(lapack.dtrtri(root)[0])
