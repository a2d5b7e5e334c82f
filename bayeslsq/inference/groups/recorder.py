"""Store the draws of the group parameters, in the formula's coding."""

from dataclasses import replace

import numpy as np

from bayeslsq.inference.chains import Draws, GroupDraws
from bayeslsq.inference.gibbs.sampler_protocol import Chain
from bayeslsq.inference.groups.samplers import GroupSampler
from bayeslsq.inference.settings import Settings
from bayeslsq.kernels.state import DrawBuffer


class GroupRecorder:
    """Stores the effects as the chains produce them, so that no second copy of their draws exists."""

    def __init__(self, sampler: GroupSampler, settings: Settings) -> None:
        self.sampler, shape = sampler, (settings.chains, settings.draws)
        self._coordinates = np.empty((*shape, len(sampler.layout.coordinates)))
        self._effects = np.empty((*shape, sampler.arrays.shape[1]))

    def store_block(self, chain: Chain, index: int, rows: slice, block: DrawBuffer) -> None:
        """Store `rows` of chain `index`, which has just produced `block`."""
        self._coordinates[index, rows] = block.extra[:, : self._coordinates.shape[2]]
        for f, group_block in enumerate(self.sampler.problem.group_blocks):
            indices, basis = self.sampler.arrays.get_effect_slice(f), group_block.basis
            values = chain.workspace.effect_draws[:, indices]
            if not np.array_equal(basis, np.eye(len(basis))):
                values = (basis @ values.reshape(len(values), len(basis), -1)).reshape(values.shape)
            self._effects[index, rows, indices] = values

    def complete_draws(self, draws: Draws) -> Draws:
        """Return `draws` with the group parameters."""
        layout, summaries = self.sampler.layout, []
        for record, block in zip(layout.factors, self.sampler.problem.group_blocks, strict=True):
            points = self._coordinates[..., record["coordinate_start"] :][..., : record["coordinate_count"]]
            log_sd, angles = np.split(points, [record["width"]], axis=-1)
            summaries.append(block.summarize_roots(block.build_roots(np.exp(log_sd), angles)))
        sd, corr = (np.concatenate(parts, axis=-1) for parts in zip(*summaries, strict=True))
        groups = GroupDraws(sd, corr, self._effects)
        return replace(draws, groups=groups, monitored_effects=layout.monitored_indices.tolist())
