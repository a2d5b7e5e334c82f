"""The compiled kernel of `solvers.elastic_net`: an active-set method on the Gram matrix.

Each coefficient's absolute penalty is linear between its breakpoints: the bounds, and 0. With each active
coefficient held in one such segment, the problem is a linear system. The method steps towards that system's
solution, deactivates each coefficient that reaches a breakpoint, and activates those that violate the
optimality conditions. The objective decreases at every step, so it terminates at the optimum.
"""

import math

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.types import Array, Indices


@compile_kernel
def _solve_lower(lower: Array, size: int, values: Array) -> None:
    for i in range(size):
        row, total = lower[i], 0.0
        for j in range(i):
            total += row[j] * values[j]
        values[i] = (values[i] - total) / row[i]


@compile_inline
def _solve_with_factor(lower: Array, size: int, values: Array) -> None:
    """Multiply `values` by the inverse of the factored matrix."""
    _solve_lower(lower, size, values)
    for i in range(size - 1, -1, -1):
        row = lower[i]
        value = values[i] / row[i]
        values[i] = value
        for j in range(i):
            values[j] -= value * row[j]


@compile_inline
def _delete_from_factor(lower: Array, size: int, index: int, cosines: Array, sines: Array) -> None:
    """Delete row and column `index` of the factored matrix, and update the factor by Givens rotations."""
    for i in range(index, size - 1):
        source_row, target_row = lower[i + 1], lower[i]
        for j in range(index):
            target_row[j] = source_row[j]
        carry = source_row[index]
        for j in range(index, i):
            target_row[j] = cosines[j] * carry + sines[j] * source_row[j + 1]
            carry = cosines[j] * source_row[j + 1] - sines[j] * carry
        target_row[i] = math.hypot(carry, source_row[i + 1])
        cosines[i], sines[i] = carry / target_row[i], source_row[i + 1] / target_row[i]


@compile_kernel
def _append_to_factor(lower: Array, size: int, gram_row: Array, active: Indices, j: int, l2: float) -> bool:
    """Write the factor's row `size` for column j, and return whether j is in the span of the active set.

    Such a column must be added alone. Its near-zero pivot directs the step along the null space, until the
    coefficient of the column that it replaces reaches a breakpoint.
    """
    row, pivot = lower[size], gram_row[j] + l2
    for i in range(size):
        row[i] = gram_row[active[i]]
    _solve_lower(lower, size, row)
    for i in range(size):
        pivot -= row[i] * row[i]
    row[size] = math.sqrt(max(pivot, 1e-15 * gram_row[j]))
    return pivot < 1e-9 * gram_row[j]


@compile_inline
def _set_segment(segments: Array, j: int, sign: float, l1: float, bounds: Array) -> None:
    """Store the ends and the penalty's slope of coefficient j's segment on the side `sign` of 0."""
    segments[0, j], segments[1, j], segments[2, j] = bounds[0, j], bounds[1, j], sign * l1
    if l1 > 0 and sign > 0:
        segments[0, j] = max(bounds[0, j], 0.0)
    elif l1 > 0:
        segments[1, j] = min(bounds[1, j], 0.0)


@compile_inline
def _minimize_on_active_set(
    factor: Array, active: Indices, size: int, segments: Array, workspace: Array, coef: Array
) -> int:
    """Move `coef` to the minimum over the active columns, and return how many of them remain active.

    `workspace[0]` holds minus the gradient of each active coefficient.
    """
    linear_term, step = workspace[0], workspace[1]
    while True:
        for i in range(size):
            step[i] = linear_term[i]
        _solve_with_factor(factor, size, step)
        step_length, blocking_index = 1.0, -1
        for i in range(size):
            distance = abs(segments[int(step[i] > 0), active[i]] - coef[active[i]])
            if step[i] != 0 and distance <= step_length * abs(step[i]):
                step_length, blocking_index = distance / abs(step[i]), i
        for i in range(size):
            j = active[i]
            coef[j] = min(max(coef[j] + step_length * step[i], segments[0, j]), segments[1, j])
            linear_term[i] *= 1 - step_length
        if blocking_index < 0:
            return size
        coef[active[blocking_index]] = segments[int(step[blocking_index] > 0), active[blocking_index]]
        _delete_from_factor(factor, size, blocking_index, workspace[2], workspace[3])
        size -= 1
        for i in range(blocking_index, size):
            active[i], linear_term[i] = active[i + 1], linear_term[i + 1]


@compile_kernel
def run_active_set_path(
    gram: Array,
    penalties: Array,
    bounds: Array,
    tolerances: Array,
    weights: Array,
    correlations: Array,
    coef: Array,
    factor: Array,
    active: Indices,
    size: int,
    max_iterations: int,
    out: Array,
) -> int:
    """Write the solution for each of `weights` to a row of `out`, and return the size of the last active set.

    `penalties` has a row of l1 and a row of l2, which a weight multiplies. `tolerances` bounds the rounding
    errors of `correlations`, which is X'(y - X coef). `factor` is the Cholesky factor of `gram` plus the
    first weight's l2, on `active[:size]`. Those four are updated in place, for at most `max_iterations` per
    weight.
    """
    p, capacity, has_l2 = len(coef), len(active), False
    segments, workspace, vectors = np.zeros((3, p)), np.zeros((4, capacity)), np.zeros((3, p))
    previous_coef, excess, signs = vectors[0], vectors[1], vectors[2]
    for j in range(p):
        has_l2 |= penalties[1, j] > 0
    for row, weight in enumerate(weights):
        for i in range(size):
            j = active[i]
            _set_segment(segments, j, math.copysign(1.0, coef[j]), weight * penalties[0, j], bounds)
            if row and has_l2:
                _append_to_factor(factor, i, gram[j], active, j, weight * penalties[1, j])
        for _ in range(max_iterations):
            for j in range(p):
                previous_coef[j] = coef[j]
            for i in range(size):
                j = active[i]
                workspace[0, i] = correlations[j] - weight * penalties[1, j] * coef[j] - segments[2, j]
            size = _minimize_on_active_set(factor, active, size, segments, workspace, coef)
            for j in range(p):
                if coef[j] != previous_coef[j]:
                    gram_row, change = gram[j], coef[j] - previous_coef[j]
                    for i in range(p):
                        correlations[i] -= change * gram_row[i]

            for j in range(p):
                l2 = weight * penalties[1, j]
                gradient = correlations[j] - l2 * coef[j]
                signs[j] = math.copysign(1.0, coef[j] if coef[j] != 0 else gradient)
                descent = gradient - signs[j] * weight * penalties[0, j]
                violation = (descent * signs[j] if coef[j] == 0 else abs(descent)) - tolerances[j]
                can_enter = violation > 0 and coef[j] != bounds[int(descent > 0), j]
                excess[j] = violation / math.sqrt(gram[j, j] + l2) if can_enter else 0.0
            for i in range(size):
                excess[active[i]] = 0.0
            previous_size = size
            for _ in range(min(4 + size // 4, capacity - size)):
                j, max_excess = 0, 0.0
                for i in range(p):
                    if excess[i] > max_excess:
                        j, max_excess = i, excess[i]
                if max_excess == 0:
                    break
                excess[j] = 0.0
                is_dependent = _append_to_factor(factor, size, gram[j], active, j, weight * penalties[1, j])
                if is_dependent and size > previous_size:
                    continue
                active[size] = j
                _set_segment(segments, j, signs[j], weight * penalties[0, j], bounds)
                size += 1
                if is_dependent:
                    break
            if size == previous_size:
                break
        for j in range(p):
            out[row, j] = coef[j]
    return size
