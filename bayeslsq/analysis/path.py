"""The prior path: the posterior mode, mean and credible band as functions of the penalty `alpha`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from bayeslsq.analysis.path_result import PriorPath
from bayeslsq.analysis.penalty_grid import PenaltyGrid
from bayeslsq.analysis.reference_estimates import (
    describe_missing_estimate,
    fit_unpenalized,
    get_problem,
    require_penalties,
)
from bayeslsq.arguments import require_integer, require_positive, require_probability
from bayeslsq.errors import (
    BayeslsqError,
    ConvergenceWarning,
    ImproperPosteriorError,
    LimitError,
    emit_warning,
    format_names,
)
from bayeslsq.inference import sampling
from bayeslsq.inference.cross_validation import FOLD_COUNT, cross_validate
from bayeslsq.inference.exact.gaussian_posterior import find_closed_form
from bayeslsq.inference.mode.posterior_mode import find_mode
from bayeslsq.inference.settings import Settings, check_settings
from bayeslsq.limits import MAX_DRAW_CELLS, MAX_GROUP_CELLS, MAX_PATH_ALPHAS, check_cells
from bayeslsq.messages import format_option
from bayeslsq.model import Model
from bayeslsq.priors import Flat, Normal
from bayeslsq.priors.protocol import format_standardize
from bayeslsq.priors.scalar_priors import SigmaDensityPrior
from bayeslsq.problem.describe import get_penalty_name
from bayeslsq.problem.moment_orders import compute_moment_orders
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.propriety import require_bounded, require_proper
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.progress import show_status, track_progress
from bayeslsq.results.tree import fix_at_medians
from bayeslsq.types import Array, Seed, Standardize

_FAMILY_NAMES = {
    "ridge": "normal prior (ridge)",
    "lasso": "Laplace prior (lasso)",
    "elastic net": "elastic net",
}
_MAX_CLOSED_FORM_COLUMNS = 2000  # the closed form builds a square matrix of this size


def prior_path(
    model: Model,
    idata: xr.DataTree | None = None,
    *,
    alphas: int | Sequence[float] | Array = 30,
    ci_prob: float = 0.95,
    draws: int = 1000,
    random_seed: Seed = None,
    progressbar: bool | None = None,
) -> PriorPath:
    """Compute the ridge, lasso or elastic-net path of a model's prior, with the posterior mean and credible
    band.

    Parameters
    ----------
    model
        The model. Only the scale of its main prior varies. For a flat prior the ridge path is computed.
    idata
        The model's draws, for a learned tau or rho. By default it is sampled.
    alphas
        The penalties, as scikit-learn's alpha; or the size of a logarithmic grid over the whole range, to
        which the reference alphas are added.
    ci_prob
        The probability of the equal-tailed credible band.
    draws
        Draws in each of four chains, at each alpha where the posterior has no closed form.
    random_seed, progressbar
        As for `Model.sample`.

    Returns
    -------
    PriorPath
    """
    model_problem = get_problem(model, idata)
    require_penalties(model_problem, "prior_path")
    require_probability("ci_prob", ci_prob)
    settings = check_settings(draws, 4, None, None, random_seed, False)
    alpha_grid, column_count = _check_alphas(alphas), len(model_problem.data.names)
    alpha_count = alpha_grid if isinstance(alpha_grid, int) else len(alpha_grid)
    check_cells("The path's table", 6 * alpha_count * column_count, MAX_GROUP_CELLS, "Reduce alphas.")
    check_cells("The draws", settings.chains * settings.draws * column_count, MAX_DRAW_CELLS, "Reduce draws.")
    if idata is None and model_problem.has_hyperparameters:
        idata = model.sample(draws, random_seed=settings.seed, progressbar=progressbar)
    fixed_problem, notes = fix_at_medians(model_problem, idata), []
    problem = replace(fixed_problem, sigma=model_problem.sigma)
    if model_problem.data.learns_autocorrelation:
        notes.append(f"{fixed_problem.data.format_correlation('its posterior median')}.")
    block = model_problem.main_block
    if block and block.estimator_name:
        raise BayeslsqError(
            f"prior_path varies alpha, and {block.family} has none: its mode is {block.estimator_name}. "
            "Use Normal(), Laplace() or ElasticNet(...) as the main prior."
        )
    if block and not (block.lower <= block.center.min() and block.center.max() <= block.upper):
        raise BayeslsqError(
            f"The bounds [{block.lower:g}, {block.upper:g}] exclude the prior's center, to which the path "
            "shrinks the slopes. Widen them, or use Normal with a mu between them."
        )
    if isinstance(prior := model_problem.prior, Flat):
        standardize: Standardize = True if prior.has_bounds else "invariant"
        problem = resolve_problem(
            problem.data,
            Normal(tau=1.0, standardize=standardize, lower=prior.lower, upper=prior.upper),
            model_problem.term_priors,
            model_problem.noise,
            model_problem.sigma,
        )
        if problem.main_block:
            problem = replace(
                problem, blocks=(problem.main_block, *fixed_problem.blocks[block is not None :])
            )
        notes.append("A flat prior has no scale, so this is the path of a normal prior.")
    if problem.main_block is None:
        raise BayeslsqError(
            t"No slope is under the main prior, so it has no path. Add a slope, or remove one from "
            t"{format_option('term_priors')}."
        )
    if len(problem.blocks) > 1:
        labels = format_names(str(block.label) for block in problem.blocks[1:])
        notes.append(f"The priors of {labels} are fixed along the path.")
        if model_problem.has_hyperparameters and model_problem.learns_sigma:
            # The other blocks' penalties depend on sigma, so the path must fix it as `Model.mode` does.
            problem = replace(problem, sigma=fixed_problem.sigma)
            notes.append("The mode holds sigma at its posterior median. The band does not.")

    with show_status("Finding the range of alpha", progressbar):
        grid, (name, classical) = PenaltyGrid(problem), fit_unpenalized(problem)
        if classical is None:
            notes.append(describe_missing_estimate(name, problem))
        weights = _find_reference_weights(model_problem, fixed_problem, grid, notes)
        reference_alphas = {label: weight * grid.alpha_per_weight for label, weight in weights.items()}
        if isinstance(alpha_grid, int):
            alpha_range = grid.alpha_per_weight * np.array(grid.compute_weight_range(classical is not None))
            min_alpha = min([alpha_range[0], *(alpha / 3 for alpha in reference_alphas.values())])
            max_alpha = max([alpha_range[1], *(alpha * 3 for alpha in reference_alphas.values())])
            alpha_grid = np.union1d(
                np.geomspace(min_alpha, max_alpha, alpha_grid), list(reference_alphas.values())
            )
    table = _compute_path_table(grid, model_problem.sigma, alpha_grid, settings, ci_prob, progressbar, notes)

    data, first_slope = problem.data, int(problem.data.design.intercept)
    slopes = table["mode"].to_numpy().reshape(len(alpha_grid), -1)[:, first_slope:]
    order = np.argsort(-np.abs(slopes).mean(axis=0) * data.reduction.column_sd, kind="stable")
    family = "bounded " * grid.block.has_bounds + _FAMILY_NAMES[get_penalty_name(grid.block)]
    return PriorPath(
        f"Prior path of {data.design.response}: {family}{', Laplace noise' * grid.is_laplace_noise}",
        table,
        _describe_alpha(grid),
        reference_alphas,
        None if classical is None else classical.coef.rename(name),
        notes,
        ci_prob,
        [data.design.columns[j] for j in order],
        data.design.terms,
        pd.Series(data.reduction.column_sd, data.design.columns),
    )


def _check_alphas(alphas: Any) -> int | Array:
    if isinstance(alphas, str) or not np.iterable(alphas):
        return require_integer("alphas", alphas, 2, MAX_PATH_ALPHAS)
    alphas = list(islice(alphas, MAX_PATH_ALPHAS + 1))
    if len(alphas) > MAX_PATH_ALPHAS:
        raise LimitError(f"alphas has more than the limit of {MAX_PATH_ALPHAS:,} values. Pass fewer.")
    return np.unique([require_positive("Each of alphas", alpha) for alpha in alphas or [None]])


def _describe_alpha(grid: PenaltyGrid) -> str:
    penalty_name = get_penalty_name(grid.block)
    estimator_name = "QuantileRegressor" if grid.is_laplace_noise else penalty_name.title().replace(" ", "")
    definition = (
        f"as in scikit-learn's {estimator_name}" if grid.has_alpha else "in Σ|residual| + alpha Σ slope²"
    )
    if grid.is_laplace_noise and penalty_name == "elastic net":
        definition = "in mean |residual| / 2 + alpha × the elastic-net penalty"
    standardize = grid.block.standardize
    return f"alpha {definition}" + (f", on {format_standardize(standardize)} columns" if standardize else "")


def _find_reference_weights(
    model_problem: Problem, fixed_problem: Problem, grid: PenaltyGrid, notes: list[str]
) -> dict[str, float]:
    """Return the penalty weights of the model's mode and of cross-validation, or note why one is missing."""
    weights, problem = {}, grid.problem
    if model_problem.main_block is not None and not isinstance(model_problem.prior, Flat):
        try:
            require_bounded(fixed_problem)
            label = "learned" if model_problem.main_block.learns_tau else "this model"
            weights[label] = find_mode(fixed_problem).weight
        except ImproperPosteriorError:
            notes.append("The model's alpha is not marked: its posterior has no mode.")
    reasons = {
        "it requires normal noise": grid.is_laplace_noise,
        "ridge and the lasso do not support mu, term_priors that are not flat, or several scales": (
            len(problem.blocks) > 1 or grid.block.center.any()
        ),
        "ridge and the lasso do not support bounds": problem.has_bounds,
        f"it needs {FOLD_COUNT} rows": problem.data.n < FOLD_COUNT,
    }
    reason = next((reason for reason, applies in reasons.items() if applies), None)
    if reason is None:
        try:
            weights["cross-validated"] = cross_validate(problem)
        except BayeslsqError as error:
            notes.append(f"Cross-validation is not marked. {error}")
    else:
        notes.append(f"Cross-validation is not marked: {reason}.")
    return weights


def _compute_path_table(
    grid: PenaltyGrid,
    sigma: float | SigmaDensityPrior,
    alphas: Array,
    settings: Settings,
    ci_prob: float,
    progressbar: bool | None,
    notes: list[str],
) -> pd.DataFrame:
    """Build `PriorPath.table`. Every alpha uses the same seed, which keeps the band smooth."""
    results, unconverged = [], []
    with track_progress("Prior path", len(alphas), progressbar) as advance:
        for alpha in alphas[::-1]:
            problem, mode = grid.solve_at_weight(alpha / grid.alpha_per_weight)
            problem = replace(problem, sigma=sigma)
            require_proper(problem)
            band, converged = _compute_band(problem, settings, ci_prob)
            results.append(np.column_stack([mode, band]))
            unconverged += [] if converged else [alpha]
            advance(1)
    if unconverged:
        notes.append(
            f"The chains have not converged at {len(unconverged)} alpha(s), from alpha = "
            f"{min(unconverged):.3g} to {max(unconverged):.3g}, so the band is inaccurate there. "
            f"Try draws={4 * settings.draws}."
        )
        emit_warning(notes[-1], ConvergenceWarning)
    names = grid.problem.data.names
    index = pd.MultiIndex.from_product([alphas, names], names=["alpha", "term"])
    return pd.DataFrame(np.vstack(results[::-1]), index, ["mode", "mean", "lower", "upper"]).reset_index()


def _compute_band(problem: Problem, settings: Settings, ci_prob: float) -> tuple[Array, bool]:
    """Return each coefficient's posterior mean and equal-tailed interval, and a convergence flag."""
    converged = True
    k, probabilities = problem.coefficient_count, np.array([1 - ci_prob, 1 + ci_prob]) / 2
    if k <= _MAX_CLOSED_FORM_COLUMNS and (exact := find_closed_form(problem)):
        normal, student = exact
        mean, variance = normal.compute_row_moments(np.eye(k), student.ratio, is_in_row_space=False)
        band = mean + student.sigma * np.sqrt(variance) * np.append(0, stdtrit(student.dof, probabilities))
    else:
        draws = sampling.run_sampler(problem, settings, method := sampling.choose_method(problem, "auto"))
        coef = draws.coef.reshape(-1, k)
        converged = not sampling.list_convergence_failures(problem, draws, method)
        band = np.column_stack([coef.mean(axis=0), *np.quantile(coef, probabilities, axis=0)])
    if compute_moment_orders(problem).min() <= 1:
        band[:, 0] = np.nan
    return band, converged
