"""The sweep for group effects under normal noise. It is linear in the distinct pairs of crossed levels.

Each hierarchy takes a turn, given the effects outside it: its effects are integrated out, theta is updated,
and then its covariances and effects. So theta moves freely of every factor in turn.
"""

import numpy as np

from bayeslsq.jit import compile_kernel
from bayeslsq.kernels.gram_update import refresh_variances, update_coefficients
from bayeslsq.kernels.groups.crossing import CrossProducts, Shifts, apply_shifts, load_products
from bayeslsq.kernels.groups.hierarchy import eliminate_hierarchy, sample_hierarchy
from bayeslsq.kernels.groups.layout import EffectLayout, Workspace, record_effects
from bayeslsq.kernels.mixtures.protocol import Mixtures
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    held_target: Target,
    layout: EffectLayout,
    shifts: Shifts,
    system: CrossProducts,
    work: Workspace,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> int:
    """Fill `draws`, one row every `thin` sweeps, and return the number of nearly singular factorizations.

    `held_target` has a known sigma: with the effects integrated out, the Gram matrix depends on sigma.
    """
    inaccurate_count = 0
    for sweep in range(len(draws.sigma) * thin):
        for h in range(len(layout.depths)):
            load_products(layout, system, h, work)
            eliminate_hierarchy(layout, h, work, state)
            if len(target.blocks):
                refresh_variances(rng, target, mixtures, state)
            inaccurate_count += update_coefficients(
                rng, held_target, mixtures, work.gram, layout.origin, is_initial_warmup, state
            )
            sample_hierarchy(rng, target, layout, h, work, state)
        apply_shifts(rng, layout, shifts, work, state)
        if (sweep + 1) % thin == 0:
            record_effects(layout, work, state, draws, sweep // thin)
    return inaccurate_count
