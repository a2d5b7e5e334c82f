"""Independent draws: sigma and tau in closed form or through one marginal, then the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.inference.chains import Draws, run_independent
from bayeslsq.inference.coefficient_transform import CoefficientTransform
from bayeslsq.inference.exact.gaussian_posterior import GaussianPosterior, build_gaussian_posterior
from bayeslsq.inference.exact.marginal import build_quadrature_rule, tabulate_density
from bayeslsq.inference.settings import Settings
from bayeslsq.kernels.normal_conditional import transform_normal
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.priors import ScalePrior
from bayeslsq.problem.problem import Problem
from bayeslsq.types import Array

_MIN_COMPILED_SIZE = 1_500_000  # numbers drawn

# (rng, sigma, ratio, out): fill one row of latent values for each sigma and ratio.
type _Writer = Callable[[np.random.Generator, Array, Array, Array], None]


@dataclass(frozen=True)
class _ScaleMarginal:
    """The marginal posterior of the one scale that has no closed form."""

    name: str
    prior: ScaleDensity
    log_likelihood: Callable[[Array], Array]
    initial_value: float

    def compute_log_density(self, log_values: Array) -> Array:
        """Return the log density of the scale's logarithm, up to a constant."""
        values = np.exp(log_values)
        return self.log_likelihood(values) + self.prior.compute_log_density(values) + log_values


def sample_exact(problem: Problem, settings: Settings) -> Draws:
    """Return independent draws, laid out as chains."""
    posterior, k = build_gaussian_posterior(problem), problem.basis.latent_count
    shape, sigma_prior = (settings.chains, settings.draws), posterior.standard_form.sigma
    latent, parameters = np.empty((*shape, k)), {name: np.empty(shape) for name in problem.parameter_priors}
    marginal = _find_marginal(posterior)
    write_rows = _make_writer(posterior, latent.size >= _MIN_COMPILED_SIZE)
    table = marginal and tabulate_density(marginal.compute_log_density, np.log(marginal.initial_value))

    def fill_block(rng: np.random.Generator, index: tuple[int, slice], count: int) -> None:
        values: dict[str, Any] = (
            {"sigma": np.full(count, sigma_prior)} if isinstance(sigma_prior, float) else {}
        )
        if marginal and table:
            values[marginal.name] = np.exp(table.compute_quantiles(rng.random(count)))
        ratio = posterior.compute_ratio(values)
        if "sigma" not in values:
            gamma_shape, rate = _compute_inverse_gamma(posterior, ratio)
            values["sigma"] = np.sqrt(rate / rng.standard_gamma(gamma_shape, count))
        for name, draws in parameters.items():
            draws[index] = values[name]
        write_rows(rng, values["sigma"], np.broadcast_to(ratio, count), latent[index])

    run_independent(
        fill_block, settings, max(256, 65_536 // k) if k < 4000 else 16, is_small=latent.size < 300_000
    )
    return Draws.from_latent(problem.basis, latent, parameters)


def _fill_coordinates(
    rng: np.random.Generator, sigma: Array, alpha: Array, squares: Array, linear_terms: Array, out: Array
) -> None:
    """The NumPy equivalent of `kernels.exact_draws.fill_coordinates`."""
    noise, flat_count = rng.standard_normal((out.shape[1] - 1, len(sigma))), out.shape[1] - len(squares) - 1
    out[:, :flat_count], out[:, -1] = (noise[:flat_count] * sigma).T, 1
    out[:, flat_count:-1] = transform_normal(
        noise[flat_count:], sigma, alpha, squares[:, None], linear_terms[:, None]
    ).T


def _make_writer(posterior: GaussianPosterior, is_compiled: bool) -> _Writer:
    standard_form, spectrum, V = posterior.standard_form, posterior.spectrum, posterior.spectrum.directions
    squares, linear_terms = spectrum.values**2, spectrum.values * spectrum.projections
    transform = CoefficientTransform(
        standard_form, posterior.elimination, np.flatnonzero(~standard_form.is_flat)
    )
    fill_coordinates = _fill_coordinates
    if is_compiled:
        from bayeslsq.kernels.exact_draws import fill_coordinates

    def sample_coordinates(rng: np.random.Generator, sigma: Array, ratio: Array, noise_count: int) -> Array:
        out = np.empty((len(sigma), noise_count + len(squares) + 1))
        fill_coordinates(rng, sigma, 1 / ratio**2, squares, linear_terms, out)
        return out

    def write_wide_rows(rng: np.random.Generator, sigma: Array, ratio: Array, out: Array) -> None:
        # Directions outside the row space keep their prior.
        coordinates = sample_coordinates(rng, sigma, ratio, len(V))
        prior_draws = coordinates[:, : len(V)] * ratio[:, None]
        theta = prior_draws + (coordinates[:, len(V) : -1] - prior_draws @ V) @ V.T
        transform.write_coefficients(rng, theta, sigma, out)

    if V.shape[0] > V.shape[1]:
        return write_wide_rows
    M, k = transform.build_matrix(V), len(standard_form.unit)
    # With only flat coefficients M is triangular, and bands of its columns can skip the zeros.
    bands = [slice(j, j + 48) for j in range(0, k, 48)] if k > 96 and not len(V) else [slice(0, k)]

    def write_tall_rows(rng: np.random.Generator, sigma: Array, ratio: Array, out: Array) -> None:
        coordinates = sample_coordinates(rng, sigma, ratio, k - len(V))
        for band in bands:
            np.matmul(coordinates[:, band.start :], M[band.start :, band], out=out[:, band])

    return write_tall_rows


@limit_blas_threads
def compute_posterior_mean(problem: Problem) -> Array:
    """Return the coefficients' mean, by quadrature over the marginal if there is one."""
    posterior = build_gaussian_posterior(problem)
    parameters: dict[str, Any] = {"sigma": problem.sigma}
    masses, spectrum = np.ones(1), posterior.spectrum
    if posterior.block and (marginal := _find_marginal(posterior)):
        log_values, masses = build_quadrature_rule(
            marginal.compute_log_density, np.log(marginal.initial_value)
        )
        parameters[marginal.name] = np.exp(log_values)
    alphas = np.broadcast_to(posterior.compute_ratio(parameters) ** -2.0, len(masses))
    mean_inverse = 1 / (spectrum.values[:, None] ** 2 + alphas) @ masses
    penalized = spectrum.expand(spectrum.values * spectrum.projections * mean_inverse)
    return posterior.standard_form.to_coefficients(posterior.elimination.restore_free_coefficients(penalized))


def _find_marginal(posterior: GaussianPosterior) -> _ScaleMarginal | None:
    """Return the marginal of tau if it is learned, or else of sigma if that has no closed form."""
    sigma, block = posterior.standard_form.sigma, posterior.block

    def compute_tau_likelihood(tau: Array) -> Array:
        if isinstance(sigma, float):
            return posterior.compute_log_evidence(sigma, tau)
        gamma_shape, rate = _compute_inverse_gamma(posterior, tau)
        return -posterior.compute_log_determinant(tau) / 2 - gamma_shape * np.log(rate)

    def compute_sigma_likelihood(values: Array) -> Array:
        return posterior.compute_log_evidence(values, posterior.compute_ratio({"sigma": values}))

    if block and isinstance(block.tau, ScalePrior):
        initial_tau = 1 / (posterior.spectrum.values.max(initial=0) or 1.0)
        return _ScaleMarginal(block.tau_name, block.tau.density, compute_tau_likelihood, initial_tau)
    if isinstance(sigma, float) or posterior.is_sigma_conjugate:
        return None
    initial_sigma = np.sqrt(posterior.compute_squares(np.zeros(1))[0] / posterior.standard_form.n) or 1.0
    return _ScaleMarginal("sigma", sigma, compute_sigma_likelihood, initial_sigma)


def _compute_inverse_gamma(posterior: GaussianPosterior, ratio: Array) -> tuple[float, Array]:
    """Return the shape and scale of a conjugate sigma**2, given the ratio."""
    prior = posterior.standard_form.sigma
    assert isinstance(prior, ScaleDensity)
    return (posterior.dof - prior.power - 1) / 2, posterior.compute_squares(ratio) / 2 + prior.inverse
