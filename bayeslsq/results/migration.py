"""Rebuild the problem that a tree in layout 1 was sampled from. The tree itself is never changed."""

from collections.abc import Mapping
from dataclasses import replace

import xarray as xr

from bayeslsq.data.formula.batch import evaluate_batch
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.formula.design_columns import build_layout
from bayeslsq.data.formula_loader import reduce_parts
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.in_memory_dataset import reduce_rows
from bayeslsq.data.reduction.stream import PartStream
from bayeslsq.noise.ar1 import AR1
from bayeslsq.priors.shrinkage import ShrinkagePrior
from bayeslsq.problem.problem import Problem, TermPriors
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.problem.saved_problem import SavedProblem


def match_saved_problem(problem: Problem, idata: xr.DataTree | None) -> Problem:
    """Return the problem that `idata` is from.

    In layout 1, a bare prior meant `standardize=True`, and no spline dropped its first column.
    """
    if isinstance(problem, SavedProblem):
        return problem
    if not (isinstance(idata, xr.DataTree) and idata.root.attrs.get("layout_version") == 1):
        return problem
    data, prior = restore_spline_columns(problem.data), problem.prior
    if isinstance(prior, ShrinkagePrior) and prior.is_invariant:
        prior = replace(prior, standardize=True)
    saved = resolve_problem(
        data, prior, problem.term_priors, problem.noise, problem.sigma, problem.group_priors
    )
    return replace(saved, prior=problem.prior)


def restore_named_columns(data: Dataset, term_priors: TermPriors | None) -> Dataset:
    """Return `data`, with every column of each spline if a key of `term_priors` names a dropped one."""
    if not isinstance(term_priors, Mapping):
        return data
    unknown_names = set(term_priors).difference(data.names, data.design.terms)
    if not any(isinstance(name, str) for name in unknown_names):
        return data
    restored = restore_spline_columns(data)
    return data if unknown_names.isdisjoint(restored.names) else restored


def restore_spline_columns(data: Dataset) -> Dataset:
    """Return `data` with every column of each spline. If any was dropped, the rows are encoded again."""
    design = data.design
    if not (isinstance(design, FormulaDesign) and design.formula.has_complete_spline):
        return data
    if data.absorbed or data.sandwich_options:  # these never had the dropped columns
        return data
    levels = {
        c.factor: c.levels for parts in design.layout.products.values() for p in parts for c in p if c.levels
    }
    layout = build_layout(design.formula, levels, data.reduction.totals.rows, reduce_splines=False)
    if layout.columns == design.columns:
        return data
    design = replace(design, layout=layout)
    if isinstance(data.source, PartStream):
        assert isinstance(data.cov, AR1 | None)
        return reduce_parts(design, data.source.parts, data.cov)
    assert data.raw_columns is not None
    batch = evaluate_batch(design.encoding_spec, data.raw_columns, design.states)
    return replace(reduce_rows(design, design.build_rows(batch), data.cov), raw_columns=data.raw_columns)
