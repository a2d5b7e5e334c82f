"""Select a sampling method from the problem's capabilities, run it, and check convergence."""

from collections.abc import Callable

import numpy as np

from bayeslsq.arguments import require_choice
from bayeslsq.capabilities import ConvexPenalty, Gaussian, PowerLoss, ScaleMixture, StudentLoss
from bayeslsq.data.formula.group_labels import list_correlation_labels, list_effect_labels, list_sd_labels
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.errors import BayeslsqError, ConvergenceWarning, LimitError, emit_warning
from bayeslsq.inference.chains import Draws
from bayeslsq.inference.convergence import MAX_R_HAT, MIN_ESS
from bayeslsq.inference.exact.ar1_sampler import is_conjugate_given_rho, sample_exact_ar1
from bayeslsq.inference.exact.gaussian_posterior import get_unsupported_reason
from bayeslsq.inference.exact.sampler import sample_exact
from bayeslsq.inference.selection import enumeration
from bayeslsq.inference.selection.exact_sampler import sample_enumerated
from bayeslsq.inference.settings import Settings
from bayeslsq.limits import MAX_DRAW_CELLS, MAX_WIDE_GRAM_COLUMNS, check_cells
from bayeslsq.messages import format_option, to_message
from bayeslsq.noise.autoregression import MAX_ARCTANH_RHO
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import RowNoise
from bayeslsq.types import Array

_MAX_BOUNDARY_FRACTION = 0.05


def choose_method(problem: Problem, method: str) -> str:
    """Return `method` if it applies, or for "auto" the first method that does."""
    require_choice("method", method, ("auto", *_REQUIREMENTS))
    reason = None if method == "auto" else _REQUIREMENTS[method](problem)
    if method != "auto" and reason is None:
        return method
    best = next(name for name, check in _REQUIREMENTS.items() if check(problem) is None)
    if reason:
        raise BayeslsqError(
            t'{format_option("method", method)} does not apply: {reason}. Use "{best}" or "auto".'
        )
    return best


def _check_exact_requirements(problem: Problem) -> str | None:
    if problem.group_blocks:
        return get_unsupported_reason(problem)
    if problem.selection_blocks:
        return enumeration.get_unsupported_reason(problem)
    return None if is_conjugate_given_rho(problem) else get_unsupported_reason(problem)


def _check_gibbs_requirements(problem: Problem) -> str | None:
    if problem.selection_blocks:
        return None
    if problem.group_blocks:
        return _check_group_requirements(problem)
    if isinstance(problem.noise, RowNoise):
        if reason := problem.find_missing_capability(ScaleMixture, RowNoise):
            return f"{reason}, which has no compiled kernel for {problem.noise.title} noise"
        is_too_wide = problem.basis.latent_count > max(problem.data.n, MAX_WIDE_GRAM_COLUMNS)
        return f"the columns outnumber the rows and {MAX_WIDE_GRAM_COLUMNS}" if is_too_wide else None
    for noise_capability in (ScaleMixture, PowerLoss):
        if reason := problem.find_missing_capability(ScaleMixture | ConvexPenalty, noise_capability):
            return f"{reason}, which has no compiled kernel"
    if problem.data.learns_autocorrelation:
        name = problem.data.correlation_name
        if reason := problem.find_missing_capability(ScaleMixture, ScaleMixture):
            return f"{name} is learned and {reason}, which has no compiled kernel for that"
        reason = f"{name} is learned, and the columns are too many or nearly dependent"
        return None if _is_well_conditioned(problem) else reason
    if isinstance(problem.noise, Gaussian) and not problem.blocks:
        return "flat priors under normal noise leave it nothing to do"
    return None


def _check_group_requirements(problem: Problem) -> str | None:
    if problem.data.cov is not None:
        return "the errors are correlated, which has no compiled kernel with group effects"
    noise_capability = StudentLoss if isinstance(problem.noise, StudentLoss) else PowerLoss
    if reason := problem.find_missing_capability(ScaleMixture, noise_capability):
        return f"{reason}, which has no compiled kernel with group effects"
    return None


# In order of preference. Each function returns why its method does not apply, or None.
_REQUIREMENTS: dict[str, Callable[[Problem], str | None]] = {
    "exact": _check_exact_requirements,
    "gibbs": _check_gibbs_requirements,
    "nuts": lambda problem: "SpikeSlab has discrete indicators" if problem.selection_blocks else None,
}


def _is_well_conditioned(problem: Problem) -> bool:
    """Return whether the cross-products keep half their digits, centred if a flat intercept allows it."""
    first = int(problem.has_flat_intercept)
    A = problem.data.system[0][first:, first:]
    if len(A) <= A.shape[1] or not (norms := np.linalg.norm(A, axis=0)).all():
        return False
    return not A.size or bool(np.linalg.cond(A / norms) < 1e4)


@limit_blas_threads
def run_sampler(problem: Problem, settings: Settings, method: str) -> Draws:
    """Return draws by a method that applies, without checking convergence."""
    k = problem.coefficient_count
    description = f"{settings.chains} chain(s) of {settings.draws:,} draws of {k:,} coefficients"
    if effect_count := sum(factor.effect_count for factor in problem.data.design.structure.group_factors):
        description += f" and {effect_count:,} group effects"
    latent_count = 0 if problem.basis.is_identity else problem.basis.latent_count
    cell_count = settings.chains * settings.draws * (k + latent_count + effect_count + 2)
    check_cells(description, cell_count, MAX_DRAW_CELLS, "Ask for fewer draws or chains.")
    draws = _dispatch_method(problem, settings, method)
    for name in problem.data.cov.parameter_priors if problem.data.cov else ():
        _check_autocorrelation_boundary(problem.format_parameter(name), draws.parameters[name])
    return draws


def _check_autocorrelation_boundary(name: str, rho: Array) -> None:
    """The samplers truncate at `MAX_ARCTANH_RHO`.

    Many draws near it mean that the posterior extends beyond.
    """
    near_boundary = rho[np.abs(rho) > np.tanh(MAX_ARCTANH_RHO - 1)]
    if (fraction := near_boundary.size / rho.size) > _MAX_BOUNDARY_FRACTION:
        raise LimitError(
            f"{fraction:.0%} of the draws of {name} are within 1e-10 of {np.sign(near_boundary[0]):.0f} "
            f"(limit: {_MAX_BOUNDARY_FRACTION:.0%}), where too few digits are left to sample it. Add a trend "
            "or a seasonal term, difference the data, or check that a known sigma is not far too large, nor "
            "tau far too small."
        )


def _dispatch_method(problem: Problem, settings: Settings, method: str) -> Draws:
    if problem.group_blocks and method == "gibbs":
        from bayeslsq.inference.groups.driver import sample_grouped

        return sample_grouped(problem, settings)
    if problem.selection_blocks:
        if method == "exact":
            return sample_enumerated(problem, settings)
        from bayeslsq.inference.selection.driver import sample_collapsed

        return sample_collapsed(problem, settings)
    if method == "exact":
        return (sample_exact_ar1 if problem.data.learns_autocorrelation else sample_exact)(problem, settings)
    if method == "gibbs":
        from bayeslsq.inference.gibbs.driver import sample_gibbs

        return sample_gibbs(problem, settings)
    from bayeslsq.inference.pymc.nuts import sample_nuts

    return sample_nuts(problem, settings)


def list_convergence_failures(problem: Problem, draws: Draws, method: str) -> list[str]:
    """Return a clause for each failed convergence check. Independent draws have none."""
    if method == "exact":
        return []
    names = [*problem.data.names, *map(problem.format_parameter, draws.parameters)]
    if draws.groups is not None:
        structure = problem.data.design.structure
        names += [f"group_sd[{label}]" for label in list_sd_labels(structure)]
        names += [f"group_corr[{label}]" for label in list_correlation_labels(structure)]
        effect_labels = list_effect_labels(structure) if draws.monitored_effects else []
        names += [f"group_effect[{effect_labels[index]}]" for index in draws.monitored_effects]
    r_hat, ess, failures = draws.diagnostics.r_hat, draws.diagnostics.ess, []
    if not r_hat.max() <= MAX_R_HAT:
        failures.append(f"R-hat of {names[r_hat.argmax()]!r} is {r_hat.max():.3f} (limit: {MAX_R_HAT})")
    if not ess.min() >= MIN_ESS:
        failures.append(f"{names[ess.argmin()]!r} has {ess.min():.0f} effective draws (minimum: {MIN_ESS})")
    if divergence_count := int(np.sum(draws.sample_stats.get("diverging", 0))):
        failures.append(f"{divergence_count} transition(s) diverged")
    return failures


def sample_posterior(problem: Problem, settings: Settings, method: str) -> Draws:
    """Call `run_sampler`, and warn if the chains have not converged."""
    draws = run_sampler(problem, settings, method)
    if failures := list_convergence_failures(problem, draws, method):
        remedy = to_message(t"Try {format_option('draws', max(4 * settings.draws, 1000))}")
        if method != choose_method(problem, "auto"):
            remedy = to_message(t"{remedy}, or {format_option('method', 'auto')}")
        if draws.diagnostics.r_hat.max() > 1.3 and settings.draws >= 100:
            remedy = to_message(
                t"They may be in separate modes, as when the prior conflicts with the data: look at "
                t"az.plot_trace_dist. {remedy}, or a weaker prior"
            )
        emit_warning(t"The chains have not converged: {'; '.join(failures)}. {remedy}.", ConvergenceWarning)
    return draws
