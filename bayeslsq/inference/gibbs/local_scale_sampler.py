"""The sampler for priors with half-Cauchy local scales under normal noise, tall or wide."""

from dataclasses import replace

import numpy as np

from bayeslsq.capabilities import HalfCauchyMixture
from bayeslsq.inference.gibbs.sampler_protocol import Sampler, build_mixtures
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.kernels.sweeps.coordinate_sweep import LANE_COUNT
from bayeslsq.kernels.sweeps.local_scale_sweep import LocalScaleSystem, run_sweeps
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.types import Array

_MAX_GROUP_SIZE = 12
_MIN_COUPLING = 0.5  # of two columns, to put them in one group
_MAX_ACTIVE_COUNT = 300  # of the columns whose correlations with all the others are examined


class LocalScaleSampler(Sampler):
    """Prepares and runs `kernels.sweeps.local_scale_sweep`."""

    name = "local scales"
    kernel = run_sweeps

    def __init__(self, standard_form: StandardForm) -> None:
        system = np.column_stack([standard_form.A, standard_form.b])
        if len(system) >= system.shape[1]:
            system = np.linalg.qr(system, mode="r")
        super().__init__(replace(standard_form, A=system[:, :-1], b=system[:, -1]))
        blocks = standard_form.blocks
        has_local_scale = [isinstance(block, HalfCauchyMixture) for block in blocks]
        self.mixtures = build_mixtures({b: block for b, block in enumerate(blocks) if not has_local_scale[b]})
        (p, m), no_indices = self.columns.shape, np.zeros(0, dtype=np.intp)
        lengths = m - (self.columns[:, ::-1] != 0).argmax(axis=1)
        self._system = LocalScaleSystem(
            columns=np.pad(self.columns, ((0, 0), (0, -m % LANE_COUNT))),
            lengths=lengths + -lengths % LANE_COUNT,
            y=np.pad(self.y, (0, -m % LANE_COUNT)),
            squares=np.einsum("ij,ij->i", self.columns, self.columns),
            has_local_scale=np.repeat(has_local_scale, [block.size for block in blocks]),
            single_indices=np.arange(p),
            group_indices=no_indices.reshape(0, 1),
            group_sizes=no_indices,
            group_grams=np.zeros((0, 1, 1)),
        )
        self._assign_groups(self.initial_draws.select_draws([0]))

    @property
    def cost(self) -> float:
        sizes = self._system.group_sizes
        return float(3 * self._system.lengths.sum() + 300 * len(self.columns) + (sizes**4).sum() / 3 + 2000)

    def adapt_moves(self, draws: DrawBuffer) -> None:
        super().adapt_moves(draws)
        self._assign_groups(draws)

    def _assign_groups(self, draws: DrawBuffer) -> None:
        p, squares = len(self.columns), self._system.squares
        signal = squares * np.mean((draws.theta / draws.sigma[:, None]) ** 2, axis=0)
        groups = (
            [list(range(p))]
            if p <= _MAX_GROUP_SIZE
            else _cluster_columns(self.columns, squares, signal / (1 + signal))
        )
        sizes = np.array([len(group) for group in groups], dtype=np.intp)
        indices = np.zeros((len(groups), sizes.max(initial=1)), dtype=np.intp)
        for row, group in zip(indices, groups, strict=True):
            row[: len(group)] = group
        self._system = self._system._replace(
            single_indices=np.setdiff1d(np.arange(p), [j for group in groups for j in group]).astype(np.intp),
            group_indices=indices,
            group_sizes=sizes,
            group_grams=self.columns[indices] @ self.columns[indices].mT,
        )


def _cluster_columns(columns: Array, squares: Array, activities: Array) -> list[list[int]]:
    """Merge columns greedily by their coupling: their correlation, discounted where they are near zero."""
    norms, active = np.sqrt(np.where(squares > 0, squares, 1)), np.argsort(-activities)[:_MAX_ACTIVE_COUNT]
    correlations = np.abs(columns[active] @ columns.T) / norms[active, None] / norms
    couplings = correlations * np.sqrt(activities[active, None]) * (0.7 + 0.3 * activities)
    couplings[np.arange(len(active)), active] = 0
    pairs = np.argwhere(couplings > _MIN_COUPLING)
    groups: dict[int, list[int]] = {}
    for row, j in pairs[np.argsort(-couplings[*pairs.T], kind="stable")[: 20 * len(active)]].tolist():
        first, second = groups.get(int(active[row]), [int(active[row])]), groups.get(j, [j])
        if first is not second and len(merged := first + second) <= _MAX_GROUP_SIZE:
            groups |= dict.fromkeys(merged, merged)
    return [group for j, group in groups.items() if group[0] == j]
