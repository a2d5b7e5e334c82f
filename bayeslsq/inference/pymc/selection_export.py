"""The coefficients of a PyMC model with a spike-and-slab prior.

Given the indicators and the scales, the coefficients are the mean of their normal conditional plus its square
root times z. Under normal noise and priors z is then independent of the indicators, so PyMC's Gibbs step
flips an indicator as if the coefficients were integrated out. An excluded coefficient has the pseudo-prior
Normal(0, sigma), and is multiplied by 0.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.autocorrelation import fix_pilot_autocorrelation
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.noise.protocol import Parameters
from bayeslsq.priors.spike_slab import Beta, SpikeSlabBlock
from bayeslsq.problem.column_rank import compute_column_span
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.solvers.partial_elimination import eliminate_columns


def _add_indicators(problem: Problem) -> Any:
    """Add `included`, and return 0 or 1 for each latent value."""
    indicators = []
    for index, block in enumerate(problem.selection_blocks):
        suffix, inclusion = f"_{index}" * (index > 0), block.inclusion
        probability = (
            pm.Beta(f"w{suffix}", inclusion.a, inclusion.b) if isinstance(inclusion, Beta) else inclusion
        )
        indicators.append(pm.Bernoulli(f"indicator{suffix}", probability, shape=block.term_count))
    values = pt.concatenate([*indicators, np.ones(1, dtype=np.int64)])
    pm.Deterministic("included", values[problem.column_selection_terms], dims="term")
    term_indices = np.full(problem.basis.latent_count, -1)
    for block, indices in zip(problem.selection_blocks, problem.selection_term_indices, strict=True):
        term_indices[block.column_indices] = indices
    return pt.cast(values[term_indices], "float64")


def add_selected_coefficients(problem: Problem, parameters: Parameters) -> tuple[Any, Any]:
    """Add the indicators and the coefficients to the model in context. Return the intercept and slopes."""
    standard_form = build_standard_form(replace(fix_pilot_autocorrelation(problem), noise=NormalNoise()))
    elimination = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat)
    flat, penalized = np.flatnonzero(elimination.free), np.flatnonzero(~elimination.free)
    sigma, mask = parameters["sigma"], _add_indicators(problem)[penalized]
    gram = mask[:, None] * (elimination.X.T @ elimination.X) * mask
    weights = pt.zeros(len(penalized))
    positions = [np.searchsorted(penalized, b.column_indices) for b in problem.blocks]
    for block, indices in zip(problem.blocks, positions, strict=True):
        weights = weights[indices].set((sigma / (block.standard_sd * block.compute_scale(parameters))) ** 2)
    has_g_prior = problem.selection_blocks[0].has_g_prior
    if (
        has_g_prior
        and compute_column_span(problem.data, np.ones(len(elimination.free), dtype=bool)).dependent
    ):
        raise BayeslsqError(
            "to_pymc() requires linearly independent columns under SpikeSlab with a GPrior slab. Use "
            "sample(), or a Normal slab."
        )
    prior_precision = (gram * weights[0] if has_g_prior else pt.diag(mask * weights)) + pt.diag(1 - mask)
    lower, z = pt.linalg.cholesky(gram + prior_precision), pm.Flat("z", shape=len(elimination.free))
    projections = pt.linalg.solve_triangular(lower, mask * (elimination.y @ elimination.X), lower=True)
    values = pt.linalg.solve_triangular(lower.T, projections + sigma * z[penalized], lower=False)

    log_density = len(elimination.free) * pt.log(sigma) - pt.log(pt.diag(lower)).sum()  # the Jacobian
    for block, indices in zip(problem.blocks, positions, strict=True):
        if has_g_prior:
            log_density += pm.logp(
                pm.MvNormal.dist(np.zeros(block.size), tau=prior_precision / sigma**2), values
            )
        elif isinstance(block, SpikeSlabBlock):
            scale = pt.where(mask[indices], block.compute_scale(parameters), sigma)
            log_density += pm.logp(pm.Normal.dist(0.0, scale), values[indices]).sum()
        else:
            distribution = block.build_pymc_distribution(0.0, block.compute_scale(parameters))
            log_density += pm.logp(distribution, values[indices]).sum()
    pm.Potential("coefficient_prior", log_density)

    theta = pt.zeros(len(elimination.free))[penalized].set(mask * values)
    if len(flat):
        right_side = elimination.target - pt.dot(elimination.coupling, mask * values) + sigma * z[flat]
        theta = theta[flat].set(pt.dot(elimination.solve_triangle(np.eye(len(flat))), right_side))
    coef, first = standard_form.center + standard_form.unit * theta, int(problem.data.design.intercept)
    if not problem.basis.is_identity:
        coef = pt.dot(problem.basis.build_matrix(), coef)
    return pm.Deterministic("intercept", coef[0]) if first else 0.0, pm.Deterministic(
        "beta", coef[first:], dims="term"
    )
