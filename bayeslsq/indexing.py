"""Slices of consecutive indices."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from bayeslsq.types import Indices


def split_range(count: int, max_size: int) -> list[slice]:
    """Return consecutive slices that cover `range(count)`. Only the last can be shorter than `max_size`."""
    return [slice(start, min(start + max_size, count)) for start in range(0, count, max_size)]


def convert_to_slice(indices: Indices) -> slice | Indices:
    """Return `indices` as a slice if they are consecutive, so that indexing gives a view."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices


def list_block_slices(block_sizes: Sequence[int]) -> list[slice]:
    """Return the slice of each of the consecutive blocks of `block_sizes`."""
    return [slice(*bounds) for bounds in pairwise(accumulate(block_sizes, initial=0))]
