"""Slice sampling by interval shrinkage (Neal 2003), for a step from the current point."""

import math

import numpy as np

from bayeslsq.jit import compile_borrowing

_LOGISTIC_SCALE = 0.62


@compile_borrowing
def open_slice(rng: np.random.Generator, width: float) -> tuple[float, float, float, float]:
    """Return the threshold for the change in log density, an interval around 0, and a first proposal."""
    low = -width * rng.random()
    return math.log(1 - rng.random()), low, low + width, low + width * rng.random()


@compile_borrowing
def reduce_slice(
    rng: np.random.Generator, low: float, high: float, rejected: float
) -> tuple[float, float, float]:
    """Cut the interval at the `rejected` step and propose another. A step of exactly 0 ends the move."""
    low, high = (rejected, high) if rejected < 0 else (low, rejected)
    return low, high, low + (high - low) * rng.random() if high - low > 1e-14 else 0.0


@compile_borrowing
def open_direction_move(
    rng: np.random.Generator, is_slice_move: bool, is_initial_warmup: bool, position: float
) -> tuple[float, float, float, float]:
    """As `open_slice`, in standard deviations, for a variable that is about standard normal at `position`.

    Unless `is_slice_move`, the step is an independent logistic proposal, and a rejection ends the move.
    """
    if is_slice_move:
        return open_slice(rng, 24.0 if is_initial_warmup else 8.0)
    position /= _LOGISTIC_SCALE
    u, tail = rng.random(), math.exp(-abs(position))
    threshold = math.log(rng.random() * u * (1 - u) * (1 + tail) ** 2) + abs(position)
    return threshold, 0.0, 0.0, _LOGISTIC_SCALE * (math.log(u / (1 - u)) - position)
