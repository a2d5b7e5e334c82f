"""How rows relate besides through X: group terms, absorbed effects, clusters, series and scales."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from bayeslsq.errors import BayeslsqError, format_names

# The parts of a structure that new rows can be asked to supply.
type Role = Literal["group_terms", "absorbed", "series", "sigma"]


@dataclass(frozen=True)
class GroupTerm:
    """Effects of `columns` for each level of `grouping`, as in `(1 + x | g)`."""

    grouping: str
    columns: tuple[str, ...]  # "Intercept" first, if the term has one
    is_correlated: bool  # False for `||`


@dataclass(frozen=True)
class FactorStructure:
    """All the group terms of one grouping, with their columns side by side."""

    grouping: str
    levels: tuple[str, ...]
    columns: tuple[str, ...]
    block_sizes: tuple[int, ...]  # effects are correlated only within these runs of columns
    term_indices: tuple[int, ...]  # into `RowStructure.group_terms`

    @property
    def effect_count(self) -> int:
        """The number of effects of all the levels."""
        return len(self.columns) * len(self.levels)


@dataclass(frozen=True)
class RowStructure:
    """The meaning of the rows' `AuxiliaryColumns`. A grouping is a column, or an interaction of columns."""

    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by grouping; each has a row
    group_terms: tuple[GroupTerm, ...] = ()
    absorbed: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    series: str | None = None  # the grouping whose levels are independent series
    time: str | None = None
    sigma_columns: tuple[str, ...] = ()

    @cached_property
    def group_factors(self) -> tuple[FactorStructure, ...]:
        """The groupings that have group terms, in the order of their first terms."""
        factors = []
        for grouping in dict.fromkeys(term.grouping for term in self.group_terms):
            terms = {index: term for index, term in enumerate(self.group_terms) if term.grouping == grouping}
            columns = tuple(column for term in terms.values() for column in term.columns)
            sizes: list[int] = []
            for term in terms.values():
                sizes += [len(term.columns)] if term.is_correlated else [1] * len(term.columns)
            factors.append(
                FactorStructure(grouping, self.levels[grouping], columns, tuple(sizes), tuple(terms))
            )
        return tuple(factors)

    def find_factor(self, group: str) -> int:
        """Return the index in `group_factors` of the grouping that the argument `group` names."""
        names = [factor.grouping for factor in self.group_factors]
        if group not in names:
            known = f"Its groupings are {format_names(names)}" if names else "It has no term such as (1 | g)"
            raise BayeslsqError(f"group={group!r} is not a grouping of the model. {known}.")
        return names.index(group)


@dataclass(frozen=True)
class StructureOptions:
    """The columns and formulas that options name, besides the model's formula."""

    clusters: tuple[str, ...] = ()
    series: str | None = None
    time: str | None = None
    sigma_formula: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that a formula's `.` excludes."""
        return [name for name in (*self.clusters, self.series, self.time) if name is not None]


NO_STRUCTURE = RowStructure()
NO_STRUCTURE_OPTIONS = StructureOptions()
