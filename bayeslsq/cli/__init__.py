"""The command line: results on standard output, everything else on standard error, and no tracebacks."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from bayeslsq.cli.arguments import build_parser
from bayeslsq.cli.messages import print_diagnostic

EXIT_USAGE_ERROR, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 2, 130, 141


def run_process() -> int:
    """Run `main` with garbage collection tuned for a short-lived process."""
    gc.set_threshold(100_000)  # imports make many objects, and no garbage
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    os.environ["MPLBACKEND"] = "Agg"  # plots only go to files, so no window system is needed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run_command(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print_diagnostic("Interrupted.")
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, which would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except MemoryError:
        print_diagnostic("Error: Out of memory. Use fewer columns, or lower --draws.")
        return EXIT_USAGE_ERROR
    except (ValueError, OSError) as error:
        print_diagnostic(t"Error: {error}")
        return EXIT_USAGE_ERROR
    return status


def _run_command(argv: Sequence[str] | None) -> int:
    parser = build_parser()
    try:
        arguments = parser.parse_args(argv)
    except SystemExit:  # the help or the version has been printed
        return 0
    if arguments.command is None:
        parser.print_help()
        return 0

    from bayeslsq.cli import commands
    from bayeslsq.errors import BayeslsqWarning

    with warnings.catch_warnings():
        warnings.simplefilter("always", BayeslsqWarning)
        warnings.simplefilter("ignore", FutureWarning)  # deprecations between dependencies
        warnings.showwarning = partial(_show_warning, set())
        return commands.COMMANDS[arguments.command](arguments)


def _show_warning(shown_messages: set[str], message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """Print each distinct warning once, even if the data are read for several fits."""
    if str(message) not in shown_messages:
        shown_messages.add(str(message))
        print_diagnostic(t"Warning: {message}")
