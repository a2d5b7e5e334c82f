"""Simulation-based calibration of the sweeps for group effects, as in `tests.calibration`."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

import bayeslsq as bl
from bayeslsq.noise.student_t import StudentT
from tests.calibration import DRAW_COUNT
from tests.groups.dense_posterior import Term, sample_covariances


@dataclass(frozen=True)
class GroupCase:
    """`sizes` are the row counts of the levels of `a`. `inner` halves each, and `b` is crossed with them."""

    groups: str
    terms: tuple
    sizes: tuple
    has_horseshoe: bool = False
    nu: float | None = None


GROUP_CASES = {
    "3 groups": GroupCase("(1 | a)", (Term("a", scale=2),), (3, 5, 8)),
    "5 groups, variance near 0": GroupCase("(1 | a)", (Term("a", scale=0.02),), (4,) * 5),
    "6 groups, variance 10,000 x": GroupCase("(1 | a)", (Term("a", scale=100),), (4,) * 6),
    "groups of one row": GroupCase("(1 | a)", (Term("a"),), (1,) * 14 + (2, 3)),
    "8 groups, correlated slopes": GroupCase("(x | a)", (Term("a", ("1", "x")),), (1, 1, 2, 3, 4, 6, 6, 9)),
    "4 groups, three columns": GroupCase("(x + v | a)", (Term("a", ("1", "x", "v"), eta=2),), (2, 5, 8, 12)),
    "nested": GroupCase(
        "(1 | a) + (1 | inner)", (Term("a", scale=3), Term("inner", scale=3)), (1, 4, 6, 6, 8)
    ),
    "crossed slopes": GroupCase(
        "(x | a) + (1 | b)", (Term("a", ("1", "x")), Term("b", scale=3)), (1, 3, 4, 6, 6, 8)
    ),
    "crossed, horseshoe": GroupCase("(1 | a) + (1 | b)", (Term("a"), Term("b")), (1, 3, 4, 6, 6, 8), True),
    "crossed, Student-t": GroupCase(
        "(x | a) + (1 | b)", (Term("a", ("1", "x")), Term("b")), (1, 3, 4, 6, 6, 8), nu=3
    ),
}


def simulate_group_ranks(case, rng):
    """Run one replication, and return the number of draws below each quantity's true value."""
    a = np.repeat(np.arange(len(case.sizes)), case.sizes)
    n, positions = len(a), np.arange(len(a))
    data = pd.DataFrame({"a": a, "inner": 2 * a + positions % 2, "b": rng.permutation(positions % 4)})
    data = data.assign(x=rng.normal(0.5, 1, n), v=rng.normal(size=n), z=rng.normal(size=len(case.sizes))[a])
    sigma, X = np.sqrt(3 / rng.gamma(4)), data[["x", "z"]].to_numpy()  # z is constant within a level
    # Flat coefficients are location parameters, so any true values have uniform ranks.
    beta = (
        0.3 * sigma * rng.normal(size=2) * rng.standard_cauchy(2)
        if case.has_horseshoe
        else np.array([1.0, -2])
    )
    Z = [term.build_columns(data) for term in case.terms]
    covariances = [sample_covariances(term, rng, 1)[0] for term in case.terms]
    effects = np.concatenate(
        [
            (np.linalg.cholesky(c) @ rng.normal(size=z.shape[1:])).ravel()
            for c, z in zip(covariances, Z, strict=True)
        ]
    )
    Z, noise = np.hstack([z.reshape(n, -1) for z in Z]), stats.norm if case.nu is None else stats.t(case.nu)
    y = 3 + X @ beta + Z @ effects + sigma * noise.rvs(size=n, random_state=rng)
    sd = np.sqrt(np.concatenate([covariance.diagonal() for covariance in covariances]))
    truth = {"intercept": 3.0, "beta": beta, "sigma": sigma, "group_sd": sd, "group_effect": effects}
    if (q := len(covariances[0])) > 1:
        truth["group_corr"] = (covariances[0] / np.outer(sd[:q], sd[:q]))[np.triu_indices(q, 1)]

    model = bl.Model(
        f"y ~ x + z + {case.groups}",
        data.assign(y=y),
        prior=bl.Horseshoe(tau=0.3) if case.has_horseshoe else bl.Flat(),
        group_priors={
            term.grouping: bl.GroupPrior(bl.HalfNormal(term.scale), term.eta) for term in case.terms
        },
        noise="normal" if case.nu is None else StudentT(case.nu),
        sigma=bl.InverseGamma(4, 3),
    )
    with warnings.catch_warnings(action="ignore", category=bl.ConvergenceWarning):  # the run is short
        posterior = model.sample(6 * DRAW_COUNT, 1, tune=120, cores=1, random_seed=rng)["posterior"]

    def compute_quantities(intercept, beta, sigma, group_sd, group_effect, group_corr=None):
        standardized = (y - intercept[:, None] - beta @ X.T - group_effect @ Z.T) / sigma[:, None]
        return {
            "intercept": intercept,
            "beta[0]": beta[:, 0],
            "beta[1]": beta[:, 1],
            "sigma": sigma,
            "log likelihood": noise.logpdf(standardized).sum(axis=1) - n * np.log(sigma),
            "group_sd[0]": group_sd[:, 0],
            "group_sd[-1]": group_sd[:, -1],
            "group_effect[0]": group_effect[:, 0],
        } | ({} if group_corr is None else {"group_corr[-1]": group_corr[:, -1]})

    true_values = compute_quantities(**{name: np.array([value]) for name, value in truth.items()})
    draws = compute_quantities(**{name: posterior[name].values[0, ::6] for name in truth})
    return {name: int((values < true_values[name]).sum()) for name, values in draws.items()}


def run_group_calibration(case, replication_count, seed=0):
    """Map each quantity's name to its ranks over `replication_count` replications."""
    rng = np.random.default_rng(seed)
    replications = [simulate_group_ranks(case, rng) for _ in range(replication_count)]
    return {name: np.array([ranks[name] for ranks in replications]) for name in replications[0]}
