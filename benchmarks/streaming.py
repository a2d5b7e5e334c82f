"""Least squares on Parquet files larger than memory, against only reading them, and on Dask workers.

Run with `python -m benchmarks.streaming`. It needs 3.5 GB of temporary disk space.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import bayeslsq as bl
from benchmarks.measure import print_heading, print_row

COLUMNS = 20
FILES = 20
SLOPES = np.linspace(-1, 1, COLUMNS)


def write_files(directory: Path, rows: int) -> None:
    """Write equal-sized files of y and the predictors, as pyarrow saves them by default."""
    random = np.random.default_rng(0)
    for number in range(FILES):
        X = random.standard_normal((COLUMNS, rows // FILES))
        columns = {"y": SLOPES @ X + random.standard_normal(X.shape[1])}
        pq.write_table(
            pa.table(columns | {f"x{j}": x for j, x in enumerate(X)}), directory / f"{number}.parquet"
        )


def read_files(directory: Path) -> None:
    """Decode every column on all cores, and do nothing with it."""
    for path in directory.iterdir():
        with pq.ParquetFile(path, pre_buffer=False) as file:
            for _ in file.iter_batches():
                pass


def fit(data: object, missing: str = "raise") -> None:
    """Fit, and check the slopes."""
    estimate = bl.ols("y ~ .", data, missing=missing)
    np.testing.assert_allclose(estimate.coef.iloc[1:], SLOPES, atol=0.02)


def fit_dropping_missing(data: object) -> None:
    """Fit with missing="drop", which first scans every column for missing values."""
    fit(data, "drop")


def measure_job(job: Callable[..., None], data: object) -> tuple[float, float]:
    """Return the time in seconds, and this process's peak memory in MB."""
    start = time.perf_counter()
    job(data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3)


def create_process() -> ProcessPoolExecutor:
    """Start a new process, so that one job's peak memory is not counted in another's."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def read_and_fit(directory: Path, repeats: int) -> tuple[float, float, float, float]:
    """Return the median time of each job and the fit's peak memory. The jobs are interleaved."""
    with create_process() as reader, create_process() as fitter:
        jobs = [
            (reader, read_files, directory),
            *((fitter, job, directory / "*.parquet") for job in (fit, fit_dropping_missing)),
        ]
        runs = [[pool.submit(measure_job, *job).result() for pool, *job in jobs] for _ in range(1 + repeats)]
    # The first round loads the libraries, and brings the files into the page cache.
    reading, fitting, dropping = np.median(np.array(runs)[1:, :, 0], axis=0)
    return reading, fitting, dropping, runs[-1][1][1]


def time_on_workers(directory: Path, workers: int, repeats: int) -> float:
    """Return the minimum time on a cluster of single-threaded worker processes."""
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(pa.set_cpu_count, 1)
        return min(measure_job(fit, dd.read_parquet(directory))[0] for _ in range(repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    local = (
        f"Rows x {COLUMNS}",
        "Reading",
        "Fitting",
        "Ratio",
        'With `missing="drop"`',
        "Peak memory",
    )
    print_heading("Parquet files", *local, "1 worker", "2 workers", "Speed-up")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            with create_process() as writer:
                writer.submit(write_files, directory, rows).result()
            os.sync()  # otherwise the pending writes would overlap the timed runs
            reading, fitting, dropping, peak = read_and_fit(directory, arguments.repeats)
            # A LocalCluster sets OMP_NUM_THREADS and malloc's options for every process started after it.
            with create_process() as client:
                one, two = (
                    client.submit(time_on_workers, directory, workers, 3).result() for workers in (1, 2)
                )
        ratios = (f"{fitting / reading:.2f}", f"{dropping / reading:.2f}")
        on_dask = (f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}")
        print_row(f"{rows:,}", f"{reading:.2f} s", f"{fitting:.2f} s", *ratios, f"{peak:.0f} MB", *on_dask)


if __name__ == "__main__":
    main()
