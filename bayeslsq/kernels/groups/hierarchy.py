"""Integrate out the effects of nested factors, and then draw them. It is linear in the number of levels.

This is a Cholesky factorization with no fill: the effects of a level interact only with theta and with the
effects of the coarser levels that contain it.
"""

from typing import Any

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_scalar
from bayeslsq.kernels.groups.covariance import fill_conditional_roots, fill_root, update_covariance
from bayeslsq.kernels.groups.layout import BLOCK_LEVELS, EffectLayout, Workspace
from bayeslsq.kernels.state import ChainState, Target
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array


@compile_borrowing
def get_column_start(factor: Any, column: int) -> int:
    """Return the index of the first effect of a factor's column."""
    return int(factor.start + column * factor.level_count)


@compile_borrowing
def _add_products(out: Array, a: Array, b: Array, size: int) -> None:
    for i in range(size):
        out[i] += a[i] * b[i]


@compile_scalar
def _fill_pattern_grams(layout: EffectLayout, factor: Any, work: Workspace) -> None:
    levels = layout.pattern_levels[factor.pattern_start :]
    for p in range(factor.pattern_count):
        for a in range(factor.width):
            for b in range(factor.width):
                index = get_column_start(factor, a) + levels[p]
                work.pattern_grams[p, a, b] = work.products[factor.product_row + b, index]
                work.pattern_scatters[p, a, b] = 0.0


@compile_scalar
def _fill_level_roots(layout: EffectLayout, factor: Any, work: Workspace, state: ChainState) -> None:
    """Fill the factor's part of `work.level_roots`, overwriting the result of `_fill_pattern_grams`."""
    q, patterns = factor.width, layout.pattern_indices[factor.level_start :]
    root, grams = work.matrices[:q], work.pattern_grams[: factor.pattern_count]
    fill_root(layout, factor, state.extra[factor.coordinate_start :], state.sigma[0], root)
    fill_conditional_roots(root, grams, work.matrices[q : 3 * q])
    for a in range(q):
        for b in range(q):
            roots = work.level_roots[b, get_column_start(factor, a) :]
            for level in range(factor.level_count):
                roots[level] = grams[patterns[level], a, b]


@compile_scalar
def eliminate_hierarchy(layout: EffectLayout, h: int, work: Workspace, state: ChainState) -> None:
    """Integrate hierarchy h's effects out of `work.gram`, and each factor's out of the coarser products."""
    hierarchy, rows, row_counts, images = (
        layout.hierarchies[h],
        layout.product_rows[h],
        layout.row_counts[h],
        work.images,
    )
    for depth in range(layout.depths[h]):
        factor = layout.factors[hierarchy[depth]]
        _fill_pattern_grams(layout, factor, work)
        _fill_level_roots(layout, factor, work, state)
        for start in range(0, factor.level_count, BLOCK_LEVELS):
            count = min(BLOCK_LEVELS, factor.level_count - start)
            for r in range(row_counts[depth]):
                image = images[r]
                for i in range(factor.width * count):
                    image[i] = 0.0
                for a in range(factor.width):
                    first = get_column_start(factor, a) + start
                    for b in range(factor.width):
                        roots, values = work.level_roots[b, first:], work.products[rows[r], first:]
                        _add_products(image[b * count :], roots, values, count)
            for r in range(len(work.gram)):
                for other in range(r + 1):
                    work.gram[r, other] -= compute_dot(images[r], images[other], factor.width * count)
            for outer in range(depth + 1, layout.depths[h]):
                parent = layout.factors[hierarchy[outer]]
                parents = layout.parents[hierarchy[outer], factor.level_start + start :]
                for r in range(row_counts[outer] + parent.width):
                    for a in range(parent.width):
                        values = work.products[rows[r], get_column_start(parent, a) :]
                        for b in range(factor.width):
                            left, right = images[row_counts[outer] + a, b * count :], images[r, b * count :]
                            for i in range(count):
                                values[parents[i]] -= left[i] * right[i]


@compile_scalar
def _fill_gradients(layout: EffectLayout, h: int, depth: int, work: Workspace, theta: Array) -> None:
    """Compute each level's h given theta and the coarser effects, and add h h' to its pattern's scatter."""
    hierarchy, k = layout.hierarchies[h], len(theta)
    factor = layout.factors[hierarchy[depth]]
    count, patterns = factor.level_count, layout.pattern_indices[factor.level_start :]
    for a in range(factor.width):
        first = get_column_start(factor, a)
        gradient = work.gradients[first:]
        for level in range(count):
            gradient[level] = 0.0
        for j in range(k + 1):
            add_scaled(
                gradient, 1.0 if j == k else layout.origin[j] - theta[j], work.products[j, first:], count
            )
        for outer in range(depth + 1, layout.depths[h]):
            parent = layout.factors[hierarchy[outer]]
            parents = layout.parents[hierarchy[outer], factor.level_start :]
            for b in range(parent.width):
                values = work.products[parent.product_row + b, first:]
                effects = work.effects[get_column_start(parent, b) :]
                for level in range(count):
                    gradient[level] -= values[level] * effects[parents[level]]
        for b in range(a + 1):
            other = work.gradients[get_column_start(factor, b) :]
            for level in range(count):
                work.pattern_scatters[patterns[level], a, b] += gradient[level] * other[level]


@compile_scalar
def _draw_effects(rng: np.random.Generator, factor: Any, sigma: float, work: Workspace) -> None:
    """Set each level's effects to F (F'h + sigma z), for a standard normal z."""
    count, normals, effects = factor.level_count, work.normals, work.effects[factor.start :]
    fill_normal(rng, normals, factor.width * count)
    for i in range(factor.width * count):
        normals[i] *= sigma
        effects[i] = 0.0
    for b in range(factor.width):
        roots, gradients = work.level_roots[b, factor.start :], work.gradients[factor.start :]
        for a in range(factor.width):
            _add_products(normals[b * count :], roots[a * count :], gradients[a * count :], count)
        for a in range(factor.width):
            _add_products(effects[a * count :], roots[a * count :], normals[b * count :], count)


@compile_scalar
def _compute_squares_change(factor: Any, work: Workspace) -> float:
    """Return the change in the residual sum of squares when the factor's fit is subtracted."""
    change = 0.0
    for a in range(factor.width):
        for level in range(factor.level_count):
            index = get_column_start(factor, a) + level
            total = -2 * work.gradients[index]
            for b in range(factor.width):
                effect = work.effects[get_column_start(factor, b) + level]
                total += work.products[factor.product_row + b, index] * effect
            change += work.effects[index] * total
    return change


@compile_scalar
def sample_hierarchy(
    rng: np.random.Generator, target: Target, layout: EffectLayout, h: int, work: Workspace, state: ChainState
) -> None:
    """After `eliminate_hierarchy`, update each factor's covariance and effects given theta, coarsest first.

    A covariance moves with the effects of its own factor and of the finer ones integrated out.
    """
    theta, gram, k = state.theta, work.gram, len(state.theta)
    squares = gram[k, k]
    for i in range(k):
        total = -2 * gram[k, i]
        for j in range(i + 1):
            total += gram[i, j] * (theta[j] - layout.origin[j]) * (1 if i == j else 2)
        squares += total * (theta[i] - layout.origin[i])
    for depth in range(layout.depths[h] - 1, -1, -1):
        f = layout.hierarchies[h, depth]
        factor = layout.factors[f]
        _fill_pattern_grams(layout, factor, work)
        _fill_gradients(layout, h, depth, work, theta)
        squares = update_covariance(rng, target, layout, f, work, squares, state)
        _fill_level_roots(layout, factor, work, state)
        _draw_effects(rng, factor, state.sigma[0], work)
        if depth:
            squares += _compute_squares_change(factor, work)
