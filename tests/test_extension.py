"""A prior and a noise model defined outside the package, with no capabilities."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from block_quadrature import (
    SIGMA_PRIOR,
    Block,
    assert_matches_marginals,
    integrate_blocks,
    simulate_two_columns,
)
from scipy import stats

import bayeslsq as bl
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.priors import Prior, PriorBlock, ScalePrior


class LogisticBlock(PriorBlock):
    family = "Logistic"

    def compute_log_density(self, values, scale):
        return stats.logistic.logpdf(values, scale=scale)

    def sample_values(self, rng, shape):
        return rng.logistic(size=shape)

    def build_pymc_distribution(self, center, scale):
        return pm.Logistic.dist(center, scale)


@dataclass(frozen=True, repr=False)
class Logistic(Prior):
    tau: float | ScalePrior

    def bind_columns(self, context, column_indices):
        ones = np.ones(len(column_indices))
        return LogisticBlock(
            column_indices=column_indices, center=0 * ones, unit=ones, tau=self.tau, sigma_power=1
        )


class GumbelNoise(NoiseModel):
    """Skewed, so that a residual of the wrong sign is detected."""

    name = "gumbel"

    def compute_log_density(self, values, scale, parameters):
        return stats.gumbel_r.logpdf(values + np.euler_gamma * scale, scale=scale)

    def compute_quantiles(self, probabilities, parameters):
        return stats.gumbel_r.ppf(probabilities) - np.euler_gamma

    def compute_variance(self, parameters):
        return np.pi**2 / 6

    def build_pymc_distribution(self, mean, scale, parameters):
        return pm.Gumbel.dist(mean - np.euler_gamma * scale, scale)


X, Y = simulate_two_columns(8)
PRIORS = {"prior": Logistic(bl.HalfNormal(0.5)), "term_priors": {"x0": bl.Laplace(scale=30)}}
MODEL = bl.Model(X, Y, intercept=False, noise=GumbelNoise(), sigma=SIGMA_PRIOR, **PRIORS)


def compute_gumbel_log_density(z):
    return -(z + np.euler_gamma) - np.exp(np.minimum(-(z + np.euler_gamma), 50))


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_new_families_get_correct_draws_and_results_through_nuts():
    idata = MODEL.sample(3000, random_seed=1)
    assert idata.attrs["method"] == "nuts"
    assert "tree_depth" in idata["sample_stats"]
    blocks = [Block(stats.laplace.cdf, 30.0, 0), Block(stats.logistic.cdf, stats.halfnorm(scale=0.5))]
    assert_matches_marginals(idata, integrate_blocks(X, Y, blocks, compute_gumbel_log_density))

    mean, sigma = idata["posterior"]["beta"].values @ X.T, idata["posterior"]["sigma"].values[..., None]
    log_likelihood = MODEL.add_groups(idata)["log_likelihood"]["y"]
    np.testing.assert_allclose(log_likelihood, compute_gumbel_log_density((Y - mean) / sigma) - np.log(sigma))
    upper = MODEL.predict(idata, X, ci_prob=0.8)["upper"].to_numpy()
    probabilities = stats.gumbel_r.cdf((upper - mean) / sigma + np.euler_gamma).mean(axis=(0, 1))
    np.testing.assert_allclose(probabilities, 0.9, atol=0.01)
    assert np.isfinite(MODEL.loo(idata).elpd)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"noise": GumbelNoise()}, "noise is Gumbel"), ({"prior": Logistic(1.0)}, "prior is Logistic")],
)
def test_routes_that_require_a_capability_name_the_family(options, reason):
    model = bl.Model(X, Y, **options)
    for call in (model.mode, lambda: model.sample(method="exact"), lambda: model.sample(method="gibbs")):
        with pytest.raises(bl.BayeslsqError, match=reason):
            call()
