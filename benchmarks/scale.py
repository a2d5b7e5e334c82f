"""Large factors, sparse designs, prediction, LOO and wide sampling at scale, by the clock and in CPU time.

python -m benchmarks.scale [factor] [sparse] [prediction] [wide]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import bayeslsq as bl
from benchmarks.measure import format_duration, print_heading, print_row, simulate_data, time_call


def measure_job(job, function):
    start = time.process_time()
    result, seconds = time_call(function)
    print_row(job, format_duration(seconds), format_duration(time.process_time() - start))
    return result


def simulate_levels(row_count, level_count):
    rng = np.random.default_rng(0)
    codes = np.append(np.arange(level_count), rng.integers(level_count, size=row_count - level_count))
    x, z, noise = rng.normal(size=(3, row_count))
    y = x + z / 2 + rng.normal(size=level_count)[codes] + noise
    return pd.DataFrame({"x": x, "z": z, "g": [f"g{code}" for code in codes], "y": y})


def measure_factor():
    formula, data = "y ~ x + z + g", simulate_levels(20_000, 2_000)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "report.html")
        bl.compare(formula, simulate_levels(4_000, 100), random_seed=0).to_html(path)  # compiles the kernels
        comparison = measure_job(
            "compare, 20,000 rows, 2,000 levels", lambda: bl.compare(formula, data, random_seed=0)
        )
        measure_job("Its report", lambda: comparison.to_html(path))
    data = simulate_levels(20_000, 1_500)
    measure_job(
        "Normal(), 1,500 levels", lambda: bl.Model(formula, data, prior=bl.Normal()).sample(random_seed=0)
    )
    data = simulate_levels(1_000_000, 2_000)
    measure_job("ols, 1,000,000 rows, 2,000 levels", lambda: bl.ols(formula, data))


def measure_sparse():
    rng, row_count = np.random.default_rng(0), 200_000
    codes = rng.integers(500, size=(row_count, 3)) + np.array([0, 500, 1000])
    X = sparse.csr_array((np.ones(codes.size), codes.ravel(), 3 * np.arange(row_count + 1)))
    y = X @ rng.normal(size=1500) + rng.normal(size=row_count)
    measure_job("ridge, 200,000 rows, indicators of 3 x 500 levels", lambda: bl.ridge(X, y))


def measure_prediction():
    X, y = simulate_data(200, 10_000, 0.5, 10)
    model = bl.Model(X, y, prior=bl.Normal())
    idata = model.sample(random_seed=0)
    draws = idata["posterior"]["beta"].values.reshape(4000, -1)
    for call in ("first", "second"):
        measure_job(f"predict, one row of 200 x 10,000, {call} call", lambda: model.predict(idata, X[:1]))
    measure_job("The draws times that row", lambda: draws @ X[0])
    X, y = simulate_data(1_000_000, 20, 0.5, 8)
    large_model = bl.Model(X, y, prior=bl.Laplace())
    large_idata = large_model.sample(random_seed=0)
    bl.Model(X[:100], y[:100]).loo(bl.Model(X[:100], y[:100]).sample())  # imports ArviZ
    measure_job("predict, 1,000,000 x 20, Laplace prior", lambda: large_model.predict(large_idata, X))
    measure_job(
        'The same, kind="mean", 100,000 rows', lambda: large_model.predict(large_idata, X[:100_000], "mean")
    )
    measure_job("loo, 1,000,000 x 20, Laplace prior", lambda: large_model.loo(large_idata))


def measure_wide():
    for shape in ((120, 125), (20, 200)):  # compiles the kernels
        bl.Model(*simulate_data(*shape, 0.5, 2), prior=bl.Laplace()).sample(random_seed=0)
    for row_count, column_count in ((263, 282), (200, 10_000)):
        model = bl.Model(*simulate_data(row_count, column_count, 0.5, 10), prior=bl.Laplace())
        measure_job(f"Laplace(), {row_count} x {column_count:,}", partial(model.sample, random_seed=0))


if __name__ == "__main__":
    print_heading("At scale", "Job", "Time", "CPU time")
    for part in (measure_factor, measure_sparse, measure_prediction, measure_wide):
        if len(sys.argv) == 1 or part.__name__.removeprefix("measure_") in sys.argv:
            part()
