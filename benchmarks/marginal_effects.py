"""Marginal effects on 100,000 rows, against the marginaleffects package on a statsmodels fit.

uv run --group bench --with "polars<2" python -m benchmarks.marginal_effects

Times are CPU time, without the fit. marginaleffects 0.6.1 fails under Polars 2. Splines are omitted because
its slopes through them differ from numerical derivatives of the statsmodels predictions.
"""

import time
from functools import partial

import marginaleffects
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import bayeslsq as bl
from benchmarks.measure import format_duration, format_number, print_heading, print_row, time_call

ROW_COUNT = 100_000
CASES = [  # the formula, the variable and `by`
    ("y ~ x * z + g + w", "x", None),
    ("y ~ x * g + z + w", "x", "g"),
    ("y ~ x * g + z + w", "g", None),
    ("y ~ np.log(x) * z + I(x**2) + g + w", "x", None),
]


def simulate_table():
    rng = np.random.default_rng(0)
    x, (z, w, noise) = rng.uniform(1, 5, ROW_COUNT), rng.normal(size=(3, ROW_COUNT))
    g = pd.Categorical(rng.choice(list("abcd"), ROW_COUNT))
    return pd.DataFrame({"x": x, "z": z, "w": w, "g": g, "y": np.log(x) * (1 + z) + g.codes * x + noise})


def time_best(function, repeat_count):
    """Return the result of `function()`, and its minimum CPU time."""
    runs = [time_call(function, time.process_time) for _ in range(repeat_count)]
    return runs[0][0], min(seconds for _, seconds in runs)


def main():
    table = simulate_table()
    print_heading("Average marginal effects", "Formula", "Effect", "bayeslsq", "marginaleffects", "Ratio")
    for formula, variable, by in CASES:
        fit, peer_fit = bl.ols(formula, table), smf.ols(formula, table).fit()
        actual, seconds = time_best(partial(fit.compute_marginal_effects, variable, by), 5)
        compute_peer = marginaleffects.avg_comparisons if variable == "g" else marginaleffects.avg_slopes
        expected, peer_seconds = time_best(
            partial(compute_peer, peer_fit, variables=variable, by=by or True), 2
        )
        np.testing.assert_allclose(actual["mean"], expected["estimate"].to_numpy(), rtol=1e-3)
        np.testing.assert_allclose(actual["se"], expected["std_error"].to_numpy(), rtol=1e-2)
        ratio, effect = format_number(peer_seconds / seconds), variable + f" by {by}" * bool(by)
        print_row(
            f"`{formula}`", effect, format_duration(seconds), format_duration(peer_seconds), f"{ratio} x"
        )


if __name__ == "__main__":
    main()
