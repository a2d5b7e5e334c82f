"""Spike-and-slab speed on one thread, beside R's BAS and BoomSpikeSlab where `Rscript` can load them.

uv run --group bench python -m benchmarks.selection [--wide-peer]

Times are CPU seconds, with the model's construction and the draws, and without compilation. `--wide-peer`
also runs BoomSpikeSlab on 20,000 columns, for which it stores several matrices of 3.2 GB.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import bayeslsq as bl
from benchmarks.measure import (
    format_duration,
    format_number,
    load_diabetes,
    print_heading,
    print_row,
    simulate_data,
    time_call,
)


def run_library(X, y, prior, draw_count, seed):
    """Return the seconds for `draw_count` draws over four chains, and the inclusion probabilities."""

    def compute_probabilities():
        model = bl.Model(X, y, prior=prior)
        return model.compute_inclusion_probabilities(model.sample(draw_count // 4, random_seed=seed, cores=1))

    probabilities, seconds = time_call(compute_probabilities, time.process_time)
    return seconds, probabilities.to_numpy()


def run_peer(package, X, y, prior, iteration_count, seed):
    """Return the same for an R package."""
    with tempfile.TemporaryDirectory() as directory:
        np.vstack([X.T, y]).tofile(path := Path(directory) / "data.bin")
        arguments = [package, path, len(y), prior.slab.g, prior.inclusion, iteration_count, seed]
        output = subprocess.run(
            ["Rscript", Path(__file__).with_suffix(".R"), *map(str, arguments)],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            check=True,
            stdout=subprocess.PIPE,
        )
    values = np.array(output.stdout.split(), dtype=float)
    return values[0], values[1:]


def has_r_package(package):
    command = ["Rscript", "-e", f"library({package})"]
    return bool(shutil.which("Rscript")) and not subprocess.run(command, capture_output=True).returncode


def time_until_agreement(run, tolerance, pair_count):
    """Double the runs' length until most pairs agree.

    Return one run's median seconds, and the mean answer.
    """
    for length in 100 * 2 ** np.arange(12):
        times, answers = map(
            np.array, zip(*(run(int(length), seed + 1) for seed in range(2 * pair_count)), strict=True)
        )
        if len(np.unique(answers, axis=0)) < len(answers):
            raise SystemExit("Runs with different seeds gave identical answers.")
        if np.median(np.abs(answers[::2] - answers[1::2]).max(axis=1)) <= tolerance:
            return np.median(times), answers.mean(axis=0)
    raise SystemExit(f"Two runs of {length:,} draws differ by more than {tolerance}.")


def print_result(job, result, package, peer_result):
    if peer_result is None:
        print_row(job, format_duration(result[0]), f"{package}: not run", "", "")
        return
    ratio, difference = peer_result[0] / result[0], np.abs(peer_result[1] - result[1]).max()
    peer_time = f"{package} {format_duration(peer_result[0])}"
    print_row(job, format_duration(result[0]), peer_time, f"{format_number(ratio)} x", f"{difference:.1g}")


def main():
    print_heading("Spike-and-slab", "Job", "bayeslsq", "Peer", "Ratio", "Largest difference in inclusion")
    prior = bl.SpikeSlab(bl.GPrior(g=200), 0.5)
    for signal_count in (5, 0):
        X, y = simulate_data(200, 20, 0.5, signal_count)
        result = min((run_library(X, y, prior, 4000, seed) for seed in range(4)), key=lambda pair: pair[0])
        peer_result = run_peer("BAS", X, y, prior, 0, 0) if has_r_package("BAS") else None
        print_result(f"2^20 subsets, {signal_count} signals", result, "BAS", peer_result)
    for signal_count in (5, 0):
        for name, each in (("g-prior", prior), ("SpikeSlab()", bl.SpikeSlab())):
            result = run_library(*simulate_data(200, 25, 0.5, signal_count), each, 4000, 0)
            print_result(f"2^25 subsets, {signal_count} signals, {name}", result, "BAS", None)

    package, wide_data = "BoomSpikeSlab", simulate_data(1000, 20_000, 0.5, 10)
    for job, (X, y), size, tolerance, pair_count, has_peer in (
        ("442 x 64", load_diabetes(products=True), 5, 0.02, 5, True),
        ("1,000 x 20,000", wide_data, 10, 0.05, 1, "--wide-peer" in sys.argv),
    ):
        prior = bl.SpikeSlab(bl.GPrior(g=len(y)), size / X.shape[1])
        result, peer_result = (
            time_until_agreement(partial(run_library, X, y, prior), tolerance, pair_count),
            None,
        )
        if has_peer and has_r_package(package):
            peer_result = time_until_agreement(partial(run_peer, package, X, y, prior), tolerance, pair_count)
        print_result(f"{job}, until two runs agree within {tolerance}", result, package, peer_result)
    result = run_library(*wide_data, bl.SpikeSlab(), 4000, 0)
    print_result("1,000 x 20,000, SpikeSlab(), 4,000 draws", result, package, None)
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB (on Linux)")


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=bl.ConvergenceWarning):
        main()
