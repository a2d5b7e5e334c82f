"""The steps of `normal_sweep` around its update of theta, for a sweep that Python drives."""

import numpy as np

from bayeslsq.jit import compile_kernel
from bayeslsq.kernels.groups.crossing import CrossProducts, Shifts, apply_shifts, load_products
from bayeslsq.kernels.groups.hierarchy import eliminate_hierarchy, sample_hierarchy
from bayeslsq.kernels.groups.layout import EffectLayout, Workspace
from bayeslsq.kernels.state import ChainState, Target


@compile_kernel
def integrate_effects(
    layout: EffectLayout, system: CrossProducts, h: int, work: Workspace, state: ChainState
) -> None:
    """Set `work.gram` to the Gram matrix with hierarchy h's effects integrated out."""
    load_products(layout, system, h, work)
    eliminate_hierarchy(layout, h, work, state)


@compile_kernel
def sample_effects(
    rng: np.random.Generator,
    target: Target,
    layout: EffectLayout,
    shifts: Shifts,
    h: int,
    work: Workspace,
    state: ChainState,
) -> None:
    """Update hierarchy h's covariances and effects. After the last hierarchy, apply the shifts."""
    sample_hierarchy(rng, target, layout, h, work, state)
    if h == len(layout.depths) - 1:
        apply_shifts(rng, layout, shifts, work, state)
