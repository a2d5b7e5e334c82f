"""Render sections as plain text, wrapped to the terminal's width."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from bayeslsq.escaping import escape_control_characters
from bayeslsq.report.document import Column, Paragraph, Preformatted, Section, Table

_COLUMN_SEPARATOR = "  "
_MAX_PARAGRAPH_WIDTH = 100


def to_text(sections: Iterable[Section]) -> str:
    """Render every block except images."""
    width = max(shutil.get_terminal_size().columns, 40)
    paragraph_width = min(width, _MAX_PARAGRAPH_WIDTH)
    parts = []
    for section in sections:
        title = textwrap.wrap(escape_control_characters(section.title), paragraph_width)
        blocks = []
        for block in section.blocks:
            if isinstance(block, Paragraph):
                blocks.append(_format_paragraph(block, paragraph_width))
            elif isinstance(block, Table):
                blocks += _format_table(block, width)
            elif isinstance(block, Preformatted):
                blocks.append("\n".join(map(escape_control_characters, block.text.split("\n"))))
        parts.append(
            "\n".join([*title, "-" * max(map(cell_len, title)), _join_blocks(section, blocks)]).rstrip()
        )
    return "\n\n".join(parts)


def _join_blocks(section: Section, blocks: list[str]) -> str:
    """Join with blank lines, unless every block is a paragraph with a heading: those form a list."""
    is_list = all(isinstance(block, Paragraph) and block.heading for block in section.blocks)
    return ("\n" if is_list else "\n\n").join(blocks)


def _format_paragraph(paragraph: Paragraph, width: int) -> str:
    heading = f"{paragraph.heading}: " if paragraph.heading else ""
    return textwrap.fill(
        escape_control_characters("! " * paragraph.alert + heading + paragraph.text),
        width,
        subsequent_indent="  " if heading or paragraph.alert else "",
        break_on_hyphens=False,
        break_long_words=False,
    )


def _format_table(table: Table, width: int) -> list[str]:
    """Format `table`, split into several with the same row labels if it is wider than `width`."""
    has_group_row = any(column.group for column in table.columns)
    labels = _format_column_group([table.labels], has_group_row)
    subtables = [labels]
    for group in table.groups:
        lines = _format_column_group(group, has_group_row)
        if subtables[-1] is not labels and cell_len(subtables[-1][0] + _COLUMN_SEPARATOR + lines[0]) > width:
            subtables.append(labels)
        subtables[-1] = [
            left + _COLUMN_SEPARATOR + right for left, right in zip(subtables[-1], lines, strict=True)
        ]
    return ["\n".join(line.rstrip() for line in subtable) for subtable in subtables]


def _format_column_group(group: Sequence[Column], has_group_row: bool) -> list[str]:
    """Format a column group as lines of equal width, starting with its heading if `has_group_row`."""
    columns = [_align_cells([column.name, *column.cells], column.numeric) for column in group]
    lines = [_COLUMN_SEPARATOR.join(row) for row in zip(*columns, strict=True)]
    if not has_group_row:
        return lines
    heading = escape_control_characters(group[0].group)
    padding = cell_len(lines[0]) - cell_len(heading) - 2
    if heading and padding > 3:
        heading = f"{'_' * (padding // 2)} {heading} {'_' * (padding - padding // 2)}"
    return _align_cells([heading, *lines], group[0].numeric)


def _align_cells(cells: Sequence[str], is_right_aligned: bool) -> list[str]:
    escaped_cells = [escape_control_characters(cell) for cell in cells]
    width = max(map(cell_len, escaped_cells))
    padded = ((cell, " " * (width - cell_len(cell))) for cell in escaped_cells)
    return [space + cell if is_right_aligned else cell + space for cell, space in padded]
