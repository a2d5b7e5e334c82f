"""The entry point for the data arguments of `Model`, the estimators and `compare`."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from bayeslsq.data.array_scales import add_sigma_formula
from bayeslsq.data.arrays import ArrayDesign, from_arrays, from_dask
from bayeslsq.data.cluster_labels import add_cluster_labels, add_dask_cluster_labels, split_cluster_columns
from bayeslsq.data.columns.rows import Rows, validate_and_filter_rows
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.formula.row_structure import StructureOptions
from bayeslsq.data.formula_loader import load_formula_dataset
from bayeslsq.data.missing_values import report_missing_values
from bayeslsq.data.reduction.absorption import AbsorbedColumnsError, absorb_effects
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.in_memory_dataset import build_in_memory_dataset
from bayeslsq.data.reduction.shared_matrix import SharedMatrix
from bayeslsq.data.sandwich.options import SandwichRequest, parse_sandwich_options
from bayeslsq.data.sources.dask_source import is_dask
from bayeslsq.data.sources.options import DataOptions, check_options
from bayeslsq.errors import BayeslsqError, BayeslsqWarning
from bayeslsq.limits import MAX_COPIED_CELLS
from bayeslsq.messages import format_option
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.solvers.factor import NotFiniteError

__all__ = ["DataOptions", "load_dataset"]


def load_dataset(
    first: Any, second: Any, options: DataOptions, *, keep: bool = False, reserved_columns: Sequence[str] = ()
) -> Dataset:
    """Read `(formula, data)` or `(X, y)`.

    With `keep`, the rows share no memory with the user's. Otherwise a large array X is not copied.
    A formula's `.` excludes `reserved_columns`.
    """
    file_options, request = check_options(options), parse_sandwich_options(options)
    missing, cov, intercept = options.get("missing", "raise"), options.get("cov"), options.get("intercept")
    weightings = {key: options.get(key) for key in ("weights", "frequencies") if options.get(key) is not None}
    if isinstance(second, str) and "~" in second and not (isinstance(first, str) and "~" in first):
        raise BayeslsqError(f"The formula comes before the data, as in ({second!r}, data).")
    series, time = (cov.group, cov.time) if isinstance(cov, Autoregression) else (None, None)
    if not isinstance(sigma_formula := options.get("sigma_formula"), str | None):
        raise BayeslsqError(f'sigma_formula must be a string, such as "x + g"; found {sigma_formula!r}.')
    if isinstance(first, str):
        if intercept is not None:
            raise BayeslsqError(
                t"{format_option('intercept', intercept)} does not apply to a formula, which has an "
                t"intercept unless it ends in '- 1'."
            )
        structure_options = StructureOptions(
            clusters=request.columns if request else (), series=series, time=time, sigma_formula=sigma_formula
        )

        def load_formula(absorbed_terms: tuple[str, ...]) -> Dataset:
            arguments = (weightings, missing, cov, file_options, reserved_columns, structure_options)
            dataset = load_formula_dataset(first, second, *arguments, absorbed_terms)
            return _add_sandwich(dataset, request, missing) if request else dataset

        return _load_and_absorb(load_formula)
    file_options.check_applicable("(X, y)")
    if (series, time) != (None, None):
        raise BayeslsqError(f"cov={cov} names columns, which requires a formula, as in ('y ~ .', data).")
    X, labels = split_cluster_columns(first, request) if request else (first, {})
    vectors = {"y": second, **weightings}

    def load_arrays() -> Dataset:
        arguments = (X, vectors, intercept is None or bool(intercept), missing, cov)
        data = from_dask(*arguments) if is_dask(X) else _from_memory(*arguments, keep)
        if labels and is_dask(X):
            data = add_dask_cluster_labels(data, X, vectors, labels, missing)
        elif labels:
            data = add_cluster_labels(data, labels, missing)
        if sigma_formula is not None:
            data = add_sigma_formula(data, sigma_formula)
        return _add_sandwich_options(data, request) if request else data

    return report_missing_values(load_arrays)


def _load_and_absorb(load_formula: Callable[[tuple[str, ...]], Dataset]) -> Dataset:
    """Absorb any effects. In `a * b | g`, a term such as `a` that they span gets no columns."""
    dataset = load_formula(())
    if not (design := dataset.design).structure.absorbed:
        return dataset
    try:
        return absorb_effects(dataset)
    except AbsorbedColumnsError as error:
        assert isinstance(design, FormulaDesign)
        if not (absorbed_terms := design.list_lower_order_terms(error.columns)):
            raise
    del dataset
    with warnings.catch_warnings(action="ignore", category=BayeslsqWarning):  # the first load emitted them
        dataset = load_formula(absorbed_terms)
    return absorb_effects(dataset)


def _add_sandwich(data: Dataset, request: SandwichRequest, missing: str) -> Dataset:
    """Return the dataset of a formula with the options and any vectors of labels in `request`."""
    if request.vectors:
        unlabeled, data = data, add_cluster_labels(data, request.vectors, missing)
        if data.reduction is not unlabeled.reduction:
            report_missing_values(lambda: data)
    return _add_sandwich_options(data, request)


def _add_sandwich_options(data: Dataset, request: SandwichRequest) -> Dataset:
    structure = data.design.structure
    if structure.group_terms or structure.sigma_columns:
        raise BayeslsqError(
            t"{request.options.option} cannot go with "
            t"{'group terms' if structure.group_terms else format_option('sigma_formula')}: one models the "
            t"errors' covariance, and the other estimates its effect without a model. Use one."
        )
    return replace(data, sandwich_options=request.options)


def _from_memory(
    X: Any, vectors: dict[str, Any], intercept: bool, missing: str, cov: Any, keep: bool
) -> Dataset:
    design, rows = from_arrays(X, vectors, intercept)
    shares_matrix = not keep and rows.X.size > MAX_COPIED_CELLS
    data = _validate_and_reduce(design, rows.copy(share_matrix=shares_matrix), missing, cov)
    if shares_matrix and (fitted_rows := data.get_rows("X")).X is rows.X:  # dropping rows makes a copy
        return replace(data, shared_matrix=SharedMatrix(fitted_rows, data.cov, data.reduction.factor))
    return data


def _validate_and_reduce(design: ArrayDesign, rows: Rows, missing: str, cov: Any) -> Dataset:
    uses_all_rows = rows.frequencies is None and (rows.weights is None or rows.weights.min(initial=1) > 0)
    if uses_all_rows and isinstance(cov, Autoregression | None):
        # The reduction detects NaN and infinity at no extra cost, which saves a pass over clean data.
        try:
            return build_in_memory_dataset(design, rows, cov)
        except NotFiniteError:
            pass
    return build_in_memory_dataset(
        design, validate_and_filter_rows(rows, design.columns, design.response, missing), cov
    )
