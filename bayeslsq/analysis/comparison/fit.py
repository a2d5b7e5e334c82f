"""One prior's part of a comparison: its draws, its mode, and the check of that mode through PyMC."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.capabilities import ConvexPenalty
from bayeslsq.errors import BayeslsqError, ImproperPosteriorError, LimitError, format_names
from bayeslsq.inference import sampling
from bayeslsq.inference.chains import Draws
from bayeslsq.inference.convergence import MIN_ESS
from bayeslsq.inference.exact.gaussian_posterior import find_closed_form
from bayeslsq.inference.mode.posterior_mode import NoModeError
from bayeslsq.inference.settings import Settings
from bayeslsq.messages import to_message
from bayeslsq.model import Model
from bayeslsq.problem.describe import get_equivalent_estimator_name
from bayeslsq.problem.moment_orders import compute_moment_orders
from bayeslsq.problem.problem import Problem, build_flat_mask
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.pointwise import transpose_blockwise
from bayeslsq.results.prediction import make_exact_summarizer
from bayeslsq.results.selection import requires_search
from bayeslsq.results.tree import to_tree
from bayeslsq.threads import map_in_threads
from bayeslsq.types import Array, Mask

TOLERANCE = 1e-5  # posterior standard deviations between the classical estimate and PyMC's mode
VAGUE_SIGMA = 3.0  # the ratio of the ends of sigma's 95% interval
_CI_PROB, _INTERVAL_PROBABILITIES = 0.95, (0.025, 0.975)
_MAX_EXACT_COEFFICIENTS = 1_000  # the cost of the closed form is cubic


@dataclass(frozen=True)
class PriorFit:
    """The draws, a row per term, the figures for the summary, and what a reader must know of them."""

    idata: xr.DataTree
    terms: pd.DataFrame
    figures: dict[str, Any]
    notes: list[str]


def fit_prior(model: Model, settings: Settings, method: str, verify: bool) -> PriorFit:
    """Sample a model and find its mode, by a method that applies."""
    problem = model.problem
    draws = sampling.sample_posterior(problem, settings, method)
    idata = to_tree(problem, draws, settings, method)
    terms = summarize_coefficients(problem, draws.coef.reshape(-1, problem.coefficient_count))
    if problem.selection_blocks:
        terms["inclusion"] = terms["term"].map(model.compute_inclusion_probabilities(idata))
    figures = {
        "twin": get_equivalent_estimator_name(problem),
        **_summarize_parameters(problem, draws),
        "method": method,
    }
    figures |= {"ess": draws.diagnostics.ess.min(), "r_hat": draws.diagnostics.r_hat.max()}
    notes = [
        *_list_moment_notes(terms),
        *_list_sigma_notes(problem, figures),
        *_list_convergence_notes(problem, draws, method),
    ]

    try:
        mode = model.mode(idata)
    except (ImproperPosteriorError, LimitError, NoModeError) as error:
        return PriorFit(idata, terms, figures, [*notes, to_message(error)])
    terms["classical"] = mode.values
    figures["zeros"] = np.count_nonzero(mode.values[_select_sparse_columns(problem)] == 0)
    figures["alpha"] = np.nan if mode.alpha is None else mode.alpha
    if requires_search(problem):
        notes.append(
            "The search for the most probable subset is not exhaustive: it covers the subsets drawn."
        )
    if not mode.unique:
        notes.append("The mode is not unique: other coefficients are exactly as good.")
    if verify:
        try:
            terms["pymc_mode"] = model.mode(idata, method="pymc").values
            figures |= _compare_modes(problem, mode, terms)
        except BayeslsqError as error:
            notes.append(to_message(t"The mode is not verified. {error}"))
    return PriorFit(idata, terms, figures, notes)


def summarize_coefficients(problem: Problem, coef: Array) -> pd.DataFrame:
    """Return `term`, `mean`, `sd`, `lower` and `upper`: in closed form, or else of the draws `coef`.

    An undefined moment is NaN.
    """
    order, count = compute_moment_orders(problem), coef.shape[1]
    closed_form = find_closed_form(problem) if count <= _MAX_EXACT_COEFFICIENTS else None

    def summarize_block(start: int) -> Array:
        if closed_form:
            rows = np.eye(min(64, count - start), count, start)
            return make_exact_summarizer(*closed_form, _CI_PROB)(rows, np.zeros(len(rows)))
        values = transpose_blockwise(coef[:, start : start + 64])
        values.sort(axis=1)  # faster than the partitions of np.quantile
        ranks, fractions = np.divmod(np.array(_INTERVAL_PROBABILITIES) * (len(coef) - 1), 1)
        below, above = (values[:, np.minimum(ranks.astype(int) + step, len(coef) - 1)] for step in (0, 1))
        mean = values.mean(axis=1)
        values -= mean[:, None]
        sd = np.sqrt(np.vecdot(values, values) / (len(coef) - 1 or np.nan))
        return np.column_stack([mean, sd, below + fractions * (above - below)])

    mean, sd, lower, upper = np.vstack(map_in_threads(summarize_block, range(0, count, 64))).T
    moments = {"mean": np.where(order > 1, mean, np.nan), "sd": np.where(order > 2, sd, np.nan)}
    return pd.DataFrame({"term": problem.data.names, **moments, "lower": lower, "upper": upper})


def _summarize_parameters(problem: Problem, draws: Draws) -> dict[str, Any]:
    figures: dict[str, Any] = {
        problem.format_parameter(name): np.median(values) for name, values in draws.parameters.items()
    }
    for variable, (_, entries) in problem.derive_vectors(draws.parameters).items():
        figures |= {f"{variable}[{index}]": np.median(values) for index, values in enumerate(entries, 1)}
    figures["standardised"] = problem.main_block is not None and problem.main_block.standardize
    if not problem.learns_sigma:
        return figures | {"sigma": problem.sigma}
    if problem.data.robust:  # the spread of sigma only gives the coefficients the sandwich's t distribution
        return figures
    lower, upper = np.quantile(draws.parameters["sigma"], _INTERVAL_PROBABILITIES)
    return figures | {"sigma_lower": lower, "sigma_upper": upper}


def _select_sparse_columns(problem: Problem) -> Mask:
    """Return the columns whose mode can be exactly 0, by an absolute penalty or a bound."""
    blocks = [
        block
        for block in problem.blocks
        if isinstance(block, ConvexPenalty) and (block.penalty_factors[0] or 0 in (block.lower, block.upper))
    ]
    return ~build_flat_mask([*blocks, *problem.selection_blocks], problem.coefficient_count)


def _compare_modes(problem: Problem, mode: Estimate, terms: pd.DataFrame) -> dict[str, Any]:
    if not mode.unique:
        raise BayeslsqError("PyMC may rightly find another.")
    exact_mode, pymc_mode = mode.values, terms["pymc_mode"].to_numpy()
    # Where there is no standard deviation, that of a normal with the same interval stands in.
    sd = terms["sd"].fillna((terms["upper"] - terms["lower"]) / 3.92).to_numpy()
    differences = np.abs(exact_mode - pymc_mode)
    is_close = bool(
        (differences <= TOLERANCE * sd + 4 * np.spacing(np.abs(exact_mode))).all()
    )  # or equal but for rounding
    with np.errstate(divide="ignore", invalid="ignore"):
        gap = float((differences / sd).max())
    same_zeros = bool(((exact_mode == 0) == (pymc_mode == 0))[_select_sparse_columns(problem)].all())
    return {"pymc_gap": gap, "same_zeros": same_zeros, "verified": is_close and same_zeros}


def is_sigma_weakly_identified(problem: Problem, lower: float, upper: float) -> bool:
    """Whether the columns are so many, and sigma's 95% interval so wide, that the prior sets sigma."""
    is_wide = problem.coefficient_count > problem.data.n / 2
    return is_wide and bool(problem.blocks) and upper > VAGUE_SIGMA * lower


def _list_sigma_notes(problem: Problem, figures: dict[str, Any]) -> list[str]:
    if "sigma_lower" not in figures:
        return []
    if not is_sigma_weakly_identified(problem, figures["sigma_lower"], figures["sigma_upper"]):
        return []
    return [
        "With so many columns for so few rows, the data cannot tell signal from noise: sigma's posterior is "
        "wide and shaped by the prior. Trust predictions more than sigma or alpha, or give sigma= what you "
        "know."
    ]


def _list_moment_notes(terms: pd.DataFrame) -> list[str]:
    no_mean, no_sd = terms["mean"].isna(), terms["sd"].isna()
    return [
        f"The posterior of {format_names(terms['term'][which], max_count=4)} has tails too heavy for {what}. "
        "The intervals still hold."
        for what, which in (
            ("a mean or standard deviation", no_mean),
            ("a standard deviation", no_sd & ~no_mean),
        )
        if which.any()
    ]


def _list_convergence_notes(problem: Problem, draws: Draws, method: str) -> list[str]:
    if method == "exact":
        has_few_draws = draws.coef[..., 0].size < MIN_ESS
        return ["There are too few draws for accurate intervals. Ask for more draws."] * has_few_draws
    if not sampling.list_convergence_failures(problem, draws, method):
        return []
    return ["The chains have not converged, so means, intervals and LOO may be off. Ask for more draws."]
