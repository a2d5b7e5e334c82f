"""Find the sigma of the posterior's global maximum.

At a given sigma the best coefficients solve a penalized problem, which leaves a search in one variable. Write
the log density as -count log(sigma) - sum(loss / sigma**exponent) + log prior(sigma), with one loss for the
data and one per block. For fixed losses it is concave in log(sigma), and its maximizer, the conditional mode,
increases with the sigma at which the losses were minimized. Local maxima are the fixed points of that map.
"""

from dataclasses import replace

import numpy as np

from bayeslsq.inference.mode.penalized_fit import (
    PenalizedFit,
    compute_penalty,
    get_degree,
    get_penalty_factors,
)
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.roots import find_decreasing_root
from bayeslsq.types import Array

_SEARCH_STEP = 0.05  # in log(sigma)
_MAX_DECREASE = 36.0  # in log(sigma): a larger decrease would leave only rounding error


def is_sigma_dependent(standard_form: StandardForm) -> bool:
    """Return whether the best coefficients depend on sigma."""
    return len(set(_list_exponents(standard_form))) > 1


def _list_exponents(standard_form: StandardForm) -> list[int]:
    degree = standard_form.noise.degree  # also for a block with no penalty, whose exponent is arbitrary
    return [degree] + [
        block.sigma_power * get_degree(block) if any(get_penalty_factors(block)) else degree
        for block in standard_form.blocks
    ]


def count_sigma_factors(standard_form: StandardForm, sigma: float | None = None) -> float:
    """Return the derivative of the log normalizing constants in log(sigma), or by default its maximum."""
    return standard_form.n + sum(
        block.sigma_power
        * (
            block.size
            if sigma is None
            else block.compute_normalizer_slope(block.compute_scale({"sigma": sigma}))
        )
        for block in standard_form.blocks
        if block.sigma_power
    )


def compute_losses(standard_form: StandardForm, theta: Array) -> list[float]:
    """Return the loss of the data and of each block, at sigma = 1."""
    penalties = (
        compute_penalty(block, theta) / block.get_tau({}) ** get_degree(block)
        for block in standard_form.blocks
    )
    return [standard_form.compute_data_loss(theta), *penalties]


def find_conditional_sigma(standard_form: StandardForm, losses: list[float]) -> float:
    """Return the sigma of highest density, given `losses` from `compute_losses`."""
    prior = standard_form.sigma
    if isinstance(prior, float):
        return prior
    exponents, count = _list_exponents(standard_form), count_sigma_factors(standard_form)

    def compute_derivative(log_sigma: float) -> float:
        sigma = np.exp(log_sigma)
        loss_term = sum(
            exponent * loss / sigma**exponent for exponent, loss in zip(exponents, losses, strict=True)
        )
        return loss_term - count_sigma_factors(standard_form, sigma) + prior.compute_log_derivative(sigma)

    initial_value = np.log(losses[0] / count) / exponents[0] if losses[0] > 0 else 0.0
    return float(np.exp(find_decreasing_root(compute_derivative, initial_value)))


def find_best_sigma(fit: PenalizedFit, prior: ScaleDensity) -> float:
    """Descend from above every local maximum, solve for each, and stop when no lower sigma can do better."""
    standard_form = fit.standard_form

    def evaluate_step(log_sigma: float) -> tuple[float, Array]:
        """Return the conditional mode's log minus `log_sigma`, and the best theta."""
        theta = fit.solve_at_parameters({"sigma": np.exp(log_sigma)})
        return np.log(
            find_conditional_sigma(standard_form, compute_losses(standard_form, theta))
        ) - log_sigma, theta

    # No fit has a larger data loss than the one with every penalized coefficient at its centre.
    theta, is_flat = np.zeros(len(standard_form.unit)).clip(*standard_form.bounds), standard_form.is_flat
    if is_flat.any():
        shifted = replace(standard_form, b=standard_form.b - standard_form.A @ theta)
        theta[is_flat] = PenalizedFit(shifted.select_columns(np.flatnonzero(is_flat))).solve_at_weight(0.0)
    current = (
        np.log(find_conditional_sigma(standard_form, compute_losses(standard_form, theta))) + _SEARCH_STEP
    )
    step, theta = evaluate_step(current)
    while step > 0:
        current += max(step, 0.5)
        step, theta = evaluate_step(current)

    # In this case the density is log-concave in (theta / sigma, 1 / sigma).
    is_unimodal = prior.is_conjugate and all(
        block.sigma_power == 1 and block.is_scale_family for block in standard_form.blocks
    )
    min_loss = 0.0 if is_unimodal else _compute_min_data_loss(standard_form)
    best_sigma, best_density = np.exp(current), -np.inf
    while best_density == -np.inf or (
        not is_unimodal
        and _compute_density_bound(standard_form, prior, theta, current, min_loss) > best_density
    ):
        lower = current + min(step, -_SEARCH_STEP)
        lower_step, theta = evaluate_step(lower)
        if step <= 0 < lower_step:
            root = find_decreasing_root(lambda value: evaluate_step(value)[0], lower, current - lower)
            parameters = {"sigma": np.exp(root)}
            if (
                density := standard_form.compute_log_density(fit.solve_at_parameters(parameters), parameters)
            ) > best_density:
                best_sigma, best_density = parameters["sigma"], density
        current, step = lower, lower_step
    return float(best_sigma)


def _compute_min_data_loss(standard_form: StandardForm) -> float:
    """Return a lower bound on the data loss of any theta."""
    norms = np.linalg.norm(standard_form.A, axis=0)
    A = standard_form.A / np.where(norms > 0, norms, 1)
    residual = standard_form.b - A @ np.linalg.lstsq(A, standard_form.b, rcond=1e-14)[0]
    squares = float(residual @ residual)
    # Under absolute loss the least-squares residual, scaled into [-1, 1], is a feasible dual vector.
    if standard_form.noise.degree == 1 and squares:
        return float((1 - abs(standard_form.tilt)) * squares / np.abs(residual).max())
    return squares / 2


def _compute_density_bound(
    standard_form: StandardForm, prior: ScaleDensity, theta: Array, log_sigma: float, min_loss: float
) -> float:
    """Return an upper bound on the log density at every smaller sigma, given the best `theta` at this one.

    As sigma falls by a factor t, `min_loss` grows as t**degree, and the excess at least as t**min(exponents).
    """
    exponents = _list_exponents(standard_form)
    count = count_sigma_factors(standard_form)
    sigma = np.exp(log_sigma)
    degree, min_exponent = exponents[0], min(exponents)
    density, minimum = standard_form.compute_log_density(theta, {"sigma": sigma}), min_loss / sigma**degree
    excess = compute_losses(standard_form, theta) @ sigma ** -np.array(exponents, dtype=float) - minimum

    def compute_derivative(decrease: float) -> float:
        loss_term = degree * minimum * np.exp(degree * decrease) + min_exponent * excess * np.exp(
            min_exponent * decrease
        )
        return count - loss_term - prior.compute_log_derivative(sigma * np.exp(-decrease))

    if compute_derivative(0.0) <= 0:
        return density
    decrease = (
        _MAX_DECREASE
        if compute_derivative(_MAX_DECREASE) > 0
        else find_decreasing_root(compute_derivative, 0.0)
    )
    gain = (
        count * decrease - minimum * np.expm1(degree * decrease) - excess * np.expm1(min_exponent * decrease)
    )
    prior_change = prior.compute_log_density(sigma * np.exp(-decrease)) - prior.compute_log_density(sigma)
    return float(density + gain + prior_change)
