"""The values that rows carry besides X and y: level codes, secondary design matrices and times."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class AuxiliaryColumns:
    """Arrays whose first axis indexes the rows."""

    codes: Mapping[str, Indices] = field(default_factory=dict)  # by grouping: indices into its levels
    group_matrices: tuple[Array, ...] = ()  # the columns of each group term, with any column of ones
    sigma_matrix: Array | None = None  # the columns of `sigma_formula`, with no column of ones
    times: Array | None = None
    series_positions: Indices | None = None  # from the series and the times, once all the rows are known

    def __getitem__(self, selection: Any) -> AuxiliaryColumns:
        return self.map_arrays(lambda values: values[selection])

    def map_arrays(self, function: Callable[..., Any], *others: AuxiliaryColumns) -> AuxiliaryColumns:
        """Return `function` of each array, and of the corresponding array in each of `others`."""
        parts = (self, *others)
        return AuxiliaryColumns(
            {name: function(*(part.codes[name] for part in parts)) for name in self.codes},
            tuple(map(function, *(part.group_matrices for part in parts), strict=True)),
            None if self.sigma_matrix is None else function(*(part.sigma_matrix for part in parts)),
            None if self.times is None else function(*(part.times for part in parts)),
            None if self.series_positions is None else function(*(part.series_positions for part in parts)),
        )


def concatenate_auxiliary_columns(chunks: Sequence[AuxiliaryColumns]) -> AuxiliaryColumns:
    """Return the columns of consecutive `chunks`."""
    return chunks[0].map_arrays(lambda *arrays: np.concatenate(arrays), *chunks[1:])


NO_AUXILIARY_COLUMNS = AuxiliaryColumns()
