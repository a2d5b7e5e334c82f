"""The collapsed sampler where other unknowns change the system: latent variances, or a learned rho."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeslsq.capabilities import ScaleMixture
from bayeslsq.data.reduction.ar_statistics import compute_lag_statistics
from bayeslsq.inference.autocorrelation import fix_pilot_autocorrelation
from bayeslsq.inference.selection.collapsed_sampler import CollapsedSampler, SelectionChain, build_columns
from bayeslsq.kernels.mixtures.protocol import sample_variances
from bayeslsq.noise.autoregression import MAX_ARCTANH_RHO
from bayeslsq.priors import PriorBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.types import Array, Mask

_RHO_GRID_SIZE = 24
_INTERPRETER_COST = 3e5  # of a sweep, in multiplications


def _get_mixture_class(family: Any) -> type | None:
    return family.get_mixture_class() if isinstance(family, ScaleMixture) else None


def has_varying_system(problem: Problem) -> bool:
    """Return whether the problem requires `ConditionalSampler`."""
    return problem.data.learns_autocorrelation or any(
        map(_get_mixture_class, (problem.noise, *problem.blocks))
    )


class ConditionalSampler(CollapsedSampler):
    """Alternates one sweep on the current system with a draw of what determines that system."""

    def __init__(self, problem: Problem) -> None:
        pilot = fix_pilot_autocorrelation(problem)
        self.standard_form = standard_form = build_standard_form(pilot, repeat_rows=True)
        super().__init__(problem, standard_form)
        self._initial_angles = np.arctanh(pilot.data.pacf)
        self._system = np.column_stack([standard_form.A, standard_form.b])
        if problem.data.learns_autocorrelation:
            pairs, first = compute_lag_statistics(problem.data), 0 if problem.data.design.intercept else 1

            def standardize_rows(rows: Array) -> Array:
                rows = rows + rows[:, :1] * pairs.origin
                A = problem.basis.transform_columns(rows[:, first:-1])
                return np.column_stack([A * standard_form.unit, rows[:, -1] - A @ standard_form.center])

            self._pairs = pairs.map_columns(standardize_rows)

    def create_chain(self, rng: np.random.Generator, index: int) -> SelectionChain:
        latents = {
            "angles": self._initial_angles.copy(),
            "row_sds": 1.0,
            "column_sds": np.ones(self._system.shape[1]),
        }
        return replace(super().create_chain(rng, index), latents=latents)

    def estimate_cost(self, chain: SelectionChain) -> float:
        return super().estimate_cost(chain) + 20 * self._system.size + _INTERPRETER_COST

    def advance_chain(self, chain: SelectionChain, thin: int, latent: Array) -> tuple[Mask, dict[str, Array]]:
        is_included, records = np.empty((len(latent), len(self.has_spike)), dtype=bool), []
        for row in range(len(latent)):
            for _ in range(thin):
                latent[row], parameters = self._run_sweep(chain)
            is_included[row] = chain.state.is_included
            records.append(parameters)
        latent[:] = self.standard_form.to_latent(latent)
        return is_included, {name: np.array([record[name] for record in records]) for name in records[0]}

    def _run_sweep(self, chain: SelectionChain) -> tuple[Array, dict[str, float]]:
        """Update every unknown once, and return theta and the parameters."""
        problem, rng, latents, is_flat = self.problem, chain.rng, chain.latents, self.standard_form.is_flat
        learns_autocorrelation, column_sds = problem.data.learns_autocorrelation, latents["column_sds"]
        system = (
            self._pairs.whiten_rows(np.tanh(latents["angles"])[:, None])[0][0]
            if learns_autocorrelation
            else self._system
        )
        scaled = system * column_sds / latents["row_sds"]
        elimination = eliminate_columns(scaled[:, :-1], scaled[:, -1], is_flat)
        y = np.array(elimination.y)
        draws = self.run_kernel(chain, y, build_columns(elimination.X.T[self.order], y), 1, 1)
        parameters = {name: float(values[0]) for name, values in self.get_parameters(draws).items()}

        theta = np.zeros(len(is_flat))
        theta[self.penalized] = draws.theta[0]
        noise = parameters["sigma"] * rng.standard_normal(len(elimination.target))
        theta[is_flat] = elimination.solve_triangle(
            elimination.target - elimination.coupling @ theta[~is_flat] + noise
        )
        theta *= column_sds[:-1]
        for lag in range(len(latents["angles"]) * learns_autocorrelation):
            self._update_angle(chain, lag, theta, parameters)
        if mixture_class := _get_mixture_class(problem.noise):
            residuals = (system[:, -1] - system[:, :-1] @ theta) / parameters["sigma"]
            latents["row_sds"] = np.sqrt(sample_variances(mixture_class, rng, residuals))[:, None]
        for block in problem.blocks:
            if mixture_class := _get_mixture_class(block):
                values = theta[block.column_indices] / block.compute_scale(parameters)
                column_sds[block.column_indices] = np.sqrt(sample_variances(mixture_class, rng, values))
        return theta, parameters

    def _update_angle(
        self, chain: SelectionChain, lag: int, theta: Array, parameters: dict[str, float]
    ) -> None:
        """Draw arctanh of one partial autocorrelation from a random grid that contains its current value.

        A learned sigma moves with it, so that the innovations keep the scale that the data determine.
        """
        problem, rng, angle = self.problem, chain.rng, chain.latents["angles"][lag]
        spacing = np.exp(rng.uniform(-1.5, 1.5)) / np.sqrt(problem.data.n)
        angles = angle + spacing * (np.arange(_RHO_GRID_SIZE) - rng.integers(_RHO_GRID_SIZE))
        angles = angles[np.abs(angles) < MAX_ARCTANH_RHO]
        rho, cosh = np.tanh(angles), np.cosh(angles)
        sigma = parameters["sigma"] * (cosh / np.cosh(angle)) ** problem.learns_sigma
        combination = np.append(-theta, 1)[:, None]
        pacf = np.repeat(np.tanh(chain.latents["angles"])[:, None], len(rho), axis=1)
        pacf[lag] = rho
        innovations, log_det = self._pairs.map_columns(lambda rows: rows @ combination).whiten_rows(pacf)
        log_densities = (
            -(innovations**2).sum(axis=(1, 2)) / (2 * sigma**2)
            - log_det / 2
            - (problem.data.n - 1) * np.log(sigma)
            - 2 * np.log(cosh)
            + self.target.sigma_prior.compute_log_density(sigma)
        )
        normal_values = theta / chain.latents["column_sds"][:-1]
        for block in problem.blocks:
            log_densities += _compute_log_prior(block, normal_values, parameters | {"sigma": sigma})
        index = (log_densities + rng.gumbel(size=len(angles))).argmax()
        chain.latents["angles"][lag], chain.state.sigma[0] = angles[index], sigma[index]
        parameters |= {self._pairs.cov.parameter_names[lag]: rho[index], "sigma": sigma[index]}


def _compute_log_prior(block: PriorBlock, theta: Array, parameters: dict[str, Any]) -> Array:
    """Return the normal log density of the block's nonzero entries of `theta`, up to a constant."""
    values, scale = theta[block.column_indices], block.compute_scale(parameters)
    return -np.count_nonzero(values) * np.log(scale) - values @ values / (2 * scale**2)
