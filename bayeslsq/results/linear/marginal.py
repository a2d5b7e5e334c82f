"""Express marginal means and marginal effects as linear functions of the coefficients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayeslsq.data.columns.categorical_columns import parse_categorical_column
from bayeslsq.data.formula.row_structure import FactorStructure
from bayeslsq.errors import BayeslsqError, emit_warning
from bayeslsq.limits import MAX_FACTOR_CELLS, check_cells
from bayeslsq.results.linear.averaging import Averaging
from bayeslsq.results.linear.functions import LinearFunctions
from bayeslsq.results.linear.variables import FittedVariables
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.types import Array, AtValues, ByNames, Indices

MAX_LISTED_VALUES = 20  # a numeric variable with more distinct values is represented by quantiles
_VARIABLE_QUANTILES, _BY_QUANTILES = (0, 0.25, 0.5, 0.75, 1), (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Axis:
    """The values to which one variable is set."""

    name: str
    cells: pd.Series
    labels: pd.Index | None  # None for a single value that does not appear in the result's index


@dataclass(frozen=True)
class Cells:
    """The rows of a result: each subset of the fitted rows, at each combination of the values of `axes`."""

    variables: FittedVariables
    subset_labels: dict[str, pd.Index]  # by variable, with one entry per subset
    subset_codes: Indices  # for each fitted row
    axes: tuple[Axis, ...]  # the last varies fastest

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of subsets, and of values on each axis."""
        return (int(self.subset_codes.max()) + 1, *(len(axis.cells) for axis in self.axes))

    @cached_property
    def matrix(self) -> sparse.csc_array:
        """The fraction of each subset that each fitted row makes up."""
        codes, frequencies = self.subset_codes, self.variables.rows.frequencies
        counts = np.ones(len(codes)) if frequencies is None else frequencies
        return sparse.csc_array(
            (counts / np.bincount(codes, counts)[codes], codes, np.arange(len(codes) + 1))
        )

    @cached_property
    def group_codes(self) -> list[tuple[FactorStructure, Indices | None]]:
        """If `by` names a grouping of group effects: each such grouping, with its level in each subset.

        The levels are None for a grouping that varies within a subset, and its effects are left out.
        """
        factors = self.variables.data.design.structure.group_factors
        if not any(factor.grouping in self.subset_labels for factor in factors):
            return []
        pairs: list[tuple[FactorStructure, Indices | None]] = []
        for factor in factors:
            row_codes = self.variables.rows.auxiliary.codes[factor.grouping]
            codes = np.empty(self.shape[0], dtype=np.intp)
            codes[self.subset_codes] = row_codes
            pairs.append((factor, codes if np.array_equal(codes[self.subset_codes], row_codes) else None))
        return pairs

    def build_index(self) -> pd.Index | None:
        """Return the labels of the cells, or None if there is one unlabeled cell."""
        subsets, *positions = np.indices(self.shape).reshape(len(self.shape), -1)
        levels = [labels[subsets].rename(name) for name, labels in self.subset_labels.items()]
        levels += [
            axis.labels[indices].rename(axis.name)
            for axis, indices in zip(self.axes, positions, strict=True)
            if axis.labels is not None
        ]
        return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else next(iter(levels), None)

    def compute_forms(self, slope_variable: str | None = None) -> Array:
        """Return the weights of the coefficients and of the effects in `group_codes`, and then the constant.

        They are on one axis that follows those of `shape`.
        """
        variables, shape = self.variables, self.shape
        check_cells("The result", math.prod(shape) * 8, MAX_FACTOR_CELLS, "Use fewer values in by or at.")
        size = math.prod(shape[1:])
        positions = np.indices(shape[1:]).reshape(len(self.axes), size)
        grid = {
            axis.name: axis.cells.iloc[indices] for axis, indices in zip(self.axes, positions, strict=True)
        }
        averaging = Averaging(variables, self.matrix, variables.build_chunk(grid, size), slope_variable)
        constant = np.full((shape[0], size, 1), float(slope_variable is None))
        intercept = constant[..., : int(variables.data.design.intercept)]
        forms, structure = [intercept, averaging.average_design()], variables.data.design.structure
        for factor, codes in self.group_codes:
            for index in factor.term_indices:
                slopes = averaging.average_products(variables.group_products[index])
                intercept_count = len(structure.group_terms[index].columns) - slopes.shape[-1]
                columns = np.concatenate([np.repeat(constant, intercept_count, axis=-1), slopes], axis=-1)
                forms.append(columns * (codes is not None))
        forms.append(averaging.average_offset()[..., None])
        return np.concatenate(forms, axis=-1).reshape(*shape, -1)


def _build_given_axis(variables: FittedVariables, name: str, values: Any, is_labeled: bool) -> Axis:
    """Return the axis of an entry of `at`."""
    is_list = pd.api.types.is_list_like(values)
    cells = pd.Series(
        list(values) if is_list else [values.item() if isinstance(values, np.ndarray) else values]
    )
    if cells.empty or cells.isna().any() or cells.isin([-np.inf, np.inf]).any():
        raise BayeslsqError(
            f"at[{name!r}] must be one or more values, none missing or infinite; found {values!r:.200}."
        )
    if variables.get_kind(name).name == "categorical":  # a test such as g == 'a' would accept any label
        levels = list(map(str, variables.find_distinct_values(name).labels))
        parse_categorical_column(name, cells).get_level_indices(name, levels)
    return Axis(name, cells, pd.Index(cells) if is_list or is_labeled else None)


def _build_observed_axis(variables: FittedVariables, name: str, probabilities: Sequence[float]) -> Axis:
    """Return the distinct values of a variable, or its quantiles if it is numeric and has many."""
    distinct = variables.find_distinct_values(name)
    indices = np.arange(len(distinct.labels))
    if len(indices) > MAX_LISTED_VALUES and not variables.has_levels(name):
        weights = variables.rows.frequencies
        indices = np.unique(
            np.quantile(distinct.codes, probabilities, method="inverted_cdf", weights=weights)
        )
    return Axis(name, distinct.cells.iloc[indices], distinct.labels[indices])


def build_cells(variables: FittedVariables, variable: str, by: ByNames, at: AtValues) -> Cells:
    """Validate the arguments, and return their cells. If `at` sets `variable`, that is the last axis."""
    by_names: list[Any] = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not isinstance(at := {} if at is None else at, Mapping):
        raise BayeslsqError(
            f"at must be a dict of values by variable, as in {{'x': [0, 1]}}; found {at!r:.200}."
        )
    variables.require_settable(variable)
    variables.require_name("variable", variable)
    for name in at:
        variables.require_name("Each key of at", name)
    for name in by_names:
        variables.require_name("by", name, variables.data.design.structure.levels)
    if len({variable, *by_names}) <= len(by_names):
        raise BayeslsqError(
            f"by={by!r} repeats a name, or includes the variable {variable!r}. For results at its values, "
            f"pass at={{{variable!r}: [...]}}."
        )
    axes, labels = [], dict[str, pd.Index]()
    codes = np.zeros(len(variables.rows), dtype=np.intp)
    for name in by_names:
        if name in at:
            axes.append(_build_given_axis(variables, name, at[name], is_labeled=True))
            continue
        distinct = variables.find_distinct_values(name)
        is_grouping = name in variables.data.design.structure.levels
        if len(distinct.labels) > MAX_LISTED_VALUES and not (is_grouping or variables.has_levels(name)):
            axes.append(_build_observed_axis(variables, name, _BY_QUANTILES))
            continue
        codes, pairs = pd.factorize(codes * len(distinct.labels) + distinct.codes, sort=True)
        subsets, value_indices = np.divmod(pairs, len(distinct.labels))
        labels = {other: values[subsets] for other, values in labels.items()}
        labels[name] = distinct.labels[value_indices]
    for name in sorted((name for name in at if name not in by_names), key=lambda name: name == variable):
        axes.append(_build_given_axis(variables, name, at[name], is_labeled=name == variable))
    return Cells(variables, labels, codes, tuple(axes))


def _add_variable_axis(cells: Cells, variable: str) -> Cells:
    """Return `cells` with `variable` as the last axis, at its observed values unless it is already set."""
    if cells.axes and cells.axes[-1].name == variable:
        return cells
    axis = _build_observed_axis(cells.variables, variable, _VARIABLE_QUANTILES)
    return replace(cells, axes=(*cells.axes, axis))


def _build_functions(forms: Array, cells: Cells, variable: str) -> LinearFunctions:
    forms, index = forms.reshape(-1, forms.shape[-1]), cells.build_index()
    start, factors = len(cells.variables.data.names), []
    weights, cell_count = forms[:, :start], math.prod(cells.shape[1:])
    for factor, codes in cells.group_codes:
        columns = forms[:, start : (start := start + len(factor.columns))]
        cell_codes = np.zeros(len(forms), dtype=np.intp) if codes is None else np.repeat(codes, cell_count)
        factors.append(GroupFactor(cell_codes, len(factor.levels), columns, factor.block_sizes))
    index = pd.Index([variable], name="variable") if index is None else index
    return LinearFunctions(weights, forms[:, -1], index, group_factors=factors)


def build_marginal_means(cells: Cells, variable: str) -> LinearFunctions:
    """Return the average prediction in each of `cells`, with `variable` set to each of its values."""
    cells, data = _add_variable_axis(cells, variable), cells.variables.data
    functions = _build_functions(cells.compute_forms(), cells, variable)
    if data.absorbed is None:
        return functions
    for axis in cells.axes:
        cells.variables.require_settable(axis.name)
    from bayeslsq.results.linear.absorbed_means import add_absorbed_effects

    return add_absorbed_effects(data, cells.matrix, functions)


def build_marginal_effects(cells: Cells, variable: str) -> LinearFunctions:
    """Return the average slope in `variable`, or each of its levels' difference from the reference."""
    variables = cells.variables
    if variables.get_kind(variable).name == "datetime" and not variables.has_levels(variable):
        raise BayeslsqError(
            f"{variable!r} holds dates, which have no unit for a slope. Use compute_marginal_means."
        )
    step_factors = [
        c.factor for c in variables.list_codings(variable) if variables.is_step_function(c, variable)
    ]
    has_slope = variables.get_kind(variable).name == "numeric" and any(
        variable in factor.columns and name not in step_factors for name, factor in variables.factors.items()
    )
    if not has_slope:
        return _build_differences(cells, variable)
    if step_factors:
        emit_warning(
            f"The slope in {variable!r} excludes the jumps of {step_factors[0]!r}. For differences across "
            "them, use compute_marginal_means."
        )
    return _build_functions(cells.compute_forms(variable), cells, variable)


def _build_differences(cells: Cells, variable: str) -> LinearFunctions:
    """Return differences from the reference level, or from the first value if `at` lists the values."""
    variables, is_given = cells.variables, any(axis.name == variable for axis in cells.axes)
    has_values = is_given or variables.has_levels(variable)
    if not has_values and len(variables.find_distinct_values(variable).labels) > MAX_LISTED_VALUES:
        raise BayeslsqError(
            f"{variable!r} enters only through steps, so it has no slope. Pass the values to compare, as in "
            f"at={{{variable!r}: [0, 1]}}."
        )
    cells = _add_variable_axis(cells, variable)
    *other_axes, axis = cells.axes
    if axis.labels is None or len(axis.labels) < 2:
        raise BayeslsqError(f"Differences need two or more values of {variable!r}; found {len(axis.cells)}.")
    reference_index = 0 if is_given else _find_reference_index(variables, variable, len(axis.cells))
    forms, is_compared = cells.compute_forms(), np.arange(len(axis.cells)) != reference_index
    compared_axis = Axis(variable, axis.cells[is_compared], axis.labels[is_compared])
    differences = forms[..., is_compared, :] - forms[..., [reference_index], :]
    return _build_functions(differences, replace(cells, axes=(*other_axes, compared_axis)), variable)


def _find_reference_index(variables: FittedVariables, variable: str, level_count: int) -> int:
    """Return the index of the level that treatment contrasts code as zero, or else 0."""
    coding = variables.find_level_coding(variable)
    if coding is None or coding.contrasts is None or len(coding.contrasts) != level_count:
        return 0
    is_treatment = np.isin(coding.contrasts, (0, 1)).all()
    return int(np.argmin(coding.contrasts.any(axis=1))) if is_treatment else 0
