"""Dense linear algebra on symmetric matrices, of which only the lower triangle is used."""

import math
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array


def _bind_routine(module: str, name: str, argument_count: int) -> Any:
    """Bind a BLAS or LAPACK routine by symbol, because numba cannot cache code that holds an address."""
    binding.add_symbol(f"bayeslsq_{name}", get_cython_function_address(f"scipy.linalg.{module}", name))
    return types.ExternalFunction(f"bayeslsq_{name}", types.void(*[types.uintp] * argument_count))


_dsyrk = _bind_routine("cython_blas", "dsyrk", 10)
_ssyrk = _bind_routine("cython_blas", "ssyrk", 10)
_dgemm = _bind_routine("cython_blas", "dgemm", 13)
_dpotrf = _bind_routine("cython_lapack", "dpotrf", 5)
# Fortran's upper triangle is our lower one.
_UPPER, _NO_TRANSPOSE = ord("U"), ord("N")


@compile_kernel
def add_outer_products(total: NDArray[np.floating], rows: NDArray[np.floating], count: int) -> None:
    """Add rows[:count].T @ rows[:count] to `total`. Both are in double precision, or both in single."""
    # One integer per 8 bytes, so that a little-endian library may read either 32 or 64 bits.
    arguments, one = np.empty(4, dtype=np.int64), np.ones(1, dtype=rows.dtype)
    arguments[0], arguments[1], arguments[2], arguments[3] = _UPPER, _NO_TRANSPOSE, len(total), count
    uplo, trans = arguments.ctypes.data, arguments[1:].ctypes.data
    size, row_count, unit = arguments[2:].ctypes.data, arguments[3:].ctypes.data, one.ctypes.data
    if rows.itemsize == 4:
        _ssyrk(uplo, trans, size, row_count, unit, rows.ctypes.data, size, unit, total.ctypes.data, size)
    else:
        _dsyrk(uplo, trans, size, row_count, unit, rows.ctypes.data, size, unit, total.ctypes.data, size)
    # The addresses alone do not keep the arrays alive.
    total[0, 0] += 0.0 * (arguments[0] + one[0])


@compile_inline
def multiply_matrices(left: Array, right: Array, out: Array) -> None:
    """Set the first columns of `out` to left @ right. All three are sliced from rows as long as `out`'s."""
    arguments, factors = np.empty(5, dtype=np.int64), np.empty(2)
    arguments[0], arguments[1], arguments[2] = _NO_TRANSPOSE, right.shape[1], len(left)
    arguments[3], arguments[4], factors[0], factors[1] = len(right), out.shape[1], 1.0, 0.0
    trans, one, size = arguments.ctypes.data, factors.ctypes.data, np.uintp(8)
    m = trans + size
    n = m + size
    k = n + size
    stride = k + size
    a, b, c = right.ctypes.data, left.ctypes.data, out.ctypes.data
    _dgemm(trans, trans, m, n, k, one, a, stride, b, stride, one + size, c, stride)
    out[0, 0] += 0.0 * (arguments[0] + factors[0])


@compile_kernel
def factorize_large_matrix(matrix: Array) -> bool:
    """Overwrite `matrix` with its Cholesky factor by LAPACK, and return whether it is positive definite."""
    arguments = np.empty(3, dtype=np.int64)
    arguments[0], arguments[1], arguments[2] = _UPPER, len(matrix), 0
    size = arguments[1:].ctypes.data
    _dpotrf(arguments.ctypes.data, size, matrix.ctypes.data, size, arguments[2:].ctypes.data)
    return arguments[2] == 0


@compile_kernel
def tridiagonalize_matrix(matrix: Array, diagonal: Array, off_diagonal: Array) -> None:
    """Reduce to Q' matrix Q, with `off_diagonal[i]` joining i - 1 and i. Row i keeps Q's i-th reflection.

    Each reflection's update of the matrix is deferred to the pass that multiplies by the next.
    """
    m = len(matrix)
    previous, previous_image, image = np.zeros(m), np.zeros(m), np.zeros(m)
    off_diagonal[0] = 0.0
    for i in range(m - 1, -1, -1):
        householder_vector = matrix[i]
        add_scaled(householder_vector, -previous[i], previous_image, i + 1)
        add_scaled(householder_vector, -previous_image[i], previous, i + 1)
        diagonal[i] = householder_vector[i]
        if i == 0:
            break
        norm = math.sqrt(compute_dot(householder_vector, householder_vector, i))
        norm = math.copysign(norm, householder_vector[i - 1])
        off_diagonal[i] = -norm
        householder_vector[i - 1] += norm
        half_square = norm * householder_vector[i - 1]
        factor = 1 / math.sqrt(half_square) if half_square > 0 else 0.0
        for j in range(i):
            householder_vector[j] *= factor
            image[j] = 0.0
        for r in range(i):
            row, a, b, c, total = matrix[r], previous[r], previous_image[r], householder_vector[r], 0.0
            for j in range(r + 1):
                value = row[j] - a * previous_image[j] - b * previous[j]
                row[j] = value
                total += value * householder_vector[j]
                image[j] += value * c
            image[r] += total - row[r] * c
        shift = compute_dot(image, householder_vector, i) / 2
        for j in range(i):
            previous[j], previous_image[j] = householder_vector[j], image[j] - shift * householder_vector[j]


@compile_kernel
def apply_reflections(householder_vectors: Array, values: Array, is_inverse: bool | np.bool_) -> None:
    """Multiply `values` by Q', or with `is_inverse` by Q."""
    m = len(householder_vectors)
    for step in range(1, m):
        i = step if is_inverse else m - step
        add_scaled(values, -compute_dot(householder_vectors[i], values, i), householder_vectors[i], i)


@compile_kernel
def factorize_matrix(matrix: Array, size: int) -> None:
    """Factorize the first `size` rows and columns as L L', and multiply any rows below them by L'^-1."""
    for i in range(len(matrix)):
        row = matrix[i]
        for j in range(min(i, size)):
            row[j] = (row[j] - compute_dot(row, matrix[j], j)) / matrix[j, j]
        if i < size:
            row[i] = math.sqrt(row[i] - compute_dot(row, row, i))


@compile_kernel
def solve_lower(lower: Array, values: Array) -> None:
    """Multiply `values` by the inverse of the triangular matrix `lower`."""
    for i in range(len(values)):
        values[i] = (values[i] - compute_dot(lower[i], values, i)) / lower[i, i]


@compile_kernel
def sample_normal(rng: np.random.Generator, lower: Array, values: Array) -> None:
    """Replace `values` by a draw from Normal(L'^-1 values, (L L')^-1), for L = `lower`."""
    size = len(values)
    noise = np.empty(size)
    fill_normal(rng, noise, size)
    add_scaled(values, 1.0, noise, size)
    for i in range(size - 1, -1, -1):
        values[i] /= lower[i, i]
        add_scaled(values, -values[i], lower[i], i)
