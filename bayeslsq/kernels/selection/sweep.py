"""A sweep over the inclusion of terms with the coefficients integrated out, and then over the scales."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.scale_updates import compute_log_prior_change
from bayeslsq.kernels.selection.subset_factor import Columns, SubsetFactor, append_columns, remove_columns
from bayeslsq.kernels.slice_sampling import open_slice, reduce_slice
from bayeslsq.kernels.state import Target
from bayeslsq.kernels.vector_operations import compute_power
from bayeslsq.types import Array, Indices, Mask

_SLICE_WIDTH = 5.0  # on the log scale


class Terms(NamedTuple):
    """The terms, block by block, with their priors and the tuning of their moves."""

    starts: Indices  # each term's first column, and then the column count
    block_indices: Indices
    log_odds: (
        Array  # the prior's, by block and by the count of its other included terms; inf if it has no spike
    )
    is_g_prior: bool  # if so, there is one block, and tau**2 is g
    visit_rates: Array  # the probability that an update proposes to add the term
    update_rates: Array  # the probability that a sweep updates the term at all
    swap_terms: Indices  # the term of each row of `swap_weights`
    swap_weights: Array  # the cumulative sums along the rows of a symmetric matrix


class SelectionState(NamedTuple):
    """One chain. The sums and counts are of each term's conditional probability of inclusion."""

    is_included: Mask
    sigma: Array  # of length 1
    tau: Array
    probability_sums: Array
    visit_counts: Array


class SelectionDraws(NamedTuple):
    """One row per draw. `theta` must start at zero."""

    theta: Array
    is_included: Mask
    sigma: Array
    tau: Array


@compile_kernel
def _slice_sample_scale(
    rng: np.random.Generator, prior: Any, value: float, count: float, quadratic: float, quartic: float
) -> float:
    """Move x from `value` under prior(x) x**-count exp(-quadratic / x**2 - quartic / x**4)."""
    for _ in range(2):
        threshold, low, high, step = open_slice(rng, _SLICE_WIDTH)
        while step != 0:
            factor = math.exp(step)
            inverse, proposed = 1 / (value * value), 1 / (value * factor) ** 2
            change = (inverse - proposed) * (quadratic + quartic * (inverse + proposed)) - count * step
            if change + compute_log_prior_change(prior, value, factor, step) > threshold:
                value *= factor
                break
            low, high, step = reduce_slice(rng, low, high, step)
    return value


@compile_inline
def _score_term(
    columns: Columns,
    factor: SubsetFactor,
    size: int,
    start: int,
    stop: int,
    weights: tuple[float, float, float],
) -> float:
    """Append a term's columns to `factor`, and return the log Bayes factor for including them."""
    precision, fit_weight, column_cost = weights
    explained, log_det = append_columns(columns, factor, size, start, stop, precision)
    return fit_weight * explained - log_det / 2 - column_cost * (stop - start)


@compile_kernel
def _update_inclusion(
    rng: np.random.Generator,
    columns: Columns,
    terms: Terms,
    target: Target,
    state: SelectionState,
    factor: SubsetFactor,
) -> int:
    """Visit the terms, then propose swaps. Return the size of `factor`, or -1 if it has no capacity left."""
    starts, block_indices, log_odds, is_included = (
        terms.starts,
        terms.block_indices,
        terms.log_odds,
        state.is_included,
    )
    sigma, term_count, capacity = state.sigma[0], len(is_included), len(factor.projections)
    precisions, counts = np.zeros(len(state.tau)), np.zeros(len(state.tau), dtype=np.intp)
    fit_weight, column_cost, size = 0.5 / (sigma * sigma), 0.0, 0
    if terms.is_g_prior:
        g = state.tau[0] ** 2
        fit_weight, column_cost = fit_weight * g / (1 + g), math.log(1 + g) / 2
    else:
        for b in range(len(precisions)):
            precisions[b] = (sigma / (state.tau[b] * compute_power(sigma, target.blocks[b].sigma_power))) ** 2

    # Pass 0 rebuilds the factor at the current scales. Pass 1 adds and deletes terms, by Barker's rule.
    for step in range(2):
        for term in range(term_count):
            if step == 1 and terms.update_rates[term] < 1 and rng.random() >= terms.update_rates[term]:
                continue
            rate = terms.visit_rates[term]
            is_visited = step == 1 and (rate == 1 or rng.random() < rate)
            if not (is_visited or is_included[term]):
                continue
            b, start, stop = block_indices[term], starts[term], starts[term + 1]
            if step == 1 and is_included[term]:
                if log_odds[b, 0] == math.inf:
                    continue
                size, counts[b] = remove_columns(factor, size, start, stop), counts[b] - 1
            if size + stop - start > capacity:
                return -1
            score = _score_term(columns, factor, size, start, stop, (precisions[b], fit_weight, column_cost))
            if step == 0:
                is_included[term] = score > -math.inf
            else:
                inverse_odds = math.exp(-score - log_odds[b, counts[b]])
                is_included[term] = rng.random() * (1 + rate * inverse_odds) < 1
                if is_visited:
                    state.probability_sums[term] += 1 / (1 + inverse_odds)
                    state.visit_counts[term] += 1
            if is_included[term]:
                size, counts[b] = size + stop - start, counts[b] + 1

    # A swap replaces an included term by a correlated one. It preserves the number of candidates.
    swap_terms, swap_weights, candidate_count = terms.swap_terms, terms.swap_weights, 0
    candidates = np.empty(len(swap_terms), dtype=np.intp)
    for row in range(len(swap_terms)):
        if is_included[swap_terms[row]]:
            candidates[candidate_count] = row
            candidate_count += 1
    for _ in range(candidate_count):
        index = int(rng.random() * candidate_count)
        row, new_row, high = candidates[index], 0, len(swap_terms) - 1
        threshold = rng.random() * swap_weights[row, high]
        while new_row < high:
            middle = (new_row + high) // 2
            new_row, high = (
                (middle + 1, high) if swap_weights[row, middle] <= threshold else (new_row, middle)
            )
        old, new = swap_terms[row], swap_terms[new_row]
        if is_included[new]:
            continue
        size = remove_columns(factor, size, starts[old], starts[old + 1])
        is_included[old], counts[block_indices[old]] = False, counts[block_indices[old]] - 1
        if size + starts[new + 1] - starts[new] > capacity:
            return -1
        log_ratio, term = math.log(swap_weights[row, -1] / swap_weights[new_row, -1]), new
        # Score the new term and then the old. An accepted term is appended a second time.
        for step in range(3):
            b = block_indices[term]
            weights = (precisions[b], fit_weight, column_cost)
            score = _score_term(columns, factor, size, starts[term], starts[term + 1], weights)
            log_ratio += (1 - 2 * step) * (score + log_odds[b, counts[b]])
            if step == 0:
                term = old
            elif step == 1 and rng.random() * (1 + math.exp(-log_ratio)) < 1:
                term, candidates[index] = new, new_row
            else:
                break
        is_included[term], counts[block_indices[term]] = True, counts[block_indices[term]] + 1
        size += starts[term + 1] - starts[term]
    return size


@compile_kernel
def _update_scales(
    rng: np.random.Generator,
    y: Array,
    values: Array,
    is_g_prior: bool,
    target: Target,
    state: SelectionState,
    factor: SubsetFactor,
    theta: Array,
) -> None:
    """Draw `theta`, with one entry per included column, and then sigma and each learned tau given it."""
    (lower, projections, indices), sigma, tau = factor, state.sigma[0], state.tau
    shrinkage = tau[0] ** 2 / (1 + tau[0] ** 2) if is_g_prior else 1.0
    squares, counts, residual = np.zeros(len(tau)), np.zeros(len(tau)), y.copy()
    for i in range(len(theta)):
        theta[i] = shrinkage * projections[i] + sigma * math.sqrt(shrinkage) * rng.standard_normal()
        if is_g_prior:
            squares[0] += theta[i] * theta[i]
    for i in range(len(theta) - 1, -1, -1):
        value, column, b = theta[i] * lower[i, i], indices[i], 0
        theta[i] = value
        for j in range(i):
            theta[j] -= lower[i, j] * value
        for row in range(len(y)):
            residual[row] -= value * values[column, row]
        while column >= target.blocks[b].stop:
            b += 1
        counts[b] += 1
        if not is_g_prior:
            squares[b] += value * value

    if target.learns_sigma:
        count, quadratic, quartic = target.row_count, 0.0, 0.0
        for row in range(len(y)):
            quadratic += residual[row] * residual[row] / 2
        for b in range(len(tau)):
            power, penalty = target.blocks[b].sigma_power, squares[b] / (2 * tau[b] * tau[b])
            count += power * counts[b]
            quadratic += penalty * (power == 1)
            quartic += penalty * (power == 2)
        sigma = state.sigma[0] = _slice_sample_scale(
            rng, target.sigma_prior, sigma, count, quadratic, quartic
        )
    for b in range(len(tau)):
        if target.blocks[b].learns_tau:
            penalty = squares[b] / (2 * sigma * sigma)
            tau[b] = _slice_sample_scale(rng, target.blocks[b].tau_prior, tau[b], counts[b], penalty, 0.0)


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    y: Array,
    columns: Columns,
    terms: Terms,
    target: Target,
    state: SelectionState,
    capacity: int,
    thin: int,
    draws: SelectionDraws,
) -> bool:
    """Fill `draws`, one row every `thin` sweeps. Return False if more than `capacity` columns are needed."""
    factor = SubsetFactor(
        np.empty((capacity, capacity)), np.empty(capacity), np.empty(capacity, dtype=np.intp)
    )
    theta, size = np.empty(capacity), 0
    for row in range(len(draws.sigma)):
        for _ in range(thin):
            size = _update_inclusion(rng, columns, terms, target, state, factor)
            if size < 0:
                return False
            _update_scales(rng, y, columns.values, terms.is_g_prior, target, state, factor, theta[:size])
        for i in range(size):
            draws.theta[row, factor.column_indices[i]] = theta[i]
        for term in range(len(state.is_included)):
            draws.is_included[row, term] = state.is_included[term]
        for b in range(len(state.tau)):
            draws.tau[row, b] = state.tau[b]
        draws.sigma[row] = state.sigma[0]
    return True
