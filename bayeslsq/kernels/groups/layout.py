"""The arguments that the kernels for group effects share.

Effects are ordered by factor, then column, then level, so that the innermost loops run over levels. A
hierarchy is a sequence of factors, each nested in the next. A pattern is a set of levels with equal Z'WZ.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayeslsq.jit import compile_borrowing
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.kernels.state import ChainState, DrawBuffer, record_draw
from bayeslsq.types import Array, Indices

BLOCK_LEVELS = 256  # processed together, so that they stay in the cache
REFERENCE_DOF = 6  # of the t distribution whose ellipses the covariance moves follow

FACTOR_DTYPE = np.dtype(
    [
        ("start", np.intp),  # the index of its first effect
        ("level_count", np.intp),
        ("width", np.intp),  # the number of effects per level
        ("product_row", np.intp),  # the row of its first column in `Workspace.products`
        ("level_start", np.intp),
        ("pattern_start", np.intp),
        ("pattern_count", np.intp),
        ("coordinate_start", np.intp),  # in `ChainState.extra`
        ("coordinate_count", np.intp),
        ("line_rate", np.float64),  # the fraction of its updates that include moves along lines
        ("moves_sigma", np.bool_),  # if so, log(sigma) follows its coordinates in `centers` and `roots`
    ],
    align=True,
)

# A coordinate of a factor's covariance: log(sd) if row == column, and else the arctanh of a canonical partial
# correlation. A row's sd precedes its correlations.
COORDINATE_DTYPE = np.dtype(
    [
        ("row", np.intp),
        ("column", np.intp),
        ("sd_prior", [(name, np.float64) for name in ScaleDensity._fields]),
        ("exponent", np.float64),  # a correlation's coordinate has the prior density cosh**-exponent
    ],
    align=True,
)


class EffectLayout(NamedTuple):
    """The factors, their nesting, and the tuning of their moves."""

    factors: NDArray[Any]
    coordinates: NDArray[Any]
    hierarchies: Indices  # one row of factor indices each, from the finest; `depths` entries are in use
    depths: Indices
    # By hierarchy: the rows of `Workspace.products` for [X y] and then for its factors from the coarsest on,
    # and the number of them that precede the factor at each depth.
    product_rows: Indices
    row_counts: Indices
    parents: Indices  # [g, level_start + l] is the level of a coarser factor g that contains level l
    pattern_indices: Indices  # of each level, within its factor
    pattern_levels: Indices  # one level of each pattern
    pattern_sizes: Array
    # By factor: the mean of the coordinates, and the Cholesky factor of their covariance.
    centers: Array
    roots: Array
    monitored_indices: Indices  # the effects that are copied to the end of `ChainState.extra`
    origin: Array  # the theta whose fit has been subtracted from y


class Workspace(NamedTuple):
    """A chain's effects, and the cross-products of the hierarchy that it is updating.

    y stands for the response minus the effects outside that hierarchy.
    """

    effects: Array
    gram: Array  # the lower triangle of the cross-products of [X y]
    # One column per effect: the products of its column of Z with [X y], and then with the columns of its own
    # factor and of each coarser one.
    products: Array
    effect_draws: Array  # one row for each draw of the current call
    # The rest is scratch. q is the largest width of a factor, and d its number of coordinates.
    level_roots: Array  # [b, effect a of a level] is F[a, b], for a conditional covariance sigma**2 F F'
    gradients: Array  # one per effect
    normals: Array  # one per effect
    images: Array  # F' times each row of `products`, for `BLOCK_LEVELS` levels
    pattern_grams: Array  # (patterns, q, q)
    pattern_scatters: Array
    matrices: Array  # (3 q, q)
    vectors: Array  # (4, 2 (d + 1) + `REFERENCE_DOF`)


def allocate_workspace(layout: EffectLayout, products: Array) -> Workspace:
    """Return a workspace with these `products`, and effects of zero."""
    q, count, size = layout.factors["width"].max(), products.shape[1], len(layout.origin) + 1
    pattern_shape = (layout.factors["pattern_count"].max(), q, q)
    return Workspace(
        effects=np.zeros(count),
        gram=np.zeros((size, size)),
        products=products,
        effect_draws=np.empty((0, count)),
        level_roots=np.empty((q, count)),
        gradients=np.empty(count),
        normals=np.empty(count),
        images=np.empty((len(products), q * BLOCK_LEVELS)),
        pattern_grams=np.empty(pattern_shape),
        pattern_scatters=np.empty(pattern_shape),
        matrices=np.empty((3 * q, q)),
        vectors=np.empty((4, 2 * layout.centers.shape[1] + REFERENCE_DOF)),
    )


@compile_borrowing
def record_effects(
    layout: EffectLayout, work: Workspace, state: ChainState, draws: DrawBuffer, row: int
) -> None:
    """Copy `state` into one row of `draws`, and the effects into that row of `work.effect_draws`."""
    first = len(state.extra) - len(layout.monitored_indices)
    for i in range(len(layout.monitored_indices)):
        state.extra[first + i] = work.effects[layout.monitored_indices[i]]
    for i in range(len(work.effects)):
        work.effect_draws[row, i] = work.effects[i]
    record_draw(draws, row, state)
