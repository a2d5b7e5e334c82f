"""A design as its formula's text and its fitted state. Loading parses the text under the allow-list."""

import warnings
from dataclasses import replace
from typing import Any

from bayeslsq.data.arrays import ArrayDesign
from bayeslsq.data.formula.auxiliary_encoding import AuxiliaryTerms, build_auxiliary_encoding
from bayeslsq.data.formula.batch import EncodingSpec
from bayeslsq.data.formula.column_kinds import ColumnKind
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.formula.design_columns import build_layout
from bayeslsq.data.formula.parser import Formula, parse_formula
from bayeslsq.data.formula.protocol import Design
from bayeslsq.data.formula.row_structure import RowStructure, StructureOptions
from bayeslsq.data.sources.options import check_options
from bayeslsq.errors import BayeslsqWarning
from bayeslsq.storage.record import Record, build_unsupported_error, require_known_fields

_FILE_OPTIONS = ("sep", "decimal", "thousands", "encoding", "na_values")
_STRUCTURE_FIELDS = ("levels", "group_terms", "absorbed", "clusters", "series", "time", "sigma_columns")
_FORMULA_DESIGN_FIELDS = (
    *("response", "intercept", "offsets", "encoding_spec", "states", "layout", "file_options", "formula"),
    "auxiliary_encoding",
)


def write_design(record: Record, design: Design) -> None:
    """Add the design to `record`. The labels of clusters are omitted, because no new row needs them."""
    document = record.document
    require_known_fields(design.structure, _STRUCTURE_FIELDS)
    document |= {"response": design.response, "intercept": design.intercept, "columns": design.columns}
    if type(design) is ArrayDesign:
        require_known_fields(
            design, ("response", "columns", "intercept", "named", "structure", "sigma_design")
        )
        require_known_fields(design.structure, ("levels", "clusters", "sigma_columns"))
        document["has_column_names"] = design.named
        if design.sigma_design is not None:
            write_design(sigma_record := Record(), design.sigma_design)
            document["sigma_design"] = sigma_record.document
        return
    if type(design) is not FormulaDesign:
        raise build_unsupported_error(f"a {type(design).__name__}")
    require_known_fields(design, _FORMULA_DESIGN_FIELDS)
    encoding, structure, layouts = design.auxiliary_encoding, design.structure, [design.layout]
    if encoding:
        layouts += filter(None, [*encoding.group_layouts, encoding.sigma_layout])
    codings = [c for layout in layouts for parts in layout.products.values() for part in parts for c in part]
    groupings = [*(term.grouping for term in structure.group_terms), *structure.absorbed, structure.series]
    kinds = design.encoding_spec.column_kinds
    document |= {
        "formula": _encode_formula(design.formula),
        "sigma_formula": _encode_formula(encoding.terms.sigma_formula) if encoding else None,
        "series": structure.series,
        "time": structure.time,
        "column_kinds": {name: kind.name for name, kind in kinds.items()},
        "ordered_levels": {name: kind.ordered_levels for name, kind in kinds.items() if kind.ordered_levels},
        "factor_levels": {coding.factor: coding.levels for coding in codings if coding.levels},
        "grouping_levels": {name: structure.levels[name] for name in groupings if name is not None},
        "transform_states": design.states,
        "file_options": {name: getattr(design.file_options, name) for name in _FILE_OPTIONS},
    }
    if structure.time is not None and (kind := kinds[structure.time]).date_type:
        document["time_dates"] = {"date_type": kind.date_type, "utc_offset": kind.utc_offset}


def _encode_formula(formula: Formula | None) -> dict[str, Any] | None:
    if formula is None:
        return None
    entry = {"text": formula.text, "dot_columns": formula.dot_columns}
    return entry | {"absorbed_terms": formula.absorbed_terms} if formula.absorbed_terms else entry


def _decode_formula(entry: dict[str, Any]) -> Formula:
    formula = parse_formula(entry["text"], entry["dot_columns"], ())
    return replace(formula, absorbed_terms=tuple(entry.get("absorbed_terms", ())))


def _to_tuples(lists: dict[str, list[str]]) -> dict[str, tuple[str, ...]]:
    return {name: tuple(values) for name, values in lists.items()}


def read_design(record: Record, row_count: int) -> Design:
    """Return the design in `record`, which was fitted to `row_count` rows."""
    pop = record.document.pop
    response, intercept, columns = str(pop("response")), bool(pop("intercept")), tuple(pop("columns"))
    if "formula" not in record.document:
        design = ArrayDesign(response, columns, intercept, bool(pop("has_column_names")))
        if (entry := pop("sigma_design", None)) is None:
            return design
        sigma_design = read_design(sigma_record := Record(entry), row_count)
        sigma_record.require_empty()
        structure = RowStructure(sigma_columns=sigma_design.structure.sigma_columns)
        return replace(design, structure=structure, sigma_design=sigma_design)
    formula, levels = _decode_formula(pop("formula")), _to_tuples(pop("factor_levels"))
    ordered_levels = _to_tuples(pop("ordered_levels"))
    kinds = {
        name: ColumnKind(kind, ordered_levels.get(name, ())) for name, kind in pop("column_kinds").items()
    }
    options = StructureOptions(series=pop("series"), time=pop("time"))
    if options.time is not None:
        kinds[options.time] = replace(kinds[options.time], **pop("time_dates", {}))
    spec = EncodingSpec((formula.response, *formula.predictors, *formula.offsets), "raise", {}, kinds)
    sigma_entry, grouping_levels = pop("sigma_formula"), _to_tuples(pop("grouping_levels"))
    terms = AuxiliaryTerms.from_options(formula, options, sigma_entry and _decode_formula(sigma_entry))
    with warnings.catch_warnings(action="ignore", category=BayeslsqWarning):  # the fit has emitted them
        layout = build_layout(formula, levels, row_count)
        if layout.columns != columns:  # a fit may retain the first column of each spline
            layout = build_layout(formula, levels, row_count, reduce_splines=False)
        encoding = None
        if terms != AuxiliaryTerms():
            spec, encoding = (
                terms.extend_spec(spec),
                build_auxiliary_encoding(terms, grouping_levels, levels, row_count),
            )
    if layout.columns != columns:
        raise ValueError("its formula and levels do not give its columns")
    states = pop("transform_states")
    for call in (call for factor in spec.factors for call in factor.stateful_calls):
        if call.source not in states:
            raise ValueError(f"it has no state for {call.source!r:.100}")
    offsets, file_options = (
        tuple(factor.name for factor in formula.offsets),
        check_options(pop("file_options")),
    )
    return FormulaDesign(response, intercept, offsets, spec, states, layout, file_options, formula, encoding)
