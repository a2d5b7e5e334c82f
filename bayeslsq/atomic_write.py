"""Atomic file replacement."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from uuid import uuid4

from bayeslsq.errors import BayeslsqError

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def check_output_path(path: str | PathLike[str], input_files: Iterable[Path] = ()) -> Path:
    """Resolve `path`. It must name a regular file in an existing directory, and none of `input_files`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise BayeslsqError(f"Cannot write {str(path)!r}: its directory does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise BayeslsqError(f"Cannot write {str(path)!r}: it is not a regular file. Give a file name.")
    if target.exists() and any(file.exists() and target.samefile(file) for file in input_files):
        raise BayeslsqError(f"Cannot write {str(path)!r}: it is an input. Choose another name.")
    return target


@contextmanager
def write_atomically(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` on success."""
    target = check_output_path(path)
    temporary = target.with_name(f".{uuid4().hex}{target.suffix}")
    with _remove_file_on_termination(temporary):
        try:
            yield temporary
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _remove_file_on_termination(path: Path) -> Iterator[None]:
    """Remove `path` before SIGTERM or SIGHUP ends the process, which skips `finally` blocks."""

    def handle_signal(number: int, frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # other threads cannot set handlers
            for number in _TERMINATION_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield
