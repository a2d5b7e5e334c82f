"""Group effects: simulation-based calibration, and the coverage of slope intervals under the default prior.

python -m benchmarks.group_calibration [REPLICATIONS]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import bayeslsq as bl
from benchmarks.measure import print_heading, print_row
from tests.calibration import compute_p_value
from tests.groups.group_calibration import GROUP_CASES, run_group_calibration

ROWS_PER_GROUP = 6


def covers_slope(rng, group_count, sd, has_varying_slope):
    """Return whether the 95% interval covers a slope of 0 whose uncertainty comes from the groups.

    Either the slope varies by group with this `sd`, or its column is constant in each group and the
    intercept varies. A slope of 0 adds nothing to sd(y), so it gives the default prior its smallest scale.
    """
    g = np.repeat(np.arange(group_count), ROWS_PER_GROUP)
    x = rng.normal(size=len(g)) if has_varying_slope else stats.zscore(rng.normal(size=group_count))[g]
    y = sd * rng.normal(size=group_count)[g] * (x if has_varying_slope else 1) + rng.normal(size=len(g))
    model = bl.Model(
        f"y ~ x + ({'x' if has_varying_slope else 1} | g)", pd.DataFrame({"y": y, "x": x, "g": g})
    )
    with warnings.catch_warnings(action="ignore", category=bl.ConvergenceWarning):  # the run is short
        draws = model.sample(1500, 1, tune=120, cores=1, random_seed=rng)["posterior"]["beta"].values
    return 0.025 < (draws < 0).mean() < 0.975


if __name__ == "__main__":
    count, p_values = int(sys.argv[1]) if len(sys.argv) > 1 else 1000, []
    print_heading(f"Uniformity of the ranks, {count:,} replications", "Case", "p")
    for seed, (name, case) in enumerate(GROUP_CASES.items()):
        p_values.append(compute_p_value(run_group_calibration(case, count, seed)))
        print_row(name, f"{p_values[-1]:.3f}")
    print_heading("Coverage of 95% intervals", "Groups", "sd / sigma", "Group-level column", "Varying slope")
    for group_count, sd in ((3, 10), (5, 10), (5, 1), (8, 10), (5, 0), (30, 1)):
        rng = np.random.default_rng([group_count, sd])
        rates = [
            np.mean([covers_slope(rng, group_count, sd, varies) for _ in range(count)]) for varies in (0, 1)
        ]
        print_row(group_count, sd, *(f"{rate:.1%}" for rate in rates))
    sys.exit(min(p_values) < 0.01 / len(p_values))
