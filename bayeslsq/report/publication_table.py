"""Render a regression table as Markdown, LaTeX or HTML. Every cell is escaped, so it stays text."""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from bayeslsq.escaping import escape_control_characters
from bayeslsq.report.latex_escaping import escape_latex

type Row = Sequence[str]  # a label, and one cell per fit

_MARKDOWN_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "(": "&#40;"}
# Brackets form a link only before "(". They are not escaped: a notebook typesets \[x\] as mathematics.
_MARKDOWN_SPECIALS = re.compile(
    r"[&<>\\`*|$~^@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|:(?=//)|(?<=www)\.", re.IGNORECASE
)
_NUMBER_CELL = re.compile(r"[-+0-9.,e()\[\] ]+")


@dataclass(frozen=True)
class PublicationTable:
    """Unescaped text: heading rows, groups of rows that rules separate, and notes."""

    header: Row
    sections: Sequence[Sequence[Row]]
    notes: Sequence[str]

    def escape_text(self, escape: Callable[[str], str]) -> PublicationTable:
        """Return the table with `escape` applied to all its text."""

        def escape_row(row: Row) -> Row:
            return [escape(escape_control_characters(cell)) for cell in row]

        sections = [list(map(escape_row, section)) for section in self.sections if section]
        return PublicationTable(escape_row(self.header), sections, escape_row(self.notes))


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(lambda match: _MARKDOWN_ENTITIES.get(match[0], "\\" + match[0]), text)


def render_markdown(table: PublicationTable) -> str:
    """Return a pipe table, padded so that it is also readable as plain text."""
    table = table.escape_text(_escape_markdown)
    rows = [table.header, *(row for section in table.sections for row in section)]
    widths = [max(3, *map(cell_len, column)) for column in zip(*rows, strict=True)]

    def format_row(row: Row) -> str:
        paddings = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [row[0] + paddings[0], *map(str.__add__, paddings[1:], row[1:], strict=True)]
        return f"| {' | '.join(cells)} |"

    rule = [":" + "-" * (widths[0] - 1), *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = "\n".join(map(format_row, [rows[0], rule, *rows[1:]]))
    return "\n\n".join(filter(None, [lines, " ".join(table.notes)])) + "\n"


def _escape_latex_cell(text: str) -> str:
    if _NUMBER_CELL.fullmatch(text):
        return re.sub(r"-(?=[0-9])", "$-$", text)
    return escape_latex(text)


def render_latex(table: PublicationTable) -> str:
    """Return a `tabular` environment that needs no package."""
    table, column_count = table.escape_text(_escape_latex_cell), len(table.header)
    lines = [rf"\begin{{tabular}}{{l{'c' * (column_count - 1)}}}", r"\hline"]
    for section in ([table.header], *table.sections):
        # The braces keep a label's opening bracket from being read as an option of the preceding \\.
        lines += [
            " & ".join([f"{{{row[0]}}}" if row[0].startswith("[") else row[0], *row[1:]]) + r" \\"
            for row in section
        ]
        lines.append(r"\hline")
    lines += [rf"\multicolumn{{{column_count}}}{{l}}{{\footnotesize {note}}} \\" for note in table.notes]
    return "\n".join([*lines, r"\end{tabular}", ""])


def render_html(table: PublicationTable) -> str:
    """Return a `table` element with inline styles."""
    table = table.escape_text(html.escape)
    rule, padding = "border-top: 1px solid", "padding: 0.1em 0.7em"
    # The two "ignore" classes keep a notebook from typesetting a name such as $x$.
    lines = [f'<table class="tex2jax_ignore mathjax_ignore" style="border-collapse: collapse; {rule}">']
    headings = "".join(f'<th scope="col" style="{padding}">{cell}</th>' for cell in table.header)
    lines.append(f"<thead><tr>{headings}</tr></thead>")
    for section in table.sections:
        lines.append(f'<tbody style="{rule}; text-align: center">')
        for label, *cells in section:
            label_cell = (
                f'<th scope="row" style="{padding}; text-align: left; font-weight: normal">{label}</th>'
            )
            value_cells = "".join(f'<td style="{padding}">{cell}</td>' for cell in cells)
            lines.append(f"<tr>{label_cell}{value_cells}</tr>")
        lines.append("</tbody>")
    notes = f'<td colspan="{len(table.header)}" style="{padding}">{"<br>".join(table.notes)}</td>'
    lines.append(f'<tfoot style="{rule}; font-size: smaller"><tr>{notes}</tr></tfoot>')
    return "\n".join([*lines, "</table>", ""])


RENDERERS = {"markdown": render_markdown, "latex": render_latex, "html": render_html}
