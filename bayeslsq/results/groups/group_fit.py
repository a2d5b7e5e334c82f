"""The point estimates of the group effects and of their covariances."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeslsq.data.formula.group_labels import list_correlation_labels, list_effect_labels, list_sd_labels
from bayeslsq.data.formula.row_structure import RowStructure
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.solvers.mixed.solution import ConditionalSolution, FactorEffects, MixedSolution
from bayeslsq.types import Array, Indices


def list_correlated_pairs(block_sizes: Sequence[int]) -> tuple[Indices, Indices]:
    """Return the columns i < j of each correlation of a factor, in the order of their labels."""
    terms = np.repeat(np.arange(len(block_sizes)), block_sizes)
    first, second = np.nonzero(np.triu(terms[:, None] == terms, 1))
    return first, second


@dataclass(frozen=True, eq=False)
class GroupFit:
    """The `effects` of each of `structure.group_factors`, at the noise scale `sigma`."""

    structure: RowStructure
    sigma: float
    effects: Sequence[FactorEffects]
    boundary_note: str = ""  # names the terms whose covariance is singular
    solution: MixedSolution | None = None  # of a fit by REML or maximum likelihood
    shifted_solutions: Sequence[ConditionalSolution] | None = None  # set if the data are no longer available

    def list_notes(self) -> list[str]:
        """Return the lines to print: the level counts, and any `boundary_note`."""
        counts = ", ".join(f"{f.grouping} ({len(f.levels):,} levels)" for f in self.structure.group_factors)
        return [f"Groups: {counts}", *filter(None, [self.boundary_note])]

    def build_sd_series(self) -> pd.Series:
        """Return the standard deviation of each column's effects."""
        values = np.concatenate([np.linalg.norm(effects.root, axis=1) for effects in self.effects])
        return pd.Series(self.sigma * values, list_sd_labels(self.structure), name="group_sd")

    def build_correlation_series(self) -> pd.Series:
        """Return the correlations within each term. One is NaN if either standard deviation is 0."""
        values = []
        for factor, effects in zip(self.structure.group_factors, self.effects, strict=True):
            norms = np.linalg.norm(effects.root, axis=1, keepdims=True)
            directions = effects.root / np.where(norms > 0, norms, np.nan)
            values.append((directions @ directions.T)[list_correlated_pairs(factor.block_sizes)])
        labels = pd.Index(list_correlation_labels(self.structure), dtype=str)
        return pd.Series(np.concatenate(values).clip(-1, 1), labels, name="group_corr")

    def compute_conditional_sd(self, factor_index: int) -> Array:
        """Return the (L, q) standard deviations of a factor's effects, given the other estimates."""
        effects = self.effects[factor_index]
        variances = np.vecdot(effects.root @ effects.covariance_factors, effects.root)
        return self.sigma * np.sqrt(np.maximum(variances, 0))

    def build_effect_frame(self) -> pd.DataFrame:
        """Return one row per effect, in the order of the draws' `group_effect`."""
        frames = [
            pd.DataFrame(
                {
                    "group": factor.grouping,
                    "term": np.repeat(np.array(factor.columns, dtype=object), len(factor.levels)),
                    "level": np.tile(np.array(factor.levels, dtype=object), len(factor.columns)),
                    "effect": self.effects[index].means.T.ravel(),
                    "sd": self.compute_conditional_sd(index).T.ravel(),
                }
            )
            for index, factor in enumerate(self.structure.group_factors)
        ]
        return pd.concat(frames).set_axis(list_effect_labels(self.structure))

    def compute_row_effects(self, factors: Sequence[GroupFactor]) -> Array:
        """Return what the effects add to the rows of `factors`. A new level adds 0."""
        return np.sum(
            [
                np.vecdot(factor.columns, take_known_levels(effects.means, factor.codes))
                for factor, effects in zip(factors, self.effects, strict=True)
            ],
            axis=0,
        )


def take_known_levels(values: Array, codes: Indices) -> Array:
    """Return `values[codes]`, with zeros for the codes of new levels."""
    taken = np.take(values, codes, axis=0, mode="clip")
    taken[codes >= len(values)] = 0
    return taken
