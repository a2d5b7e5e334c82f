"""Standard normal variates, faster than `Generator.standard_normal`.

The method is the ziggurat (Marsaglia and Tsang 2000). Its bits come from a SplitMix64 sequence (Steele, Lea
and Flood 2014) that the generator reseeds for each array, so that the state stays in a register.
"""

import math

import numpy as np

from bayeslsq.jit import compile_kernel
from bayeslsq.types import Array

_LAYERS = 256
_TAIL = 3.6541528853610088  # where the base layer's rectangle ends, for 256 layers of equal area


def _compute_layer_widths() -> Array:
    density = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * density + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / density, _TAIL]
    while len(widths) < _LAYERS:
        density += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(density)))
    return np.array([*widths, 0.0])


_WIDTHS = _compute_layer_widths()
_DENSITIES = np.exp(-(_WIDTHS**2) / 2)


_STEP, _MIX_1, _MIX_2 = (
    np.uint64(0x9E3779B97F4A7C15),
    np.uint64(0xBF58476D1CE4E5B9),
    np.uint64(0x94D049BB133111EB),
)


@compile_kernel
def _sample_outside_rectangle(rng: np.random.Generator, layer: np.int64, x: float) -> float:
    """Accept or reject a proposal `x` that may lie above the density. A rejected one is drawn again."""
    if layer == 0:
        while True:
            excess = -math.log1p(-rng.random()) / _TAIL
            if excess * excess <= -2 * math.log1p(-rng.random()):
                return math.copysign(_TAIL + excess, x)
    if _DENSITIES[layer] + rng.random() * (_DENSITIES[layer + 1] - _DENSITIES[layer]) < math.exp(-x * x / 2):
        return x
    return rng.standard_normal()


@compile_kernel
def fill_normal(rng: np.random.Generator, out: Array, size: int) -> None:
    """Fill the first `size` entries with standard normal variates."""
    state = np.uint64(rng.random() * 2.0**53) * _MIX_1
    for i in range(size):
        state += _STEP
        bits = (state ^ (state >> np.uint64(30))) * _MIX_1
        bits = (bits ^ (bits >> np.uint64(27))) * _MIX_2
        bits ^= bits >> np.uint64(31)
        layer = np.int64(bits & np.uint64(_LAYERS - 1))
        x = (np.int64(bits) >> 11) * 2.0**-52 * _WIDTHS[layer]
        out[i] = x if abs(x) < _WIDTHS[layer + 1] else _sample_outside_rectangle(rng, layer, x)
