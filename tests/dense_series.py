"""A panel with gaps and unsorted rows, and its dense correlation matrix from statsmodels."""

import numpy as np
import pandas as pd
from statsmodels.tsa.arima_process import arma_acf


def build_correlation(data, phi):
    times, series = data["t"].to_numpy(), data["g"].to_numpy()
    lags = np.abs(times[:, None] - times)
    acf = arma_acf(np.append(1, -np.asarray(phi)), [1], lags=max(lags.max(), len(phi)) + 1)
    return acf[lags] * (series[:, None] == series)


def simulate_panel(phi, series_count=3, length=14, retained_fraction=0.7, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "g": np.repeat([f"s{i}" for i in range(series_count)], length),
            "t": np.tile(np.arange(length), series_count),
        }
    )
    data = data.sample(frac=retained_fraction, random_state=rng)
    data["x"], data["w"] = rng.normal(size=len(data)), rng.uniform(0.5, 2, len(data))
    errors = np.linalg.cholesky(build_correlation(data, phi)) @ rng.normal(size=len(data))
    return data.assign(y=5 + data["x"] + 2 * errors / np.sqrt(data["w"]))


def build_covariance(data, phi):
    return build_correlation(data, phi) / np.sqrt(np.outer(data["w"], data["w"]))
