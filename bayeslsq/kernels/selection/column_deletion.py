"""One level of the enumeration of subsets, on many triangular factors at once."""

import math

import numpy as np

from bayeslsq.jit import compile_kernel
from bayeslsq.types import Array


@compile_kernel
def branch_factors(factors: Array, count: int, out: Array) -> None:
    """Fill `out` with the factors that remain when the first `count` columns are included, or deleted.

    `factors` has the axes (row, column, lane), and `out` has (row, column, branch, lane), with inclusion as
    branch 0. Only upper triangles are read or written. Inclusion leaves the trailing block. Deletion rotates
    the first `count` rows into it, so no cross-product is formed and no digits are lost.
    """
    size, lane_count = len(out), factors.shape[2]
    row, cosines, sines = np.empty((size, lane_count)), np.empty(lane_count), np.empty(lane_count)
    for i in range(size):
        for j in range(i, size):
            source, included, deleted = factors[count + i, count + j], out[i, j, 0], out[i, j, 1]
            for lane in range(lane_count):
                included[lane] = source[lane]
            for lane in range(lane_count):
                deleted[lane] = source[lane]
    for first in range(count):
        for j in range(size):
            source, lower = factors[first, count + j], row[j]
            for lane in range(lane_count):
                lower[lane] = source[lane]
        for i in range(size):
            upper, lower = out[i, i, 1], row[i]
            for lane in range(lane_count):
                norm = math.sqrt(upper[lane] * upper[lane] + lower[lane] * lower[lane])
                inverse = 1 / max(norm, 1e-300)
                cosines[lane] = upper[lane] * inverse if norm > 0 else 1.0
                sines[lane] = lower[lane] * inverse if norm > 0 else 0.0
                upper[lane] = norm
            for j in range(i + 1, size):
                upper, lower = out[i, j, 1], row[j]
                for lane in range(lane_count):
                    a, b = upper[lane], lower[lane]
                    upper[lane] = cosines[lane] * a + sines[lane] * b
                    lower[lane] = cosines[lane] * b - sines[lane] * a
