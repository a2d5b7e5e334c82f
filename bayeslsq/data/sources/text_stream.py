"""Byte and line streams of possibly compressed text files."""

import io
import lzma
import re
import zipfile
from collections.abc import Buffer, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayeslsq.errors import BayeslsqError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
COMPRESSION_SUFFIXES = (*_CODECS, ".xz", ".zip")
_FIELD_PATTERN = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^ \t\r\n])+')


@contextmanager
def open_stream(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the raw file and its decompressed byte stream."""
    with ExitStack() as stack:
        raw, suffix = stack.enter_context(pa.OSFile(str(path))), path.suffix.lower()
        if suffix == ".zip":
            archive = zipfile.ZipFile(raw)
            members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
            if len(members) != 1:
                raise BayeslsqError(f"The archive holds {len(members)} files. Unpack it, and name one.")
            yield raw, stack.enter_context(archive.open(members[0]))
        elif suffix == ".xz":
            yield raw, stack.enter_context(lzma.open(raw))
        else:
            yield raw, pa.CompressedInputStream(raw, _CODECS[suffix]) if suffix in _CODECS else raw


def decode_stream(stream: Any, encoding: str | None) -> io.TextIOWrapper:
    """Decode a byte stream, as UTF-8 by default, and leave its line endings unchanged."""
    return io.TextIOWrapper(stream, encoding or "utf-8-sig", newline="")


def collapse_whitespace(line: str) -> str:
    """Rewrite a whitespace-separated line as CSV with one space between fields. R escapes quotes by `\\`."""
    if '"' not in line and line.isascii():
        return " ".join(line.split()) + "\n"
    return " ".join(_FIELD_PATTERN.findall(line)).replace('\\"', '""') + "\n"


class CollapsedStream(io.RawIOBase):
    """The UTF-8 bytes of `text` after `collapse_whitespace`, because Arrow has no multi-byte separator."""

    def __init__(self, text: io.TextIOWrapper) -> None:
        self.text, self.pending = text, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        output = memoryview(buffer)
        while len(self.pending) < len(output) and (lines := self.text.readlines(len(output))):
            self.pending += "".join(map(collapse_whitespace, lines)).encode()
        size = min(len(output), len(self.pending))
        output[:size], self.pending = self.pending[:size], self.pending[size:]
        return size
