"""A family of problems that differ only in the prior's scale, indexed by the penalty weight of the mode.

The mode at weight w minimizes `data_loss + w * penalty`. The prior for w is the one with exactly that mode,
so modes, posteriors and reference points share one axis.
"""

from dataclasses import replace

import numpy as np

from bayeslsq.capabilities import PowerLoss
from bayeslsq.inference.cross_validation import build_weight_grid
from bayeslsq.inference.mode.penalized_fit import (
    PenalizedFit,
    compute_penalty,
    compute_penalty_weight,
    get_degree,
    get_penalty_factors,
)
from bayeslsq.inference.mode.posterior_mode import find_mode, require_mode_support
from bayeslsq.inference.mode.sigma_search import count_sigma_factors
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.results.penalty import convert_penalty
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.solvers.roots import find_decreasing_root
from bayeslsq.types import Array


class PenaltyGrid:
    """A problem with a normal, Laplace or elastic-net prior and a fixed rho.

    Only the prior's scale varies.
    """

    def __init__(self, problem: Problem) -> None:
        require_mode_support(problem)
        assert problem.main_block is not None
        self.is_laplace_prior = get_degree(problem.main_block) == 1
        self.is_laplace_noise = isinstance(problem.noise, PowerLoss) and problem.noise.degree == 1
        # With this power of sigma in the prior's scale, the mode does not depend on sigma.
        sigma_power = 2 if self.is_laplace_prior and not self.is_laplace_noise else 1
        self.block = replace(problem.main_block, tau=1.0, sigma_power=sigma_power)
        self.problem = replace(problem, blocks=(self.block, *problem.blocks[1:]))
        self._standard_form = build_standard_form(self.problem)
        self._fit = PenalizedFit(self._standard_form, is_repeated=True)
        conventions = convert_penalty(self.problem, 1.0)
        self.has_alpha = "sklearn" in conventions
        self.alpha_per_weight = conventions["sklearn" if self.has_alpha else "textbook"]

    def solve_at_weight(self, weight: float) -> tuple[Problem, Array]:
        """Return the problem whose mode has penalty weight `weight`, and the coefficients of that mode."""
        standard_form = self._standard_form
        if self.is_laplace_noise and not self.is_laplace_prior:
            sigma = self._solve_sigma(weight)
            return self._replace_tau((sigma * weight) ** -0.5), self._solve_coefficients(weight, sigma)
        problem = self._replace_tau(1 / weight if self.is_laplace_prior else weight**-0.5)
        coef = find_mode(problem).coef if len(standard_form.blocks) > 1 else self._solve_coefficients(weight)
        return problem, coef

    def _replace_tau(self, tau: float) -> Problem:
        return replace(self.problem, blocks=(replace(self.block, tau=float(tau)), *self.problem.blocks[1:]))

    def _solve_coefficients(self, weight: float, sigma: float = 1.0) -> Array:
        return self._standard_form.to_coefficients(self._fit.solve_at_weight(weight, sigma))

    def _solve_sigma(self, weight: float) -> float:
        """Solve for sigma at the mode. Under Laplace noise a normal prior's weight is 1 / (sigma tau**2)."""
        standard_form, prior = self._standard_form, self._standard_form.sigma
        if isinstance(prior, float):
            return prior

        def compute_loss(sigma: float) -> float:
            theta = self._fit.solve_at_weight(weight, sigma)
            loss = standard_form.compute_data_loss(theta) + 2 * weight * compute_penalty(self.block, theta)
            for block in standard_form.blocks[1:]:
                block_weight = compute_penalty_weight(standard_form.noise, block, {"sigma": sigma})
                loss += block.sigma_power * get_degree(block) * block_weight * compute_penalty(block, theta)
            return loss

        sigma_exponent = count_sigma_factors(standard_form)
        initial_loss = compute_loss(1.0)

        def compute_gradient(log_sigma: float) -> float:
            sigma = float(np.exp(log_sigma))
            loss = compute_loss(sigma) if len(standard_form.blocks) > 1 else initial_loss
            blocks = (replace(self.block, tau=(sigma * weight) ** -0.5), *standard_form.blocks[1:])
            count = count_sigma_factors(replace(standard_form, blocks=blocks), sigma)
            return loss / sigma - count + prior.compute_log_derivative(sigma)

        initial_log_sigma = np.log(initial_loss / sigma_exponent) if initial_loss else 0.0
        return float(np.exp(find_decreasing_root(compute_gradient, initial_log_sigma)))

    def compute_weight_range(self, has_full_rank: bool) -> tuple[float, float]:
        """Return the weights for a nearly unpenalized fit (if `has_full_rank`) and for nearly zero slopes."""
        standard_form = self._standard_form
        max_weight, min_weight = build_weight_grid(standard_form, 2)
        if self.is_laplace_noise:
            residuals = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat).y
            residual_scale = float(np.abs(residuals).mean()) or 1.0
            max_weight, min_weight = max_weight / residual_scale, min_weight / residual_scale
        if has_full_rank:
            main_prior_fit = PenalizedFit(
                replace(standard_form, blocks=standard_form.blocks[:1]), is_repeated=True
            )
            min_loss = standard_form.compute_data_loss(main_prior_fit.solve_at_weight(1e-14 * max_weight))
            rounding_error = 1e-8 * standard_form.compute_data_loss(
                main_prior_fit.solve_at_weight(max_weight)
            )
            # Stop within about a tenth of a standard error of the unpenalized fit.
            tolerance = 0.005 * min_loss if min_loss > rounding_error else 100 * rounding_error
            for min_weight in max_weight * np.geomspace(1e-2, 1e-13, 23):
                excess_loss = (
                    standard_form.compute_data_loss(main_prior_fit.solve_at_weight(min_weight)) - min_loss
                )
                if excess_loss <= tolerance / standard_form.n:
                    break
        # The posterior mean continues to shrink after the lasso's last slope has reached zero.
        return float(min_weight), float(max_weight * (5 if get_penalty_factors(self.block)[0] else 0.3))
