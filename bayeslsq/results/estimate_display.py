"""Display an `Estimate` as text, or as tables in a notebook."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayeslsq.data.formula.protocol import Design
from bayeslsq.escaping import escape_control_characters
from bayeslsq.problem.describe import describe_absorbed_effects
from bayeslsq.types import Mask

if TYPE_CHECKING:
    from bayeslsq.results.estimate import Estimate

SCALAR_PARAMETERS = ("sigma", "rho", "nu")
VECTOR_PARAMETERS = ("phi", "sigma_beta", "group_sd", "group_corr")
_MAX_ROW_COUNT, _MAX_ROW_COUNT_WITH_ZEROS = 200, 40
_NUMBER_FORMATS = {"dof": "{:.1f}".format, "t": "{:.2f}".format, "p": "{:.3g}".format}
_format_number = "{:.6g}".format


def _list_tables(estimate: "Estimate") -> list[pd.DataFrame]:
    """Return the coefficient table, followed by one table for each vector parameter."""
    tables = [estimate.table().drop(columns=["statistic", "p_value"], errors="ignore")]
    if (is_omitted := _find_omitted_zeros(estimate)).any():
        tables[0] = tables[0][~is_omitted]
    tables += [
        values.to_frame(name + _format_remark(estimate, name))
        for name in VECTOR_PARAMETERS
        if (values := getattr(estimate, name)) is not None and len(values)
    ]
    return [table.rename(index=escape_control_characters).rename_axis(None) for table in tables]


def _find_omitted_zeros(estimate: "Estimate") -> Mask:
    """Return the coefficients that are not displayed: the zeros of a long table."""
    return np.equal(estimate.values, 0) & (len(estimate.values) > _MAX_ROW_COUNT_WITH_ZEROS)


def _format_remark(estimate: "Estimate", name: str) -> str:
    return f" ({estimate.remarks[name]})" if name in estimate.remarks else ""


def get_r2_label(design: Design) -> str:
    """Return the name of the kind of R² that a fit of `design` has."""
    return "R² (within)" if design.structure.absorbed else "R²" if design.intercept else "R² (uncentred)"


def _list_footer_lines(estimate: "Estimate") -> list[str]:
    labels = {"r2": get_r2_label(estimate.design), "loglik": "log likelihood"}
    statistics = [
        f"{labels.get(name, name)} {value:.6g}{_format_remark(estimate, name)}"
        for name in ("alpha", *SCALAR_PARAMETERS, "r2", "loglik")
        if (value := getattr(estimate, name)) is not None
    ]
    lines = [", ".join(statistics)]
    if zero_count := _find_omitted_zeros(estimate).sum():
        lines.append(f"Not shown: {zero_count:,} of {len(estimate.values):,} coefficients, which are 0.")
    if estimate.covariance is not None and estimate.covariance.label:
        lines.append(f"Standard errors: {estimate.covariance.label}")
    lines += describe_absorbed_effects(estimate.problem.data)
    if estimate.group_fit:
        lines += estimate.group_fit.list_notes()
    if not estimate.unique:
        lines.append("Not unique: other coefficients are exactly as good.")
    return [escape_control_characters(line) for line in (*lines, *estimate.notes)]


def format_estimate_text(estimate: "Estimate") -> str:
    """Return the title, the tables and the measures of fit as plain text."""
    tables = [
        table.to_string(float_format=_format_number, formatters=_NUMBER_FORMATS, max_rows=_MAX_ROW_COUNT)
        for table in _list_tables(estimate)
    ]
    return "\n".join([escape_control_characters(estimate.title), *tables, *_list_footer_lines(estimate)])


def format_estimate_html(estimate: "Estimate") -> str:
    """Return the content of `format_estimate_text` as an HTML fragment."""
    from bayeslsq.report.document import Block, Column, Paragraph, Section, Table
    from bayeslsq.report.html import to_fragment

    blocks: list[Block] = []
    for table in _list_tables(estimate):
        columns = [
            Column(name, list(map(_NUMBER_FORMATS.get(name, _format_number), values)))
            for name, values in table.head(_MAX_ROW_COUNT).items()
        ]
        blocks.append(Table(Column("", list(table.index[:_MAX_ROW_COUNT]), numeric=False), columns))
        if len(table) > _MAX_ROW_COUNT:
            blocks.append(Paragraph(f"The first {_MAX_ROW_COUNT} of {len(table):,} rows are shown."))
    return to_fragment([Section(estimate.title, [*blocks, *map(Paragraph, _list_footer_lines(estimate))])])
