"""Compile-time dispatch from a sweep to the kernel of each scale mixture.

A family is a NamedTuple class whose `block_indices` lists its blocks. A sweep receives a tuple with one
instance per family in use, so numba compiles only those kernels, and caches the result. A function passed as
an argument would be compiled again in every process.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from bayeslsq.kernels.state import Blocks, compute_block_scale
from bayeslsq.types import Array

type Mixtures = tuple[Any, ...]
# (rng, values, scale, variances, scratch_buffer): draw `variances` given `values`, in units of scale**2.
type VarianceKernel = Callable[[np.random.Generator, Array, float, Array, Array], None]

_KERNELS: dict[type, VarianceKernel] = {}


def register_mixture(mixture_class: type, kernel: VarianceKernel) -> None:
    """Make the sweeps call the compiled `kernel` for each block of a `mixture_class` instance."""
    _KERNELS[mixture_class] = kernel


def sample_variances(mixture_class: type, rng: np.random.Generator, values: Array) -> Array:
    """Draw a latent variance for each of `values`, which have scale 1. This is the entry point for Python."""
    variances = np.ones(values.size)
    _KERNELS[mixture_class](rng, values.ravel(), 1.0, variances, np.empty(values.size))
    return variances.reshape(values.shape)


def update_variances(
    mixtures: Mixtures,
    rng: np.random.Generator,
    blocks: Blocks,
    sigma: float,
    tau: Array,
    values: Array,
    variances: Array,
    scratch_buffer: Array,
) -> None:
    """Draw the latent `variances` of every block in `mixtures`. Only compiled code can call this."""
    raise TypeError(
        "update_variances runs only inside a compiled kernel. From Python, call sample_variances."
    )


# With inline="always", numba 0.68 also eliminates the caller's assignments to arrays in a named tuple.
@overload(update_variances, jit_options={"forceinline": True, "_nrt": False})
def _select_implementation(mixtures, rng, blocks, sigma, tau, values, variances, scratch_buffer):  # type: ignore[no-untyped-def]
    if not len(mixtures):
        return lambda mixtures, rng, blocks, sigma, tau, values, variances, scratch_buffer: None
    kernel = _KERNELS[mixtures[0].instance_class]

    def update_families(mixtures, rng, blocks, sigma, tau, values, variances, scratch_buffer):  # type: ignore[no-untyped-def]
        for b in mixtures[0].block_indices:
            block = blocks[b]
            scale = compute_block_scale(block, sigma, tau[b])
            kernel(
                rng,
                values[block.start : block.stop],
                scale,
                variances[block.start : block.stop],
                scratch_buffer,
            )
        update_variances(mixtures[1:], rng, blocks, sigma, tau, values, variances, scratch_buffer)

    return update_families
