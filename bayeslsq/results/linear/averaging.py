"""Average the columns of the design over the fitted rows, with some variables set to each point of a grid.

A column is a product of coded factors. Those that depend on the grid alone come out of the average, so the
cost is that of one pass over the rows, however many points the grid has.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.formula.design_columns import Coding, Layout
from bayeslsq.data.formula.expression import FactorValues
from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.errors import BayeslsqError
from bayeslsq.indexing import split_range
from bayeslsq.limits import MAX_FACTOR_CELLS, check_cells, compute_chunk_row_count
from bayeslsq.results.linear.derivatives import differentiate_factor
from bayeslsq.results.linear.variables import FittedVariables, Product
from bayeslsq.solvers.sparse_matrix import get_sparse_entries, select_rows
from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class Averaging:
    """Averages within subsets of the fitted rows, at each point of `grid`.

    Each result has the shape (subsets, grid points, columns).
    """

    variables: FittedVariables
    matrix: sparse.csc_array  # one row per subset, which sums to 1, and one column per fitted row
    grid: ColumnChunk
    slope_variable: str | None = None  # if set, the derivatives in this variable are averaged

    def average_design(self) -> Array:
        """Return the averages of the columns of X."""
        products, X = self.variables.products, self.variables.rows.X
        averages = self._allocate_averages(X.shape[1])
        if self.slope_variable is None:
            for block in self._split_rows(X.shape[1] if get_sparse_entries(X) is None else 1):
                averages += _average_columns(self.matrix[:, block], select_rows(X, block))[:, None]
        changed_names = set(self.grid.columns) if self.slope_variable is None else {self.slope_variable}
        is_changed = [not changed_names.isdisjoint(self._list_variables(product)) for product in products]
        averages[..., np.repeat(is_changed, list(map(_count_columns, products))).astype(bool)] = (
            self.average_products([p for p, changed in zip(products, is_changed, strict=True) if changed])
        )
        return averages

    def average_offset(self) -> Array:
        """Return the average of the sum of the offsets, without an axis for the columns."""
        names = self.variables.data.design.offsets
        return self.average_products([(Coding(name, (name,)),) for name in names]).sum(axis=-1)

    def average_products(self, products: Sequence[Product]) -> Array:
        """Return the averages of the columns of `products`."""
        averages = self._allocate_averages(sum(map(_count_columns, products)))
        names = {name for product in products for name in self._list_variables(product)}
        rows = self.variables.read_chunk(names.difference(self.grid.columns))
        is_mixed = any(self._is_mixed(coding) for product in products for coding in product)
        row_products = [[c for c in product if is_mixed or not self._is_on_grid(c)] for product in products]
        width = sum(_build_layout(codings).stored_width for codings in row_products)
        for block in self._split_rows(width) if products else ():
            matrix, chunk = self.matrix[:, block], _select_rows(rows, block, block.stop - block.start)
            if not is_mixed:
                averages += self._average_block(products, matrix, chunk)
                continue
            # A factor such as I(x * z), with only x on the grid, needs a pass for each grid point.
            without_grid = replace(self, grid=ColumnChunk({}, 1))
            for point in range(self.grid.size):
                constants = _select_rows(self.grid, np.full(chunk.size, point), chunk.size)
                point_chunk = replace(chunk, columns={**chunk.columns, **constants.columns})
                averages[:, point] += without_grid._average_block(products, matrix, point_chunk)[:, 0]
        return averages

    def _allocate_averages(self, column_count: int) -> Array:
        shape = (self.matrix.shape[0], self.grid.size, column_count)
        check_cells("The averaged rows", math.prod(shape), MAX_FACTOR_CELLS, "Use fewer values in by or at.")
        return np.zeros(shape)

    def _split_rows(self, column_count: int) -> list[slice]:
        return split_range(self.matrix.shape[1], compute_chunk_row_count(column_count))

    def _list_variables(self, product: Product) -> list[str]:
        return [name for coding in product for name in self.variables.factors[coding.factor].columns]

    def _is_on_grid(self, coding: Coding) -> bool:
        return any(name in self.grid.columns for name in self._list_variables((coding,)))

    def _is_mixed(self, coding: Coding) -> bool:
        return self._is_on_grid(coding) and not set(self._list_variables((coding,))) <= set(self.grid.columns)

    def _average_block(
        self, products: Sequence[Product], matrix: sparse.csc_array, chunk: ColumnChunk
    ) -> Array:
        variables, name = self.variables, self.slope_variable

        @cache
        def compute_values(factor_name: str, is_on_grid: bool, is_derivative: bool) -> FactorValues:
            factor, source = variables.factors[factor_name], self.grid if is_on_grid else chunk
            if is_derivative:
                assert name is not None
                return differentiate_factor(variables, factor, source, name)
            values = variables.compute_factor(factor, source)
            if (values.codes < 0).any() if isinstance(values, Labels) else not np.isfinite(values).all():
                raise BayeslsqError(
                    f"{factor_name!r} is undefined at some of the values. Change them in at=."
                )
            return values

        def average_product(product: Product, differentiated: Coding | None) -> Array:
            values = {
                c.factor: compute_values(c.factor, self._is_on_grid(c), c is differentiated) for c in product
            }
            grid_codings = [coding for coding in product if self._is_on_grid(coding)]
            row_codings = [coding for coding in product if not self._is_on_grid(coding)]
            row_averages = _average_columns(matrix, _build_columns(row_codings, values, chunk.size))
            grid_columns = np.asarray(_build_columns(grid_codings, values, self.grid.size))
            # With an axis per factor, the last one first, broadcasting restores the order of the columns.
            grid_shape = [len(coding.names) if self._is_on_grid(coding) else 1 for coding in product[::-1]]
            row_shape = [1 if self._is_on_grid(coding) else len(coding.names) for coding in product[::-1]]
            crossed = row_averages.reshape(len(row_averages), 1, *row_shape) * grid_columns.reshape(
                self.grid.size, *grid_shape
            )
            return crossed.reshape(len(row_averages), self.grid.size, _count_columns(product))

        def average_slope(product: Product) -> Array:
            """Apply the product rule."""
            terms = (
                average_product(product, coding)
                for coding in product
                if name in variables.factors[coding.factor].columns
                and not variables.is_step_function(coding, name)
            )
            return sum(terms, self._allocate_averages(_count_columns(product)))

        return np.concatenate(
            [average_product(p, None) if name is None else average_slope(p) for p in products], axis=-1
        )


def _count_columns(product: Sequence[Coding]) -> int:
    return math.prod(len(coding.names) for coding in product)


def _select_rows(chunk: ColumnChunk, selection: slice | Indices, size: int) -> ColumnChunk:
    return replace(chunk, columns={n: cells.iloc[selection] for n, cells in chunk.columns.items()}, size=size)


def _build_layout(codings: Sequence[Coding]) -> Layout:
    """Return the layout of one product, with unnamed columns."""
    return Layout({"": (tuple(codings),)}, {"": ("",) * _count_columns(codings)})


def _build_columns(codings: Sequence[Coding], values: Mapping[str, FactorValues], row_count: int) -> Any:
    """Return the columns of the product of `codings`, which is 1 if there are none."""
    if not codings:
        return np.ones((row_count, 1))
    layout = _build_layout(codings)
    return (layout.build_sparse_matrix if layout.is_sparse else layout.build_matrix)(values, row_count)


def _average_columns(matrix: sparse.csc_array, X: Any) -> Array:
    """Return `matrix @ X` as a dense array."""
    entries = get_sparse_entries(X)
    return matrix @ X if entries is None else (matrix @ entries).toarray()
