"""Groupings: columns, or interactions of columns, that are always read as categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.formula.contrasts import CategoricalOptions
from bayeslsq.data.formula.expression import Factor, FactorValues
from bayeslsq.errors import BayeslsqError

_KEY_PREFIX = "| "  # keeps a grouping's values apart from those of a predictor of the same name


@dataclass(frozen=True)
class Grouping:
    """The combinations of the levels of `factors`, as the user wrote them."""

    factors: tuple[Factor, ...]

    def __post_init__(self) -> None:
        for factor in self.factors:
            if factor.stateful_calls or factor.basis_names or factor.is_offset:
                raise BayeslsqError(f"{factor.name!r} cannot define groups. Name a column of labels.")

    @property
    def name(self) -> str:
        """The name, such as "a:b". `C(g)` is named "g"."""
        return ":".join(factor.columns[0] if factor.is_column else factor.name for factor in self.factors)

    @property
    def key(self) -> str:
        """The key of its labels among a batch's values."""
        return _KEY_PREFIX + self.name

    @property
    def categorical_factors(self) -> list[Factor]:
        """The factors to evaluate, each named by its own key."""
        options = CategoricalOptions(None, None)
        return [replace(f, name=Grouping((f,)).key, categorical_options=options) for f in self.factors]

    def get_labels(self, values: Mapping[str, FactorValues]) -> Labels:
        """Return its labels among a batch's `values`."""
        labels = values[self.key]
        assert isinstance(labels, Labels)
        return labels

    def combine_labels(self, values: Mapping[str, FactorValues]) -> Labels:
        """Return the label of each row, given the complete `values` of `categorical_factors`."""
        labels = [Grouping((factor,)).get_labels(values) for factor in self.factors]
        return labels[0] if len(labels) == 1 else _cross_labels(labels)


def _cross_labels(parts: Sequence[Labels]) -> Labels:
    codes, names = parts[0].codes, _escape_names(parts[0])
    for part in parts[1:]:
        codes, pairs = pd.factorize(codes * len(part.names) + part.codes)
        left, right = np.divmod(pairs, len(part.names))
        names = names[left] + ":" + _escape_names(part)[right]
    return Labels(codes, tuple(names), False)


def _escape_names(labels: Labels) -> np.ndarray:
    """Escape the separator, so that distinct combinations have distinct names."""
    return np.array([name.replace("\\", "\\\\").replace(":", "\\:") for name in labels.names], dtype=object)
