"""Simulation-based calibration of the three spike-and-slab samplers, with injected faults to verify its
power.

The simulation is written from the documented distributions. Ties, at slopes of exactly 0, are broken at
random.
"""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pytest
from calibration import DRAW_COUNT, compute_p_value, draw_scale
from faults import count_coefficients_twice

import bayeslsq as bl
from bayeslsq.inference.selection import conditional_sampler, driver, subset_model

SIGMA, TAU = bl.InverseGamma(4, 3e-2), bl.InverseGamma(3, 2)


@dataclass(frozen=True)
class Case:
    row_count: int
    column_count: int
    prior: object
    options: dict = field(default_factory=dict)  # of `Model`; `term_priors` may name only x0
    replication_count: int = 100


CASES = {
    "enumerated, learned tau": Case(10, 5, bl.SpikeSlab(bl.Normal(tau=TAU), bl.Beta(2, 2))),
    "enumerated, Zellner-Siow": Case(10, 4, bl.SpikeSlab(bl.GPrior(), 0.5)),
    "g-prior": Case(10, 4, bl.GPrior()),
    "collapsed, wide": Case(12, 200, bl.SpikeSlab(bl.Normal(tau=TAU), bl.Beta(3, 200))),
    "collapsed, two blocks": Case(
        10,
        5,
        bl.SpikeSlab(bl.Normal(scale=0.1), 0.5),
        {"term_priors": {"x0": bl.SpikeSlab(bl.Normal(tau=TAU), 0.7)}},
    ),
    "Laplace noise and prior": Case(
        10,
        4,
        bl.SpikeSlab(bl.Normal(tau=1.0), 0.5),
        {"noise": "laplace", "term_priors": {"x0": bl.Laplace(tau=1.0)}},
        30,
    ),
    "learned rho": Case(10, 4, bl.SpikeSlab(bl.Normal(tau=TAU), 0.5), {"cov": bl.AR1()}, 25),
}


def draw_slopes(prior, X, sigma, rng):
    """Return slopes for the columns of X, and the true tau."""
    count, inclusion, slab = X.shape[1], getattr(prior, "inclusion", 1), getattr(prior, "slab", prior)
    is_included = rng.random(count) < (
        rng.beta(inclusion.a, inclusion.b) if isinstance(inclusion, bl.Beta) else inclusion
    )
    values = (rng.laplace if isinstance(slab, bl.Laplace) else rng.normal)(size=count) * is_included
    if not isinstance(slab, bl.GPrior):
        tau = draw_scale(slab.tau, rng)
        return (slab.scale or sigma * tau) * values, tau
    centered, tau = (X - X.mean(axis=0))[:, is_included], draw_scale(bl.InverseGamma(0.5, len(X) / 2), rng)
    values[is_included] = np.linalg.solve(np.linalg.cholesky(centered.T @ centered).T, values[is_included])
    return sigma * tau * values, tau


def simulate_ranks(case, rng):
    n, options = case.row_count, case.options
    X, sigma = rng.normal(size=(n, case.column_count)) + rng.normal(size=(n, 1)) + 0.5, draw_scale(SIGMA, rng)
    beta, tau = draw_slopes(case.prior, X, sigma, rng)
    if "term_priors" in options:
        beta[:1] = draw_slopes(options["term_priors"]["x0"], X[:, :1], sigma, rng)[0]
    errors, rho = (
        (rng.laplace if "noise" in options else rng.normal)(size=n),
        rng.uniform(-1, 1) * ("cov" in options),
    )
    for i in range(1, n):
        errors[i] = rho * errors[i - 1] + np.sqrt(1 - rho**2) * errors[i]
    y = 3 + X @ beta + sigma * errors
    with warnings.catch_warnings(action="ignore", category=bl.ConvergenceWarning):  # the run is short
        model = bl.Model(X, y, prior=case.prior, sigma=SIGMA, **options)
        posterior = model.sample(2 * DRAW_COUNT, 1, random_seed=rng)["posterior"]
    truth = {"intercept": 3, "beta": beta, "sigma": sigma, "tau": tau, "rho": rho}
    # The true values come first.
    values = {
        name: np.array([truth[name], *posterior[name].values[0, ::2]]) for name in truth if name in posterior
    }
    slopes = values.pop("beta")
    values |= {"beta[0]": slopes[:, 0], "beta[1]": slopes[:, 1], "size": (slopes != 0).sum(axis=1)}
    values["residual norm"] = (
        np.linalg.norm(y - values["intercept"][:, None] - slopes @ X.T, axis=1) / values["sigma"]
    )
    return {name: (v[1:] < v[0]).sum() + rng.integers((v == v[0]).sum()) for name, v in values.items()}


def compute_case_p_value(name, replication_count=None):
    case, rng = CASES[name], np.random.default_rng(0)
    replications = [simulate_ranks(case, rng) for _ in range(replication_count or case.replication_count)]
    return compute_p_value({key: np.array([ranks[key] for ranks in replications]) for key in replications[0]})


# A sweep with a learned rho is slow, so test_brute_force.py checks it by quadrature instead.
@pytest.mark.parametrize("name", [name for name in CASES if name != "learned rho"])
def test_ranks_are_uniform(name):
    assert compute_case_p_value(name) > 0.001


@pytest.mark.parametrize(
    ("name", "module", "fault"),
    [
        ("enumerated, learned tau", subset_model, count_coefficients_twice),
        ("collapsed, two blocks", driver, count_coefficients_twice),
        ("Laplace noise and prior", conditional_sampler, count_coefficients_twice),
    ],
)
def test_injected_fault_is_detected(name, module, fault, monkeypatch):
    original = module.build_standard_form
    monkeypatch.setattr(
        module, "build_standard_form", lambda *args, **options: fault(original(*args, **options))
    )
    assert compute_case_p_value(name) < 0.001
