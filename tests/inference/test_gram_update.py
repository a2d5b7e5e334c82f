"""The update given a Gram matrix, against the sweeps that work on columns."""

import numpy as np
import pytest
from support import assert_same_posterior, simulate_regression

import bayeslsq as bl
from bayeslsq.inference.gibbs import driver
from bayeslsq.inference.gibbs.gram_sampler import GramSampler
from bayeslsq.inference.gibbs.sampler_protocol import order_columns
from bayeslsq.kernels.gram_update import refresh_variances, update_coefficients
from bayeslsq.problem.standard_form import build_standard_form


class FixedGramSampler(GramSampler):
    name, cost = "fixed Gram matrix", 1e4

    def advance_chain(self, chain, thin, draws):
        origin, arguments = self.initial_draws.theta[0], (chain.rng, self.target, self.mixtures)
        system = np.vstack([self.columns, self.y - origin @ self.columns])
        gram = np.tril(system @ system.T)
        refresh_variances(*arguments, chain.state)
        for row in range(len(draws.sigma)):
            for _ in range(thin):
                update_coefficients(*arguments, gram, origin, self.is_initial_warmup, chain.state)
            draws.theta[row], draws.sigma[row], draws.tau[row] = (
                chain.state.theta,
                chain.state.sigma[0],
                chain.state.tau,
            )


def select_fixed_gram_sampler(problem):
    standard_form = build_standard_form(problem)
    order = order_columns(standard_form)
    return FixedGramSampler(standard_form.select_columns(order)), lambda rng, draws, out: np.copyto(
        out, standard_form.to_latent(draws.theta[:, np.argsort(order)])
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"prior": bl.Horseshoe()},
        {"prior": bl.Horseshoe(tau=0.01), "sigma": 50.0},
        {"prior": bl.Laplace()},
        {"prior": bl.Normal(), "term_priors": {"x0": bl.Laplace(scale=5), "x1": bl.Horseshoe()}},
    ],
)
def test_draws_match_the_column_sweeps(arguments, monkeypatch):
    model = bl.Model(*simulate_regression(20, 5, sigma=50), **arguments)
    expected = model.sample(3000, random_seed=1)
    monkeypatch.setattr(driver, "select_sampler", select_fixed_gram_sampler)
    actual = model.sample(3000, random_seed=2)
    assert FixedGramSampler.name in actual.attrs["sampler"]
    assert_same_posterior(expected, actual)
