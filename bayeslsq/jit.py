"""The numba decorators. A compiled function may call any other in its own subpackage."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

# Sums may be reordered, which lets them use vector instructions; infinities and NaN keep their meaning.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}


@cache
def _compute_fingerprint(subpackage: str) -> int:
    paths = sorted((Path(__file__).parent / subpackage).rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


def _compile_function[F: Callable[..., Any]](function: F, **options: Any) -> F:
    # numba's cache does not detect a change in another file, so the cached name covers the subpackage.
    function.__qualname__ += f"_{_compute_fingerprint(function.__module__.split('.')[:2][-1]):x}"
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no cache directory is writable
        return numba.njit(**options)(function)


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function`, allowing floating-point operations to be reordered."""
    return _compile_function(function, fastmath=_FASTMATH_FLAGS)


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small `function` that only kernels call, and inline it into each caller."""
    return _compile_function(function, fastmath=_FASTMATH_FLAGS, forceinline=True, no_cpython_wrapper=True)


def compile_borrowing[F: Callable[..., Any]](function: F) -> F:
    """As `compile_inline`, for a function that neither allocates nor returns an array.

    It does no reference counting, which for the arrays in a named tuple costs a fifth of a small sweep.
    `_nrt` is private to numba, which rejects an unknown option, so every sampler's test fails if it changes.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return _compile_function(function, fastmath=_FASTMATH_FLAGS, **options)


def compile_scalar[F: Callable[..., Any]](function: F) -> F:
    """As `compile_borrowing`, but neither forced inline nor with its sums vectorized.

    For a long function whose sums are short, both would only add to the time to compile and to run.
    """
    return _compile_function(function, fastmath={"contract", "arcp"}, no_cpython_wrapper=True, _nrt=False)


def compile_strict[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with every floating-point operation exactly as written."""
    return _compile_function(function)
