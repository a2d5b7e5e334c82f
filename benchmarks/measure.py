"""Shared parts of the benchmarks: problems, timing, effective sample size and printing."""

import time
from itertools import combinations_with_replacement

import numpy as np
import scipy.linalg  # noqa: F401  (threadpool_limits finds only the BLAS libraries that are already loaded)

import bayeslsq as bl


def standardize_columns(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def simulate_data(n, p, rho, signal_count, seed=0):
    """Simulate columns with correlation rho**|i - j|, slopes of size 0.3 to 1.5, and unit noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((p, n))
    for j in range(1, p):
        X[j] = rho * X[j - 1] + np.sqrt(1 - rho**2) * X[j]
    X, beta = np.ascontiguousarray(standardize_columns(X.T)), np.zeros(p)
    beta[rng.choice(p, signal_count, replace=False)] = rng.choice([-1, 1], signal_count) * rng.uniform(
        0.3, 1.5, signal_count
    )
    return X, X @ beta + rng.standard_normal(n)


def load_diabetes(products=False):
    data = bl.load_example("diabetes")
    X, y = standardize_columns(data.iloc[:, 1:].to_numpy()), data["progression"].to_numpy()
    if products:  # sex has two values, so its square adds nothing
        pairs = [pair for pair in combinations_with_replacement(range(10), 2) if pair != (1, 1)]
        X = standardize_columns(np.column_stack([X, *(X[:, i] * X[:, j] for i, j in pairs)]))
    return np.ascontiguousarray(X), y


TALL_PROBLEMS = {
    "diabetes, 442 x 10": load_diabetes,
    "with products, 442 x 64": lambda: load_diabetes(products=True),
    "100,000 x 50": lambda: simulate_data(100_000, 50, 0.5, 10),
    "2,000 x 200": lambda: simulate_data(2_000, 200, 0.7, 20),
}


def simulate_wide_data():
    return simulate_data(100, 1_000, 0.5, 8)


def time_call(function, clock=time.perf_counter):
    """Return the result of `function()` and its duration in seconds."""
    start = clock()
    result = function()
    return result, clock() - start


def time_alternately(*functions, seconds=0.5, min_rounds=5):
    """Return each function's result and minimum time. The calls are interleaved, to equalize machine load."""
    results = [function() for function in functions]
    rounds = int(np.clip(seconds / sum(time_call(function)[1] for function in functions), min_rounds, 200))
    times = np.empty((rounds, len(functions)))
    for round_index, function_index in np.ndindex(times.shape):
        if rounds < 50:
            time.sleep(0.15)  # BLAS threads busy-wait after a call, which would slow the next one
        times[round_index, function_index] = time_call(functions[function_index])[1]
    return results, times.min(axis=0)


def stack_draws(idata):
    """Return the draws as (chain, draw, variable), in a fixed order of variables."""
    posterior = idata["posterior"]
    names = [name for name in ("intercept", "beta", "sigma", "tau", "rho", "phi") if name in posterior]
    return np.dstack([posterior[name].values for name in names])


def compute_min_ess(draws):
    """Return ArviZ's smallest effective sample size, bulk or tail, over the variables."""
    from arviz_stats.base import array_stats

    values = np.ascontiguousarray(np.moveaxis(draws, -1, 0))
    bulk = array_stats.ess(values, method="bulk")
    return float(min(bulk.min(), array_stats.ess(values, method="tail", prob=(0.05, 0.95)).min()))


def require_agreement(draws, peer_draws, peer_ess):
    """Exit if two sets of draws differ in a median by more than the peer's Monte Carlo error allows."""
    differences = np.abs(np.median(draws, axis=(0, 1)) - np.median(peer_draws, axis=(0, 1))) / draws.std(
        axis=(0, 1)
    )
    if differences.max() > 7 / np.sqrt(min(peer_ess, draws[..., 0].size / 4)):
        raise SystemExit(
            f"The answers disagree: variable {differences.argmax()} by {differences.max():.2f} posterior sds"
        )


def format_number(value):
    return f"{float(f'{value:.2g}'):,.0f}" if value >= 10 else f"{value:.2g}"


def format_duration(seconds):
    return f"{format_number(seconds * 1e3)} ms" if seconds < 1 else f"{format_number(seconds)} s"


def print_heading(title, *columns):
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
