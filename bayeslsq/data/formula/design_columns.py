"""Select and name the columns of each term. The column count is checked before any column is built."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from typing import Any

import numpy as np

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.formula.budget import Budget
from bayeslsq.data.formula.expression import Factor, FactorValues, add_factor_to_errors
from bayeslsq.data.formula.parser import Formula, Term
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.errors import BayeslsqError, emit_warning, format_names
from bayeslsq.limits import MAX_FACTOR_CELLS, MAX_PRODUCTS, check_design
from bayeslsq.solvers.sparse_matrix import wrap_sparse
from bayeslsq.types import Array, Indices

_MIN_SPARSE_COLUMNS, _MAX_SPARSE_DENSITY = 100, 0.25

type _Product = dict[
    str, bool
]  # for each factor of a product, whether it omits its reference level or column


@dataclass(frozen=True)
class Coding:
    """The columns of one factor within a product."""

    factor: str
    names: tuple[str, ...]
    levels: tuple[str, ...] = ()
    contrasts: Array | None = None  # (levels, columns); None for indicators of the last levels

    def build_columns(self, values: FactorValues) -> Array:
        """Return the transposed columns for `values`, of shape (len(names), rows)."""
        if isinstance(values, Labels):
            level_indices = values.get_level_indices(self.factor, self.levels)
            if self.contrasts is not None:
                return self.contrasts.T[:, level_indices]
            return np.arange(len(self.levels) - len(self.names), len(self.levels))[:, None] == level_indices
        return values.T[values.shape[1] - len(self.names) :] if values.ndim == 2 else values[None]

    @property
    def is_indicator(self) -> bool:
        """Whether each column is the indicator of one level."""
        return bool(self.levels and self.names) and self.contrasts is None

    def build_entries(self, values: FactorValues) -> tuple[Indices, Array]:
        """Return the column indices and values of each row's entries, as arrays of shape (entries, rows)."""
        if isinstance(values, Labels) and self.is_indicator:
            indices = values.get_level_indices(self.factor, self.levels).astype(np.intp)[None]
            indices -= len(self.levels) - len(self.names)
            return indices.clip(0), (indices >= 0).astype(float)
        columns = self.build_columns(values)
        return np.broadcast_to(np.arange(len(columns))[:, None], columns.shape), columns


@dataclass(frozen=True)
class Layout:
    """The design's columns, as products of coded factors. The first factor varies fastest."""

    products: Mapping[str, tuple[tuple[Coding, ...], ...]]  # by term
    terms: Mapping[str, tuple[str, ...]]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The name of every column."""
        return tuple(name for names in self.terms.values() for name in names)

    @cached_property
    def entry_count(self) -> int:
        """The maximum number of nonzero entries in a row."""
        return sum(
            math.prod(1 if coding.is_indicator else len(coding.names) for coding in codings)
            for codings in chain.from_iterable(self.products.values())
        )

    @property
    def is_sparse(self) -> bool:
        """Whether X is stored as a `SparseMatrix`."""
        width = len(self.columns)
        return width >= _MIN_SPARSE_COLUMNS and self.entry_count <= _MAX_SPARSE_DENSITY * width

    @property
    def stored_width(self) -> int:
        """The memory of one row of X, in float64 numbers."""
        return 2 * self.entry_count if self.is_sparse else len(self.columns)

    def iter_column_blocks(self, values: Mapping[str, FactorValues], row_count: int) -> Iterator[Array]:
        """Yield the columns of each product from the factor `values` of `row_count` complete rows."""
        for first, *others in chain.from_iterable(self.products.values()):
            block = first.build_columns(values[first.factor])
            for coding in others:
                with np.errstate(over="ignore", invalid="ignore"):
                    crossed = coding.build_columns(values[coding.factor])[:, None] * block
                block = crossed.reshape(len(coding.names) * len(block), row_count)
            yield block.T

    def build_matrix(self, values: Mapping[str, FactorValues], row_count: int) -> Array:
        """Concatenate the blocks of `iter_column_blocks` into X."""
        X, left = np.empty((row_count, len(self.columns)), order="F"), 0
        for block in self.iter_column_blocks(values, row_count):
            X[:, left : (left := left + block.shape[1])] = block
        return X

    def build_sparse_matrix(self, values: Mapping[str, FactorValues], row_count: int) -> Any:
        """Return `build_matrix` as a `SparseMatrix`, at a cost that does not grow with the levels."""
        from scipy.sparse import csr_array

        shape, left, start = (row_count, self.entry_count), 0, 0
        all_indices, all_entries = np.empty(shape, dtype=np.intp), np.empty(shape)
        for first, *others in chain.from_iterable(self.products.values()):
            (indices, entries), width = first.build_entries(values[first.factor]), len(first.names)
            for coding in others:
                new_indices, new_entries = coding.build_entries(values[coding.factor])
                indices = (width * new_indices[:, None] + indices).reshape(-1, row_count)
                with np.errstate(over="ignore", invalid="ignore"):
                    entries = (new_entries[:, None] * entries).reshape(-1, row_count)
                width *= len(coding.names)
            target = slice(start, start := start + len(entries))
            all_indices[:, target], all_entries[:, target] = (left + indices).T, entries.T
            left += width
        row_starts = np.arange(row_count + 1) * self.entry_count
        matrix = csr_array((all_entries.ravel(), all_indices.ravel(), row_starts), (row_count, left))
        matrix.eliminate_zeros()
        return wrap_sparse(matrix)


def select_products(
    formula: Formula, levels: Mapping[str, Sized], row_count: int, *, reduce_splines: bool = True
) -> dict[str, list[_Product]]:
    """Return the products of each term, or raise `LimitError`. The arguments are those of `build_layout`."""
    factors = {factor.name: factor for factor in formula.predictors}
    reducible_factors = {
        name
        for name, factor in factors.items()
        if name in levels or (reduce_splines and factor.spans_constant)
    }
    if reducible_factors:
        Budget("subsets of categorical factors", MAX_PRODUCTS, "Cross fewer columns.").add_count(
            sum(2 ** sum(factor.name in reducible_factors for factor in term) for term in formula.terms)
        )
    spanned_sets: set[frozenset[str]] = {frozenset()} if formula.intercept else set()
    product_specs = {
        format_term_name(term): _select_new_products(term, reducible_factors, spanned_sets)
        for term in formula.terms
    }
    for name in formula.absorbed_terms:
        del product_specs[name]
    contrast_budget = Budget("cells of contrast matrices", MAX_FACTOR_CELLS, "Use the default contrasts.")

    def count_factor_columns(factor: Factor, is_reduced: bool) -> int:
        full_count = len(levels.get(factor.name) or factor.basis_names or factor.columns[:1])
        if factor.categorical_options and (contrasts := factor.categorical_options.contrasts):
            contrast_budget.add_count(full_count**2)
            return contrasts.count_columns(full_count - is_reduced)
        return full_count - is_reduced

    def count_columns(product_spec: _Product) -> int:
        return math.prod(count_factor_columns(factors[name], flag) for name, flag in product_spec.items())

    column_counts = {term: sum(map(count_columns, parts)) for term, parts in product_specs.items()}
    widest = max(column_counts, key=column_counts.__getitem__, default="")
    cause = (
        f"{widest!r} alone has {column_counts.get(widest, 0):,}. Leave out ID columns, or merge rare levels."
    )
    if widest in levels and len(columns := factors[widest].columns) == 1:
        cause += (
            f" For an effect per level, write (1 | {columns[0]}), or absorb the levels, as in "
            f"'y ~ x | {columns[0]}'."
        )
    check_design(
        row_count,
        sum(column_counts.values()),
        cause if column_counts.get(widest, 0) > 1 else "Use fewer terms.",
    )
    return product_specs


def format_term_name(term: Term) -> str:
    """Return the key of `term` in a `Layout`."""
    return ":".join(factor.name for factor in term)


def build_layout(
    formula: Formula, levels: Mapping[str, tuple[str, ...]], row_count: int, *, reduce_splines: bool = True
) -> Layout:
    """Build the layout of `formula`.

    Parameters
    ----------
    formula
        The terms.
    levels
        The levels of each categorical factor.
    row_count
        The number of rows, on which the limit on columns depends.
    reduce_splines
        Whether a spline whose columns sum to 1 drops its first column where that is redundant.
    """
    check_names([format_term_name(term) for term in formula.terms])
    product_specs = select_products(formula, levels, row_count, reduce_splines=reduce_splines)
    factors = {factor.name: factor for factor in formula.predictors}
    products, terms = {}, {}
    for term, parts in product_specs.items():
        names: list[str] = []
        term_products = []
        for product_spec in parts:
            codings = [_build_coding(factors[f], levels.get(f), product_spec[f]) for f in product_spec]
            term_products.append(tuple(codings))
            names += [":".join(parts[::-1]) for parts in product(*(c.names for c in codings[::-1]))]
        products[term], terms[term] = tuple(term_products), tuple(names)
        if not names:
            emit_warning(f"{term!r} gets no coefficient: it has only one level in the rows that are used.")
    layout = Layout(products, terms)
    check_names(layout.columns)
    return layout


def check_names(columns: Sequence[str]) -> None:
    """Raise if `columns` contains a duplicate, or the name of the intercept."""
    if duplicates := [name for name, count in Counter((INTERCEPT, *columns)).items() if count > 1]:
        raise BayeslsqError(
            f"The name(s) {format_names(duplicates)} would stand for two coefficients. Rename the columns."
        )


def _select_new_products(
    term: Term, reducible_factors: Collection[str], spanned_sets: set[frozenset[str]]
) -> list[_Product]:
    """Return the products that `term` adds to the span of the previous terms, and update `spanned_sets`.

    A categorical factor spans its contrasts and the constant. Expanding the term gives one product per
    subset of its categorical factors, and those not yet spanned are retained. A product with a factor's
    contrasts and the same product without that factor then merge into one that codes the factor in full.
    A spline whose columns sum to 1 is treated likewise.
    """
    choices = [(factor.name, None) if factor.name in reducible_factors else (factor.name,) for factor in term]
    subsets = [[name for name in choice if name is not None] for choice in product(*choices)]
    product_specs = [
        {name: name in reducible_factors for name in subset}
        for subset in subsets
        if frozenset(subset) not in spanned_sets
    ]
    spanned_sets.update(map(frozenset, subsets))
    return _merge_products(product_specs)


def _merge_products(product_specs: list[_Product]) -> list[_Product]:
    """Merge each product with the earliest one that lacks exactly one of its reduced factors, repeatedly."""
    if len(product_specs) < 2:
        return product_specs
    merged: dict[frozenset[tuple[str, bool]], tuple[int, _Product]] = {}
    for rank, product_spec in enumerate(sorted(product_specs, key=len)):
        while True:
            key = frozenset(product_spec.items())
            subsets = {name: key - {(name, True)} for name, is_reduced in product_spec.items() if is_reduced}
            matches = [(merged[subset][0], name) for name, subset in subsets.items() if subset in merged]
            if not matches:
                break
            name = min(matches)[1]
            del merged[subsets[name]]
            product_spec[name] = False
        merged[key] = rank, product_spec
    return [product_spec for _, product_spec in merged.values()]


def _build_coding(factor: Factor, levels: tuple[str, ...] | None, is_reduced: bool) -> Coding:
    name, basis_names, options = factor.name, factor.basis_names, factor.categorical_options
    if levels is None:
        return Coding(
            name, tuple(f"{name}[{n}]" for n in basis_names[is_reduced:]) if basis_names else (name,)
        )
    if not (options and options.contrasts):
        prefix = "T." if is_reduced else ""
        return Coding(name, tuple(f"{name}[{prefix}{level}]" for level in levels[is_reduced:]), levels)
    with add_factor_to_errors(name):
        matrix, names = options.contrasts.build_columns(name, levels, is_reduced)
    return Coding(name, tuple(names), levels, matrix)
