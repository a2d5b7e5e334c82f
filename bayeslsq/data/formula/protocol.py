"""The interface that formula designs and array designs share."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

import pandas as pd

from bayeslsq.data.columns.auxiliary_columns import NO_AUXILIARY_COLUMNS, AuxiliaryColumns
from bayeslsq.data.formula.row_structure import Role, RowStructure
from bayeslsq.data.formula.term_structure import TermStructure
from bayeslsq.types import Array

INTERCEPT = "Intercept"


class EncodedRows(NamedTuple):
    """New rows, whose mean is `intercept + X @ beta + offset`. A missing value makes a whole row NaN."""

    X: Array
    labels: pd.Index
    offset: Array  # zeros if the design has none
    auxiliary: AuxiliaryColumns = NO_AUXILIARY_COLUMNS  # in an incomplete row, 0 in codes and NaN in the rest
    new_levels: Mapping[str, tuple[str, ...]] = {}  # by grouping; their codes follow those of the fit


class Design(Protocol):
    """The column names of a design matrix, and the encoder of new rows. Implementations are picklable."""

    @property
    def response(self) -> str:
        """The name of y."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The unique column names of X, excluding the intercept."""

    @property
    def intercept(self) -> bool:
        """Whether the model has an intercept."""

    @property
    def terms(self) -> Mapping[str, tuple[str, ...]]:
        """The column names of each formula term. Empty for array input."""

    @property
    def term_structure(self) -> tuple[TermStructure, ...]:
        """The structure of each term, in column order. It is computed on each access."""

    @property
    def offsets(self) -> tuple[str, ...]:
        """The names of the `offset(...)` terms."""

    @property
    def structure(self) -> RowStructure:
        """The meaning of the rows' auxiliary columns."""

    def encode_rows(self, new_data: Any, roles: Collection[Role] = ()) -> EncodedRows:
        """Encode `new_data`, which needs no response, and auxiliary columns only for `roles`."""
