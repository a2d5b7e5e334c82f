"""The group parameters in the `prior` and `log_prior` groups."""

import numpy as np

from bayeslsq.inference.chains import GroupDraws
from bayeslsq.problem.problem import Problem
from bayeslsq.types import Array


def sample_group_prior(problem: Problem, rng: np.random.Generator, count: int) -> GroupDraws:
    """Return `count` independent draws from the prior."""
    parts = []
    for factor, block in zip(problem.data.design.structure.group_factors, problem.group_blocks, strict=True):
        roots = block.sample_roots(rng, count)
        effects = roots @ rng.standard_normal((count, len(factor.columns), len(factor.levels)))
        parts.append((*block.summarize_roots(roots), effects.reshape(count, -1)))
    return GroupDraws(*map(np.hstack, zip(*parts, strict=True)))


def compute_group_log_priors(problem: Problem, groups: GroupDraws) -> dict[str, Array]:
    """Return the total log density of the sds, and of any correlations, on the columns that the priors are
    on.

    The distribution of the effects is part of the model, so an analysis of prior sensitivity leaves it out.
    """
    sd_total, corr_total, sd_start, corr_start = np.zeros(len(groups.sd)), np.zeros(len(groups.sd)), 0, 0
    for block in problem.group_blocks:
        (first, second), q = block.pairs, len(block.sd_priors)
        correlation = np.tile(np.eye(q), (len(groups.sd), 1, 1))
        correlation[:, second, first] = groups.corr[:, corr_start : (corr_start := corr_start + len(first))]
        correlation[:, first, second] = correlation[:, second, first]
        scaled = np.linalg.inv(block.basis) * groups.sd[:, None, sd_start : (sd_start := sd_start + q)]
        covariance = scaled @ correlation @ scaled.mT
        variances = covariance.diagonal(axis1=1, axis2=2)
        for prior, values in zip(block.sd_priors, np.sqrt(variances.T), strict=True):
            sd_total += prior.compute_log_density(values)
        corr_total += (block.eta - 1) * (np.linalg.slogdet(covariance)[1] - np.log(variances).sum(axis=1))
        corr_total -= block.compute_correlation_log_normalizer()
    return {"group_sd": sd_total} | ({"group_corr": corr_total} if corr_start else {})
