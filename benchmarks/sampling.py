"""Smallest effective sample size per CPU second on one thread, against PyMC with nutpie.

bayeslsq is timed from arrays to tree, including warm-up. Imports and compilation are excluded on both sides,
and so is the peer's reduction of the rows. Each figure is the median of three seeds.
"""

import argparse
import logging
import math
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import nutpie
import pymc as pm
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

import bayeslsq as bl
from benchmarks import measure
from benchmarks.measure import (
    TALL_PROBLEMS,
    compute_min_ess,
    format_number,
    print_heading,
    print_row,
    require_agreement,
    stack_draws,
    time_call,
)
from benchmarks.wide_baseline import sample_chain

LEARNED = bl.InverseGamma(1, 1)
SEEDS = (1, 2, 3)


class Measurement(NamedTuple):
    """Effective draws per CPU second, with the last run's draws and their effective sample size."""

    rate: float
    draws: np.ndarray
    ess: float


def measure_rate(sample, seeds=SEEDS, max_ess_cells=math.inf):
    """Time `sample(seed)`, which returns a tree or a (chain, draw, variable) array, for each of `seeds`.

    The effective sample size is extrapolated from the first `max_ess_cells` values, if there are more.
    """
    rates = []
    for seed in seeds:
        result, seconds = time_call(partial(sample, seed), time.process_time)
        draws = result if isinstance(result, np.ndarray) else stack_draws(result)
        length = int(draws.shape[1] * min(max_ess_cells / draws.size, 1))
        ess = compute_min_ess(draws[:, :length]) * draws.shape[1] / length
        rates.append(ess / seconds)
    return Measurement(float(np.median(rates)), draws, ess)


def measure_bayeslsq(X, y, options, **arguments):
    """Measure `Model(X, y, **arguments)` with enough draws for a run of about 0.5 s."""

    def sample_model(draws, seed):
        return bl.Model(X, y, **arguments).sample(draws, cores=1, random_seed=seed)

    sample_model(300_000 // X.shape[1] if len(X) > X.shape[1] else 1000, 0)  # compiles the kernels
    draws = 1000
    while (seconds := time_call(partial(sample_model, draws, 0), time.process_time)[1]) < 0.35:
        draws = int(draws * min(0.5 / seconds, 8))
    # ArviZ takes far longer than the sampler, so a comparison of versions diagnoses only part of each run.
    return measure_rate(partial(sample_model, draws), max_ess_cells=math.inf if options.peers else 1e6)


def build_peer_model(X, y, prior, by_rows, noise=pm.Normal):
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept = pm.Flat("intercept")
        if isinstance(prior, bl.Flat):
            beta = pm.Flat("beta", shape=X.shape[1])
        else:
            tau = prior.tau
            if tau == LEARNED:
                tau = pm.Deterministic("tau", pm.math.sqrt(pm.InverseGamma("tau_squared", 1, 1)))
            family = pm.Laplace if isinstance(prior, bl.Laplace) else pm.Normal
            beta = family("beta", 0, sigma * tau, shape=X.shape[1])
        if by_rows:
            noise("y", intercept + X @ beta, sigma, observed=y)
        else:
            R = np.linalg.qr(np.column_stack([np.ones(len(y)), X, y]), mode="r")
            residual = R[:, -1] - R[:, 0] * intercept - np.ascontiguousarray(R[:, 1:-1]) @ beta
            pm.Potential("y", -len(y) * pm.math.log(sigma) - (residual**2).sum() / (2 * sigma**2))
    return model


def measure_nutpie(build_model, is_tuned=True, seeds=SEEDS):
    """Measure nutpie with its defaults or, if `is_tuned`, the better of diagonal and low-rank adaptation."""
    compiled = nutpie.compile_pymc_model(build_model())
    common = {"chains": 2, "cores": 1, "progress_bar": False, "save_warmup": False}
    choices = [{"tune": 400}, {"tune": 800, "adaptation": "low_rank"}] if is_tuned else [{}]
    samplers = [lambda seed, c=c: nutpie.sample(compiled, seed=seed, **common, **c) for c in choices]
    best = max(samplers, key=lambda sample: measure_rate(sample, [0]).rate) if is_tuned else samplers[0]
    return measure_rate(best, seeds)


def compare_with_peer(measurement, is_enabled, measure_peer, *arguments):
    """Return the cells for the rate of `measure_peer(*arguments)` and the ratio, if the draws agree."""
    if not is_enabled:
        return "not run", ""
    peer = measure_peer(*arguments)
    require_agreement(measurement.draws, peer.draws, peer.ess)
    return format_number(peer.rate), f"{format_number(measurement.rate / peer.rate)} x"


def measure_laplace(options):
    print_heading("Laplace prior", "Problem", "bayeslsq", "nutpie by rows", "Ratio", "Tuned nutpie", "Ratio")
    prior = bl.Laplace(tau=LEARNED)
    correlated = {"correlation 0.9, 1,000 x 100": partial(measure.simulate_data, 1_000, 100, 0.9, 10)}
    for name, make_data in (TALL_PROBLEMS | correlated).items():
        X, y = make_data()
        result, build_model = (
            measure_bayeslsq(X, y, options, prior=prior),
            partial(build_peer_model, X, y, prior),
        )
        is_enabled = options.peers and (X.size < 1e6 or options.all)
        untuned = compare_with_peer(
            result, is_enabled, measure_nutpie, partial(build_model, by_rows=True), False, SEEDS[:1]
        )
        tuned = compare_with_peer(result, options.peers, measure_nutpie, partial(build_model, by_rows=False))
        print_row(name, format_number(result.rate), *untuned, *tuned)


def measure_wide(options):
    print_heading("Laplace prior, wide data", "Problem", "bayeslsq", "Baseline", "Ratio")
    X, y = measure.simulate_wide_data()
    result = measure_bayeslsq(X, y, options, prior=bl.Laplace(tau=LEARNED))

    def sample_baseline(seed):
        return np.array([sample_chain(X, y, 1050, [seed, chain])[50:] for chain in range(4)])

    cells = compare_with_peer(result, options.peers, measure_rate, sample_baseline)
    print_row("100 x 1,000", format_number(result.rate), *cells)


def measure_normal(options):
    print_heading("Flat and normal priors", "Problem", "Prior", "bayeslsq", "Tuned nutpie", "Ratio")
    priors = {
        "flat": bl.Flat(),
        "normal, fixed": bl.Normal(tau=0.3),
        "normal, learned": bl.Normal(tau=LEARNED),
    }
    for name, make_data in TALL_PROBLEMS.items():
        X, y = make_data()
        for label, prior in priors.items():
            result = measure_bayeslsq(X, y, options, prior=prior)
            build_model = partial(build_peer_model, X, y, prior, by_rows=False)
            cells = compare_with_peer(result, options.peers, measure_nutpie, build_model)
            print_row(name, label, format_number(result.rate), *cells)


def measure_noise(options):
    print_heading("Laplace noise", "Problem", "Prior", "bayeslsq", "PyMC + nutpie", "Ratio")
    stackloss = bl.load_example("stackloss").to_numpy()
    X, y = measure.simulate_data(5_000, 20, 0.5, 8)
    problems = {
        "stack loss, 21 x 3": (measure.standardize_columns(stackloss[:, 1:]), stackloss[:, 0]),
        "5,000 x 20": (X, y + np.random.default_rng(1).laplace(size=len(y))),
    }
    for name, (X, y) in problems.items():
        for label, prior in {"flat": bl.Flat(), "Laplace, learned": bl.Laplace(tau=LEARNED)}.items():
            result = measure_bayeslsq(X, y, options, prior=prior, noise="laplace")
            build_model = partial(build_peer_model, X, y, prior, by_rows=True, noise=pm.Laplace)
            cells = compare_with_peer(result, options.peers, measure_nutpie, build_model)
            print_row(name, label, format_number(result.rate), *cells)


def add_ar1_likelihood(name, mean, sigma, observed):
    rho, errors = pm.Uniform("rho", -1, 1), observed - mean
    pm.Normal("first", mean[0], sigma, observed=observed[0])
    pm.Normal(name, mean[1:] + rho * errors[:-1], sigma * pm.math.sqrt(1 - rho**2), observed=observed[1:])


def measure_rho(options):
    print_heading("AR(1) errors with a learned rho", "Problem", "bayeslsq", "PyMC + nutpie", "Ratio")
    prior = bl.Laplace(tau=LEARNED)
    for n, p in ((200, 5), (2_000, 50)):
        X, y = measure.simulate_data(n, p, 0.5, 4)
        y = y + lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=n))
        result = measure_bayeslsq(X, y, options, prior=prior, cov=bl.AR1())
        build_model = partial(build_peer_model, X, y, prior, by_rows=True, noise=add_ar1_likelihood)
        cells = compare_with_peer(result, options.peers, measure_nutpie, build_model)
        print_row(f"{n:,} x {p}", format_number(result.rate), *cells)


def measure_ar2(options):
    print_heading("AR(2) errors", "Problem", "Prior", "bayeslsq", "nutpie on to_pymc()", "Ratio")
    for n, p, prior in (
        (200, 5, bl.Laplace(tau=LEARNED)),
        (2_000, 50, bl.Laplace(tau=LEARNED)),
        (2_000, 50, bl.Flat()),
    ):
        X, y = measure.simulate_data(n, p, 0.5, 4)
        y = y + lfilter([1], [1, -1, 0.3], np.random.default_rng(1).normal(size=n))
        result = measure_bayeslsq(X, y, options, prior=prior, cov=bl.AR(2))
        build_model = bl.Model(X, y, prior=prior, cov=bl.AR(2)).to_pymc
        cells = compare_with_peer(result, options.peers, measure_nutpie, build_model, False, SEEDS[:1])
        print_row(f"{n:,} x {p}", type(prior).__name__, format_number(result.rate), *cells)


def measure_defaults(options):
    print_heading("Default sample() on raw diabetes, once warm", "Prior", "Time")
    for prior in (bl.Flat(), bl.Normal(), bl.Laplace()):
        model = bl.Model("progression ~ .", bl.load_example("diabetes"), prior=prior)
        print_row(prior, measure.format_duration(measure.time_alternately(model.sample)[1][0]))


def measure_cores(options):
    print_heading("Two cores against one", "Problem", "One core", "Two cores", "Ratio")
    for name, data, draws in (
        ("2,000 x 200", TALL_PROBLEMS["2,000 x 200"](), 20_000),
        ("100 x 1,000", measure.simulate_wide_data(), 1000),
    ):
        model = bl.Model(*data, prior=bl.Laplace(tau=LEARNED))
        samplers = (partial(model.sample, draws, cores=cores, random_seed=1) for cores in (1, 2))
        _, (serial, parallel) = measure.time_alternately(*samplers)
        print_row(name, *map(measure.format_duration, (serial, parallel)), f"{serial / parallel:.2f} x")


PARTS = {
    "laplace": measure_laplace,
    "wide": measure_wide,
    "normal": measure_normal,
    "noise": measure_noise,
    "rho": measure_rho,
    "ar2": measure_ar2,
    "defaults": measure_defaults,
    "cores": measure_cores,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="the tables to print (default: all)")
    parser.add_argument(
        "--no-peers", dest="peers", action="store_false", help="time only bayeslsq, to compare two versions"
    )
    parser.add_argument(
        "--all", action="store_true", help="also run untuned nutpie on 100,000 rows (minutes)"
    )
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    with threadpool_limits(1):
        for name in options.parts or PARTS:
            PARTS[name](options)


if __name__ == "__main__":
    main()
