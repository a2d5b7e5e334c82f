"""Newton's method for a smooth function that need not be concave."""

from collections.abc import Callable

import numpy as np

from bayeslsq.types import Array

# A point -> the value, the gradient, and minus the Hessian or an approximation of it.
type Objective = Callable[[Array], tuple[float, Array, Array]]

_MAX_ITERATIONS = 500
_MAX_HALVINGS = 40


def maximize_by_newton(
    evaluate_point: Objective, point: Array, bounds: Array, max_steps: Array, tolerance: float = 1e-18
) -> tuple[Array, bool]:
    """Return a local maximum within `bounds`, and whether the iteration converged.

    `bounds` has a row of lower and a row of upper bounds. `max_steps` limits each entry's change per step.
    The iteration ends when a step would gain less than about `tolerance`.
    """
    value, gradient, information = evaluate_point(point)
    for _ in range(_MAX_ITERATIONS):
        is_free = np.where(gradient > 0, point < bounds[1], point > bounds[0])
        submatrix, step = information[np.ix_(is_free, is_free)], np.zeros(len(point))
        if not np.isfinite(submatrix).all():
            break
        units = np.sqrt(np.abs(submatrix.diagonal())) + 1e-150
        eigenvalues, vectors = np.linalg.eigh(submatrix / np.outer(units, units))
        # With absolute eigenvalues the step ascends even where the function is not concave.
        curvatures = np.maximum(np.abs(eigenvalues), 1e-12)
        step[is_free] = vectors @ (gradient[is_free] / units @ vectors / curvatures) / units
        if (expected_gain := gradient @ step) < tolerance:
            return point, True
        step /= max(1.0, (np.abs(step) / max_steps).max())
        rounding_error = 1e-14 * (abs(value) + 1)
        for _ in range(_MAX_HALVINGS):
            result = evaluate_point(proposal := (point + step).clip(*bounds))
            if result[0] >= value - rounding_error:
                break
            step /= 2
        else:
            return point, bool(expected_gain < 1e-6)
        if expected_gain < 1e-9 and not result[1] @ step < 0.9 * (gradient @ step):
            return proposal, True  # the gradient has reached its rounding error
        point, (value, gradient, information) = proposal, result
    return point, False
