"""Pareto-smoothed importance sampling for leave-one-out, vectorized over rows.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), with the tail fitted as by Zhang and
Stephens (2009). ArviZ applies it row by row and stores all the weights.
"""

import numpy as np

from bayeslsq.types import Array

MIN_DRAWS = 25


def compute_pareto_threshold(draws: int) -> float:
    """Return the Pareto k above which an estimate from `draws` draws is unreliable."""
    return float(min(1 - 1 / np.log10(draws), 0.7))


def log_mean_exp(values: Array) -> Array:
    """Compute log(mean(exp(values))) along axis 1 without overflow."""
    row_maxima = values.max(axis=1)
    ratios = np.subtract(values, row_maxima[:, None], out=np.empty(values.shape, np.float32))
    return row_maxima + np.log(np.exp(ratios, out=ratios).sum(axis=1).astype(float) / values.shape[1])


def compute_psis_loo(log_density: Array, precision: type[np.floating] = np.float64) -> tuple[Array, Array]:
    """Return each row's leave-one-out log density and Pareto k, from `log_density` of shape (row, draw).

    A `precision` of float32 is faster. It changes the densities by about 1e-7, and k by about 1e-4.
    """
    return compute_psis_scores(log_density, precision)[::2]


def compute_psis_scores(
    log_density: Array, precision: type[np.floating] = np.float64
) -> tuple[Array, Array, Array]:
    """Return the results of `compute_psis_loo`, with `log_mean_exp(log_density)` between them."""
    draws, reference = log_density.shape[1], log_density.min(axis=1)
    tail_length = int(min(draws // 5, 3 * np.sqrt(draws)))
    # The importance weight is 1 / density. These are relative to the largest.
    log_weights = np.subtract(reference[:, None], log_density, out=np.empty(log_density.shape, precision))
    log_weights.partition(draws - tail_length - 1, axis=1)
    # From here on, the rows of data are along the last axis.
    extended_tail = np.sort(log_weights[:, -tail_length - 1 :], axis=1).T.astype(float, order="C")
    log_tail, cutoff = extended_tail[1:], np.exp(extended_tail[0])
    weights = np.exp(log_weights, dtype=np.float32)
    body_weight = weights[:, :-tail_length].sum(axis=1).astype(float)

    with np.errstate(all="ignore"):
        left_in = reference + np.log(np.reciprocal(weights, out=weights).sum(axis=1).astype(float) / draws)
        if (is_extreme := ~(left_in - reference < 70)).any():  # beyond the range of single precision
            left_in[is_extreme] = log_mean_exp(log_density[is_extreme])
        tail = np.exp(log_tail)
        k, scale = _fit_pareto(tail - cutoff, precision)
        smoothed = np.expm1(np.log1p(-(np.arange(tail_length)[:, None] + 0.5) / tail_length) * -k)
        smoothed *= scale / k
        is_fitted = np.isfinite(smoothed).all(axis=0)
        smoothed += cutoff
        np.minimum(smoothed, 1, out=smoothed)
        smoothed[:, ~is_fitted] = tail[:, ~is_fitted]
        # Weight times density is the same for every draw outside the tail.
        numerator = draws - tail_length + np.where(is_fitted, (smoothed / tail).sum(axis=0), tail_length)
        log_numerator = np.log(numerator)
        if (is_overflow := ~np.isfinite(numerator)).any():
            log_ratios = np.log(smoothed[:, is_overflow]) - log_tail[:, is_overflow]
            log_numerator[is_overflow] = np.logaddexp.reduce(log_ratios, initial=np.log(draws - tail_length))
    elpd = reference + log_numerator - np.log(body_weight + smoothed.sum(axis=0))
    return elpd, left_in, np.where(is_fitted, k, np.where(cutoff > 0.99, 0.0, np.inf))


def _fit_pareto(excess: Array, precision: type[np.floating]) -> tuple[Array, Array]:
    """Estimate the generalized Pareto shape and scale for each column of `excess`, in ascending order."""
    tail_length = len(excess)
    candidate_count = 30 + int(np.sqrt(tail_length))
    spacing = 1 - np.sqrt(candidate_count / (np.arange(candidate_count)[:, None] + 0.5))
    candidates = (1 / excess[-1] + spacing / (3 * excess[int(tail_length / 4 + 0.5) - 1])).astype(precision)
    negated, shapes = np.negative(excess, dtype=precision), np.zeros_like(candidates)
    step = 16 if precision is np.float64 else 12  # one logarithm for a product of this many factors
    for start in range(0, tail_length, step):
        factors = negated[start : start + step, None] * candidates
        factors += 1
        shapes += np.log(factors.prod(axis=0))
    shapes /= tail_length
    log_likelihood = tail_length * (np.log(-candidates / shapes) - shapes - 1)
    weights = np.exp(log_likelihood - log_likelihood.max(axis=0))
    theta_mean = (weights * candidates).sum(axis=0) / weights.sum(axis=0)
    shape = np.log1p(theta_mean * negated).mean(axis=0).astype(float)
    return (tail_length * shape + 5) / (tail_length + 10), -shape / theta_mean
