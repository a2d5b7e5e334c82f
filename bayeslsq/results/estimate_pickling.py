"""The state that a pickled `Estimate` holds. It has no training rows, fitted values or residuals."""

from dataclasses import fields, replace
from typing import Any

from bayeslsq.data.arrays import ArrayDesign
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.formula.protocol import Design
from bayeslsq.data.formula.row_structure import RowStructure
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.unsaved import UNSAVED, SavedReduction, UnsavedRows
from bayeslsq.noise.known_covariance import KnownCovariance
from bayeslsq.problem.describe import is_weighted
from bayeslsq.problem.problem import Problem
from bayeslsq.results.groups.prediction_error import iter_difference_solutions
from bayeslsq.results.sampling_covariance import SamplingCovariance


def remove_training_rows(state: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an `Estimate`, with `UNSAVED` for whatever depends on single rows."""
    problem, covariance, group_fit = state["problem"], state["covariance"], state["group_fit"]
    if covariance is not None:  # a subclass may hold the rows, to compute its root on first use
        covariance = SamplingCovariance(*(getattr(covariance, f.name) for f in fields(SamplingCovariance)))
    if group_fit and group_fit.solution and len(group_fit.effects) == 1:
        solutions = tuple(iter_difference_solutions(problem.data, group_fit))
        group_fit = replace(group_fit, shifted_solutions=solutions)
    problem = Problem(
        data=_strip_dataset(problem.data),
        basis=UNSAVED,
        blocks=UNSAVED,
        noise=problem.noise,
        sigma=problem.sigma,
        prior=problem.prior,
        term_priors=problem.term_priors,
    )
    return state | {"problem": problem, "covariance": covariance, "group_fit": group_fit}


def _strip_dataset(data: Dataset) -> Dataset:
    """Copy only the fields named here, so that a new one cannot put rows in a pickle."""
    reduction = SavedReduction(
        UNSAVED, data.reduction.totals, UNSAVED, saved_constant_values=data.reduction.constant_values
    )
    return Dataset(
        _strip_design(data.design),
        UnsavedRows(is_weighted(data), None),
        KnownCovariance(UNSAVED) if isinstance(data.cov, KnownCovariance) else data.cov,
        reduction,
        absorbed=data.absorbed,
        sandwich_options=data.sandwich_options,
        robust=data.robust and replace(data.robust, row_reduction=reduction),
        series_ends=None if data.series_ends is None else UNSAVED,
    )


def _strip_design(design: Design) -> Design:
    """Remove the labels of clusters and series, which only fitting and forecasts use."""
    if isinstance(design, FormulaDesign) and (encoding := design.auxiliary_encoding):
        structure = _strip_structure(encoding.structure)
        return replace(design, auxiliary_encoding=replace(encoding, structure=structure))
    if isinstance(design, ArrayDesign):
        return replace(design, structure=_strip_structure(design.structure))
    return design


def _strip_structure(structure: RowStructure) -> RowStructure:
    groupings = [*(term.grouping for term in structure.group_terms), *structure.absorbed]
    return replace(structure, levels={name: structure.levels[name] for name in groupings})
