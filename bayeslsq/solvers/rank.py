"""Scale-invariant detection of linearly dependent columns and of an exact fit to y."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from bayeslsq.solvers.factor import EPS
from bayeslsq.solvers.partial_elimination import is_upper_triangular
from bayeslsq.types import Array, Mask


@dataclass(frozen=True)
class Span:
    """The rank of a set of columns, and whether y lies in their span."""

    rank: int
    fits_exactly: bool
    dependent: tuple[int, ...] = ()  # the columns that take part in a linear dependence


def compute_span(A: Array, b: Array, columns: Mask, intercept: bool) -> Span:
    """Analyze the span of `columns` in a reduced system. With `intercept`, column 0 is the constant.

    A combination counts as zero if it is within the rounding error of the data and of the reduction.
    """
    intercept_count = int(intercept and columns[0])
    column_indices = np.flatnonzero(columns)[intercept_count:]
    augmented = np.column_stack([A[:, column_indices], b])
    centered_norms = np.linalg.norm(augmented[intercept_count:], axis=0)
    tolerances = EPS * (4 * np.hypot(centered_norms, augmented[0] * intercept_count) + 100 * centered_norms)
    tolerances[tolerances == 0] = 1
    scaled = augmented[intercept_count:] / tolerances
    X, y = scaled[:, :-1], scaled[:, -1]
    if len(X) == 0:
        return Span(intercept_count, True, tuple(np.flatnonzero(columns)) if len(column_indices) else ())
    if len(column_indices) == 0:
        return Span(intercept_count, bool(np.linalg.norm(y) <= 1))
    if len(X) < len(column_indices) and _has_full_row_rank(X):
        return Span(intercept_count + len(X), True, tuple(column_indices))

    (reflectors, tau), R, order = qr(X, mode="raw", pivoting=True, check_finite=False)
    rank = int(np.count_nonzero(np.abs(R.diagonal()) > 1))
    rotated = lapack.dormqr("L", "T", reflectors[:, : len(tau)], tau, y[:, None], 1)[0][:, 0]  # Q'y
    combinations = np.column_stack([R[:rank, rank:], rotated[:rank]])
    if rank:
        combinations = solve_triangular(R[:rank, :rank], combinations, check_finite=False)
    fits_exactly = rank == len(X) or np.linalg.norm(rotated[rank:]) <= 1 + np.abs(combinations[:, -1]).sum()

    basis, redundant = order[:rank], order[rank:]
    column_norms = np.linalg.norm(X, axis=0)
    is_involved = (
        np.abs(combinations[:, :-1]) * column_norms[basis, None] > 1e-6 * column_norms[redundant] + 1
    ).any(axis=1)
    dependent = sorted(column_indices[np.append(basis[is_involved], redundant)])
    if intercept_count and len(redundant):
        first_row = augmented[0, :-1] / tolerances[:-1]
        offset = first_row[redundant] - first_row[basis] @ combinations[:, :-1]
        if (np.abs(offset) > 1e-6 * np.abs(first_row[redundant]) + 1e-6 * column_norms[redundant]).any():
            dependent.insert(0, 0)
    return Span(intercept_count + rank, bool(fits_exactly), tuple(dependent))


def is_clearly_full_rank(factor: Array) -> bool:
    """Test a sufficient condition for `compute_span` to find any columns of the `factor` independent.

    The first column of `factor` is the constant. The test costs columns**2, where `compute_span` is cubic.
    """
    if len(factor) != factor.shape[1] or not is_upper_triangular(factor):
        return False
    centered = factor[1:, 1:]
    sizes = np.sqrt(np.einsum("ij,ij->j", centered, centered)) + np.abs(factor[0, 1:]) / 25
    if not sizes.all():
        return False
    scaled = (centered / sizes).T
    smallest = lapack.dtrcon(scaled, norm="I", uplo="L")[0] * lapack.dlantr("I", scaled, uplo="L")
    return bool(smallest > 1e6 * EPS * np.sqrt(len(factor)))


def _has_full_row_rank(X: Array) -> bool:
    """Test a sufficient condition for full row rank, which most wide designs satisfy."""
    kernel = X @ X.T
    factor, status = lapack.dpotrf(kernel)
    if status:
        return False
    norm = np.abs(kernel).sum(axis=0).max()
    reciprocal_condition = lapack.dpocon(factor, norm)[0]
    return bool(reciprocal_condition > 1e-12 and reciprocal_condition * norm > 100 * X.shape[1])


def has_cone_null_vector(free: Array, nonnegative: Array) -> bool:
    """Return whether a convex combination of the `nonnegative` columns is in the span of the `free` ones."""
    if not nonnegative.shape[1]:
        return False
    from scipy.optimize import nnls

    basis, norms = np.linalg.qr(free)[0], np.linalg.norm(nonnegative, axis=0)
    scaled = nonnegative / np.where(norms > 0, norms, 1)
    system = np.vstack([scaled - basis @ (basis.T @ scaled), np.ones(len(norms))])
    return bool(nnls(system, np.append(np.zeros(len(scaled)), 1))[1] <= 1e-9)
