"""Every sampler under every form of prior, against numerical integration for two coefficients."""

import numpy as np
import pytest
from calibration import compute_prior_scale
from faults import FAULTS
from scipy import special, stats
from support import add_intercept, assert_mean, get_scalar_draws, simulate_regression

import bayeslsq as bl

NOISE_SCALE = 40.0  # far from 1, so that a wrong power of sigma is detected
DENSITY_FLOOR = 1e-90  # avoids slow subnormal arithmetic


def compute_log_scale_density(prior, x):
    """Return the log density of log(x) when x follows `prior`."""
    match prior:
        case bl.HalfNormal(scale):
            return stats.halfnorm.logpdf(x, scale=scale) + np.log(x)
        case bl.HalfCauchy(scale):
            return stats.halfcauchy.logpdf(x, scale=scale) + np.log(x)
        case bl.InverseGamma(shape, scale):
            return stats.invgamma.logpdf(x**2, shape, scale=scale) + 2 * np.log(x)
        case bl.Flat():
            return np.log(x)
    return 0 * x


def integrate_marginals(A, y, priors, sigma_prior, noise):
    """Return (points, masses) for both coefficients, sigma and tau. Priors are integrated per grid cell."""
    edges = 0.3 * NOISE_SCALE * np.sinh(np.linspace(-7, 7, 441))
    midpoints = (edges[1:] + edges[:-1]) / 2
    slope_prior = priors[-1]
    tau_prior = getattr(slope_prior, "tau", None)
    sigmas = (
        np.array([sigma_prior])
        if isinstance(sigma_prior, float)
        else NOISE_SCALE * np.exp(np.arange(-5, 5, 0.1))
    )
    taus = (
        np.array([tau_prior or 1.0])
        if isinstance(tau_prior, float | None)
        else np.exp(np.arange(-10, 6, 0.25))
    )
    residual = y - midpoints[:, None, None] * A[:, 0] - midpoints[:, None] * A[:, 1]
    loss = np.abs(residual).sum(axis=-1) if noise == "laplace" else (residual**2).sum(axis=-1) / 2

    def integrate_prior_cells(prior, sigma):
        if isinstance(prior, bl.Flat):
            return np.tile(np.diff(edges), (len(taus), 1))
        scale = compute_prior_scale(prior, sigma, taus, len(y), noise) + 0 * taus
        z = (edges - getattr(prior, "mu", 0)) / scale[:, None]
        tail = np.copysign(
            special.ndtr(-np.abs(z)) if isinstance(prior, bl.Normal) else np.exp(-np.abs(z)) / 2, -z
        )
        return np.diff(tail) + np.diff(np.signbit(z)) + DENSITY_FLOOR

    first_mass, second_mass, scale_mass = 0, 0, []
    log_tau_prior = compute_log_scale_density(tau_prior, taus)
    for sigma, log_sigma_prior in zip(sigmas, compute_log_scale_density(sigma_prior, sigmas), strict=True):
        log_likelihood = -loss / sigma ** (1 if noise == "laplace" else 2) - len(y) * np.log(
            sigma / NOISE_SCALE
        )
        likelihood = np.exp(np.maximum(log_likelihood, np.log(DENSITY_FLOOR)))
        weight = np.exp(log_sigma_prior + log_tau_prior)[:, None] + DENSITY_FLOOR
        first_prior_mass, second_prior_mass = (
            integrate_prior_cells(priors[0], sigma) * weight,
            integrate_prior_cells(slope_prior, sigma),
        )
        joint = (first_prior_mass @ likelihood) * second_prior_mass
        first_mass, second_mass = (
            first_mass + (first_prior_mass * (second_prior_mass @ likelihood.T)).sum(axis=0),
            second_mass + joint.sum(axis=0),
        )
        scale_mass.append(joint.sum(axis=1))
    scale_mass = np.array(scale_mass)
    return (
        (midpoints, first_mass),
        (midpoints, second_mass),
        (sigmas, scale_mass.sum(axis=1)),
        (taus, scale_mass.sum(axis=0)),
    )


def assert_matches_quadrature(
    row_count, prior, sigma=None, noise="normal", method="auto", first_prior=None, intercept=False
):
    X, y = simulate_regression(
        row_count, 2 - intercept, seed=3, sigma=NOISE_SCALE, correlation=0.8, signal_count=1
    )
    term_priors = {} if first_prior is None else {"Intercept" if intercept else "x0": first_prior}
    model = bl.Model(
        X, y, intercept=intercept, prior=prior, sigma=sigma, noise=noise, term_priors=term_priors
    )
    draws = get_scalar_draws(model.sample(3000 if method == "nuts" else 10_000, random_seed=1, method=method))
    priors = [first_prior or (bl.Flat() if intercept else prior), prior]
    expected = integrate_marginals(add_intercept(X) if intercept else X, y, priors, sigma, noise)
    names = ["intercept", "beta[0]"] if intercept else ["beta[0]", "beta[1]"]
    for name, (points, mass) in zip([*names, "sigma", "tau"], expected, strict=True):
        assert (name in draws) == (len(points) > 1)
        if name in draws:
            transform = np.log if name in ("sigma", "tau") else np.asarray
            values, points = transform(draws[name]), transform(points)
            lower, median, upper = np.quantile(values, [0.1, 0.5, 0.9])
            for power in (1, 2):
                statistic, grid_statistic = (
                    np.tanh((v - median) / (upper - lower) * 2) ** power for v in (values, points)
                )
                assert_mean(statistic, np.average(grid_statistic, weights=mass), f"{name}, moment {power}")


NORMAL_PRIORS = [
    bl.Normal(scale=20, mu=-10),
    bl.Normal(alpha=3),
    bl.Normal(tau=0.4),
    bl.Normal(tau=bl.HalfCauchy(0.5)),
    bl.Normal(tau=bl.InverseGamma(2, 0.5)),
]
LAPLACE_PRIORS = [
    bl.Laplace(scale=20),
    bl.Laplace(alpha=15),
    bl.Laplace(tau=0.4),
    bl.Laplace(tau=bl.HalfCauchy(0.5)),
    bl.Laplace(tau=bl.HalfNormal(0.5)),
]
SIGMA_PRIORS = [None, NOISE_SCALE, bl.Flat(), bl.HalfNormal(30), bl.HalfCauchy(20), bl.InverseGamma(2, 3000)]
PROPER_SIGMA_PRIOR = bl.InverseGamma(3, 3000)


@pytest.mark.parametrize("sigma", SIGMA_PRIORS, ids=str)
@pytest.mark.parametrize(
    "prior",
    [bl.Flat(), NORMAL_PRIORS[0], NORMAL_PRIORS[1], NORMAL_PRIORS[3], LAPLACE_PRIORS[1], LAPLACE_PRIORS[3]],
    ids=str,
)
def test_every_sigma_prior(prior, sigma):
    assert_matches_quadrature(8, prior, sigma, intercept=True)


@pytest.mark.parametrize("row_count", [8, 1], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("prior", "method"),
    [(p, "exact") for p in NORMAL_PRIORS] + [(p, "gibbs") for p in NORMAL_PRIORS + LAPLACE_PRIORS],
    ids=str,
)
def test_every_prior(prior, method, row_count):
    assert_matches_quadrature(row_count, prior, PROPER_SIGMA_PRIOR, method=method)


@pytest.mark.parametrize("row_count", [8, 2], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "prior", [*NORMAL_PRIORS[::2], bl.Laplace(alpha=0.2), LAPLACE_PRIORS[0], *LAPLACE_PRIORS[2:]], ids=str
)
def test_laplace_noise(prior, row_count):
    assert_matches_quadrature(row_count, prior, PROPER_SIGMA_PRIOR, "laplace")


@pytest.mark.parametrize("sigma", SIGMA_PRIORS, ids=str)
def test_laplace_noise_with_flat_priors(sigma):
    assert_matches_quadrature(8, bl.Flat(), sigma, "laplace", intercept=True)


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.parametrize("row_count", [8, 1], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "prior", [NORMAL_PRIORS[0], NORMAL_PRIORS[2], NORMAL_PRIORS[3], LAPLACE_PRIORS[3]], ids=str
)
def test_term_prior(prior, row_count, noise):
    assert_matches_quadrature(
        row_count, prior, PROPER_SIGMA_PRIOR, noise, first_prior=bl.Normal(scale=15, mu=50), intercept=True
    )


@pytest.mark.parametrize("prior", [NORMAL_PRIORS[3], LAPLACE_PRIORS[2]], ids=str)
def test_term_prior_with_known_sigma(prior):
    assert_matches_quadrature(8, prior, NOISE_SCALE, first_prior=bl.Normal(scale=15, mu=50))


def test_flat_and_penalized_slopes():
    assert_matches_quadrature(8, LAPLACE_PRIORS[3], first_prior=bl.Flat())


@pytest.mark.parametrize(
    ("prior", "sigma", "noise"),
    [(LAPLACE_PRIORS[3], PROPER_SIGMA_PRIOR, "normal"), (NORMAL_PRIORS[2], bl.HalfNormal(30), "laplace")],
    ids=str,
)
@pytest.mark.slow
def test_nuts(prior, sigma, noise):
    assert_matches_quadrature(
        8, prior, sigma, noise, "nuts", first_prior=bl.Normal(scale=15, mu=50), intercept=True
    )


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("prior", [NORMAL_PRIORS[2], LAPLACE_PRIORS[2]], ids=str)
def test_injected_fault_is_detected(prior, fault, monkeypatch):
    FAULTS[fault](monkeypatch)
    with pytest.raises(AssertionError, match="errors off"):
        assert_matches_quadrature(8, prior, PROPER_SIGMA_PRIOR)
