"""Fit and apply the encoding of the groupings, secondary design matrices and times."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayeslsq.data.columns.auxiliary_columns import AuxiliaryColumns
from bayeslsq.data.formula.batch import Batch, EncodingSpec
from bayeslsq.data.formula.column_statistics import ColumnStatistics
from bayeslsq.data.formula.design_columns import Layout, build_layout
from bayeslsq.data.formula.expression import make_column_factor
from bayeslsq.data.formula.groupings import Grouping
from bayeslsq.data.formula.parser import Formula, GroupFormula
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.data.formula.row_structure import GroupTerm, Role, RowStructure, StructureOptions
from bayeslsq.data.formula.times import TIME_KEY
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_option
from bayeslsq.types import Array


@dataclass(frozen=True)
class AuxiliaryTerms:
    """What the formula and the options ask of each row, besides X and y."""

    group_terms: tuple[GroupFormula, ...] = ()
    absorbed: tuple[Grouping, ...] = ()
    clusters: tuple[Grouping, ...] = ()
    series: Grouping | None = None
    time: str | None = None
    sigma_formula: Formula | None = None

    @classmethod
    def from_options(
        cls, formula: Formula, options: StructureOptions, sigma: Formula | None
    ) -> AuxiliaryTerms:
        """Return the terms of `formula` and `options`, whose `sigma_formula` is parsed as `sigma`."""
        if sigma and (sigma.group_terms or sigma.absorbed or sigma.offsets or not sigma.intercept):
            raise BayeslsqError(
                t"{format_option('sigma_formula', options.sigma_formula)} must be a sum of terms, such as "
                t"'x + g', without |, offset(...) or '- 1': sigma is its intercept."
            )
        clusters = tuple(Grouping((make_column_factor(name),)) for name in options.clusters)
        series = None if options.series is None else Grouping((make_column_factor(options.series),))
        # With each grouping's terms adjacent, the order by term is also the order by factor.
        names = [term.grouping.name for term in formula.group_terms]
        group_terms = tuple(sorted(formula.group_terms, key=lambda term: names.index(term.grouping.name)))
        return cls(group_terms, formula.absorbed, clusters, series, options.time, sigma)

    @cached_property
    def groupings(self) -> tuple[Grouping, ...]:
        """The distinct groupings."""
        listed = [*(term.grouping for term in self.group_terms), *self.absorbed, *self.clusters, self.series]
        return tuple({grouping.name: grouping for grouping in listed if grouping}.values())

    @property
    def formulas(self) -> list[Formula]:
        """The formula of each group term's columns, and then any of sigma."""
        formulas = [term.columns for term in self.group_terms]
        return [*formulas, self.sigma_formula] if self.sigma_formula else formulas

    def select_roles(self, roles: Collection[Role]) -> AuxiliaryTerms:
        """Return the terms that have one of `roles`."""
        return AuxiliaryTerms(
            group_terms=self.group_terms if "group_terms" in roles else (),
            absorbed=self.absorbed if "absorbed" in roles else (),
            series=self.series if "series" in roles else None,
            time=self.time if "series" in roles else None,
            sigma_formula=self.sigma_formula if "sigma" in roles else None,
        )

    def extend_spec(self, spec: EncodingSpec) -> EncodingSpec:
        """Return `spec` with the factors that these terms need."""
        factors = [factor for formula in self.formulas for factor in formula.predictors]
        factors += [factor for grouping in self.groupings for factor in grouping.categorical_factors]
        distinct = {factor.name: factor for factor in (*spec.factors, *factors)}
        return replace(spec, factors=tuple(distinct.values()), groupings=self.groupings, time=self.time)


@dataclass(frozen=True)
class AuxiliaryEncoding:
    """Auxiliary terms, fitted to data."""

    terms: AuxiliaryTerms
    structure: RowStructure
    group_layouts: tuple[Layout, ...]
    sigma_layout: Layout | None

    @cached_property
    def level_indices(self) -> dict[str, dict[str, int]]:
        """The index of each level, by grouping."""
        return {
            name: dict(zip(levels, range(len(levels)), strict=True))
            for name, levels in self.structure.levels.items()
        }

    def build_columns(
        self, batch: Batch, terms: AuxiliaryTerms
    ) -> tuple[AuxiliaryColumns, dict[str, tuple[str, ...]]]:
        """Return the columns of `terms` for `batch`, and the labels of levels that the fit does not have."""
        codes, new_levels = {}, dict[str, tuple[str, ...]]()
        for grouping in terms.groupings:
            name = grouping.name
            if not len(batch.rows):
                codes[name], new_levels[name] = np.empty(0, dtype=np.intp), ()
            elif (labels := grouping.get_labels(batch.values)).names == self.structure.levels[name]:
                codes[name], new_levels[name] = labels.codes, ()
            else:
                codes[name], new_levels[name] = labels.encode_levels(self.level_indices[name])
        matrices = tuple(
            _build_matrix(layout, batch, term.columns.intercept)
            for term, layout in zip(terms.group_terms, self.group_layouts, strict=False)
        )
        sigma_layout = terms.sigma_formula and self.sigma_layout
        columns = AuxiliaryColumns(
            codes,
            matrices,
            _build_matrix(sigma_layout, batch, False) if sigma_layout else None,
            None if terms.time is None else np.array(batch.values[TIME_KEY]),
        )
        return columns, new_levels


def _build_matrix(layout: Layout, batch: Batch, has_intercept: bool) -> Array:
    row_count = len(batch.rows)
    X = layout.build_matrix(batch.values, row_count) if row_count else np.empty((0, len(layout.columns)))
    return np.column_stack([np.ones(row_count), X]) if has_intercept else X


def fit_auxiliary_encoding(
    terms: AuxiliaryTerms,
    spec: EncodingSpec,
    statistics: ColumnStatistics,
    factor_levels: Mapping[str, tuple[str, ...]],
) -> AuxiliaryEncoding:
    """Return the encoding of `terms`, given the levels of the categorical factors in their formulas."""
    levels = {}
    for grouping in terms.groupings:
        for factor in grouping.factors:
            if factor.is_column and not factor.categorical_options:
                key = Grouping((factor,)).key
                if spec.column_kinds[factor.name].name == "categorical":
                    statistics.level_counts[key].check_spellings(factor.name)
        levels[grouping.name] = statistics.level_counts[grouping.key].get_levels()
    return build_auxiliary_encoding(terms, levels, factor_levels, statistics.row_count)


def build_auxiliary_encoding(
    terms: AuxiliaryTerms,
    levels: Mapping[str, tuple[str, ...]],
    factor_levels: Mapping[str, tuple[str, ...]],
    row_count: int,
) -> AuxiliaryEncoding:
    """Return the encoding of `terms`, given the `levels` of each grouping."""
    layouts = [build_layout(formula, factor_levels, row_count) for formula in terms.formulas]
    sigma_layout = layouts.pop() if terms.sigma_formula else None
    structure = RowStructure(
        levels,
        tuple(
            GroupTerm(t.grouping.name, (INTERCEPT,) * t.columns.intercept + layout.columns, t.is_correlated)
            for t, layout in zip(terms.group_terms, layouts, strict=True)
        ),
        tuple(grouping.name for grouping in terms.absorbed),
        tuple(grouping.name for grouping in terms.clusters),
        terms.series.name if terms.series else None,
        terms.time,
        sigma_layout.columns if sigma_layout else (),
    )
    _check_group_terms(structure)
    return AuxiliaryEncoding(terms, structure, tuple(layouts), sigma_layout)


def _check_group_terms(structure: RowStructure) -> None:
    effects: set[tuple[str, str]] = set()
    for term in structure.group_terms:
        if not term.columns:
            raise BayeslsqError(
                f"A group term of {term.grouping!r} has no columns. Write (1 | g), or remove it."
            )
        for column in term.columns:
            if (column, term.grouping) in effects:
                raise BayeslsqError(
                    f"Two group terms give {term.grouping!r} an effect of {column!r}. Keep it in one; "
                    "(0 + x | g) has no intercept."
                )
            effects.add((column, term.grouping))


def check_level_counts(structure: RowStructure, observation_count: float) -> None:
    """Raise if a grouping has one level, or if its effects have a level for each observation."""
    effect_groupings = [*(term.grouping for term in structure.group_terms), *structure.absorbed]
    for name in (*effect_groupings, *structure.clusters):
        levels = structure.levels[name]
        if len(levels) == 1:
            raise BayeslsqError(
                f"The grouping column {name!r} has only the level {levels[0]!r} in the rows that are used. "
                "Remove it, or add rows of other levels."
            )
        if len(levels) == observation_count and name in effect_groupings:
            raise BayeslsqError(
                f"The grouping column {name!r} has a level for each of the {len(levels):,} rows, so its "
                "effects cannot be separated from the noise. Remove it, or use a column whose levels repeat."
            )
