"""Build the `Estimate` of a model with group effects: by REML, by maximum likelihood, or as a mode."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from bayeslsq.data.formula.row_structure import RowStructure
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.fold_factors import SplitFactorizer
from bayeslsq.errors import BayeslsqError
from bayeslsq.indexing import list_block_slices
from bayeslsq.inference.chains import GroupDraws
from bayeslsq.inference.mode.mixed_model import (
    estimate_mixed_model,
    factorize_group_split,
    integrate_group_effects,
)
from bayeslsq.inference.mode.posterior_mode import Mode, NoModeError
from bayeslsq.problem.column_rank import compute_column_span, require_independent
from bayeslsq.problem.group_blocks import describe_unreduced_errors, require_group_fit_support
from bayeslsq.problem.problem import Problem
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.fit import build_estimate
from bayeslsq.results.groups.effect_draws import build_covariances, compute_covariance_roots
from bayeslsq.results.groups.group_fit import GroupFit
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.solvers.mixed.solution import MixedSolution
from bayeslsq.threads import select_blas_threads
from bayeslsq.types import Array

_INTERVAL_NOTE = "The intervals take that as known; those of Model(...).sample() do not."


def _estimate_variances(data: Dataset, is_restricted: bool) -> MixedSolution:
    require_group_fit_support(data)
    if require_independent(data, np.ones(len(data.names), dtype=bool)).fits_exactly:
        raise BayeslsqError(
            f"The columns fit {data.design.response!r} exactly, so the variances of the group effects cannot "
            "be estimated. Remove the group terms."
        )
    other_effect_count = sum(
        sorted(factor.effect_count for factor in data.design.structure.group_factors)[:-1]
    )
    with select_blas_threads(max(len(data.names), other_effect_count)):
        return estimate_mixed_model(data, is_restricted)


def fit_mixed_model(problem: Problem, is_maximum_likelihood: bool) -> Estimate:
    """Return `ols` of a flat-prior `problem` with group terms, or `mle` if `is_maximum_likelihood`."""
    data, factors = problem.data, problem.data.design.structure.group_factors
    solution = _estimate_variances(data, is_restricted=not is_maximum_likelihood)
    boundary_note = _describe_boundary(data.design.structure, solution)
    covariance_count = sum(size * (size + 1) // 2 for factor in factors for size in factor.block_sizes)
    parameter_count = problem.coefficient_count + covariance_count + 1
    return build_estimate(
        f"Mixed model ({'maximum likelihood' if is_maximum_likelihood else 'REML'})",
        problem,
        Mode(solution.coef, solution.sigma, np.nan),
        {} if is_maximum_likelihood else {"loglik": "restricted"},
        r2=None,
        loglik=-(solution.deviance + data.reduction.totals.log_det) / 2,
        covariance=SamplingCovariance(
            solution.covariance_root,
            solution.dof,
            sigma=solution.sigma,
            dof_sensitivities=solution.dof_sensitivities,
        ),
        df_resid=data.n - parameter_count,
        parameter_count=parameter_count,
        group_fit=GroupFit(
            data.design.structure,
            solution.sigma,
            solution.effects,
            boundary_note and f"{boundary_note} {_INTERVAL_NOTE}",
            solution,
        ),
    )


def _describe_boundary(structure: RowStructure, solution: MixedSolution) -> str:
    """Return a sentence that names each term with a singular covariance, or "" if there is none."""
    clauses = []
    for index, term in solution.deficient_terms:
        factor, root = structure.group_factors[index], solution.effects[index].root[term]
        label = f"({' + '.join(factor.columns[term])} | {factor.grouping})"
        if not root.any():
            clauses.append(f"{label} has no variance")
        else:
            clauses.append(
                f"the effects of {label} are "
                f"{'perfectly correlated' if len(root) == 2 else 'linearly dependent'}"
            )
    return f"Boundary fit: {', and '.join(clauses)}." * bool(clauses)


def fit_penalized_mixed_model(
    problem: Problem, name: str, fit_slopes: Callable[[Problem, SplitFactorizer], Estimate]
) -> Estimate:
    """Return `fit_slopes` of `problem` with its effects integrated out, at unpenalized REML covariances."""
    data = problem.data
    span = compute_column_span(data, np.ones(len(data.names), dtype=bool))
    if span.rank < len(data.names) or span.fits_exactly:
        raise BayeslsqError(
            f"{name} estimates the variances of group terms by REML without the penalty, which requires "
            f"independent columns that leave residuals; found rank {span.rank:,} for {len(data.names):,} "
            f"columns and {data.n:,.0f} rows. Use Model(..., prior=...).mode(), which learns them under the "
            "prior."
        )
    solution = _estimate_variances(data, is_restricted=True)
    roots, structure = [effects.root for effects in solution.effects], data.design.structure
    integrated = integrate_group_effects(data, roots)
    marginal = replace(problem, data=integrated.data, group_priors={}, group_blocks=())
    estimate = fit_slopes(marginal, partial(factorize_group_split, data, roots))
    effects = integrated.predict_effects(estimate.values)
    return replace(
        estimate,
        problem=problem,
        r2=None,
        remarks=dict.fromkeys(("group_sd", "group_corr"), "REML, unpenalized") | dict(estimate.remarks),
        group_fit=GroupFit(structure, solution.sigma, effects, _describe_boundary(structure, solution)),
    )


def require_group_mode_support(problem: Problem) -> None:
    """Raise `NoModeError` unless the group effects can be integrated out of the mode."""
    reason = (
        "SpikeSlab" if problem.selection_blocks else describe_unreduced_errors(problem.data, problem.noise)
    )
    if reason is None:
        return
    raise NoModeError(
        f"The mode is not available for group effects together with {reason}. Use the posterior mean or "
        "median of the draws."
    )


def _compute_median_roots(problem: Problem, groups: GroupDraws) -> list[Array]:
    """Return a root of each factor's covariance at the median standard deviations and correlations.

    For three or more columns that are nearly collinear, such as powers of a year, separate medians do not
    form a typical covariance. So those of such a term are taken on the prior's standardized columns.
    """
    roots = []
    for block, draws in zip(
        problem.group_blocks,
        build_covariances(problem.data.design.structure, groups.sd, groups.corr),
        strict=True,
    ):
        terms = list_block_slices(block.block_sizes)
        basis = block_diag(
            *(block.basis[t, t] if t.stop - t.start > 2 else np.eye(t.stop - t.start) for t in terms)
        )
        inverse = np.linalg.inv(basis)
        draws = inverse @ draws @ inverse.T
        sd = np.sqrt(draws.diagonal(axis1=1, axis2=2))
        correlations, scales = np.median(draws / sd[:, None] / sd[..., None], axis=0), np.median(sd, axis=0)
        roots.append(basis @ compute_covariance_roots(correlations * scales * scales[:, None]))
    return roots


def estimate_group_mode(
    title: str,
    problem: Problem,
    groups: GroupDraws,
    find_mode: Callable[[Problem], Mode],
    remarks: Mapping[str, str],
) -> Estimate:
    """Return the joint mode of the coefficients and the effects, given the median covariances of `groups`.

    sigma and every other scale of `problem` are fixed. The effects are normal, so maximizing over them gives
    the same function of the coefficients as integrating them out.
    """
    sigma = problem.sigma
    assert isinstance(sigma, float)
    integrated = integrate_group_effects(
        problem.data, [root / sigma for root in _compute_median_roots(problem, groups)]
    )
    marginal = replace(problem, data=integrated.data, group_priors={}, group_blocks=())
    mode = find_mode(marginal)
    estimate = build_estimate(
        title,
        marginal,
        mode,
        dict.fromkeys(("group_sd", "group_corr"), "posterior median") | dict(remarks),
        r2=None,
        group_fit=GroupFit(problem.data.design.structure, sigma, integrated.predict_effects(mode.coef)),
    )
    return replace(estimate, problem=problem)
