"""Student-t, quantile and `sigma_formula` noise against nutpie, and quantile regression against its peers.

uv run --group bench python -m benchmarks.noise [sampling] [quantile]

Sampling is measured on the default call of 4 chains of 1,000 draws, and also, as in `benchmarks.sampling`, on
a run of about 0.5 s. nutpie runs with its defaults.
"""

import logging
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayeslsq as bl
from benchmarks.measure import (
    compute_min_ess,
    format_duration,
    format_number,
    print_heading,
    print_row,
    require_agreement,
    simulate_data,
    time_call,
)

PARAMETERS = ("intercept", "beta", "sigma", "tau", "nu", "sigma_beta")
# The options, the shapes, and the errors given the generator and X.
PROBLEMS = {
    "Student-t": ({"noise": "student_t"}, [(2000, 20), (50, 4)], lambda rng, X: rng.standard_t(4, len(X))),
    "Quantile(0.9)": (
        {"noise": bl.Quantile(0.9)},
        [(200, 5), (2000, 50)],
        lambda rng, X: rng.normal(size=len(X)),
    ),
    "sigma_formula": (
        {"sigma_formula": "x0 + x1"},
        [(200, 5), (2000, 50)],
        lambda rng, X: rng.normal(size=len(X)) * np.exp(0.5 * X[:, 0] - 0.3 * X[:, 1]),
    ),
}


def simulate_problem(shape, sample_errors):
    X, rng = simulate_data(*shape, 0.5, 3)[0], np.random.default_rng(1)
    return X, X @ rng.normal(size=shape[1]) + sample_errors(rng, X)


def measure_rate(sample, seeds):
    """Return the median of effective draws per CPU second, and the last run's draws and their ESS."""
    rates = []
    for seed in seeds:
        idata, seconds = time_call(partial(sample, seed), time.process_time)
        draws = np.dstack(
            [idata["posterior"][name].values for name in PARAMETERS if name in idata["posterior"]]
        )
        rates.append((ess := compute_min_ess(draws)) / seconds)
    return np.median(rates), draws, ess


def compare_samplers(X, y, options):
    import nutpie

    def sample_model(seed, draw_count=1000):
        return bl.Model(X, y, **options).sample(draw_count, cores=1, random_seed=seed)

    def sample_peer(seed):
        return nutpie.sample(compiled, chains=4, cores=1, seed=seed, progress_bar=False, save_warmup=False)

    sample_model(0)  # compiles the kernels
    compiled = nutpie.compile_pymc_model(bl.Model(X, y, **options).to_pymc())
    rate, draws, ess = measure_rate(sample_model, range(3))
    long_rate = rate
    if (factor := 0.5 * rate / ess) > 2:
        long_rate = measure_rate(partial(sample_model, draw_count=int(1000 * factor)), [0])[0]
    peer_rate, peer_draws, peer_ess = measure_rate(sample_peer, range(1 if X.size > 10_000 else 3))
    require_agreement(draws, peer_draws, peer_ess)
    return format_number(peer_rate), *(
        f"{format_number(value)} ({format_number(value / peer_rate)} x)" for value in (rate, long_rate)
    )


def measure_sampling():
    print_heading(
        "Effective draws per CPU second", "Noise", "Problem", "nutpie", "Default call", "Run of 0.5 s"
    )
    for name, (options, shapes, sample_errors) in PROBLEMS.items():
        for shape in shapes:
            cells = compare_samplers(*simulate_problem(shape, sample_errors), options)
            print_row(name, "{:,} x {}".format(*shape), *cells)


def measure_quantile_regression():
    import pyfixest
    import statsmodels.formula.api as smf

    X, y = simulate_data(100_000, 20, 0.5, 10)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y)
    formula = "y ~ " + " + ".join(data.columns[:-1])

    def fit_bayeslsq(q):
        return bl.lad(formula, data, quantile=q).table()["coef"]

    peers = {
        "statsmodels": lambda q: smf.quantreg(formula, data).fit(q).params,
        "pyfixest": lambda q: pyfixest.quantreg(formula, data, quantile=q, method="pfn", seed=0).coef(),
    }
    print_heading("Quantile regression with standard errors, 100,000 x 20", "q", "bayeslsq", *peers, "Ratio")
    for q in (0.5, 0.9):
        coef, seconds = min(
            (time_call(partial(fit_bayeslsq, q), time.process_time) for _ in range(3)), key=lambda r: r[1]
        )
        results = [time_call(partial(fit, q), time.process_time) for fit in peers.values()]
        for peer_coef, _ in results:
            np.testing.assert_allclose(peer_coef, coef, atol=2e-3)
        times = [peer_seconds for _, peer_seconds in results]
        print_row(q, *map(format_duration, [seconds, *times]), f"{format_number(min(times) / seconds)} x")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", module="pyfixest")
    with threadpool_limits(1):
        for name, measure in {"sampling": measure_sampling, "quantile": measure_quantile_regression}.items():
            if name in (sys.argv[1:] or [name]):
                measure()
