"""Render sections as HTML: a fragment for a notebook, or a self-contained page."""

import base64
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

import jinja2

from bayeslsq.atomic_write import check_output_path, write_atomically
from bayeslsq.errors import BayeslsqError
from bayeslsq.escaping import escape_control_characters
from bayeslsq.report.document import Section
from bayeslsq.report.export import to_png

_HTML_SUFFIXES = (".html", ".htm")
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("bayeslsq.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_templates.filters.update(
    escape_controls=escape_control_characters,
    png=lambda figure: base64.b64encode(to_png(figure)).decode(),
    type_name=lambda block: type(block).__name__,
)


def to_fragment(sections: Sequence[Section]) -> str:
    """Render `sections` for a notebook's output cell."""
    return _templates.get_template("sections.html").render(sections=sections)


def check_page_path(path: str | PathLike[str], input_files: Iterable[Path] = ()) -> Path:
    """Resolve `path`, and reject it if a page would replace one of `input_files` or a file of another type.

    The second check protects data that reached the library as a frame, whose file is unknown.
    """
    target = check_output_path(path, input_files)
    if target.exists() and target.suffix.lower() not in _HTML_SUFFIXES:
        with target.open("rb") as file:
            if not b"<!doctype html".startswith(file.read(14).lower()):
                raise BayeslsqError(
                    f"Cannot write {str(path)!r}: it exists and is not an HTML file. "
                    "Choose a name that ends in .html."
                )
    return target


def write_page(path: str | PathLike[str], sections: Sequence[Section]) -> None:
    """Write a page whose title is that of the first section. A failure leaves an existing file intact."""
    page = _templates.get_template("page.html").render(sections=sections)
    with write_atomically(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
