"""Run simulation-based calibration with more replications than the tests use, and plot the rank ECDFs.

python -m benchmarks.calibration [REPLICATIONS] [PLOT_PATH]
"""

import math
import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from tests.calibration import CASES, DRAW_COUNT, compute_p_value, run_calibration


def plot_rank_ecdfs(results, path):
    row_count = math.ceil(len(results) / 4)
    figure, axes = plt.subplots(
        row_count, 4, figsize=(12, 2 * row_count), sharex=True, sharey=True, layout="constrained"
    )
    levels = np.arange(DRAW_COUNT + 2) / (DRAW_COUNT + 1)
    legend_entries = {}
    for ax, (name, ranks) in zip(axes.flat, results.items(), strict=False):
        count = len(ranks["sigma"])
        band = stats.kstwo.ppf(0.99, count)
        ax.axhspan(-band, band, color="0.9", label="99% simultaneous band")
        for quantity, values in ranks.items():
            ecdf = np.append(0, np.bincount(values, minlength=DRAW_COUNT + 1).cumsum()) / count
            color = (
                legend_entries[quantity].get_color()
                if quantity in legend_entries
                else f"C{len(legend_entries)}"
            )
            (legend_entries[quantity],) = ax.plot(
                levels, ecdf - levels, color=color, linewidth=1, label=quantity
            )
        ax.set_title(f"{name} (p = {compute_p_value(ranks):.2f})", fontsize=8)
        ax.set_ylim(-2 * band, 2 * band)
    handles = [axes.flat[0].patches[0], *legend_entries.values()]
    figure.legend(handles=handles, loc="outside upper center", ncols=8)
    figure.supxlabel(f"Fractional rank of the true value among the draws ({count:,} replications each)")
    figure.supylabel("ECDF of the ranks minus the uniform CDF")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    replication_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    results = {}
    for seed, (name, case) in enumerate(CASES.items()):
        results[name] = run_calibration(case, replication_count, seed)
        print(f"{name:40} p = {compute_p_value(results[name]):.3f}", flush=True)
    plot_rank_ecdfs(results, sys.argv[2] if len(sys.argv) > 2 else "calibration.png")
    sys.exit(min(map(compute_p_value, results.values())) < 0.01 / len(CASES))
