"""The Levinson-Durbin recursion. NumPy, PyTensor and the kernels all use it; it does not load numba."""

from typing import Any


def fill_coefficients(pacf: Any, phi: Any, acf: Any) -> Any:
    """Convert partial autocorrelations to `phi` and `acf`, and return the innovations' share of the variance.

    Each is a sequence by lag, of scalars or of arrays. `acf` starts at lag 0, and the others at lag 1.
    """
    variance = 1.0 + 0.0 * pacf[0]
    for k in range(len(pacf)):
        if k == 0:
            acf[0] = variance
        r = pacf[k]
        total = r * variance
        for j in range(k):
            total = total + phi[j] * acf[k - j]
        if k + 1 < len(acf):
            acf[k + 1] = total
        for j in range((k + 1) // 2):
            low, high = phi[j], phi[k - 1 - j]
            phi[j], phi[k - 1 - j] = low - r * high, high - r * low
        phi[k], variance = r, variance * (1 - r) * (1 + r)
    return variance
