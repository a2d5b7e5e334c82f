"""Select the columns of the data that a dataset retains besides X and y."""

from dataclasses import replace

from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.sources.column_chunk import ColumnChunk


def copy_raw_columns(design: FormulaDesign, chunk: ColumnChunk) -> ColumnChunk:
    """Return a copy of the formula's variables that X and y do not hold, for marginal means and effects.

    If a spline's columns sum to 1, everything is retained, because `restore_spline_columns` may need it.
    """
    formula = design.formula
    if formula.has_complete_spline:
        return chunk.copy()
    factors = [*formula.predictors, *formula.offsets]
    factors += [factor for term in formula.group_terms for factor in term.columns.predictors]
    names = {name for factor in factors for name in factor.columns}
    for term in formula.terms:
        if len(term) == 1 and term[0].is_column and design.terms.get(term[0].name) == term[0].columns:
            names.discard(term[0].name)
    names.update(factor.columns[0] for factor in factors if factor.is_column and factor.categorical_options)
    names.update(() if formula.response.is_column else formula.response.columns)
    columns = {name: cells.copy() for name, cells in chunk.columns.items() if name in names}
    return replace(chunk, columns=columns, vectors={})
