"""Refuse the combinations of data options, noise and priors that have no meaning or no sampler.

Every entry point comes here through `resolve_problem`. Conflicts among `cov`, a sandwich and absorbed effects
are refused earlier, when the data are loaded.
"""

import numpy as np

from bayeslsq.capabilities import Gaussian, PowerLoss, ScaleMixture, StudentLoss
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.sandwich_types import SandwichOptions
from bayeslsq.errors import BayeslsqError, LimitError
from bayeslsq.limits import MAX_INCLUDED_COLUMNS, MAX_SIGMA_COLUMNS
from bayeslsq.messages import format_option
from bayeslsq.noise.known_covariance import KnownCovariance
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.priors import SigmaPrior
from bayeslsq.priors.scalar_priors import ReferencePrior
from bayeslsq.priors.spike_slab import Beta, SpikeSlabBlock
from bayeslsq.problem.group_blocks import describe_unreduced_errors
from bayeslsq.problem.problem import Problem


def require_compatible_errors(data: Dataset, noise: NoiseModel, sigma: SigmaPrior) -> None:
    """Raise unless `noise`, which has no `sigma_formula` applied, and `sigma` can go with the data."""
    if data.design.structure.sigma_columns:
        _require_sigma_formula_support(data, noise)
    _require_noise_support(data, noise)
    if data.sandwich_options:
        _require_sandwich_support(data.sandwich_options, noise, sigma)


def require_compatible_priors(problem: Problem) -> None:
    """Raise unless some sampler handles the problem's group terms and spike-and-slab priors."""
    _require_group_support(problem)
    _require_selection_support(problem)


def _require_selection_support(problem: Problem) -> None:
    """NUTS cannot move between subsets, so a spike-and-slab prior needs its own sampler to apply."""
    if not (blocks := problem.selection_blocks):
        return
    others = [block for block in problem.blocks if not isinstance(block, SpikeSlabBlock)]
    if any(block.has_g_prior for block in blocks):
        for is_refused, subject in (
            (problem.noise.name != "normal", f"{problem.noise.title} noise"),
            (problem.data.learns_autocorrelation, f"a learned {problem.data.correlation_name}"),
            (bool(problem.group_blocks), "group terms"),
            (len(problem.blocks) > 1, "another prior that is not flat"),
        ):
            if is_refused:
                raise BayeslsqError(
                    f"SpikeSlab with a GPrior slab is not supported together with {subject}, because the "
                    "likelihood's X'X then differs from the prior's. Use a Normal slab, which is the default."
                )
    families = [(problem.noise, f"{problem.noise.title} noise"), *((b, repr(b.prior)) for b in others)]
    for family, subject in families:
        if not (isinstance(family, PowerLoss) and isinstance(family, ScaleMixture)):
            raise BayeslsqError(
                f"SpikeSlab is not supported together with {subject}: its sampler requires normal or Laplace "
                "noise, and other priors that are Flat, Normal, Laplace or GPrior, without bounds."
            )
    expected_count = sum(block.size for block in others) + sum(
        max(
            np.bincount(block.term_indices).max(),
            0 if isinstance(block.inclusion, Beta) else block.inclusion * block.size,
        )
        for block in blocks
    )
    if expected_count > MAX_INCLUDED_COLUMNS:
        raise LimitError(
            f"Under SpikeSlab, {expected_count:,.0f} columns would be in the model at once; the limit is "
            f"{MAX_INCLUDED_COLUMNS:,}. Lower SpikeSlab's inclusion, or use a prior without a spike."
        )


def _require_noise_support(data: Dataset, noise: NoiseModel) -> None:
    if isinstance(noise, Gaussian):
        return
    if data.absorbed:
        raise BayeslsqError(
            f"Absorbed effects cannot go with {noise.title} noise: they are integrated out exactly only "
            f"under normal noise. Write C({data.absorbed.names[0]}) among the terms instead of after |."
        )
    if data.cov is not None:
        raise BayeslsqError(
            t"{format_option('cov')} cannot go with {format_option('noise', noise.name)}: a covariance does "
            t"not define correlated {noise.title} errors. Use {format_option('weights')}, or normal noise."
        )
    if noise.is_working_likelihood and data.design.structure.group_terms:
        raise BayeslsqError(
            f"{noise!r} cannot go with group terms, because its correction assumes independent rows. Write "
            "the groups as a term, as in C(g)."
        )
    data.get_rows(f"{noise.title} noise")


def _require_sigma_formula_support(data: Dataset, noise: NoiseModel) -> None:
    option, structure = format_option("sigma_formula"), data.design.structure
    if not isinstance(noise, Gaussian | StudentLoss):
        raise BayeslsqError(
            t"{option} requires normal or Student-t noise; found {format_option('noise', noise.name)}. "
            t"Remove it: the intervals of lad() and of Quantile noise already allow for unequal variances."
        )
    if data.cov is not None:
        raise BayeslsqError(
            t"{option} is not supported together with {format_option('cov')}: its fits require independent "
            t"rows. Remove it, and pass any known precisions as {format_option('weights')}."
        )
    if (count := len(structure.sigma_columns)) > MAX_SIGMA_COLUMNS:
        raise LimitError(
            t"{option} has {count:,} columns; the limit is {MAX_SIGMA_COLUMNS:,}. Use fewer terms."
        )


def _require_group_support(problem: Problem) -> None:
    """Raise an error if the problem has group terms and something that cannot go with them."""
    if not problem.group_blocks:
        return
    noise = problem.noise
    if isinstance(cov := problem.data.cov, KnownCovariance):
        raise BayeslsqError(
            t"Group terms are not supported together with a matrix in {format_option('cov')}. Use "
            t"{format_option('weights')} for known variances, or write the grouping as C(g)."
        )
    if cov is not None:
        problem.data.get_rows("A model with group terms and autoregressive errors")
    if problem.selection_blocks and (errors := describe_unreduced_errors(problem.data, noise)):
        raise BayeslsqError(
            f"SpikeSlab is not supported together with both group terms and {errors}. Use normal noise with "
            "independent errors, or Horseshoe."
        )


def _require_sandwich_support(options: SandwichOptions, noise: NoiseModel, sigma: SigmaPrior) -> None:
    if not isinstance(noise, Gaussian):
        raise BayeslsqError(
            t"{options.option} cannot go with {noise.title} noise: it gives the covariance of least squares, "
            t"and assumes no distribution for the errors. Use one."
        )
    if not isinstance(sigma, ReferencePrior | None):
        raise BayeslsqError(
            t"{format_option('sigma')} cannot go with {options.option}, which estimates the variance of the "
            t"coefficients from the residuals alone. Use one."
        )
