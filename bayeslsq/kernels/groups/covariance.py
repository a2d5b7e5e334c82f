"""The likelihood of a factor's covariance with its effects integrated out, and slice moves of it.

For a level with H = Z'WZ and h = Z'W residual, and effects of covariance sigma**2 G, the effects' conditional
distribution is Normal(M h, sigma**2 M) for M = (G^-1 + H)^-1. The log likelihood of G is
-log|I + G H| / 2 + h'M h / (2 sigma**2), so levels with equal H enter only through the sum of their h h'.
"""

import math
from typing import Any

import numpy as np

from bayeslsq.jit import compile_scalar
from bayeslsq.kernels.groups.layout import REFERENCE_DOF, EffectLayout, Workspace
from bayeslsq.kernels.linear_algebra import factorize_matrix
from bayeslsq.kernels.scale_updates import (
    compute_log_scale_prior,
    compute_sigma_change,
    compute_sigma_terms,
    scale_sigma,
)
from bayeslsq.kernels.slice_sampling import open_slice, reduce_slice
from bayeslsq.kernels.state import ChainState, Target
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array

_ELLIPSE_COUNT = 3  # elliptical moves per update
_LINE_WIDTH = 8.0  # in units of `EffectLayout.roots`


@compile_scalar
def fill_root(layout: EffectLayout, factor: Any, point: Array, sigma: float, root: Array) -> float:
    """Set `root` to the Cholesky factor of G, and return the log prior density of `point`."""
    log_density = 0.0
    for i in range(factor.coordinate_count):
        coordinate, value = layout.coordinates[factor.coordinate_start + i], math.exp(point[i])
        row = coordinate.row
        if coordinate.column == row:
            for column in range(factor.width):
                root[row, column] = value / sigma if column == row else 0.0
            log_density += compute_log_scale_prior(coordinate.sd_prior, value, point[i])
        else:
            sech = 2 / (value + 1 / value)
            root[row, coordinate.column] = root[row, row] * sech * (value - 1 / value) / 2
            root[row, row] *= sech
            log_density += coordinate.exponent * math.log(sech)
    return log_density


@compile_scalar
def _factorize_pattern(root: Array, grams: Array, p: int, matrix: Array) -> float:
    """Set the rows of `matrix` from len(root) on to a square root of M, and return |I + G H|."""
    q, determinant = len(root), 1.0
    for b in range(q):
        for a in range(q):
            total = 0.0
            for c in range(b, q):
                total += grams[p, a, c] * root[c, b]
            matrix[q + a, b] = total
        for a in range(b, q):
            total = 1.0 if a == b else 0.0
            for c in range(a, q):
                total += root[c, a] * matrix[q + c, b]
            matrix[a, b] = total
        for a in range(q):
            matrix[q + a, b] = root[a, b]
    factorize_matrix(matrix, q)
    for a in range(q):
        determinant *= matrix[a, a] ** 2
    return determinant


@compile_scalar
def _compute_pair_covariance(root: Array, grams: Array, p: int) -> tuple[float, float, float, float]:
    """Return |I + G H| and the lower triangle of M, for two effects per level."""
    g00, g10, g11 = root[0, 0] ** 2, root[0, 0] * root[1, 0], root[1, 0] ** 2 + root[1, 1] ** 2
    h00, h10, h11, minor = grams[p, 0, 0], grams[p, 1, 0], grams[p, 1, 1], g00 * root[1, 1] ** 2
    determinant = 1 + g00 * h00 + 2 * g10 * h10 + g11 * h11 + minor * (h00 * h11 - h10 * h10)
    inverse = 1 / determinant
    return (
        determinant,
        (g00 + minor * h11) * inverse,
        (g10 - minor * h10) * inverse,
        (g11 + minor * h00) * inverse,
    )


@compile_scalar
def fill_conditional_roots(root: Array, grams: Array, matrix: Array) -> None:
    """Replace each pattern's H in `grams` by a square root of M."""
    q = len(root)
    for p in range(len(grams)):
        if q == 1:
            grams[p, 0, 0] = root[0, 0] / math.sqrt(1 + root[0, 0] ** 2 * grams[p, 0, 0])
        elif q == 2:
            determinant, m00, m10, _ = _compute_pair_covariance(root, grams, p)
            first = math.sqrt(m00)
            grams[p, 0, 0], grams[p, 0, 1], grams[p, 1, 0] = first, 0.0, m10 / first
            grams[p, 1, 1] = root[0, 0] * root[1, 1] / (first * math.sqrt(determinant))
        else:
            _factorize_pattern(root, grams, p, matrix)
            for a in range(q):
                for b in range(q):
                    grams[p, a, b] = matrix[q + a, b]


@compile_scalar
def _sum_patterns(
    root: Array, grams: Array, scatters: Array, sizes: Array, matrix: Array
) -> tuple[float, float]:
    """Return the sums over the levels of log|I + G H| and of h'M h."""
    q, log_determinant, product, explained = len(root), 0.0, 1.0, 0.0
    for p in range(len(grams)):
        if q == 1:
            determinant = 1 + root[0, 0] ** 2 * grams[p, 0, 0]
            explained += root[0, 0] ** 2 * scatters[p, 0, 0] / determinant
        elif q == 2:
            determinant, m00, m10, m11 = _compute_pair_covariance(root, grams, p)
            explained += m00 * scatters[p, 0, 0] + 2 * m10 * scatters[p, 1, 0] + m11 * scatters[p, 1, 1]
        else:
            determinant = _factorize_pattern(root, grams, p, matrix)
            for a in range(q):
                for b in range(a + 1):
                    entry = 0.0
                    for c in range(q):
                        entry += matrix[q + a, c] * matrix[q + b, c]
                    explained += entry * scatters[p, a, b] * (1 if a == b else 2)
        if sizes[p] == 1 and 0 < determinant < 1e100 and product < 1e100:  # one logarithm serves many levels
            product *= determinant
        else:
            log_determinant += sizes[p] * math.log(determinant)
            if product >= 1e100:
                log_determinant, product = log_determinant + math.log(product), 1.0
    return log_determinant + (0.0 if product == 1 else math.log(product)), explained


@compile_scalar
def update_covariance(
    rng: np.random.Generator,
    target: Target,
    layout: EffectLayout,
    f: int,
    work: Workspace,
    marginal_squares: float,
    state: ChainState,
) -> float:
    """Move factor f's coordinates, with sigma if it `moves_sigma`, and return the residual sum of squares.

    `marginal_squares` is that sum minus the sum of h'M h, at the current state. The moves are in whitened
    coordinates z: along the ellipses of a t distribution, which change every coordinate at once, and along
    each axis, which does not depend on the fit of that distribution.
    """
    factor, center, whitening = layout.factors[f], layout.centers[f], layout.roots[f]
    q, count, sigma = factor.width, factor.coordinate_count, state.sigma[0]
    size, sizes = count + factor.moves_sigma, layout.pattern_sizes[factor.pattern_start :]
    root, matrix, vectors = work.matrices[:q], work.matrices[q : 3 * q], work.vectors
    grams, scatters = work.pattern_grams[: factor.pattern_count], work.pattern_scatters
    point, z, proposal, normals = vectors[0], vectors[1], vectors[2], vectors[3]
    log_sigma, sigma_terms = math.log(sigma), compute_sigma_terms(target, state, 0.0)
    for i in range(size):
        total = (state.extra[factor.coordinate_start + i] if i < count else log_sigma) - center[i]
        for j in range(i):
            total -= whitening[i, j] * z[j]
        z[i] = total / whitening[i, i]

    current = squares = threshold = low = high = step = radius = norm = 0.0
    line_count = size if rng.random() < factor.line_rate else 0
    for move in range(-1, line_count + _ELLIPSE_COUNT):  # move -1 only evaluates the current point
        is_ellipse = move >= line_count
        if move >= 0:
            threshold, low, high, step = open_slice(rng, 2 * math.pi if is_ellipse else _LINE_WIDTH)
            threshold += current
        if is_ellipse:
            fill_normal(rng, normals, 2 * size + REFERENCE_DOF)
            chi_square = 0.0
            for i in range(size, 2 * size + REFERENCE_DOF):
                chi_square += normals[i] ** 2
            radius = math.sqrt(norm / chi_square)
        while move < 0 or step != 0:
            cosine, sine = (math.cos(step), radius * math.sin(step)) if is_ellipse else (1.0, 0.0)
            proposed_norm = float(REFERENCE_DOF)
            for i in range(size):
                proposal[i] = cosine * z[i] + (sine * normals[i] if is_ellipse else step * (i == move))
                proposed_norm += proposal[i] ** 2
                point[i] = center[i]
                for j in range(i + 1):
                    point[i] += whitening[i, j] * proposal[j]
            log_ratio = point[count] - log_sigma if factor.moves_sigma else 0.0
            ratio = math.exp(log_ratio)
            log_density = fill_root(layout, factor, point, sigma * ratio, root)
            log_determinant, explained = _sum_patterns(root, grams, scatters, sizes, matrix)
            if move < 0:
                squares = marginal_squares + explained
            log_density -= (log_determinant + (squares - explained) / (sigma * ratio) ** 2) / 2
            if factor.moves_sigma:
                log_density += compute_sigma_change(target, state, sigma_terms, ratio, log_ratio)
            correction = (REFERENCE_DOF + size) / 2 * math.log(proposed_norm / norm) if is_ellipse else 0.0
            # Rounding can give a negative sum where G is enormous.
            is_valid = explained <= squares or not factor.moves_sigma
            if move < 0 or (is_valid and log_density + correction > threshold):
                current, norm = log_density, proposed_norm
                for i in range(size):
                    z[i] = proposal[i]
                break
            low, high, step = reduce_slice(rng, low, high, step)

    for i in range(size):
        total = center[i]
        for j in range(i + 1):
            total += whitening[i, j] * z[j]
        if i < count:
            state.extra[factor.coordinate_start + i] = total
        else:
            scale_sigma(target, state, math.exp(total - log_sigma))
    return squares
