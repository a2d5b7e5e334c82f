"""Lasso and elastic-net paths and cross-validation, in CPU time on one thread. It needs R with glmnet."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import ElasticNetCV
from threadpoolctl import threadpool_limits

import bayeslsq as bl
from bayeslsq.data.load import load_dataset
from bayeslsq.inference.mode.penalized_fit import PenalizedFit
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.problem.standard_form import build_standard_form
from benchmarks.measure import (
    format_duration,
    load_diabetes,
    print_heading,
    print_row,
    simulate_data,
    time_call,
)

L1_RATIOS = (1.0, 0.5)


def measure_cpu_time(function, repeats=5):
    return min(time_call(function, time.process_time)[1] for _ in range(repeats))


def solve_path(X, y, l1_ratio, min_ratio):
    """Solve 100 penalties from arrays. No public function returns only the path."""
    weights = np.abs((y - y.mean()) @ X).max() / l1_ratio * np.geomspace(1, min_ratio, 100)
    problem = resolve_problem(load_dataset(X, y, {}), bl.ElasticNet(1.0, l1_ratio))
    return PenalizedFit(build_standard_form(problem), is_repeated=True).solve_path(weights)


def measure_glmnet(X, y, min_ratio):
    with tempfile.TemporaryDirectory() as directory:
        np.vstack([X.T, y]).tofile(path := Path(directory, "data.bin"))
        arguments = [path, str(len(y)), ",".join(map(str, L1_RATIOS)), str(min_ratio)]
        output = subprocess.check_output(["Rscript", Path(__file__).with_suffix(".R"), *arguments])
    return list(map(float, output.split()))


def print_ratio(job, seconds, peer, peer_seconds):
    ratio = f"{peer_seconds / seconds:.2f} x"
    print_row(job, format_duration(seconds), f"{peer}, {format_duration(peer_seconds)}", ratio)


def main():
    print_heading("Paths of 100 penalties, and cross-validation", "Job", "bayeslsq", "Peer", "Ratio")
    X, y = wide = simulate_data(200, 10_000, 0.5, 10)
    y = y / y.std()  # glmnet scales y, which changes the meaning of its elastic net's penalty
    for l1_ratio, peer_seconds in zip(L1_RATIOS, measure_glmnet(X, y, 0.01), strict=True):
        seconds = measure_cpu_time(partial(solve_path, X, y, l1_ratio, 0.01))
        print_ratio(f"Path, l1_ratio={l1_ratio}, 200 x 10,000", seconds, "glmnet", peer_seconds)
    X, y = simulate_data(20_000, 500, 0.5, 100)
    for l1_ratio in L1_RATIOS:
        seconds = measure_cpu_time(partial(solve_path, X, y, l1_ratio, 1e-3), 3)
        print_ratio(
            f"Path, l1_ratio={l1_ratio}, 20,000 x 500", seconds, "X'X", measure_cpu_time(lambda: X.T @ X, 3)
        )
    for (X, y), repeats in ((load_diabetes(), 10), (wide, 1)):
        seconds = measure_cpu_time(partial(bl.lasso, X, y, alpha="cv", l1_ratio=0.5), repeats)
        peer_seconds = measure_cpu_time(partial(ElasticNetCV(l1_ratio=0.5).fit, X, y), repeats)
        print_ratio(
            f"Elastic-net cross-validation, {len(X)} x {X.shape[1]:,}", seconds, "scikit-learn", peer_seconds
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
