"""Refuse data on which a scale collapses to zero under Student-t noise or `sigma_formula`.

If a fit passes through s of n rows, the Student-t likelihood follows sigma**((n - s) nu - s) as sigma goes to
zero (Fernández and Steel 1999). Integrating out k coefficients multiplies that by sigma**k.
"""

import math

from bayeslsq.capabilities import StudentLoss
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.errors import ImproperPosteriorError
from bayeslsq.kernels.noise.nu_prior import MIN_NU
from bayeslsq.messages import Message, format_call, format_option, to_message
from bayeslsq.noise.varying_scale import VaryingScale, get_base_noise
from bayeslsq.priors import ScalePrior
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import get_row_form
from bayeslsq.solvers.robust_starts import RobustSearch

COLLAPSED_SCALE = to_message(
    t"the columns fit some rows exactly, and {format_option('sigma_formula')} can give those rows a scale of "
    t"zero. Look for a level with one row or with equal values of y, and merge it or remove its term"
)


@limit_blas_threads
def require_proper_rows(problem: Problem) -> None:
    """Raise `ImproperPosteriorError` if a scale can collapse on a part of the rows."""
    if isinstance(noise := get_base_noise(problem.noise), StudentLoss):
        _require_few_exact_rows(problem, MIN_NU if noise.nu is None else noise.nu)
    if isinstance(problem.noise, VaryingScale) and not get_row_form(problem).scale_pilot.is_converged:
        raise ImproperPosteriorError(t"The scales cannot be estimated: {COLLAPSED_SCALE}.")


def _count_exact_rows(search: RobustSearch, nu: float, excess: float) -> int:
    """Return the size s of a set of rows that one fit passes through, if s >= (n - s) nu + excess, else 0."""
    row_count, rank = search.basis.shape
    count = math.ceil((row_count * nu + excess) / (1 + nu) - 1e-9)
    if count <= rank:
        return rank
    return search.count_exact_rows(count) if count <= row_count else 0


def _require_few_exact_rows(problem: Problem, nu: float) -> None:
    if isinstance(problem.sigma, float) or (density := problem.sigma.density).inverse:
        return
    row_form = get_row_form(problem)

    def count_rows(search: RobustSearch, cost: float = 0.0) -> int:
        return _count_exact_rows(search, nu, search.basis.shape[1] + density.power + 1 + cost)

    if row_form.pilot_columns.all() and not count_rows(row_form.get_search(row_form.pilot_columns)):
        return
    is_narrow = 2 * row_form.noise_free_columns.sum() <= problem.data.n
    count = count_rows(
        row_form.get_search(row_form.noise_free_columns if is_narrow else row_form.pilot_columns)
    )
    # A heavy-tailed tau or local scale can grow as 1 / sigma, at a cost of about one power of sigma.
    is_heavy_tailed = any(
        block.tail_index < math.inf
        or (isinstance(block.tau, ScalePrior) and block.tau.density.power_at_infinity > -math.inf)
        for block in problem.blocks
    )
    if not count and is_heavy_tailed:
        count = count_rows(row_form.get_search(row_form.pilot_columns), cost=1.0)
    if count:
        raise ImproperPosteriorError(
            t"The posterior is improper: {_describe_collapse(problem, count, nu)} Or give "
            t"{format_option('sigma')} a known value or an InverseGamma prior."
        )


def require_bounded_likelihood(problem: Problem, search: RobustSearch, nu: float, excess: float) -> None:
    """Refuse a density that is unbounded, where its priors contribute the factor sigma**excess."""
    if count := _count_exact_rows(search, nu, excess + 1e-6):
        raise ImproperPosteriorError(t"The density has no maximum: {_describe_collapse(problem, count, nu)}")


def _describe_collapse(problem: Problem, count: int, nu: float) -> Message:
    fix = "Use normal noise"
    if count < (total := problem.data.n):
        larger = math.ceil(2 * max(count / (total - count), nu))
        fix = to_message(t"Use a larger nu, as in {format_call('StudentT', f'nu={larger}')}, or normal noise")
    return to_message(
        t"one fit passes exactly through {count:,} of the {total:,.0f} rows, as happens with tied values of "
        t"{problem.data.design.response!r} or with many columns, so at nu={nu:g} sigma collapses to zero. "
        t"{fix}."
    )
