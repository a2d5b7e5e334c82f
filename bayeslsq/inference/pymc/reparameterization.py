"""A change of variables that makes the coefficients' posterior nearly standard normal.

Given sigma and tau, each block is the mean of a normal approximation plus its square root times z. That
removes units, correlation and the funnel at once, and for one normal block it is exact. With several blocks,
each is conditional on the previous ones, with the later ones integrated out at their initial scales.
Bounded coefficients come first, and have a nonlinear map.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import solve_triangular

from bayeslsq.capabilities import HalfCauchyMixture
from bayeslsq.inference.initial_values import InitialPoint
from bayeslsq.inference.pymc.bound_transform import BoundTransform, approximate_bounded_posterior
from bayeslsq.inference.pymc.local_scales import LOCAL_SCALE, compute_conditional_sd
from bayeslsq.noise.protocol import Parameters
from bayeslsq.priors import PriorBlock
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.solvers.ridge import Spectrum, compute_spectrum
from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class _BlockMap:
    """The normal approximation of one block, in the singular directions of its columns."""

    block: PriorBlock
    spectrum: Spectrum
    previous_indices: Indices
    coupling: Array  # from the previous blocks' theta to the linear terms

    def compute_moments(self, theta: Any, noise_scale: Any, parameters: Parameters) -> tuple[Any, Any, Any]:
        """Return the mean and sd in each singular direction, and the sd orthogonal to them all."""
        spectrum = self.spectrum
        prior_sd = self.block.compute_typical_sd(self.block.compute_scale(parameters))
        inverse = 1 / (spectrum.values**2 + (noise_scale / prior_sd) ** 2)
        linear_terms = spectrum.values * spectrum.projections
        if len(self.previous_indices):
            linear_terms = linear_terms - self.coupling @ theta[self.previous_indices]
        return linear_terms * inverse, noise_scale * inverse**0.5, prior_sd

    def standardize_values(self, theta: Array, parameters: Parameters) -> Array:
        """Return the z of the block's entries of `theta`."""
        values, V = theta[self.block.column_indices], self.spectrum.directions
        mean, sd, prior_sd = self.compute_moments(theta, parameters["sigma"], parameters)
        standardized = (values @ V - mean) / sd
        return (
            V @ standardized + (values - V @ (values @ V)) / prior_sd
            if V.shape[0] > V.shape[1]
            else standardized
        )

    def build_values(self, z: Any, theta: Any, noise_scale: Any, parameters: Parameters) -> tuple[Any, Any]:
        """Return the block's entries of theta, and the log Jacobian."""
        V = self.spectrum.directions
        mean, sd, prior_sd = self.compute_moments(theta, noise_scale, parameters)
        nullity = V.shape[0] - V.shape[1]
        values = prior_sd * z + V @ (mean + (sd - prior_sd) * (z @ V)) if nullity else V @ (mean + sd * z)
        return values, pt.sum(pt.log(sd)) + nullity * pt.log(prior_sd)


@dataclass(frozen=True)
class _LocalScaleMap:
    """The partly non-centred form of a block with local scales, which start at 1."""

    block: PriorBlock
    column_norms: Array

    def standardize_values(self, theta: Array, parameters: Parameters) -> Array:
        """Return zeros: `theta` does not determine the local scales."""
        return np.zeros(self.block.size)

    def build_values(self, z: Any, theta: Any, noise_scale: Any, parameters: Parameters) -> tuple[Any, Any]:
        """Return the block's entries of theta, and the log Jacobian."""
        prior_scale = (
            self.block.compute_scale(parameters) * parameters[LOCAL_SCALE][self.block.column_indices]
        )
        sd = compute_conditional_sd(prior_scale, noise_scale / self.column_norms)
        return sd * z, pt.sum(pt.log(sd))


class _BoundedMap:
    """The bounded entries of theta: correlated standard variables, passed through a `BoundTransform`."""

    def __init__(self, standard_form: StandardForm, point: InitialPoint) -> None:
        moments, correlation = approximate_bounded_posterior(standard_form, point)
        self.indices = indices = np.flatnonzero(np.isfinite(standard_form.bounds).any(axis=0))
        self.center, self._sd, self._initial = moments.center[indices], moments.sd[indices], point.parameters
        self._lower, self._upper = standard_form.bounds[:, indices]
        self._root = None if correlation is None else np.linalg.cholesky(correlation[indices][:, indices])
        self._learned_blocks = [
            block for block in standard_form.blocks if block.has_bounds and block.learns_tau
        ]
        self._data_precisions = (standard_form.A**2).sum(axis=0) / point.parameters["sigma"] ** 2

    def build_values(self, parameters: Parameters) -> tuple[Any, Any]:
        """Add the standard variables to the model in context, and return the entries and the log Jacobian."""
        factors = pt.ones(len(self.indices))
        for block in self._learned_blocks:  # shrinking the entries towards 0 with tau removes the funnel
            precisions = self._data_precisions[block.column_indices]
            old, new = (
                precisions + block.compute_scale(point) ** -2.0 for point in (self._initial, parameters)
            )
            factors = factors[np.searchsorted(self.indices, block.column_indices)].set(pt.sqrt(old / new))
        initial, transform = (BoundTransform(self._lower, self._upper, self._sd * f) for f in (1.0, factors))
        z = pm.Flat("z_bounded", shape=len(self.indices))
        unconstrained = initial.forward(self.center) + (z if self._root is None else self._root @ z)
        unconstrained += transform.compute_standard_distance(0.0) - initial.compute_standard_distance(0.0)
        return transform.backward(unconstrained), transform.log_jac_det(unconstrained).sum()


class CoefficientMap:
    """theta as a function of standard variables z, given the scales of the noise and of the priors."""

    def __init__(self, standard_form: StandardForm, point: InitialPoint) -> None:
        initial, self._has_absolute_loss = point.parameters, standard_form.noise.degree == 1
        self._bounded_map = _BoundedMap(standard_form, point) if standard_form.has_bounds else None
        for block in standard_form.blocks[1:]:
            if block.sigma_power == 0 and not block.has_bounds and block.size <= len(standard_form.b):
                standard_form = standard_form.absorb_block(block, initial["sigma"])
        self._elimination = elimination = eliminate_columns(
            standard_form.A, standard_form.b, standard_form.is_flat
        )
        X, y = np.zeros((len(elimination.y), len(elimination.free))), elimination.y
        X[:, ~elimination.free] = elimination.X
        blocks = sorted(standard_form.blocks, key=lambda block: (not block.has_bounds, block.size))
        self._maps = list[_BlockMap | _LocalScaleMap]()
        while blocks and not blocks[-1].has_bounds:
            block = blocks.pop()
            columns = X[:, block.column_indices]
            if isinstance(block, HalfCauchyMixture):
                norms = np.linalg.norm(columns, axis=0)
                self._maps.insert(0, _LocalScaleMap(block, np.where(norms > 0, norms, 1)))
                continue
            previous = np.concatenate(
                [np.zeros(0, dtype=np.intp), *(other.column_indices for other in blocks)]
            )
            spectrum = compute_spectrum(columns, y)
            self._maps.insert(
                0, _BlockMap(block, spectrum, previous, (columns @ spectrum.directions).T @ X[:, previous])
            )
            if blocks and len(y):
                ratio = block.compute_typical_sd(block.compute_scale(initial)) / initial["sigma"]
                factor = np.linalg.qr(np.vstack([ratio * columns.T, np.eye(len(y))]), mode="r")
                X, y = (solve_triangular(factor, values, trans="T") for values in (X, y))

    def standardize_theta(self, theta: Array, parameters: Parameters) -> Array:
        """Return the z of the penalized entries of `theta`, and 0 for the others."""
        z = np.zeros(len(theta))
        if self._bounded_map is not None:
            theta = theta.copy()
            theta[self._bounded_map.indices] = self._bounded_map.center
        for block_map in self._maps:
            z[block_map.block.column_indices] = block_map.standardize_values(theta, parameters)
        return z

    def build_theta(
        self, noise_scale: Any, first_noise_scale: Any, parameters: Parameters, initial_z: Any
    ) -> tuple[Any, Any]:
        """Add z to the model in context, and return theta and the log Jacobian.

        `first_noise_scale` replaces `noise_scale` for the first flat coefficient.
        """
        elimination = self._elimination
        theta, log_jacobian = pt.zeros(len(elimination.free)), 0.0
        if self._bounded_map is not None:
            values, log_jacobian = self._bounded_map.build_values(parameters)
            theta = theta[self._bounded_map.indices].set(values)
        for index, block_map in enumerate(self._maps):
            indices = block_map.block.column_indices
            z = initial_z[indices] + pm.Flat(f"z_block_{index}", shape=len(indices))
            values, log_slope = block_map.build_values(z, theta, noise_scale, parameters)
            theta, log_jacobian = theta[indices].set(values), log_jacobian + log_slope
        if count := len(elimination.target):
            right_side = pt.as_tensor(elimination.target)
            sds = pt.where(np.arange(count) == 0, first_noise_scale, noise_scale)
            if not elimination.free.all():
                right_side = right_side - elimination.coupling @ theta[np.flatnonzero(~elimination.free)]
            z = pm.Flat("z_flat", shape=count)
            if self._has_absolute_loss:
                # The gradient is exactly 0 where the residuals' signs balance, and nutpie fails at such a
                # point. The Jacobian of this nearly linear map makes it non-zero.
                z, log_jacobian = 100 * pt.sinh(z / 100), log_jacobian + pt.log(pt.cosh(z / 100)).sum()
            flat = elimination.solve_triangle(np.eye(count)) @ (right_side + sds * z)
            theta = theta[np.flatnonzero(elimination.free)].set(flat)
            log_jacobian = log_jacobian + pt.sum(pt.log(sds))
        return theta, log_jacobian
