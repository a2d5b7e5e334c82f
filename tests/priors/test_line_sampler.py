"""Draws under the elastic net and bounds against quadrature, and the interfaces that use those priors."""

from dataclasses import dataclass

import arviz as az
import numpy as np
import pymc as pm
import pytest
from block_quadrature import (
    EDGES,
    SIGMA_PRIOR,
    TAUS,
    Block,
    assert_matches_marginals,
    integrate_blocks,
    simulate_two_columns,
)
from scipy import special, stats
from support import assert_same_posterior, simulate_regression

import bayeslsq as bl
from bayeslsq.cli.specs import parse_prior, parse_term_priors
from bayeslsq.kernels.truncated_normal import sample_truncated_normal
from bayeslsq.sklearn import BayesianRegressor

LOWER, UPPER = EDGES[130], EDGES[160]  # about -6 and 14, at the edges of quadrature cells


@dataclass(frozen=True)
class ElasticNetCells:
    """Cell masses by Simpson's rule, normalized numerically at each sigma."""

    weight: float
    sigma_power: int

    def integrate_cells(self, sigma):
        points = np.linspace(EDGES[:-1], EDGES[1:], 9)
        density = np.exp(
            -self.weight * (0.9 * np.abs(points) + 0.1 * points**2 / 2) / sigma**self.sigma_power
        )
        mass = np.array([1, 4, 2, 4, 2, 4, 2, 4, 1]) @ density * np.diff(EDGES)
        return mass[None] / mass.sum()


@dataclass(frozen=True)
class TruncatedCells:
    """The cells of `block` between two bounds, normalized at each sigma and tau."""

    block: Block
    lower: float
    upper: float = np.inf

    def integrate_cells(self, sigma):
        mass = self.block.integrate_cells(sigma) * ((EDGES[:-1] >= self.lower) & (EDGES[1:] <= self.upper))
        weights = [[1]] if len(mass) == 1 else (self.block.tau.pdf(TAUS) * TAUS)[:, None]
        return weights * mass / mass.sum(axis=1, keepdims=True).clip(1e-300)


LEARNED_NORMAL = Block(special.ndtr, stats.halfnorm(scale=0.5))
PRIORS = {
    "elastic net": lambda n, noise: (
        (bl.ElasticNet(40 / n, 0.9), ElasticNetCells(40, 2))
        if noise == "normal"
        else (bl.ElasticNet(0.5 / n, 0.9), ElasticNetCells(1, 1))
    ),
    "non-negative": lambda *_: (bl.Flat(lower=0), TruncatedCells(Block(np.asarray, 1.0, 0), 0)),
    "uniform": lambda *_: (
        bl.Flat(lower=LOWER, upper=UPPER),
        TruncatedCells(Block(np.asarray, 1.0, 0), LOWER, UPPER),
    ),
    "learned half-normal": lambda *_: (
        bl.Normal(tau=bl.HalfNormal(0.5), lower=0),
        TruncatedCells(LEARNED_NORMAL, 0),
    ),
    "learned interval": lambda *_: (
        bl.Normal(tau=bl.HalfNormal(0.5), lower=LOWER, upper=UPPER),
        TruncatedCells(LEARNED_NORMAL, LOWER, UPPER),
    ),
    "learned Laplace": lambda *_: (
        bl.Laplace(tau=bl.HalfNormal(0.7)),
        Block(stats.laplace.cdf, stats.halfnorm(scale=0.7)),
    ),
}


@pytest.mark.parametrize(
    ("row_count", "first", "second", "noise", "method"),
    [
        (6, "elastic net", "elastic net", "normal", "gibbs"),
        (2, "learned interval", "elastic net", "normal", "gibbs"),
        (6, "non-negative", "elastic net", "laplace", "gibbs"),
        (6, "non-negative", "learned Laplace", "normal", "gibbs"),
        (2, "uniform", "learned half-normal", "laplace", "gibbs"),
        pytest.param(6, "learned half-normal", "learned interval", "normal", "nuts", marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings(r"ignore:The chains have not converged. \d transition")  # of 20,000
def test_draws_match_quadrature(row_count, first, second, noise, method):
    X, y = simulate_two_columns(row_count)
    priors, cells = zip(*(PRIORS[name](row_count, noise) for name in (first, second)), strict=True)
    options = {"prior": priors[1], "term_priors": {"x0": priors[0]}, "noise": noise}
    model = bl.Model(X, y, intercept=False, sigma=SIGMA_PRIOR, **options)
    log_density = (lambda z: -(z**2) / 2) if noise == "normal" else (lambda z: -np.abs(z))
    expected = integrate_blocks(X, y, cells, log_density)
    assert_matches_marginals(model.sample(5000, random_seed=1, method=method), expected)


@pytest.mark.parametrize(
    ("low", "high"), [(-np.inf, np.inf), (-0.1, np.inf), (-1, 1.2), (0.2, 0.9), (300, np.inf), (-np.inf, -2)]
)
def test_truncated_normal_draws_match_scipy(low, high):
    rng = np.random.default_rng(0)
    draws = [sample_truncated_normal(rng, 0.75, 0.25, 3.0 + 2 * low, 3.0 + 2 * high) for _ in range(5000)]
    assert stats.kstest(draws, stats.truncnorm(low, high, 3, 2).cdf).pvalue > 0.001


X, y = simulate_regression(40, 5, sigma=7, correlation=0.9)
TERM_PRIORS = {
    "x0": bl.Flat(lower=0),
    "x1": bl.Flat(upper=-1),
    "Intercept": bl.Normal(scale=9, lower=1, upper=12),
}


@pytest.mark.slow
def test_exported_model_samples_the_same_posterior():
    model = bl.Model(X, y, prior=bl.ElasticNet(0.5, standardize=True), term_priors=TERM_PRIORS)
    options = {"nuts_sampler": "nutpie", "progressbar": False, "chains": 4, "target_accept": 0.9}
    idata = pm.sample(model=model.to_pymc(), random_seed=1, **options)
    assert not idata["sample_stats"]["diverging"].any()
    assert az.ess(idata)["beta"].min() > 400
    assert_same_posterior(idata, model.sample(random_seed=1))


@pytest.mark.slow
def test_nuts_under_laplace_noise_with_an_even_row_count():
    """The intercept's gradient is 0 wherever half the residuals are positive, which some chain reaches."""
    term_priors = {"x0": bl.Flat(lower=0), "x1": bl.Flat(upper=-1)}
    model = bl.Model(X, y, prior=bl.ElasticNet(0.5), term_priors=term_priors, noise="laplace")
    actual = model.sample(chains=24, random_seed=1, method="nuts")
    assert_same_posterior(actual, model.sample(chains=24, random_seed=1))


def test_learned_rho_is_left_to_nuts():
    model = bl.Model(X, y, prior=bl.ElasticNet(0.5), cov=bl.AR1())
    with pytest.raises(bl.BayeslsqError, match=r'rho is learned and the prior is ElasticNet.*Use "nuts"'):
        model.sample(method="gibbs")


def test_compare_verifies_each_mode():
    priors = [
        bl.ElasticNet(1, standardize=True),
        bl.Flat(lower=0),
        bl.HalfNormal(3),
        bl.Normal(tau=0.4, lower=-0.3, upper=1.1, standardize=True),
    ]
    summary = bl.compare(X, y, priors=priors, verify=True, random_seed=1).summary.loc[list(map(repr, priors))]
    assert summary["verified"].all()
    assert list(summary["twin"]) == ["elastic net", "non-negative OLS", "non-negative ridge", "bounded ridge"]


@pytest.mark.parametrize("prior", [bl.ElasticNet(2), bl.Flat(lower=0), bl.Normal(alpha=1, lower=0)])
def test_predictions_and_loo_use_the_draws_and_no_closed_form(prior):
    regressor = BayesianRegressor(prior, random_state=1).fit(X, y)
    model, idata = regressor.model_, regressor.idata_
    posterior = idata["posterior"]
    np.testing.assert_allclose(regressor.coef_, posterior["beta"].mean(["chain", "draw"]))
    fitted = (posterior["intercept"].values[..., None] + posterior["beta"].values @ X[:3].T).reshape(-1, 3)
    predictions = model.predict(idata, X[:3], kind="mean")
    np.testing.assert_allclose(predictions["mean"], fitted.mean(axis=0))
    np.testing.assert_allclose(predictions["sd"], fitted.std(axis=0), rtol=1e-3)
    expected = az.loo(model.add_groups(idata, "log_likelihood")).elpd
    assert model.loo(idata).elpd == pytest.approx(expected, abs=0.05)


def test_compare_does_not_report_a_sign_constraint_as_evidence():
    text = " ".join(repr(bl.compare(X, y, priors=[bl.Flat(lower=0)], random_seed=1)).split())
    assert "no evidence of an effect" in text
    assert "interval excludes zero" not in text


def test_command_line_specifications():
    assert parse_prior("elasticnet:alpha=2,l1_ratio=0.3") == bl.ElasticNet(2, 0.3)
    assert parse_prior("elasticnet:alpha=cv,l1_ratio=0.3").template.l1_ratio == 0.3
    assert parse_term_priors(["a=flat:lower=-1,upper=2", "b=halfnormal:3"]) == {
        "a": bl.Flat(lower=-1, upper=2),
        "b": bl.Normal(scale=3, lower=0),
    }
    for spec, message in (("elasticnet", "needs alpha"), ("normal:alpha=cv,lower=0", "cannot go with lower")):
        with pytest.raises(bl.BayeslsqError, match=message):
            parse_prior(spec)


def test_geometry_plot_shades_the_excluded_region():
    figure = bl.plot_geometry(
        bl.Model(X, y, prior=bl.ElasticNet(1), term_priors=TERM_PRIORS), terms=["x0", "x2"]
    )
    assert "outside the bounds" in figure.axes[0].get_legend_handles_labels()[1]
