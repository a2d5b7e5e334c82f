"""Fast MCMC diagnostics: split R-hat and effective sample size (ESS), for location and for scale.

These follow Vehtari et al. (2021), with the bounded transform x / (1 + |x|) instead of rank normalization.
"""

from dataclasses import dataclass

import numpy as np

from bayeslsq.types import Array

MAX_R_HAT = 1.01
MIN_ESS = 400
_MAX_CHAIN_LENGTH = 1000  # a longer chain is thinned first, so its ESS is a lower bound


@dataclass(frozen=True)
class Diagnostics:
    """Each variable's maximum R-hat and minimum ESS over its location and its scale."""

    r_hat: Array
    ess: Array


def compute_diagnostics(*groups: Array) -> Diagnostics:
    """Compute R-hat and ESS for `groups` of draws, each of shape (chain, draw, variable).

    Chains of fewer than 8 draws get R-hat = inf and ESS = 0.
    """
    stride = max(1, groups[0].shape[1] // _MAX_CHAIN_LENGTH)
    thinned = [group[:, ::stride] for group in groups]
    chains, length, _ = thinned[0].shape
    variable_count = sum(group.shape[2] for group in groups)
    if length < 8:
        return Diagnostics(np.full(variable_count, np.inf), np.zeros(variable_count))
    block_width = max(1, 100_000 // (chains * length))
    if variable_count <= block_width:
        thinned = [np.concatenate(thinned, axis=2)]
    blocks = (
        group[:, length % 2 :, i : i + block_width]
        for group in thinned
        for i in range(0, group.shape[2], block_width)
    )
    return Diagnostics(*np.concatenate([_compute_block_diagnostics(block) for block in blocks], axis=1))


def _compute_block_diagnostics(draws: Array) -> Array:
    from scipy import fft

    chains, length, variable_count = draws.shape
    pooled = draws.reshape(-1, variable_count)
    subsample = np.sort(pooled[:: max(1, len(pooled) // 128)], axis=0)
    median = subsample[len(subsample) // 2]
    width = subsample[-1 - len(subsample) // 8] - subsample[len(subsample) // 8]
    features = np.empty((2, variable_count, len(pooled)), dtype=np.float32)
    features[0] = ((pooled - median) / np.where(width > 0, 2 * width, 1)).T
    features[0] /= 1 + np.abs(features[0])
    np.abs(features[0], out=features[1])
    halves = features.reshape(2, variable_count, 2 * chains, length // 2)

    n = length // 2
    means = halves.mean(axis=-1)
    halves -= means[..., None]
    lag_count = min(n, max(n // 4, 64))
    fft_length = fft.next_fast_len(n + lag_count, real=True)
    spectrum = fft.rfft(halves, fft_length)
    covariance = (
        fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=-2), fft_length)[..., :lag_count] / n
    )
    within_variance = covariance[..., 0] * n / (n - 1)
    total_variance = covariance[..., 0] + means.var(axis=-1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.sqrt(total_variance / within_variance)
        correlation = 1 - (within_variance[..., None] - covariance) / total_variance[..., None]
    correlation[..., 0] = 1
    # Geyer's initial monotone sequence.
    pairs = np.minimum.accumulate(
        correlation[..., 0 : lag_count - 1 : 2] + correlation[..., 1:lag_count:2], axis=-1
    )
    autocorrelation_time = np.maximum(2 * pairs.clip(0).sum(axis=-1) - 1, 1 / np.log10(len(pooled)))
    diagnostics = np.array([r_hat.max(axis=0), len(pooled) / autocorrelation_time.max(axis=0)], dtype=float)
    return np.where(np.isnan(diagnostics), [[np.inf], [0.0]], diagnostics)
