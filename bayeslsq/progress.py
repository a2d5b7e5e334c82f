"""Progress bars and status lines on standard error, for long-running steps."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

PROGRESS_DELAY_SECONDS = 1.0  # steps shorter than this display nothing by default

# Nested and concurrent steps share one live display, because two would overwrite each other's lines.
_display: Progress | None = None
_display_lock = threading.Lock()
_is_hidden = ContextVar("is_hidden", default=False)


def is_interactive() -> bool:
    """Return whether standard error is a terminal or a notebook."""
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)


@contextmanager
def track_progress(
    label: str, total: float | None, show: bool | None = None
) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe function that advances a progress bar by its argument, out of `total`.

    With `show=None` the bar appears after `PROGRESS_DELAY_SECONDS`, only in a terminal or notebook, and is
    erased on exit. With `show=True` it appears at once and remains. `show=False` also hides the bars of
    nested steps.
    """
    lock = threading.Lock()
    completed = 0.0
    set_completed: Callable[[float], None] | None = None

    def advance_progress(amount: float) -> None:
        nonlocal completed
        with lock:
            completed += amount
            if set_completed is not None:
                set_completed(completed)

    def start_bar() -> None:
        nonlocal set_completed
        with lock:
            set_completed = bar_stack.enter_context(_show_bar(label, total, is_persistent=bool(show)))
            set_completed(completed)

    with ExitStack() as bar_stack, ExitStack() as timer_stack:
        if show:
            start_bar()
        elif show is not None:
            timer_stack.enter_context(_is_hidden.set(True))
        elif is_interactive() and not _is_hidden.get():
            timer = threading.Timer(PROGRESS_DELAY_SECONDS, start_bar)
            timer.start()
            timer_stack.callback(timer.join)
            timer_stack.callback(timer.cancel)
        yield advance_progress


@contextmanager
def show_status(label: str, show: bool | None = None) -> Iterator[None]:
    """Show an indeterminate bar, as `track_progress` does by default, unless `show` is False."""
    with track_progress(label, None, False if show is False else None):
        yield


@contextmanager
def _show_bar(label: str, total: float | None, is_persistent: bool) -> Iterator[Callable[[float], None]]:
    """Add a bar to the shared display, and yield a function that sets its completed amount."""
    from rich.markup import escape

    global _display
    with _display_lock:
        display = _display = _display or _start_display()
        task_id = display.add_task(escape(label), total=total)
    try:
        yield lambda completed: display.update(task_id, completed=completed)
    finally:
        with _display_lock:
            final_bar = display.make_tasks_table(task for task in display.tasks if task.id == task_id)
            if len(display.tasks) == 1:
                display.stop()
                _display = None
            display.remove_task(task_id)
            if is_persistent:
                display.console.print(final_bar)


def _start_display() -> Progress:
    from rich.console import Console
    from rich.progress import Progress

    # Rich's Jupyter renderer requires ipywidgets. Its terminal renderer also works in a notebook.
    console = Console(stderr=True, force_jupyter=False, force_terminal=is_interactive() or None)
    display = Progress(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    display.start()
    return display
