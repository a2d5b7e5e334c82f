"""The document model of a report, which is rendered as terminal text or as HTML."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Paragraph:
    """Text with an optional inline `heading`. With `alert`, it is highlighted as a warning."""

    text: str
    heading: str = ""
    alert: bool = False


@dataclass(frozen=True)
class Preformatted:
    """Text whose line breaks and spaces are preserved."""

    text: str


@dataclass(frozen=True)
class Column:
    """Formatted cells. Adjacent columns with the same `group` have it as a joint heading."""

    name: str
    cells: Sequence[str]
    group: str = ""
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    """A column of row labels, and the data columns."""

    labels: Column
    columns: Sequence[Column]

    @property
    def groups(self) -> list[list[Column]]:
        """The runs of adjacent columns with the same `group`. An ungrouped column is a run of one."""
        return [list(run) for _, run in groupby(self.columns, lambda column: column.group or id(column))]


@dataclass(frozen=True)
class Image:
    """A matplotlib figure and its alternative text."""

    figure: "Figure"
    description: str


type Block = Paragraph | Preformatted | Table | Image


@dataclass(frozen=True)
class Section:
    """A title and its blocks."""

    title: str
    blocks: Sequence[Block]


def map_text(sections: Iterable[Section], transform: Callable[[str], str]) -> list[Section]:
    """Apply `transform` to the text of every paragraph."""

    def transform_block(block: Block) -> Block:
        return replace(block, text=transform(block.text)) if isinstance(block, Paragraph) else block

    return [
        Section(section.title, [transform_block(block) for block in section.blocks]) for section in sections
    ]
