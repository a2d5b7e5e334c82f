"""The fitted effects of `y ~ x | firm + year`, as a linear map from rows to their within transformation."""

from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.data.columns.auxiliary_columns import AuxiliaryColumns
from bayeslsq.data.columns.rows import Rows
from bayeslsq.indexing import list_block_slices
from bayeslsq.solvers.absorption.effect_system import EffectSystem
from bayeslsq.solvers.absorption.uncertainty import (
    compute_effect_covariances,
    compute_effect_variances,
    sample_effect_errors,
)
from bayeslsq.types import Array, Indices, Mask


@dataclass(frozen=True, eq=False)
class AbsorbedEffects:
    """The least-squares fit of the absorbed factors to each column of [X y]. It holds no rows.

    Given the slopes, the posterior of a row's sum of effects is normal. Its mean is the fit to y minus the
    fit to X times the slopes, and its variance is sigma**2 times `compute_variances`.

    Attributes
    ----------
    names
        The groupings, in descending order of their level counts.
    system
        The normal equations of their effects.
    origin, effects
        For each column of [X y], a constant and a row of effects.
    is_singleton_level
        The levels with only singletons: rows that are alone in a level, once other singletons are removed.
    singleton_count
        The number of those rows.
    """

    names: tuple[str, ...]
    system: EffectSystem
    origin: Array
    effects: Array
    is_singleton_level: Mask
    singleton_count: int = 0

    @property
    def rank(self) -> int:
        """The number of linearly independent effects."""
        return self.system.null_space.rank

    def get_codes(self, auxiliary: AuxiliaryColumns) -> list[Indices]:
        """Return the level codes of some rows, in the order of `names`."""
        return [auxiliary.codes[name] for name in self.names]

    def transform_rows(self, rows: Rows) -> Rows:
        """Return `rows` minus the fit of the effects, which is added to the offset for y."""
        columns = stack_columns(rows, self.origin)
        self.system.subtract_effects(self.get_codes(rows.auxiliary), columns, self.effects)
        return replace(rows, X=columns[:-1].T, y=columns[-1], offset=rows.response - columns[-1])

    def compute_variances(self, auxiliary: AuxiliaryColumns) -> Array:
        """Return the variance over sigma**2 of each row's sum of effects, given the slopes."""
        return compute_effect_variances(self.system, self.get_codes(auxiliary))

    def compute_leverages(self, rows: Rows) -> Array:
        """Return the leverage that one observation of each fitted row has through the effects."""
        return self.compute_variances(rows.auxiliary) * (1 if rows.weights is None else rows.weights)

    def compute_lag_trace(self, rows: Rows, lag: int) -> float:
        """Return the sum of the entries `lag` rows below the diagonal of the effects' hat matrix.

        For many rows, the small part from the factors after the first is estimated from a sample of them.
        """
        codes, count = self.get_codes(rows.auxiliary), len(rows) - lag
        scales = np.ones(count) if rows.weights is None else np.sqrt(rows.weights[lag:] * rows.weights[:-lag])
        trace = scales @ ((codes[0][lag:] == codes[0][:-lag]) / self.system.first_weights[codes[0][lag:]])
        sample_size = min(count, 10_000 + 20 * sum(self.system.level_counts[1:]))
        sample = np.random.default_rng(0).choice(count, sample_size, replace=False)
        entries = compute_effect_covariances(
            self.system, [c[sample + lag] for c in codes], [c[sample] for c in codes]
        )
        return float(trace + count * np.mean(scales[sample] * entries))

    def sample_errors(self, auxiliary: AuxiliaryColumns, rng: np.random.Generator, draw_count: int) -> Array:
        """Draw the deviations that `compute_variances` describes jointly, with a column per draw."""
        return sample_effect_errors(self.system, self.get_codes(auxiliary), rng, draw_count)

    def find_singleton_rows(self, auxiliary: AuxiliaryColumns) -> Mask:
        """Return which of some fitted rows are singletons."""
        is_singleton = np.zeros(len(auxiliary.codes[self.names[0]]), dtype=bool)
        for name in self.names:
            if (levels := self.get_singleton_levels(name)).any():
                is_singleton |= levels.take(auxiliary.codes[name])
        return is_singleton

    def get_singleton_levels(self, name: str) -> Mask:
        """Return the entries of `is_singleton_level` for one grouping."""
        return self.is_singleton_level[list_block_slices(self.system.level_counts)[self.names.index(name)]]


def stack_columns(rows: Rows, origin: Array) -> Array:
    """Return [X y] minus `origin`, transposed."""
    columns = np.empty((len(origin), len(rows)))
    np.subtract(rows.X.T, origin[:-1, None], out=columns[:-1])
    np.subtract(rows.y, origin[-1], out=columns[-1])
    return columns
