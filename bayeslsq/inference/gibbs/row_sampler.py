"""The samplers for Student-t, quantile and `sigma_formula` noise."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bayeslsq.capabilities import CheckLoss, StudentLoss
from bayeslsq.errors import ImproperPosteriorError
from bayeslsq.inference.gibbs.direction_sampler import SLICE_FRACTION, DirectionSampler
from bayeslsq.inference.gibbs.gram_sampler import GramSampler
from bayeslsq.inference.gibbs.sampler_protocol import Chain, Sampler
from bayeslsq.inference.initial_values import InitialPoint, find_initial_points
from bayeslsq.inference.row_starts import RowStart, build_start_form
from bayeslsq.kernels.noise.row_loss import CHECK_LOSS, SQUARED_LOSS, STUDENT_LOSS, NoiseSystem
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.kernels.sweeps import row_direction_sweep, row_gram_sweep
from bayeslsq.messages import format_option
from bayeslsq.noise.protocol import Parameters
from bayeslsq.problem.row_form import RowForm, weight_rows
from bayeslsq.problem.sigma_formula import compute_reported_sigma
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.robust_starts import compute_row_weights
from bayeslsq.types import Array

_MAX_REPEATED_CELLS = 5000
_COLLAPSED_SIGMA = 1e-9  # relative to the smallest initial sigma


class RowSampler(Sampler):
    """The noise's part of both samplers. The chains' sigma is that of a row at the center of `sigma_formula`.

    `standard_form` is that of `row_form`, in the kernels' order and with any correction.
    """

    proposes_mode_jumps = True
    repeats = 1  # the kernel's sweeps in each of the driver's

    def __init__(self, standard_form: StandardForm, row_form: RowForm, starts: list[RowStart]) -> None:
        self._row_form, self._starts, noise = row_form, starts, row_form.base_noise
        self._learns_nu = "nu" in noise.parameter_priors
        super().__init__(standard_form)
        self.has_separate_starts = len(starts) > 1
        self.set_initial_extra(self._initial_extra)
        scale_model, columns = row_form.scale_model, np.array(row_form.Z.T, order="C")
        loss = STUDENT_LOSS if isinstance(noise, StudentLoss) else SQUARED_LOSS
        self._noise = NoiseSystem(
            loss=CHECK_LOSS if isinstance(noise, CheckLoss) else loss,
            tilt=standard_form.tilt,
            nu=float(starts[0].nu),
            learns_nu=self._learns_nu,
            learns_sigma=self.target.learns_sigma,
            scale_columns=columns,
            scale_limits=np.abs(columns).max(axis=1),
            scale_sums=columns.sum(axis=1),
            scale_offsets=np.zeros(0) if scale_model is None else scale_model.center @ scale_model.whitening,
            scale_precision=row_form.scale_precision,
            centers=self._initial_extra[0].copy(),
            sds=np.full(self._initial_extra.shape[1] + 1, 1 / math.sqrt(standard_form.n)),
            slice_fraction=1.0,
        )
        self._noise.sds[len(columns) :] = 0.5

    def find_initial_points(self) -> list[InitialPoint]:
        """Return the priors' dispersed points at the highest mode's weights, and one for each other mode."""
        points, extra = [], []
        for index, start in enumerate(self._starts):
            mode_points = find_initial_points(build_start_form(self.standard_form, start))[
                : 1 if index else None
            ]
            points += mode_points
            extra += [np.append(start.gamma, [math.log(start.nu)] * self._learns_nu)] * len(mode_points)
        self._initial_extra = np.array(extra)
        return points

    def adapt_moves(self, draws: DrawBuffer) -> None:
        super().adapt_moves(draws)
        if len(draws.sigma) >= 50:
            values = np.column_stack([draws.extra, np.log(draws.sigma)])
            self._noise = self._noise._replace(
                centers=draws.extra.mean(axis=0),
                sds=np.maximum(values.std(axis=0), 0.3 / math.sqrt(len(self.y))),
                slice_fraction=1.0 if self.has_separate_starts else SLICE_FRACTION,
            )

    def advance_chain(self, chain: Chain, thin: int, draws: DrawBuffer) -> None:
        # `update_noise` moves sigma, so the shared updates must not.
        arguments: tuple[Any, ...] = (self.target._replace(learns_sigma=False), self.mixtures, self._system)
        count = type(self).kernel(
            chain.rng,
            *arguments,
            self._noise,
            self.is_initial_warmup,
            chain.state,
            thin * self.repeats,
            draws,
        )
        if chain.state.sigma[0] < _COLLAPSED_SIGMA * self.initial_draws.sigma.min():
            raise ImproperPosteriorError(
                t"sigma collapsed to zero in sampling, because one fit passes exactly through many rows. "
                t"Give {format_option('sigma')} a known value or an InverseGamma prior, or use normal noise."
            )
        self.check_precision(chain, count or 0, thin * len(draws.sigma))

    def get_parameters(self, draws: DrawBuffer) -> dict[str, Array]:
        parameters = super().get_parameters(draws)
        if self._learns_nu:
            parameters["nu"] = np.exp(draws.extra[..., -1])
        if (scale_model := self._row_form.scale_model) is not None:
            coefficients = draws.extra[..., : len(scale_model.columns)] @ scale_model.whitening.T
            parameters["sigma"] = compute_reported_sigma(scale_model, draws.sigma, coefficients)
            parameters |= dict(zip(scale_model.element_names, np.moveaxis(coefficients, -1, 0), strict=True))
        return parameters

    def compute_log_density(self, theta: Array, parameters: Parameters) -> float:
        form, noise, scale_model = self.standard_form, self._row_form.base_noise, self._row_form.scale_model
        sigma, scales, total = parameters["sigma"], parameters["sigma"], 0.0
        if scale_model is not None:
            gamma = np.linalg.solve(scale_model.whitening, scale_model.get_coefficients(parameters))
            sigma = sigma * scale_model.compute_scale_factors(scale_model.center, parameters)
            scales = sigma * np.exp(self._row_form.Z @ gamma)
            total += np.log(parameters["sigma"] / sigma) - gamma @ self._row_form.scale_precision @ gamma / 2
        if not isinstance(form.sigma, float):
            total += form.sigma.compute_log_density(parameters["sigma"])
        for name, prior in noise.parameter_priors.items():
            total += prior.compute_log_density(parameters[name]) + np.log(parameters[name])
        priors = replace(form, A=form.A[:0], b=form.b[:0], n=0, sigma=1.0)
        total += priors.compute_log_density(theta, {**parameters, "sigma": sigma})
        return float(
            total + noise.compute_log_density(self.y - theta @ self.columns, scales, parameters).sum()
        )


class RowDirectionSampler(RowSampler, DirectionSampler):
    """Prepares and runs `kernels.sweeps.row_direction_sweep`."""

    name = "row directions"
    kernel = row_direction_sweep.run_sweeps  # type: ignore[assignment]

    def __init__(self, standard_form: StandardForm, row_form: RowForm, starts: list[RowStart]) -> None:
        super().__init__(standard_form, row_form, starts)
        # Where the setup takes longer than the sweeps, nearly independent draws cost little more.
        self.repeats = 2 if standard_form.A.size < _MAX_REPEATED_CELLS else 1

    @property
    def cost(self) -> float:
        noise_cost = (len(self.y) + 300) * (8 + 6 * len(self._noise.scale_columns))
        return self.repeats * (2 * super().cost + noise_cost)

    def compute_data_factor(self, draws: DrawBuffer) -> Array:
        """Weight the rows by their expected information, and by their weights if they are outliers."""
        noise, weights = self._row_form.base_noise, self._starts[0].weights
        if isinstance(noise, CheckLoss):
            weights = weights * (1 - noise.tilt**2)
        elif draws.extra.shape[1] or len(draws.sigma) > 1:
            extra, Z, nu = np.median(draws.extra, axis=0), self._row_form.Z, self._starts[0].nu
            weights = np.exp(-2 * Z @ extra[: Z.shape[1]])
            if isinstance(noise, StudentLoss):
                nu = math.exp(extra[-1]) if self._learns_nu else nu
                errors = (self.y - draws.theta.mean(axis=0) @ self.columns) * np.sqrt(weights)
                outlier_weights = 3 * compute_row_weights(errors, np.median(draws.sigma), nu)
                weights *= np.minimum(outlier_weights, 1) * (nu + 1) / (nu + 3)
        return weight_rows(self.standard_form, weights).A


class RowGramSampler(RowSampler, GramSampler):
    """Prepares and runs `kernels.sweeps.row_gram_sweep`."""

    name = "row precisions"
    kernel = row_gram_sweep.run_sweeps

    def __init__(self, standard_form: StandardForm, row_form: RowForm, starts: list[RowStart]) -> None:
        super().__init__(standard_form, row_form, starts)
        self._system = (np.array(standard_form.A, order="C"), self.y, self.columns.sum(axis=1))

    @property
    def cost(self) -> float:
        p, n = self.columns.shape
        return n * (p * p / 4 + 4 * p + 100 + 20 * len(self._noise.scale_columns)) + p**3 / 3 + 5000
