"""The root of a function of one variable."""

from collections.abc import Callable


def find_decreasing_root(function: Callable[[float], float], start: float, step: float = 0.5) -> float:
    """Find where `function` changes from positive to negative, bracketing by doubling `step` from `start`."""
    from scipy.optimize import brentq

    cached_values: dict[float, float] = {}

    def evaluate_cached(x: float) -> float:
        # Caching preserves the bracket's signs if `function` is reproducible only to rounding error.
        if x not in cached_values:
            cached_values[x] = function(x)
        return cached_values[x]

    direction = 1 if evaluate_cached(start) > 0 else -1
    while evaluate_cached(start + direction * step) * direction > 0:
        start, step = start + direction * step, 2 * step
    return float(brentq(evaluate_cached, *sorted((start, start + direction * step)), xtol=1e-15, rtol=1e-15))
