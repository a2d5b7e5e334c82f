"""Draws from a truncated normal distribution, by rejection with an acceptance rate of at least 0.49."""

import math

import numpy as np

from bayeslsq.jit import compile_kernel


@compile_kernel
def sample_truncated_normal(
    rng: np.random.Generator, gradient: float, curvature: float, low: float, high: float
) -> float:
    """Draw t in [low, high] with a density proportional to exp(gradient t - curvature t**2 / 2).

    In this form the draw stays accurate far in the tail, and `curvature` may be 0.
    """
    width = high - low
    if not width > 0:
        return low
    is_decreasing = low > -math.inf and gradient <= curvature * low
    if is_decreasing or (high < math.inf and gradient >= curvature * high):
        # An exponential proposal from the end nearer the mode, at the optimal rate (Robert 1995).
        end, sign = (low, 1.0) if is_decreasing else (high, -1.0)
        slope = abs(gradient - curvature * end)
        rate = (slope + math.sqrt(slope * slope + 4 * curvature)) / 2
        if rate == 0:
            return low + width * rng.random()
        mass = -math.expm1(-rate * width)
        while True:
            distance = -math.log1p(-mass * rng.random()) / rate
            if curvature * (distance - 1 / rate) ** 2 <= 2 * rng.standard_exponential():
                return end + sign * distance
    mean, sd = gradient / curvature, 1 / math.sqrt(curvature)
    while width < 2.5 * sd:
        proposal = low + width * rng.random()
        if curvature * (proposal - mean) ** 2 <= 2 * rng.standard_exponential():
            return proposal
    while True:
        proposal = mean + sd * rng.standard_normal()
        if not (proposal < low or proposal > high):
            return proposal
