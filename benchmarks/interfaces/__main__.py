"""Time every job at two sizes, in CPU time on one BLAS thread, and print each row as it completes.

Nothing was tuned to these inputs: skewed, unscaled columns, text labels and unbalanced levels.

    python -m benchmarks.interfaces [SUBSTRING OF A JOB NAME]...
"""

import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.interfaces import basic_jobs, feature_jobs
from benchmarks.measure import format_duration, format_number, print_heading, print_row, time_call

SECONDS_PER_CELL = 0.2


def get_cpu_time():
    """Return the CPU seconds of this process and its terminated subprocesses."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + usage.ru_utime + usage.ru_stime


def measure_min_time(function, min_rounds):
    """Return the minimum CPU time of at least `min_rounds` calls."""
    times = []
    while len(times) < min_rounds or sum(times) < SECONDS_PER_CELL:
        times.append(time_call(function, get_cpu_time)[1])
    return min(times)


def measure_cell(run_bayeslsq, run_peer, min_peer_rounds):
    seconds = measure_min_time(run_bayeslsq, 2)
    if run_peer is None:
        return format_duration(seconds)
    ratio = measure_min_time(run_peer, min_peer_rounds) / seconds
    return f"{format_number(ratio)} x ({format_duration(seconds)})"


def print_table(jobs_module, substrings):
    print_heading(jobs_module.TITLE, "Job", "Alternative", *jobs_module.SIZES)
    with tempfile.TemporaryDirectory() as small_directory, tempfile.TemporaryDirectory() as large_directory:
        small_size, large_size = jobs_module.SIZES.values()
        for (name, run_small, peer, run_small_peer), (_, run_large, _, run_large_peer) in zip(
            jobs_module.iter_jobs(jobs_module.simulate_table(*small_size), Path(small_directory)),
            jobs_module.iter_jobs(jobs_module.simulate_table(*large_size), Path(large_directory)),
            strict=True,
        ):
            if not substrings or any(substring in name for substring in substrings):
                # The small size pays for the peer's imports and compilation, so one call suffices after it.
                small_cell = measure_cell(run_small, run_small_peer, min_peer_rounds=2)
                print_row(name, peer, small_cell, measure_cell(run_large, run_large_peer, min_peer_rounds=1))


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for module in (basic_jobs, feature_jobs):
            print_table(module, sys.argv[1:])
