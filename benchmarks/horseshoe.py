"""Smallest effective sample size per CPU second under the horseshoe, against R's samplers on one thread.

It requires R with the packages horseshoe, bayesreg and Mhorseshoe. Each side uses its default prior on tau.
"""

import os
import subprocess
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np

import bayeslsq as bl
from benchmarks.measure import (
    TALL_PROBLEMS,
    compute_min_ess,
    format_number,
    print_heading,
    print_row,
    simulate_wide_data,
)
from benchmarks.sampling import measure_bayeslsq

# The data, the peers and their number of draws.
PROBLEMS = {
    "diabetes, 442 x 10": (TALL_PROBLEMS["diabetes, 442 x 10"], ("horseshoe", "bayesreg"), 10_000),
    "with products, 442 x 64": (TALL_PROBLEMS["with products, 442 x 64"], ("horseshoe", "bayesreg"), 10_000),
    "2,000 x 200": (TALL_PROBLEMS["2,000 x 200"], ("bayesreg",), 5_000),
    "100 x 1,000": (simulate_wide_data, ("Mhorseshoe",), 10_000),
}


def measure_r_package(package, X, y, draw_count):
    """Return the effective draws per CPU second of one chain."""
    with tempfile.TemporaryDirectory() as directory:
        data_path, draws_path = Path(directory, "data.csv"), Path(directory, "draws.csv")
        np.savetxt(data_path, np.column_stack([X, y]), delimiter=",")
        command = [
            "Rscript",
            Path(__file__).with_name("horseshoe_peers.R"),
            package,
            data_path,
            draws_path,
            str(draw_count),
        ]
        seconds = float(subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))
        return compute_min_ess(np.loadtxt(draws_path, delimiter=",")[None]) / seconds


def run_benchmark():
    print_heading("Horseshoe prior", "Problem", "bayeslsq", "Best R package", "Ratio")
    for name, (make_data, packages, draw_count) in PROBLEMS.items():
        X, y = make_data()
        rate = measure_bayeslsq(X, y, Namespace(peers=True), prior=bl.Horseshoe()).rate
        peer_rate, package = max(
            (measure_r_package(package, X, y, draw_count), package) for package in packages
        )
        print_row(
            name,
            format_number(rate),
            f"{format_number(peer_rate)} ({package})",
            f"{format_number(rate / peer_rate)} x",
        )


if __name__ == "__main__":
    run_benchmark()
