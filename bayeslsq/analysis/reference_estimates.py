"""Inputs that the analysis plots share: the problem, the selected terms and the unpenalized estimate."""

import math
from collections.abc import Iterable, Mapping, Sequence

import xarray as xr

from bayeslsq.arguments import require_choice
from bayeslsq.capabilities import ConvexPenalty, PowerLoss
from bayeslsq.data.reduction.dataset import require_no_groups
from bayeslsq.errors import BayeslsqError, ImproperPosteriorError, LimitError, format_names
from bayeslsq.model import Model
from bayeslsq.problem.describe import get_least_squares_name
from bayeslsq.problem.problem import Problem
from bayeslsq.results.classical_fits import fit_lad, fit_least_squares
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.migration import match_saved_problem


def get_problem(model: Model, idata: xr.DataTree | None) -> Problem:
    """Return the problem that `idata` is from, or raise if `model` is not a `Model`."""
    if not isinstance(model, Model):
        raise BayeslsqError(
            f"model must be a Model, as in Model(formula, data); found {type(model).__name__}."
        )
    return match_saved_problem(model.problem, idata)


def require_penalties(problem: Problem, function_name: str) -> None:
    """Raise unless the noise is a `PowerLoss` and every prior a `ConvexPenalty`, as the mode requires."""
    require_no_groups(
        problem.data, function_name, "Their variances would change with alpha; compare priors instead."
    )
    if reason := problem.find_missing_capability(ConvexPenalty, PowerLoss):
        raise BayeslsqError(
            f"{function_name} needs the posterior mode, but {reason}, which has no squared or absolute "
            "penalty. Use flat, normal or Laplace priors, and normal or Laplace noise."
        )


def select_terms(
    terms: Iterable[str],
    column_names: Sequence[str],
    columns_by_term: Mapping[str, Sequence[str]],
    max_count: float = math.inf,
) -> list[str]:
    """Expand `terms`, one name or several, to distinct column names. A factor expands to all its columns."""
    names = [terms] if isinstance(terms, str) else terms
    selected_columns = list(
        dict.fromkeys(column for name in names for column in columns_by_term.get(name, [name]))
    )
    if not selected_columns:
        raise BayeslsqError(f"terms is empty. Choose from {format_names(column_names)}.")
    if len(selected_columns) > max_count:
        raise LimitError(
            f"terms selects {len(selected_columns):,} columns; the limit is {max_count}. Select fewer."
        )
    choices = dict.fromkeys(column_names)
    for term in selected_columns:
        require_choice("terms", term, choices)
    return selected_columns


def fit_unpenalized(problem: Problem) -> tuple[str, Estimate | None]:
    """Return the name of the unpenalized estimator, and its estimate or None if the design is singular."""
    assert isinstance(problem.noise, PowerLoss)
    is_laplace_noise = problem.noise.degree == 1
    name = "LAD" if is_laplace_noise else get_least_squares_name(problem.data)
    try:
        return name, fit_lad(problem.data) if is_laplace_noise else fit_least_squares(problem.data)
    except ImproperPosteriorError:
        return name, None


def describe_missing_estimate(name: str, problem: Problem) -> str:
    """Explain why `fit_unpenalized` returned no estimate."""
    is_wide = problem.coefficient_count > problem.data.reduction.totals.rows
    cause = "there are more coefficients than rows" if is_wide else "the columns are linearly dependent"
    return f"{name} is not marked: {cause}, so it has no unique solution."
