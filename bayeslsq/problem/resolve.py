"""Resolve the arguments of a model to a `Problem`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayeslsq.arguments import is_number, require_positive
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import format_argument_name, format_call, format_option
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.registry import resolve_noise
from bayeslsq.noise.varying_scale import get_base_noise
from bayeslsq.priors import BindingContext, Flat, Prior, PriorBlock, SigmaPrior
from bayeslsq.priors.group_prior import GroupPriors
from bayeslsq.priors.normal import to_coefficient_prior
from bayeslsq.priors.scalar_priors import HalfNormal, ReferencePrior, SigmaDensityPrior
from bayeslsq.problem.combinations import require_compatible_errors, require_compatible_priors
from bayeslsq.problem.g_prior_basis import apply_g_priors
from bayeslsq.problem.group_blocks import bind_group_priors, copy_group_priors
from bayeslsq.problem.invariant_basis import InvariantBasis, build_invariant_basis
from bayeslsq.problem.problem import Problem, TermKey, TermPriors, find_term_indices, format_term_key
from bayeslsq.problem.quantile_correction import calibrate_sigma
from bayeslsq.problem.robust_likelihood import apply_sandwich
from bayeslsq.problem.sigma_formula import apply_sigma_formula
from bayeslsq.types import Array, Indices, Mask

MAX_SHARED_SCALE_COLUMNS = 10  # under a bare prior, a term with more columns gets its own learned scale


def resolve_problem(
    data: Dataset,
    prior: Prior | HalfNormal,
    term_priors: TermPriors | None = None,
    noise: str | NoiseModel = "normal",
    sigma: SigmaPrior = None,
    group_priors: GroupPriors | None = None,
) -> Problem:
    """Check the arguments against each other and against the data, and bind each prior to its columns."""
    prior = to_coefficient_prior(prior)
    _check_prior("prior", prior)
    noise_model = resolve_noise(noise)
    sigma_prior = _resolve_sigma(sigma)
    require_compatible_errors(data, get_base_noise(noise_model), sigma)
    noise_model = apply_sigma_formula(data, noise_model, not isinstance(sigma_prior, float))
    if not (data.design.columns or data.design.intercept):
        raise BayeslsqError("The model has no coefficients. Add a predictor or an intercept.")
    entries, data = _copy_term_priors(term_priors), apply_sandwich(data)
    basis, blocks = _bind_priors(data, prior, entries, noise_model)
    group_entries = copy_group_priors(data, group_priors)
    group_blocks = bind_group_priors(data, group_entries)
    problem = Problem(
        data, basis, blocks, noise_model, sigma_prior, prior, entries, group_entries, group_blocks
    )
    require_compatible_priors(problem)
    problem = apply_g_priors(problem)
    return calibrate_sigma(problem) if noise_model.is_working_likelihood else problem


def count_main_columns(data: Dataset, term_priors: TermPriors | None) -> int:
    """Return the number of slopes under the main prior."""
    entry_indices = _assign_columns(data, _copy_term_priors(term_priors))
    return int(np.count_nonzero(entry_indices[int(data.design.intercept) :] < 0))


def _copy_term_priors(term_priors: Any) -> dict[TermKey, Prior]:
    if not isinstance(term_priors, Mapping | None):
        raise BayeslsqError(f'term_priors must be a dict, such as {{"x": Flat()}}; found {term_priors!r}.')
    return {key: to_coefficient_prior(value) for key, value in (term_priors or {}).items()}


def _check_prior(argument: str, prior: object) -> None:
    if not isinstance(prior, Prior):
        raise BayeslsqError(
            f"{argument} must be a prior on coefficients, such as Flat(), Normal(...) or Laplace(...); "
            f"found {prior!r}."
        )


def _resolve_sigma(sigma: SigmaPrior) -> float | SigmaDensityPrior:
    if is_number(sigma):
        return require_positive("sigma", sigma)
    if not isinstance(sigma, SigmaDensityPrior | None):
        raise BayeslsqError(
            "sigma must be None, a positive number, Flat(), HalfNormal(...), HalfCauchy(...) or "
            f"InverseGamma(...); found {sigma!r}."
        )
    if isinstance(sigma, Flat) and sigma.has_bounds:
        raise BayeslsqError(
            t"{format_option('sigma')} cannot be {sigma!r}: lower and upper apply only to coefficients. Use "
            t"{format_call('HalfNormal', '...')} to keep sigma small, or "
            t"{format_call('InverseGamma', '...')} to keep it from 0."
        )
    return sigma or ReferencePrior()


def _build_basis(data: Dataset, priors: Sequence[Prior], prior_indices: Indices) -> InvariantBasis:
    is_invariant = np.array([prior.is_invariant for prior in priors])[prior_indices]
    is_normal = np.array([prior.is_rotation_invariant for prior in priors])[prior_indices]
    return build_invariant_basis(
        data.design, lambda: data.uncorrelated_factor, np.where(is_invariant, prior_indices, -1), is_normal
    )


def _build_context(data: Dataset, basis: InvariantBasis, noise: NoiseModel) -> BindingContext:
    reduction = data.reduction

    def get_column_sd() -> Array:
        column_sd = np.append(np.ones(int(data.design.intercept)), reduction.column_sd)
        return np.where(basis.is_mapped, 1.0, column_sd[basis.source_indices])

    return BindingContext(
        get_column_sd=get_column_sd,
        get_term_indices=lambda: find_term_indices(data.design)[basis.source_indices],
        row_count=data.n,
        get_typical_row_scale=lambda: float(noise.compute_row_scales(reduction.mean_precision)),
        total_weight=reduction.totals.weight,
        noise_name=noise.name,
        noise_degree=noise.loss_degree,
    )


def _bind_single_prior(
    data: Dataset, prior: Prior, noise: NoiseModel
) -> tuple[InvariantBasis, tuple[PriorBlock, ...]]:
    """Bind one prior to the formula's slopes.

    The general route would add a third to the time of a small fit.
    """
    indices = np.arange(len(data.design.columns) + data.design.intercept)
    basis, slopes = InvariantBasis((), len(indices), indices, None), indices[int(data.design.intercept) :]
    block = prior.bind_columns(_build_context(data, basis, noise), slopes) if len(slopes) else None
    return basis, (replace(block, prior=prior),) if block else ()


def _bind_priors(
    data: Dataset, main_prior: Prior, term_priors: dict[TermKey, Prior], noise: NoiseModel
) -> tuple[InvariantBasis, tuple[PriorBlock, ...]]:
    if not (term_priors or (main_prior.is_invariant and data.design.terms)):
        return _bind_single_prior(data, main_prior, noise)
    # Prior 0 is the main one, those of `term_priors` follow, and the last is for an intercept with no entry.
    priors = [main_prior, *term_priors.values(), Flat()]
    prior_indices = _assign_columns(data, term_priors) + 1
    if data.design.intercept and prior_indices[0] == 0:
        prior_indices[0] = len(priors) - 1
    basis = _build_basis(data, priors, prior_indices)
    if basis.constant_index is not None:
        prior_indices[basis.constant_index] = len(priors) - 1
    context, labels = _build_context(data, basis, noise), [None, *map(format_term_key, term_priors), None]
    if main_prior.is_bare and main_prior.is_invariant:
        for term, indices in _find_large_terms(data, prior_indices == 0).items():
            prior_indices[indices] = len(priors)
            priors.append(main_prior)
            labels.append(term)
    blocks = []
    for index, (prior, label) in enumerate(zip(priors, labels, strict=True)):
        columns = np.flatnonzero(prior_indices[basis.source_indices] == index)
        if len(columns) and (block := prior.bind_columns(context, columns)):
            is_invariant = prior.is_invariant and not basis.is_identity
            tau_name = f"block_tau_{index - 1}" if index else "tau"
            blocks.append(
                replace(block, is_invariant=is_invariant, prior=prior, label=label, tau_name=tau_name)
            )
    return basis, tuple(blocks)


def _find_large_terms(data: Dataset, is_main: Mask) -> dict[str, Indices]:
    """Return the coefficients of each term that gets a learned scale besides the main prior's `tau`."""
    large_terms, start = {}, int(data.design.intercept)
    for term, columns in data.design.terms.items():
        if len(columns) > MAX_SHARED_SCALE_COLUMNS:
            indices = start + np.flatnonzero(is_main[start : start + len(columns)])
            if len(indices) > MAX_SHARED_SCALE_COLUMNS:
                large_terms[term] = indices
        start += len(columns)
    if large_terms and sum(map(len, large_terms.values())) == np.count_nonzero(is_main):
        del large_terms[next(iter(large_terms))]  # no small term remains, so `tau` is this one's own scale
    return large_terms


def _assign_columns(data: Dataset, term_priors: dict[TermKey, Prior]) -> Indices:
    """Return the index in `term_priors` of each coefficient, or -1. A column's entry overrides its term's."""
    entry_indices = np.full(len(data.design.columns) + data.design.intercept, -1)
    if not term_priors:
        return entry_indices
    column_indices, terms = {name: index for index, name in enumerate(data.names)}, data.design.terms
    entries: dict[str, int] = {}
    argument = format_argument_name("term_priors")
    for index, (key, prior) in enumerate(term_priors.items()):
        _check_prior(f"term_priors[{key!r}]", prior)
        for name in key if isinstance(key, tuple) and key else (key,):
            if not isinstance(name, str) or (name not in column_indices and name not in terms):
                known_names = format_names(dict.fromkeys([*terms, *column_indices]), max_count=40)
                raise BayeslsqError(
                    t"{argument} names {name!r}, which is not in the model. It has {known_names}."
                )
            if entries.setdefault(name, index) != index:
                raise BayeslsqError(t"{argument} names {name!r} in two entries. Keep it in one.")
    for name in sorted(entries, key=lambda name: name in column_indices):
        columns = [name] if name in column_indices else terms[name]
        entry_indices[[column_indices[column] for column in columns]] = entries[name]
    return entry_indices
