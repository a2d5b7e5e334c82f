"""The variables of the fitted rows, before any transform or coding."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels, LevelCounts
from bayeslsq.data.columns.numeric_columns import format_categorical_term
from bayeslsq.data.formula.column_kinds import NUMERIC, ColumnKind, read_column, read_operand
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.formula.design_columns import Coding, Layout, format_term_name
from bayeslsq.data.formula.expression import Factor, FactorValues, evaluate_factor, make_column_factor
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.types import Indices

type Product = tuple[Coding, ...]

_MAX_LISTED_NAMES = 50
_STEP_TEST_FRACTION, _STEP_TEST_ROW_COUNT = 1e-6, 2000  # of a variable's range; and the rows per block


@dataclass(frozen=True)
class DistinctValues:
    """The values that a variable takes in the fitted rows, in level order or else ascending."""

    labels: pd.Index  # for display
    cells: pd.Series  # as the data spell them
    codes: Indices  # each row's index into `labels`


def _list_products(layout: Layout) -> list[Product]:
    return [product for term in layout.products.values() for product in term]


class FittedVariables:
    """The variables of a dataset in memory, and the factors that the formula computes from them."""

    def __init__(self, data: Dataset, purpose: str) -> None:
        self.data, self.rows, design = data, data.get_rows(purpose), data.design
        self._column_indices = {name: index for index, name in enumerate(design.columns)}
        self._raw_columns = data.raw_columns or ColumnChunk({}, 0)
        self._design = design if isinstance(design, FormulaDesign) else None
        self._ranges: dict[str, tuple[float, float]] = {}
        self._is_piecewise_constant: dict[tuple[str, str], bool] = {}
        self.states = self._design.states if self._design else {}
        self.products: list[Product]  # in the order of the columns of X
        if self._design is None:
            factors = [make_column_factor(name) for name in design.columns]
            self.products = [(Coding(name, (name,)),) for name in design.columns]
        else:
            factors = [*self._design.formula.predictors, *self._design.formula.offsets]
            self.products = _list_products(self._design.layout)
        self.group_products: list[list[Product]] = []  # of each group term, without its intercept
        if self._design and (encoding := self._design.auxiliary_encoding):
            factors += [factor for term in encoding.terms.group_terms for factor in term.columns.predictors]
            self.group_products = list(map(_list_products, encoding.group_layouts))
        self.factors = {factor.name: factor for factor in factors}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The variables on which the mean depends."""
        return tuple(dict.fromkeys(name for factor in self.factors.values() for name in factor.columns))

    def require_name(self, argument: str, name: object, other_names: Iterable[str] = ()) -> None:
        """Raise unless `name`, which `argument` gave, is in `names` or `other_names`."""
        known_names = list(dict.fromkeys([*self.names, *other_names]))
        if not isinstance(name, str) or name not in known_names:
            raise BayeslsqError(
                f"{argument} must name a column of the data that the model uses as a predictor; found "
                f"{name!r:.200}. Choose from {format_names(known_names, _MAX_LISTED_NAMES) or 'none'}."
            )

    def require_settable(self, name: str) -> None:
        """Raise if `name` defines absorbed effects, or defines group effects and is not a predictor."""
        group_names = [term.grouping for term in self.data.design.structure.group_terms]
        if name in group_names and name not in self.names:
            raise BayeslsqError(
                f"{name!r} defines group effects, so it cannot be set to other values. For a result per "
                f"level, pass by={name!r}."
            )
        groupings = self._design.formula.absorbed if self._design else ()
        if any(name in factor.columns for grouping in groupings for factor in grouping.factors):
            raise BayeslsqError(
                f"{name!r} defines absorbed effects, so it cannot be set to other values. Pass by={name!r}, "
                f"or fit {format_categorical_term(name)} instead of absorbing it."
            )
        if self._design is None:
            return
        for term in (formula := self._design.formula).terms:
            if format_term_name(term) in formula.absorbed_terms and any(
                name in factor.columns for factor in term
            ):
                raise BayeslsqError(
                    f"The absorbed effects include {format_term_name(term)!r}, so the data do not determine "
                    f"the effect of setting {name!r} to other values. Pass it in by= instead."
                )

    def get_kind(self, name: str) -> ColumnKind:
        """Return how the formula reads the variable `name`."""
        return self._design.encoding_spec.column_kinds.get(name, NUMERIC) if self._design else NUMERIC

    def read_cells(self, name: str) -> pd.Series:
        """Return the variable `name` in the fitted rows, on a default index."""
        if name not in self._raw_columns.columns:
            return pd.Series(self.rows.X[:, self._column_indices[name]], copy=False)
        cells, indices = self._raw_columns.columns[name], self.rows.retained_indices
        return (cells if indices is None else cells.iloc[indices]).reset_index(drop=True)

    def build_chunk(self, columns: dict[str, pd.Series], size: int) -> ColumnChunk:
        """Return `columns` as a chunk in the number format of the fitted data."""
        return ColumnChunk(columns, size, notation=self._raw_columns.notation)

    def read_chunk(self, names: Iterable[str]) -> ColumnChunk:
        """Return the variables `names` in the fitted rows."""
        return self.build_chunk({name: self.read_cells(name) for name in names}, len(self.rows))

    def compute_range(self, name: str) -> tuple[float, float]:
        """Return the minimum and maximum of the numeric variable `name` in the fitted rows."""
        if name not in self._ranges:
            values = np.asarray(read_column(self.read_chunk([name]), name, NUMERIC))
            self._ranges[name] = values.min(), values.max()
        return self._ranges[name]

    def compute_factor(self, factor: Factor, chunk: ColumnChunk) -> FactorValues:
        """Evaluate `factor` on `chunk`. An undefined value is NaN."""
        if factor.is_column:
            (name,) = factor.columns
            return read_column(chunk, name, self.get_kind(name), bool(factor.categorical_options))
        inputs = {name: read_operand(chunk, name, self.get_kind(name)) for name in factor.columns}
        return evaluate_factor(factor, inputs, self.states)

    def list_codings(self, name: str) -> list[Coding]:
        """Return the coding of each factor that depends on the variable `name`."""
        codings = (coding for product in chain(self.products, *self.group_products) for coding in product)
        return [coding for coding in codings if name in self.factors[coding.factor].columns]

    def is_step_function(self, coding: Coding, name: str) -> bool:
        """Return whether the factor of `coding` changes with the variable `name` only by jumps.

        It does if it is categorical or a test, or is piecewise constant, as `I(x // 10)` is.
        """
        factor = self.factors[coding.factor]
        if coding.levels or factor.is_boolean:
            return True
        if factor.is_column or self.get_kind(name).name != "numeric":
            return False
        if (key := (factor.name, name)) not in self._is_piecewise_constant:
            blocks = self.read_chunk(factor.columns).iter_slices(_STEP_TEST_ROW_COUNT)
            self._is_piecewise_constant[key] = all(
                self._is_locally_constant(factor, block, name) for block in blocks
            )
        return self._is_piecewise_constant[key]

    def _is_locally_constant(self, factor: Factor, chunk: ColumnChunk, name: str) -> bool:
        """Return whether, in every row, a small change of `name` in some direction leaves `factor` equal."""
        inputs = {other: read_operand(chunk, other, self.get_kind(other)) for other in factor.columns}
        x, (lower, upper) = np.asarray(inputs[name]), self.compute_range(name)
        points = [
            (x + sign * _STEP_TEST_FRACTION * (upper - lower)).clip(lower, upper) for sign in (0, -1, 1)
        ]
        with np.errstate(all="ignore"):
            center, left, right = (
                np.asarray(evaluate_factor(factor, inputs | {name: point}, self.states)).reshape(len(x), -1)
                for point in points
            )
        is_constant = (left == center).all(axis=1) & (points[1] != x)
        return bool((is_constant | ((right == center).all(axis=1) & (points[2] != x))).all())

    def find_level_coding(self, name: str) -> Coding | None:
        """Return the coding whose levels are the values of the variable `name`, if there is one."""
        return next(
            (c for c in self.list_codings(name) if c.levels and self.factors[c.factor].is_column), None
        )

    def has_levels(self, name: str) -> bool:
        """Return whether the variable `name` is categorical or Boolean."""
        return self.get_kind(name).name in ("categorical", "boolean") or bool(self.find_level_coding(name))

    def find_distinct_values(self, name: str) -> DistinctValues:
        """Return the distinct values of the variable or grouping `name`."""
        if name not in self.names:
            labels = pd.Index(self.data.design.structure.levels[name])
            return DistinctValues(labels, pd.Series(labels), self.rows.auxiliary.codes[name])
        chunk, kind, coding = self.read_chunk([name]), self.get_kind(name), self.find_level_coding(name)
        if kind.name == "datetime" and coding is None:
            values = read_operand(chunk, name, kind)
        else:
            values = read_column(chunk, name, kind, coding is not None)
        if isinstance(values, Labels):
            levels = coding.levels if coding else LevelCounts.from_column(values).get_levels()
            used_codes, codes = np.unique(values.get_level_indices(name, levels), return_inverse=True)
            labels = pd.Index(levels)[used_codes]
        else:
            codes, labels = pd.factorize(pd.Index(values), sort=True)
        row_indices = np.empty(len(labels), dtype=np.intp)
        row_indices[codes] = np.arange(len(codes))
        cells = chunk.columns[name].iloc[row_indices].reset_index(drop=True)
        if coding and cells.dtype.kind in "biuf":
            labels = pd.Index(cells)
        elif kind.name == "boolean" and coding is None:
            labels = labels.astype(bool)
        if labels.dtype.kind == "f" and ((labels % 1 == 0) & (np.abs(labels) < 2**53)).all():
            labels = labels.astype(np.int64)
        return DistinctValues(labels, cells, codes)
