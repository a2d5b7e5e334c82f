"""Draws from the prior, and its log density at the posterior's draws.

An improper prior has no draws, so what depends on one is drawn conditionally: sigma has its posterior draws,
and flat coefficients their least squares values given the others. The
conditions then also remove Cauchy tails, which would make the posterior invisible in a plot of both.
"""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.chains import GroupDraws
from bayeslsq.noise.varying_scale import VaryingScale
from bayeslsq.priors import PriorBlock
from bayeslsq.priors.protocol import TYPICAL_SIGMA
from bayeslsq.priors.scalar_priors import ProperPrior, ScalePrior
from bayeslsq.problem.problem import Problem, build_flat_mask
from bayeslsq.results.group_prior_draws import compute_group_log_priors, sample_group_prior
from bayeslsq.results.tree import (
    LATENT_GROUP,
    Posterior,
    build_latent_variable,
    build_variables,
    read_latent,
)
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.types import Array, Mask

_RETAINED_MASS = 0.98  # of a prior with Cauchy tails, whose extreme draws would set a plot's axes


@dataclass(frozen=True)
class PriorSample:
    """Draws of the variables with proper priors."""

    group: xr.Dataset
    draws: Posterior | None  # of every variable, or None if the prior implies no distribution for y


def sample_prior(problem: Problem, posterior: Posterior, rng: np.random.Generator) -> PriorSample:
    """Return one draw from the prior for each draw of `posterior`."""
    is_flat, problem = problem.is_flat, _drop_selection_blocks(problem, "prior")
    count, basis = len(posterior.sigma), problem.basis
    sampled = {name: prior.sample_values(rng, count) for name, prior in _get_proper_priors(problem).items()}
    if isinstance(problem.noise, VaryingScale):
        sampled |= problem.noise.sample_prior(rng, count)
    parameters = posterior.parameters | sampled
    is_sigma_improper = problem.learns_sigma and "sigma" not in sampled
    if is_sigma_improper and isinstance(noise := problem.noise, VaryingScale):
        parameters["sigma"] = parameters[TYPICAL_SIGMA] / noise.compute_scale_factors(
            noise.center, parameters
        )
    parameters = problem.noise.add_derived_parameters(parameters)
    blocks = [block for block in problem.blocks if block.is_proper]
    latent, conditions = np.zeros((count, basis.latent_count)), {}
    for block in blocks:
        is_conditional = is_sigma_improper and bool(block.sigma_power)
        if is_conditional:
            conditions["sigma"] = "sigma has its posterior draws"
        if is_conditional and _has_heavy_tailed_tau(block):
            parameters[block.tau_name] = np.full(count, np.median(posterior.parameters[block.tau_name]))
            conditions[block.tau_name] = (
                f"{problem.format_parameter(block.tau_name)} is at its posterior median"
            )
        values = block.sample_scaled_values(
            rng, np.outer(block.compute_scale(parameters), np.ones(block.size))
        )
        if is_conditional and block.tail_index <= 1:
            values = _truncate_tails(values, rng)
            conditions[block.family] = f"the {block.family} prior is cut to its central {_RETAINED_MASS:.0%}"
        latent[:, block.column_indices] = block.center + block.unit * values
    # NaN propagates to every coefficient that depends on an improper latent value.
    is_improper = build_flat_mask(blocks, basis.latent_count)
    is_proper = ~np.isnan(basis.compute_coefficients(np.where(is_improper, np.nan, 0.0)))
    groups = sample_group_prior(problem, rng, count) if problem.group_blocks else None
    group = _build_group(problem, posterior, is_proper, basis.compute_coefficients(latent), sampled, groups)
    if conditions:
        group.attrs["conditional_on"] = "; ".join(conditions.values())
    if not blocks or (is_improper[: len(is_flat)] & ~is_flat).any():
        return PriorSample(group, None)
    return PriorSample(
        group,
        replace(
            posterior, coef=_fit_flat_coefficients(problem, latent), parameters=parameters, groups=groups
        ),
    )


def _has_heavy_tailed_tau(block: PriorBlock) -> bool:
    """Return whether tau is learned under a prior with no variance, as under most bare priors."""
    return isinstance(block.tau, ScalePrior) and block.tau.density.power_at_infinity >= -3


def _truncate_tails(values: Array, rng: np.random.Generator) -> Array:
    """Replace the identically distributed `values` of largest magnitude by others, drawn at random."""
    is_extreme = np.abs(values) > np.quantile(np.abs(values), _RETAINED_MASS)
    values[is_extreme] = rng.choice(values[~is_extreme], np.count_nonzero(is_extreme))
    return values


def _fit_flat_coefficients(problem: Problem, latent: Array) -> Array:
    """Return the coefficients of each row of `latent`, with its flat entries fitted to y given the others."""
    if problem.is_flat.any():
        A, b = problem.data.system
        A = problem.basis.transform_columns(A)
        is_flat = build_flat_mask(problem.blocks, A.shape[1])
        elimination = eliminate_columns(A, b, is_flat)
        right_sides = elimination.target[:, None] - elimination.coupling @ latent[:, ~is_flat].T
        latent[:, is_flat] = elimination.solve_triangle(right_sides).T
    return problem.basis.compute_coefficients(latent)


def _drop_selection_blocks(problem: Problem, group_name: str) -> Problem:
    """A spike has no density, and a g-prior slab has no independent columns to draw."""
    dropped = [block for block in problem.selection_blocks if block.has_g_prior or group_name == "log_prior"]
    return replace(
        problem, blocks=tuple(b for b in problem.blocks if not any(b is other for other in dropped))
    )


def _get_proper_priors(problem: Problem) -> dict[str, ProperPrior]:
    return {name: prior for name, prior in problem.parameter_priors.items() if isinstance(prior, ProperPrior)}


def compute_log_prior(problem: Problem, idata: xr.DataTree, posterior: Posterior) -> xr.Dataset:
    """Return the `log_prior` group."""
    problem = _drop_selection_blocks(problem, "log_prior")
    if (latent := read_latent(problem, idata, posterior)) is None:
        raise BayeslsqError(
            f"The log_prior group needs the {LATENT_GROUP} group of the tree that sample() returned. "
            'Pass that tree, or name only other groups, as in add_groups(idata, "log_likelihood").'
        )
    priors, densities = _get_proper_priors(problem), np.zeros_like(latent)
    parameters = {
        name: prior.compute_log_density(posterior.parameters[name]) for name, prior in priors.items()
    }
    if isinstance(problem.noise, VaryingScale):
        parameters |= problem.noise.compute_log_priors(posterior.parameters)
    for block in problem.blocks:
        indices, scale = block.column_indices, block.compute_scale(posterior.parameters)[:, None]
        theta = (latent[:, indices] - block.center) / block.unit
        densities[:, indices] = block.compute_log_density(theta, scale) - np.log(block.unit)
    if posterior.groups is not None:
        parameters |= compute_group_log_priors(problem, posterior.groups)
    if problem.basis.is_identity:
        return _build_group(problem, posterior, ~problem.is_improper, densities, parameters)
    count, first = problem.coefficient_count, int(problem.data.design.intercept)
    group = _build_group(
        problem,
        posterior,
        ~problem.is_improper & (np.arange(count) < first),
        densities[:, :count],
        parameters,
    )
    slopes = build_latent_variable(problem, densities.reshape(*posterior.shape, -1))
    proper_blocks = [block for block in problem.blocks if block.is_proper]
    return group.merge(slopes.isel(latent=~build_flat_mask(proper_blocks, latent.shape[1])[first:]))


def _build_group(
    problem: Problem,
    posterior: Posterior,
    is_retained: Mask,
    coef: Array,
    parameters: dict[str, Array],
    groups: GroupDraws | None = None,
) -> xr.Dataset:
    """Return the variables, with only the retained coefficients."""
    shape, first = posterior.shape, int(problem.data.design.intercept)
    group = build_variables(
        problem,
        coef.reshape(*shape, -1),
        {name: values.reshape(shape) for name, values in parameters.items()},
        groups and groups.map_arrays(lambda values: values.reshape(*shape, values.shape[-1])),
    )
    if first and not is_retained[0]:
        group = group.drop_vars("intercept")
    return (
        group.isel(term=is_retained[first:])
        if is_retained[first:].any()
        else group.drop_dims("term", errors="ignore")
    )
