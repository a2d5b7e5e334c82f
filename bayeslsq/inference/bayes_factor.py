"""Exact marginal likelihoods, and the conditions under which their ratio is defined."""

import numpy as np

from bayeslsq.capabilities import Gaussian
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.inference.exact.gaussian_posterior import decompose_standard_form
from bayeslsq.inference.exact.scale_quadrature import ScaleModel, Spectra, build_scale_grid, integrate_scales
from bayeslsq.inference.selection import enumeration
from bayeslsq.inference.selection.subset_model import (
    absorb_normal_blocks,
    compute_flat_log_factor,
    is_absorbable,
)
from bayeslsq.priors import PriorBlock, ScalePrior
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import merge_fixed_blocks, partition_blocks
from bayeslsq.types import Array

_REMEDY = "Compare the models by LOO instead: model.loo(idata), or bl.compare."


def _split_blocks(problem: Problem) -> tuple[list[PriorBlock], list[PriorBlock]]:
    """Return the blocks to replace by rows, and the others. If all could be replaced, the largest is not."""
    absorbed = [block for block in problem.blocks if is_absorbable(problem, block)]
    others = [block for block in problem.blocks if not is_absorbable(problem, block)]
    absorbed.sort(key=lambda block: block.size)
    return (absorbed, others) if others else (absorbed[:-1], absorbed[-1:])


def _get_unsupported_reason(problem: Problem) -> str | None:
    if problem.group_blocks:
        return "the variances of its group effects have no closed form"
    if problem.selection_blocks:
        return enumeration.get_unsupported_reason(problem)
    if reason := problem.find_missing_capability(Gaussian, Gaussian):
        return reason
    if problem.data.learns_autocorrelation:
        return "rho is learned"
    groups = partition_blocks(_split_blocks(problem)[1], not problem.learns_sigma)
    if len(groups) > 1 or any(
        len(ScaleModel(group[0], problem.sigma, 0).integrated_names) > 1 for group in groups
    ):
        return "more than one of its scales has no closed form"
    return None


@limit_blas_threads
def compute_log_evidence(problem: Problem) -> float:
    """Return the log marginal likelihood, with a density of 1 for each flat coefficient."""
    if problem.selection_blocks:
        return enumeration.enumerate_subsets(problem).log_evidence
    standard_form, log_jacobian = absorb_normal_blocks(problem, _split_blocks(problem)[0])
    posterior = decompose_standard_form(merge_fixed_blocks(standard_form))
    spectrum, scales = posterior.spectrum, ScaleModel(posterior.block, problem.sigma, posterior.dof)
    spectra = Spectra(
        spectrum.values[None] ** 2, spectrum.projections[None] ** 2, np.array([spectrum.residual_squares])
    )
    log_evidence = integrate_scales(
        scales, spectra, build_scale_grid(scales, spectra, np.zeros(1), refinement=4)
    )
    return float(log_evidence[0] + log_jacobian + compute_flat_log_factor(problem, posterior.elimination))


def _list_flat_names(problem: Problem) -> list[str]:
    names = list(problem.data.names)
    if problem.basis.constant_index is not None:
        names[problem.basis.constant_index] = INTERCEPT
    return [name for name, is_flat in zip(names, problem.is_flat, strict=True) if is_flat]


def _get_shared_columns(problem: Problem, by_rows: bool) -> Array:
    """Return the flat columns in the order of their names, and y: as rows, or else as their factor."""
    data, order = problem.data, np.argsort(_list_flat_names(problem))
    if not by_rows:
        columns = np.column_stack([problem.select_flat_columns(data.system[0])[:, order], data.system[1]])
        return np.abs(np.linalg.qr(columns, mode="r"))
    rows = data.get_rows("A Bayes factor")
    A = np.column_stack([np.ones((len(rows), int(data.design.intercept))), rows.X])
    frequencies = np.ones(len(rows)) if rows.frequencies is None else rows.frequencies
    codes = [rows.auxiliary.codes[name] for name in sorted(data.design.structure.absorbed)]
    return np.column_stack([problem.select_flat_columns(A)[:, order], frequencies, rows.response, *codes])


def _require_comparable(problem: Problem, reference: Problem) -> None:
    """An improper prior has an arbitrary constant, which cancels only if both models share it."""
    absorbed = [sorted(each.data.design.structure.absorbed) for each in (problem, reference)]
    if differing := sorted(set(absorbed[0]) ^ set(absorbed[1])) or sorted(
        set(_list_flat_names(problem)) ^ set(_list_flat_names(reference))
    ):
        raise BayeslsqError(
            f"The Bayes factor is not defined: only one model has a flat prior on {format_names(differing)}, "
            f"and a flat prior has an arbitrary constant. Use a proper prior, such as GPrior(). {_REMEDY}"
        )
    if problem.sigma != reference.sigma and not all(
        isinstance(p.sigma, float | ScalePrior) for p in (problem, reference)
    ):
        raise BayeslsqError(
            "The Bayes factor is not defined: the priors on sigma differ, and an improper one has an "
            f"arbitrary constant. Pass the same sigma to both models. {_REMEDY}"
        )
    by_rows = all(isinstance(p.data.source, Rows) for p in (problem, reference))
    if absorbed[0] and by_rows:
        weights = [p.data.get_rows("A Bayes factor").weights for p in (problem, reference)]
        first, second = (1.0 if values is None else values for values in weights)
        if not np.array_equal(first, second):
            raise BayeslsqError(
                "A Bayes factor with absorbed effects requires the same rows and weights in both models: "
                f"only then does the integral over the effects cancel. {_REMEDY}"
            )
    first, second = (_get_shared_columns(p, by_rows) for p in (problem, reference))
    is_same = problem.data.n == reference.data.n and first.shape == second.shape
    if not (is_same and np.allclose(first, second, rtol=1e-8, atol=1e-10 * np.abs(first).max(axis=0))):
        raise BayeslsqError(
            "A Bayes factor requires the same response, rows and flat columns in both models; they have "
            f"{problem.data.n:,.0f} and {reference.data.n:,.0f} rows, with different values. If rows were "
            "dropped for missing values, drop the same rows for both."
        )


def compute_log_evidence_ratio(problem: Problem, reference: Problem) -> float:
    """Return the log Bayes factor, or raise an error if it is undefined or has no exact value."""
    for argument, each in (("model", problem), ("reference_model", reference)):
        each.data.require_response_distribution("A Bayes factor")
        if reason := _get_unsupported_reason(each):
            raise BayeslsqError(f"{argument} has no exact marginal likelihood: {reason}. {_REMEDY}")
    _require_comparable(problem, reference)
    return compute_log_evidence(problem) - compute_log_evidence(reference)
