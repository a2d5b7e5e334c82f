"""The sampler for more columns than rows, under normal noise or a scale mixture."""

import numpy as np

from bayeslsq.capabilities import Gaussian
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.gibbs.sampler_protocol import Chain, Sampler, build_mixtures
from bayeslsq.kernels.state import BLOCK_DTYPE, DrawBuffer
from bayeslsq.kernels.sweeps.dual_sweep import DualSystem, run_sweeps
from bayeslsq.messages import STANDARDIZE_OPTION
from bayeslsq.priors import PriorBlock
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.types import Indices

_MAX_PROMINENT_COUNT = 16
_MAX_EXPLICIT_BLOCK_SIZE = 32
_INNER_SWEEP_COUNT = 8
# Single precision requires these bounds on the condition number of the kernel matrix, and on its largest
# eigenvalue over sigma**2. It then changes a draw by about 1e-5 posterior standard deviations at most.
_MAX_SINGLE_CONDITION, _MAX_SINGLE_EIGENVALUE = 200, 2e4


def is_marginalized(block: PriorBlock) -> bool:
    """Return whether a block besides the largest needs a kernel matrix. Such blocks must come first."""
    return block.learns_tau or block.size > _MAX_EXPLICIT_BLOCK_SIZE


class DualSampler(Sampler):
    """Prepares and runs `kernels.sweeps.dual_sweep`."""

    name = "rows"
    kernel = run_sweeps
    warmup_sweeps = 90
    max_ignored_thinning = 2.2  # so short a warm-up overestimates the autocorrelation time about twofold

    def __init__(self, standard_form: StandardForm) -> None:
        super().__init__(standard_form)
        self._marginalized_blocks = standard_form.blocks[
            : 1 + sum(map(is_marginalized, standard_form.blocks[1:]))
        ]
        (p, m), is_single_block = self.columns.shape, len(self._marginalized_blocks) == 1
        self._entry_size = float(np.linalg.norm(self.columns)) / np.sqrt(p * m) or 1.0
        self._max_single_ratio = 0.0
        if is_single_block and isinstance(standard_form.noise, Gaussian):
            columns = self.columns[: standard_form.blocks[0].size]
            smallest, largest = np.linalg.eigvalsh(columns.T @ columns)[[0, -1]]
            if largest < _MAX_SINGLE_CONDITION * smallest:
                self._max_single_ratio = float(_MAX_SINGLE_EIGENVALUE / largest)
        self._system = self._build_system(np.zeros(0, dtype=np.intp))

    @property
    def cost(self) -> float:
        (p, m), count = self.columns.shape, len(self._marginalized_blocks)
        matrix_cost = (
            (p / (8 if self._max_single_ratio else 4) + m * (1 if count == 1 else 1 + count)) * m * m
        )
        return matrix_cost + 100 * (p + 20 * m)

    def adapt_moves(self, draws: DrawBuffer) -> None:
        super().adapt_moves(draws)
        if len(draws.sigma) < 50:
            return
        # Under its prior alone a coefficient has mean 0, in units of the prior's scale.
        scores, m, parameters = np.zeros(len(self.columns)), len(self.y), self.get_parameters(draws)
        for block in self._marginalized_blocks:
            if not isinstance(block, Gaussian):
                scales = np.reshape(block.compute_scale(parameters), (-1, 1))
                scores[block.column_indices] = np.abs(
                    (draws.theta[:, block.column_indices] / scales).mean(axis=0)
                )
        size = sum(block.size for block in self._marginalized_blocks)
        largest = np.argsort(-scores)[: min(_MAX_PROMINENT_COUNT, m // 4, max(size - 2 * m, 0))]
        self._system = self._build_system(largest[scores[largest] > 0.8])

    def _build_system(self, prominent: Indices) -> DualSystem:
        """Split the columns, keeping the `prominent` ones out of the kernel matrices."""
        blocks, count = self.target.blocks, len(self._marginalized_blocks)
        marginalized = np.setdiff1d(np.arange(int(blocks[count - 1]["stop"])), prominent)
        explicit = np.setdiff1d(np.arange(len(self.columns)), marginalized)
        explicit_blocks, noise_blocks = blocks.copy(), np.zeros(1, dtype=BLOCK_DTYPE)
        for bound in ("start", "stop"):
            explicit_blocks[bound] = np.searchsorted(explicit, blocks[bound])
        noise_blocks["stop"], noise_blocks["sigma_power"] = len(self.y), 1
        has_explicit_mixture = len(prominent) or not all(
            isinstance(block, Gaussian) for block in self.standard_form.blocks[count:]
        )
        return DualSystem(
            columns=self.columns,
            y=self.y,
            marginalized=marginalized,
            marginalized_bounds=np.append(0, np.searchsorted(marginalized, blocks["stop"][:count])),
            explicit=explicit,
            explicit_target=self.target._replace(blocks=explicit_blocks),
            inner_sweep_count=_INNER_SWEEP_COUNT if has_explicit_mixture else 1,
            noise_mixtures=build_mixtures({0: self.standard_form.noise}),
            noise_blocks=noise_blocks,
            entry_size=self._entry_size,
            max_single_ratio=self._max_single_ratio,
        )

    def check_precision(self, chain: Chain, inaccurate_count: int, sweep_count: int) -> None:
        score = chain.precision_loss_score + inaccurate_count - 0.05 * sweep_count
        chain.precision_loss_score = 0.0 if self.is_initial_warmup else max(score, 0)
        if chain.precision_loss_score > 10:
            raise BayeslsqError(
                t"The sizes of the columns, or the rows' weights, differ too much to sample wide data "
                t"accurately. Use {STANDARDIZE_OPTION} in the prior, or less extreme weights."
            )
