"""Metropolis moves between local modes that sweeps do not connect.

Chains start far apart. If they remain in separate groups, an affine map from one group's draws to another's
is proposed, for each ordered pair with equal probability. The Metropolis rule gives each mode its true mass.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from bayeslsq.inference.gibbs.sampler_protocol import Chain, Sampler
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.types import Array, Mask


@dataclass(frozen=True)
class LocalMode:
    """Draws near a mode are about center + sd * (root @ z).

    With too few draws to estimate it, `root` is None.
    """

    center: Array
    sd: Array
    root: Array | None

    @property
    def log_volume(self) -> float:
        """The log determinant of the map from z."""
        return float(np.log(self.sd if self.root is None else self.sd * self.root.diagonal()).sum())

    def map_point(self, point: Array, other: LocalMode) -> Array:
        """Return the point with the same z under `other` as `point` has under this mode."""
        z = (point - self.center) / self.sd
        if self.root is not None and other.root is not None:
            z = other.root @ blas.dtrsv(self.root, z, lower=True)
        return other.center + other.sd * z


def pack_draws(draws: DrawBuffer) -> Array:
    """Concatenate theta, log sigma, each log tau and `extra` along the last axis."""
    parts = [draws.theta, np.log(draws.sigma[..., None]), np.log(draws.tau), draws.extra]
    return np.concatenate(parts, axis=-1)


def _unpack_point(point: Array, theta_size: int, tau_size: int) -> DrawBuffer:
    """Invert `pack_draws` for one draw."""
    theta, log_sigma, log_tau, extra = np.split(point, np.cumsum([theta_size, 1, tau_size]))
    return DrawBuffer(theta, np.exp(log_sigma[0]), np.exp(log_tau), extra)


@dataclass(frozen=True)
class ModeJump:
    """Maps between modes, on the entries of `pack_draws` that vary."""

    sampler: Sampler
    is_varying: Mask
    modes: list[LocalMode]

    def propose_jump(self, chain: Chain) -> None:
        """Make one Metropolis move."""
        source, destination = (self.modes[i] for i in chain.rng.permutation(len(self.modes))[:2])
        state = chain.state
        current = DrawBuffer(state.theta, state.sigma[0], state.tau, state.extra)
        point = pack_draws(current)
        point[self.is_varying] = source.map_point(point[self.is_varying], destination)
        with np.errstate(all="ignore"):
            proposal = _unpack_point(point, len(state.theta), len(state.tau))
            change = self._compute_log_density(proposal) - self._compute_log_density(current)
        if change + destination.log_volume - source.log_volume > -chain.rng.standard_exponential():
            state.theta[:], state.extra[:] = proposal.theta, proposal.extra
            np.copyto(state.tau, proposal.tau, where=self.sampler.target.blocks["learns_tau"])
            np.copyto(state.sigma, proposal.sigma, where=self.sampler.target.learns_sigma)

    def _compute_log_density(self, draw: DrawBuffer) -> float:
        log_jacobian = np.log(draw.sigma) + np.log(draw.tau).sum()
        return self.sampler.compute_log_density(draw.theta, self.sampler.get_parameters(draw)) + log_jacobian


def find_jump(sampler: Sampler, draws: DrawBuffer) -> ModeJump | None:
    """Return a jump if the chains of `draws`, with axes (chain, draw), differ in sigma, tau or `extra`."""
    points, theta_size = pack_draws(draws), draws.theta.shape[-1]
    is_varying = np.append(np.ones(theta_size, dtype=bool), np.ptp(points[..., theta_size:], axis=(0, 1)) > 0)
    first = 0 if sampler.has_separate_starts else theta_size
    features = points[..., first:][..., is_varying[first:]]
    if not features.size or points.shape[1] < 20:
        return None
    locations = features.mean(axis=1) / np.maximum(np.median(features.std(axis=1), axis=0), 1e-300)
    centers: list[Array] = []
    for location in locations:
        if all(np.abs(location - center).max() > 4 for center in centers):
            centers.append(location)
    if len(centers) == 1:
        return None
    groups = [
        np.concatenate(points[np.abs(locations - center).max(axis=1) < 1])[:, is_varying]
        for center in centers
    ]
    if not all(np.ptp(group, axis=0).all() for group in groups):
        return None
    size = np.count_nonzero(is_varying)

    def fit_mode(group: Array) -> LocalMode:
        root = None
        if min(map(len, groups)) >= 5 * size:
            root = np.asfortranarray(np.linalg.cholesky(np.corrcoef(group.T) + 1e-9 * np.eye(size)))
        return LocalMode(group.mean(axis=0), group.std(axis=0), root)

    return ModeJump(sampler, is_varying, [fit_mode(group) for group in groups])
