"""Print the library's messages in their command-line spelling."""

import sys

from bayeslsq.escaping import escape_control_characters
from bayeslsq.messages import to_message


def format_for_command_line(message: object) -> str:
    """Return `message` with options spelled as flags and priors as SPECs."""
    return to_message(message).command_line


def print_diagnostic(message: object) -> None:
    """Print `message` on standard error, as one line."""
    print(escape_control_characters(format_for_command_line(message).replace("\n", " ")), file=sys.stderr)
