"""The coupling between factors that are not nested, through sparse cross-products and shifts."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayeslsq.jit import compile_borrowing, compile_scalar
from bayeslsq.kernels.groups.covariance import fill_root
from bayeslsq.kernels.groups.hierarchy import get_column_start
from bayeslsq.kernels.groups.layout import EffectLayout, Workspace
from bayeslsq.kernels.linear_algebra import solve_lower
from bayeslsq.kernels.state import ChainState
from bayeslsq.kernels.vector_operations import compute_dot
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array, Indices, Mask


class CrossProducts(NamedTuple):
    """The cross-products of the whole data, under normal noise.

    For each hierarchy, a matrix in compressed rows holds the columns of Z'WZ for the effects outside it. The
    rows of those effects are empty unless the hierarchy moves sigma, which alone needs the squares of y.
    """

    gram: Array
    products: Array
    is_member: Mask  # by hierarchy and factor
    row_starts: NDArray[np.uint64]  # by hierarchy and effect
    column_indices: NDArray[np.uint32]
    values: Array


class Shifts(NamedTuple):
    """Pairs of crossed factors that share a column. The second axis of each array selects one of the pair.

    Within a connected component of their levels, adding a constant to one's effects of that column and
    subtracting it from the other's leaves the fit unchanged. Alternating between the factors would move
    along that direction only slowly.
    """

    factor_indices: Indices
    directions: Array  # the change in a level's effects
    level_starts: Indices  # in `components`
    components: Indices  # of each level
    component_counts: Indices


@compile_borrowing
def load_products(layout: EffectLayout, system: CrossProducts, h: int, work: Workspace) -> None:
    """Fill `work` with the cross-products for hierarchy h, given the effects outside it."""
    gram, effects, k, starts = work.gram, work.effects, len(work.gram) - 1, system.row_starts[h]
    for i in range(k + 1):
        for j in range(i + 1):
            gram[i, j] = system.gram[i, j]
    if len(layout.factors) == 1:
        return
    for f in range(len(layout.factors)):
        factor, is_member = layout.factors[f], system.is_member[h, f]
        start, count, change = factor.start, factor.width * factor.level_count, 0.0
        if is_member and f != layout.hierarchies[h, 0]:  # the elimination of finer factors overwrote these
            for row in range(len(work.products)):
                source, destination = system.products[row, start:], work.products[row, start:]
                for i in range(count):
                    destination[i] = source[i]
        for i in range(np.uintp(start), np.uintp(start + count)):
            total = 0.0
            for entry in range(starts[i], starts[i + np.uintp(1)]):
                total += system.values[entry] * effects[system.column_indices[entry]]
            work.products[k, i] = system.products[k, i] - total
            change += effects[i] * (total - 2 * system.products[k, i])
        if not is_member:
            gram[k, k] += change
            for j in range(k):
                gram[k, j] -= compute_dot(system.products[j, start:], effects[start:], count)


@compile_scalar
def apply_shifts(
    rng: np.random.Generator, layout: EffectLayout, shifts: Shifts, work: Workspace, state: ChainState
) -> None:
    """Draw each shift in every component from its normal conditional, which involves only the prior."""
    for s in range(len(shifts.component_counts)):
        count, effects = shifts.component_counts[s], work.effects
        precisions, gradients, steps = work.level_roots[0], work.gradients, work.normals
        for c in range(count):
            precisions[c] = gradients[c] = 0.0
        for side in range(2):
            factor = layout.factors[shifts.factor_indices[s, side]]
            q, components = factor.width, shifts.components[shifts.level_starts[s, side] :]
            root, weights = work.matrices[:q], work.matrices[q, :q]
            fill_root(layout, factor, state.extra[factor.coordinate_start :], 1.0, root)
            for a in range(q):
                weights[a] = shifts.directions[s, side, a]
            solve_lower(root, weights)
            precision = compute_dot(weights, weights, q)
            for a in range(q - 1, -1, -1):
                for b in range(a + 1, q):
                    weights[a] -= root[b, a] * weights[b]
                weights[a] /= root[a, a]
                values = effects[get_column_start(factor, a) :]
                for level in range(factor.level_count):
                    gradients[components[level]] -= weights[a] * values[level]
                    precisions[components[level]] += precision / q
        fill_normal(rng, steps, count)
        for c in range(count):
            steps[c] = gradients[c] / precisions[c] + steps[c] / math.sqrt(precisions[c])
        for side in range(2):
            factor = layout.factors[shifts.factor_indices[s, side]]
            components = shifts.components[shifts.level_starts[s, side] :]
            for a in range(factor.width):
                values = effects[get_column_start(factor, a) :]
                for level in range(factor.level_count):
                    values[level] += shifts.directions[s, side, a] * steps[components[level]]
