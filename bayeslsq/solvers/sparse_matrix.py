"""A sparse design matrix that any code may treat as a read-only NumPy array.

Products with it cost time in proportion to its stored entries, and indexing makes only the selection dense.
Every other operation acts on a dense copy, so it is correct, or else refused for its size.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from bayeslsq import limits
from bayeslsq.types import Array, Mask

_DENSE_REMEDY = (
    "This step has no sparse route. Use normal noise with independent errors, or fewer rows; or write a "
    "factor g with many levels as (1 | g), or absorb it, as in 'y ~ x | g'."
)


class SparseMatrix(NDArrayOperatorsMixin):
    """A wrapper of `entries`, a two-dimensional SciPy sparse array of float64 without duplicates."""

    ndim, dtype = 2, np.dtype(np.float64)

    def __init__(self, entries: Any) -> None:
        self.entries = entries

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return int(self.entries.shape[0]), int(self.entries.shape[1])

    @property
    def size(self) -> int:
        """The number of cells, zeros included."""
        return self.shape[0] * self.shape[1]

    @property
    def T(self) -> SparseMatrix:
        """The transpose."""
        return SparseMatrix(self.entries.T)

    def copy(self) -> SparseMatrix:
        """Return a matrix that shares no memory with this one."""
        return SparseMatrix(self.entries.copy())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return _to_dense(self.entries[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(_to_dense(self.entries), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(output, SparseMatrix) for output in options.get("out", ())):
            return NotImplemented
        if ufunc is np.matmul and not options and all(np.ndim(operand) <= 2 for operand in inputs):
            left, right = (x.entries if isinstance(x, SparseMatrix) else np.asarray(x) for x in inputs)
            return _to_dense(left @ right)
        operands = (np.asarray(x) if isinstance(x, SparseMatrix) else x for x in inputs)
        return getattr(ufunc, method)(*operands, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"SparseMatrix has no attribute {name!r}.")
        dense = np.asarray(self)
        dense.flags.writeable = False  # a change to the copy would be lost
        return getattr(dense, name)


def check_dense_size(shape: Sequence[int]) -> None:
    """Raise `LimitError` if a dense copy of a sparse matrix of this `shape` is too large."""
    cell_count = int(np.prod(shape, dtype=float))
    limits.check_cells("The sparse design, made dense,", cell_count, limits.MAX_DENSE_CELLS, _DENSE_REMEDY)


def _to_dense(values: Any) -> Any:
    if not is_scipy_sparse(values):
        return values
    check_dense_size(values.shape)
    return values.toarray()


def is_scipy_sparse(values: Any) -> bool:
    """Return whether `values` is a SciPy sparse array or matrix, without importing `scipy.sparse`."""
    return hasattr(type(values), "tocsr")


def get_sparse_entries(X: Any) -> Any:
    """Return the SciPy sparse array behind `X`, or None if `X` is dense."""
    return X.entries if isinstance(X, SparseMatrix) else None


def wrap_sparse(entries: Any) -> Any:
    """Return the `SparseMatrix` of a SciPy sparse array or matrix of any format, which is not modified."""
    from scipy.sparse import csr_array

    matrix = csr_array(entries.astype(np.float64, copy=False))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return SparseMatrix(matrix)


def select_rows(X: Any, selection: Any) -> Any:
    """Return `X[selection]`, which is sparse if `X` is."""
    return SparseMatrix(X.entries[selection]) if isinstance(X, SparseMatrix) else X[selection]


def select_columns(X: Any, selection: Any) -> Any:
    """Return `X[:, selection]`, which is sparse if `X` is."""
    return wrap_sparse(X.entries[:, selection]) if isinstance(X, SparseMatrix) else X[:, selection]


def scale_rows(X: Any, factors: Array) -> Any:
    """Return `X` with each row multiplied by its entry of `factors`. It is sparse if `X` is."""
    if not isinstance(X, SparseMatrix):
        return X * factors[:, None]
    scaled = X.entries.tocsr(copy=True)
    scaled.data *= np.repeat(factors, np.diff(scaled.indptr))
    return SparseMatrix(scaled)


def concatenate_matrices(parts: Sequence[Any], axis: int = 0) -> Any:
    """Return `np.concatenate(parts, axis)`, which is sparse if any of `parts` is."""
    if not any(isinstance(part, SparseMatrix) for part in parts):
        return np.concatenate(parts, axis)
    from scipy import sparse

    blocks = [sparse.csr_array(part.entries if isinstance(part, SparseMatrix) else part) for part in parts]
    return SparseMatrix((sparse.hstack if axis else sparse.vstack)(blocks, format="csr"))


def pad_missing_rows(X: Any, row_indices: Any, row_count: int) -> Any:
    """Return `row_count` rows, with those of `X` at the ascending `row_indices` and NaN in the others.

    If `X` is sparse, only their first column is NaN.
    """
    if len(row_indices) == row_count:
        return X
    source_indices = np.full(row_count, len(X))
    source_indices[row_indices] = np.arange(len(X))
    missing_row = np.zeros((1, X.shape[1]))
    missing_row[:, : 1 if isinstance(X, SparseMatrix) else None] = np.nan
    return select_rows(concatenate_matrices([X, missing_row]), source_indices)


def find_repeated_rows(X: Any) -> Mask:
    """Return whether each row of `X`, which may be sparse, equals an earlier one."""
    if isinstance(X, SparseMatrix):
        entries = X.entries.sorted_indices()
        entries.eliminate_zeros()
        slices = (slice(*bounds) for bounds in pairwise(entries.indptr.tolist()))
        keys = (entries.indices[row].tobytes() + entries.data[row].tobytes() for row in slices)
    else:
        keys = (row.tobytes() for row in X + 0.0)  # the sum converts -0.0 to 0.0
    first_indices: dict[bytes, int] = {}
    return np.array(
        [first_indices.setdefault(key, index) != index for index, key in enumerate(keys)], dtype=bool
    )
