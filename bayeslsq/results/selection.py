"""What a spike-and-slab posterior says of the terms: inclusion probabilities, top subsets and the mode."""

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.arguments import require_integer
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.mode.posterior_mode import find_mode
from bayeslsq.inference.selection import enumeration
from bayeslsq.inference.selection.best_subset import count_subsets, find_conditional_mode, select_best_visited
from bayeslsq.problem.problem import Problem
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.fit import build_estimate
from bayeslsq.results.tree import SAMPLE_DIMS, SELECTION_GROUP, check_tree, fix_at_medians, to_full_tree
from bayeslsq.types import Indices, Mask


def requires_search(problem: Problem) -> bool:
    """Return whether the problem has a spike-and-slab prior whose subsets cannot be enumerated."""
    return bool(problem.selection_blocks) and enumeration.get_unsupported_reason(problem) is not None


def _check_selection_tree(problem: Problem, idata: xr.DataTree) -> xr.DataTree:
    if not (problem.column_selection_terms >= 0).any():
        raise BayeslsqError(
            "No term has a SpikeSlab prior, so every term is included. "
            "Pass prior=SpikeSlab(), with a formula that has slopes."
        )
    if "included" not in check_tree(problem, idata):
        raise BayeslsqError("idata lacks 'included'. Pass draws from this model.")
    return to_full_tree(idata)


def _is_enumerated(problem: Problem, idata: xr.DataTree) -> bool:
    return idata.attrs.get("method") == "exact" and not requires_search(problem)


def _get_first_columns(problem: Problem) -> Indices:
    """Return the index among the design's columns of the first column of each selectable term."""
    terms, columns = np.unique(problem.column_selection_terms, return_index=True)
    return columns[terms >= 0]


def read_subsets(problem: Problem, idata: xr.DataTree) -> Mask:
    """Return the included terms, with one row per draw and the chains concatenated."""
    included = idata["posterior"]["included"].transpose(*SAMPLE_DIMS, "term").values
    return (
        included[..., _get_first_columns(problem)].reshape(-1, problem.column_selection_terms.max() + 1) != 0
    )


def compute_inclusion_probabilities(problem: Problem, idata: xr.DataTree) -> pd.Series:
    """Return each column's posterior probability of inclusion, over the chains that `idata` has."""
    idata = _check_selection_tree(problem, idata)
    if SELECTION_GROUP in idata.children:
        values = idata[SELECTION_GROUP]["inclusion_probability"].mean("chain").values
    else:
        values = idata["posterior"]["included"].mean(SAMPLE_DIMS).values
    return pd.Series(values, pd.Index(problem.data.design.columns, name="term"), name="inclusion")


def list_top_subsets(problem: Problem, idata: xr.DataTree, count: int) -> pd.DataFrame:
    """Return the `count` most probable subsets: exactly if they were enumerated, else by their frequency."""
    idata = _check_selection_tree(problem, idata)
    count = require_integer("count", count, 1)
    if _is_enumerated(problem, idata):
        posterior = enumeration.enumerate_subsets(problem, count)
        subsets, probabilities = posterior.top_subsets, posterior.top_probabilities
    else:
        subsets, probabilities = count_subsets(read_subsets(problem, idata))
    design = problem.data.design
    term_names = {column: term for term, columns in design.terms.items() for column in columns}
    names = np.array(
        [term_names.get(design.columns[j], design.columns[j]) for j in _get_first_columns(problem)]
    )
    terms = [tuple(names[subset].tolist()) for subset in subsets[:count]]
    return pd.DataFrame(
        {"terms": terms, "size": list(map(len, terms)), "probability": probabilities[:count]},
        pd.RangeIndex(1, len(terms) + 1, name="rank"),
    )


def estimate_best_subset(
    problem: Problem, idata: xr.DataTree | None, method: str, remarks: dict[str, str]
) -> Estimate:
    """Return the most probable subset with its conditional mode.

    `idata` is required unless it is enumerable.
    """
    if not requires_search(problem):
        subset, search = enumeration.enumerate_subsets(problem).top_subsets[0], "exhaustive search"
    else:
        assert idata is not None
        idata = _check_selection_tree(problem, idata)
        subset, search = select_best_visited(problem, read_subsets(problem, idata)), "search not exhaustive"
    problem = fix_at_medians(problem, idata)
    if method == "pymc":
        from bayeslsq.inference.pymc.optimizer import find_mode_by_pymc

        mode, search = find_conditional_mode(problem, subset, find_mode_by_pymc), f"{search}, by PyMC"
    else:
        mode = find_conditional_mode(problem, subset, find_mode)
    return build_estimate(f"Posterior mode (most probable subset, {search})", problem, mode, remarks)
