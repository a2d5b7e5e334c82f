"""What the driver requires of a sampler, and what all samplers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayeslsq.capabilities import ConvexPenalty, HalfCauchyMixture, PowerLoss, ScaleMixture
from bayeslsq.inference.initial_values import InitialPoint, find_initial_points
from bayeslsq.kernels.mixtures.protocol import Mixtures
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.kernels.state import BLOCK_DTYPE, ChainState, DrawBuffer, Target
from bayeslsq.noise.protocol import Parameters
from bayeslsq.priors import PriorBlock, ScalePrior
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.types import Array, Indices


@dataclass
class Chain:
    """One chain's generator and current state."""

    rng: np.random.Generator
    state: ChainState
    workspace: Any = None  # the sampler's unrecorded state, such as latent row weights
    precision_loss_score: float = 0.0  # rises with each inaccurate sweep, and decays with each accurate one


def order_columns(standard_form: StandardForm) -> Indices:
    """Return the order that the kernels require: block by block, and then the flat columns."""
    return np.concatenate(
        [*(block.column_indices for block in standard_form.blocks), np.flatnonzero(standard_form.is_flat)]
    )


def build_mixtures(families: dict[int, Any], required_classes: tuple[type, ...] = ()) -> Mixtures:
    """Return one instance per mixture class, with the indices of its `families`, in a fixed order."""
    indices: dict[type, list[int]] = {cls: [] for cls in required_classes}
    for index, family in families.items():
        assert isinstance(family, ScaleMixture)
        if mixture_class := family.get_mixture_class():
            indices.setdefault(mixture_class, []).append(index)
    return tuple(
        cls(np.array(indices[cls], dtype=np.intp)) for cls in sorted(indices, key=lambda cls: cls.__name__)
    )


def _build_block_record(block: PriorBlock) -> tuple[Any, ...]:
    start, degree = block.column_indices[0], block.degree if isinstance(block, PowerLoss) else 2
    prior = block.tau.density if isinstance(block.tau, ScalePrior) else ScaleDensity()
    return (
        start,
        start + block.size,
        block.sigma_power,
        degree,
        tuple(prior),
        block.learns_tau,
        block.learns_tau,
        isinstance(block, HalfCauchyMixture),
    )


class Sampler(ABC):
    """A compiled sweep for one posterior, whose columns are in the order of `order_columns`."""

    name: ClassVar[str]
    warmup_sweeps: ClassVar[int] = 240  # per chain
    max_ignored_thinning: ClassVar[float] = 1.0  # up to this estimate, a costly run is first tried unthinned
    # (rng, target, mixtures, *get_kernel_arguments(chain), is_initial_warmup, state, thin, draws). It returns
    # the number of inaccurate sweeps, or None.
    kernel: ClassVar[Callable[..., int | None]]
    proposes_mode_jumps: ClassVar[bool] = True  # if so, `compute_log_density` must be the sweep's target
    has_separate_starts = False  # whether the initial points are in modes that may differ in theta alone
    _system: Any

    def __init__(self, standard_form: StandardForm) -> None:
        self.standard_form, blocks, sigma = standard_form, standard_form.blocks, standard_form.sigma
        self.columns, self.y = np.array(standard_form.A.T, order="C"), np.array(standard_form.b)
        self.is_initial_warmup = True  # until the first adaptation, moves favour range over cost
        self.target = Target(
            row_count=float(standard_form.n),
            noise_degree=standard_form.noise.degree,
            learns_sigma=isinstance(sigma, ScaleDensity),
            sigma_prior=sigma if isinstance(sigma, ScaleDensity) else ScaleDensity(),
            blocks=np.array([_build_block_record(block) for block in blocks], dtype=BLOCK_DTYPE),
        )
        self.mixtures = build_mixtures(
            {b: block for b, block in enumerate(blocks) if isinstance(block, ScaleMixture)}
        )
        self.initial_draws = self._to_draws(self.find_initial_points())

    def find_initial_points(self) -> list[InitialPoint]:
        """Return the dispersed points at which the chains start."""
        return find_initial_points(self.standard_form)

    def restore_theta(self, theta: Array) -> Array:
        """Convert rows of the sweep's theta to those of the standard form that the constructor received."""
        return theta

    def _to_draws(self, points: list[InitialPoint]) -> DrawBuffer:
        return DrawBuffer(
            theta=np.array([point.theta for point in points]),
            sigma=np.array([point.parameters["sigma"] for point in points]),
            tau=np.array(
                [[block.get_tau(point.parameters) for block in self.standard_form.blocks] for point in points]
            ),
            extra=np.zeros((len(points), 0)),
        )

    @property
    @abstractmethod
    def cost(self) -> float:
        """The approximate number of multiplications in a sweep."""

    def set_initial_extra(self, values: Array) -> None:
        """Declare further parameters by their initial `values`: one vector, or a row per initial point."""
        shape = (len(self.initial_draws.sigma), values.shape[-1])
        self.initial_draws = self.initial_draws._replace(
            extra=np.broadcast_to(values, shape).astype(float, "C")
        )

    def get_kernel_arguments(self, chain: Chain) -> tuple[Any, ...]:
        """Return the arguments that are specific to `kernel`."""
        return (self._system,)

    def check_precision(self, chain: Chain, inaccurate_count: int, sweep_count: int) -> None:  # noqa: B027
        """Raise if too many of the last `sweep_count` sweeps were inaccurate."""

    def advance_chain(self, chain: Chain, thin: int, draws: DrawBuffer) -> None:
        """Fill `draws`, one row every `thin` sweeps."""
        arguments = (self.target, self.mixtures, *self.get_kernel_arguments(chain), self.is_initial_warmup)
        inaccurate_count = type(self).kernel(chain.rng, *arguments, chain.state, thin, draws)
        self.check_precision(chain, inaccurate_count or 0, thin * len(draws.sigma))

    def create_chain(self, rng: np.random.Generator, index: int) -> Chain:
        """Return a chain at an initial point. Indices past the last point wrap around."""
        draw = self.initial_draws.select_draws([index % len(self.initial_draws.sigma)])
        return Chain(
            rng,
            ChainState(draw.theta[0], draw.sigma, draw.tau[0], draw.extra[0], np.ones(len(self.columns))),
        )

    def allocate_draws(self, *shape: int) -> DrawBuffer:
        """Return an uninitialized buffer whose leading axes have `shape`."""
        return DrawBuffer(*(np.empty((*shape, *values.shape[1:])) for values in self.initial_draws))

    def get_parameters(self, draws: DrawBuffer) -> dict[str, Array]:
        """Return sigma, each learned tau and those in `draws.extra`, by name. A vector adds a last axis."""
        blocks = enumerate(self.standard_form.blocks)
        return {"sigma": draws.sigma} | {
            block.tau_name: draws.tau[..., b] for b, block in blocks if block.learns_tau
        }

    def select_diagnosed_theta(self, draws: DrawBuffer) -> Array:
        """Return the entries of theta whose autocorrelation in the warm-up sets the thinning."""
        return draws.theta

    def compute_log_density(self, theta: Array, parameters: Parameters) -> float:
        """Return the log posterior density of theta, sigma, each tau and `extra`, up to a constant."""
        return self.standard_form.compute_log_density(theta, parameters)

    def adapt_moves(self, draws: DrawBuffer) -> None:
        """Tune the moves to approximate posterior `draws`."""
        self.is_initial_warmup = False
        subset = draws.select_draws(slice(None, None, max(1, len(draws.sigma) // 16)))
        for block, record in zip(self.standard_form.blocks, self.target.blocks, strict=True):
            if block.learns_tau:
                # Rescaling helps unless the fit's size constrains tau more tightly than the coefficients do.
                indices = slice(record["start"], record["stop"])
                fitted = subset.theta[:, indices] @ self.columns[indices] / subset.sigma[:, None]
                record["has_funnel"] = np.median((fitted**2).sum(axis=1)) < 20 * block.size + 20

    def compute_block_scales(self, draws: DrawBuffer) -> Array:
        """Return each block's scale at the medians of sigma and tau."""
        return np.median(draws.tau, axis=0) * np.median(draws.sigma) ** self.target.blocks["sigma_power"]

    def estimate_prior_precision(self, draws: DrawBuffer) -> Array:
        """Return the precision of a normal prior that shrinks each coefficient about as its prior does."""
        precision = np.zeros(len(self.columns))
        for block, scale in zip(self.standard_form.blocks, self.compute_block_scales(draws), strict=True):
            magnitudes = np.abs(draws.theta[:, block.column_indices]).mean(axis=0) / scale
            if isinstance(block, ScaleMixture):
                precision[block.column_indices] = block.estimate_precision(magnitudes) / scale**2
            elif isinstance(block, ConvexPenalty):
                l1, l2 = np.divide(block.penalty_factors, scale**block.degree)
                precision[block.column_indices] = l2 + l1**2 / (l1 * scale * magnitudes + 0.1)
        return precision
