"""Absorbed effects and sandwich covariances against pyfixest and statsmodels, in CPU time on one thread.

uv run --group bench python -m benchmarks.econometrics
"""

import os

os.environ |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"), "1")

import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd

import bayeslsq as bl
from benchmarks.measure import format_duration, print_heading, print_row, simulate_data, time_call

PANEL_FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 | worker + firm"


def simulate_workers(is_weakly_connected, row_count=1_000_000, worker_count=100_000, firm_count=1_000):
    """Firms are random, or else each worker's own except in 3% of the rows, which have a neighbouring one."""
    rng = np.random.default_rng(0)
    worker, firm = rng.integers(0, worker_count, row_count), rng.integers(0, firm_count, row_count)
    if is_weakly_connected:
        steps = rng.choice([-1, 0, 1], row_count, p=[0.015, 0.97, 0.015])
        firm = (worker * firm_count // worker_count + steps).clip(0, firm_count - 1)
    effects = rng.normal(size=worker_count)[worker] + rng.normal(size=firm_count)[firm]
    columns = {f"x{j}": rng.normal(size=row_count) + effects / 2 for j in range(5)}
    y = sum(columns.values()) + effects + rng.normal(size=row_count)
    return pd.DataFrame({"y": y, **columns, "worker": worker, "firm": firm})


def measure_fits(*fits, rounds):
    """Return each function's minimum CPU time. Exit if their standard errors differ."""
    results = [[time_call(fit, time.process_time) for fit in fits] for _ in range(rounds)]
    for errors, _ in results[0][1:]:
        np.testing.assert_allclose(errors, results[0][0][0], rtol=2e-4)  # pyfixest scales HC3 by n / (n - k)
    return np.min([[seconds for _, seconds in row] for row in results], axis=0)


def fit_bayeslsq(*arguments, **options):
    return bl.ols(*arguments, **options).standard_errors


def fit_pyfixest(formula, data, vcov):
    import pyfixest

    return pyfixest.feols(formula, data, vcov=vcov, lean=True, copy_data=False, store_data=False).se().values


def fit_statsmodels(X, y, **options):
    import statsmodels.api as sm

    return sm.OLS(y, X, hasconst=True).fit(**options).bse


def compare_absorption():
    print_heading(
        "1,000,000 rows, 100,000 x 1,000 levels", "Design", "bayeslsq", "pyfixest", "Ratio", "Memory"
    )
    for is_weakly_connected, cluster in ((False, "worker"), (False, "firm"), (True, "worker")):
        data = simulate_workers(is_weakly_connected)
        fits = [partial(fit_bayeslsq, PANEL_FORMULA, data, cluster=cluster)]
        if not is_weakly_connected:  # otherwise pyfixest stops at its iteration limit, after minutes
            fits.append(partial(fit_pyfixest, PANEL_FORMULA, data, {"CRV1": cluster}))
        seconds, *peer = measure_fits(*fits, rounds=3)
        tracemalloc.start()
        fits[0]()
        memory = f"{tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB"
        tracemalloc.stop()
        peer_cells = [format_duration(peer[0]), f"{peer[0] / seconds:.1f} x"] if peer else ["", ""]
        design = f"{'3% movers' if is_weakly_connected else 'random firms'}, clustered by {cluster}"
        print_row(design, format_duration(seconds), *peer_cells, memory)


def compare_sandwiches():
    X, y = simulate_data(100_000, 20, 0.5, 5)
    labels, names = np.random.default_rng(0).integers(0, 1_000, len(y)), [f"x{j}" for j in range(20)]
    data, formula = pd.DataFrame(X, columns=names).assign(y=y, g=labels), "y ~ " + " + ".join(names)
    design = np.column_stack([np.ones(len(y)), X])
    cases = {
        "HC3": ({"cov_type": "HC3"}, {"cov_type": "HC3"}, "HC3"),
        "1,000 clusters": (
            {"cluster": labels},
            {"cov_type": "cluster", "cov_kwds": {"groups": labels}},
            {"CRV1": "g"},
        ),
        "HAC, 20 lags": (
            {"cov_type": "HAC", "max_lag": 20},
            {"cov_type": "HAC", "cov_kwds": {"maxlags": 20, "use_correction": True}},
            None,
        ),
    }
    print_heading("100,000 x 20", "Covariance", "arrays", "formula", "statsmodels", "pyfixest", "Ratios")
    for name, (options, statsmodels_options, vcov) in cases.items():
        seconds = measure_fits(
            partial(fit_bayeslsq, X, y, **options),
            partial(
                fit_bayeslsq, formula, data, **options | ({"cluster": "g"} if "cluster" in options else {})
            ),
            partial(fit_statsmodels, design, y, **statsmodels_options),
            *([partial(fit_pyfixest, formula, data, vcov)] if vcov else []),
            rounds=5,
        )
        ratios = ", ".join(f"{ratio:.1f} x" for ratio in seconds[2:].min() / seconds[:2])
        print_row(name, *map(format_duration, seconds), *[""] * (vcov is None), ratios)


if __name__ == "__main__":
    compare_absorption()
    compare_sandwiches()
