"""Message text that names options in the syntax of the caller: Python or the command line."""

from string.templatelib import Template, convert
from typing import Self

_FLAG_NAMES = {"random_seed": "seed", "term_priors": "term-prior", "priors": "prior"}


class Message(str):
    """A string in Python syntax that also holds its command-line spelling in `command_line`."""

    command_line: str

    def __new__(cls, text: str, command_line: str | None = None) -> Self:
        message = super().__new__(cls, text)
        message.command_line = str(text) if command_line is None else command_line
        return message


def to_message(text: object) -> Message:
    """Convert a t-string, an exception or a string to a `Message`.

    A t-string keeps both spellings of each `Message` that it interpolates. An f-string keeps only Python's.
    """
    if isinstance(text, BaseException) and len(text.args) == 1 and isinstance(text.args[0], Message):
        return text.args[0]
    if not isinstance(text, Template):
        return text if isinstance(text, Message) else Message(str(text))
    parts = []
    for part in text:
        if isinstance(part, str):
            parts.append(Message(part))
        elif part.conversion or part.format_spec:
            parts.append(Message(format(convert(part.value, part.conversion), part.format_spec)))
        else:
            parts.append(to_message(part.value))
    return join_messages("", *parts)


def join_messages(separator: str, *parts: str | Template) -> Message:
    """Join `parts` with `separator`, in both spellings."""
    messages = [to_message(part) for part in parts]
    return Message(separator.join(messages), separator.join(message.command_line for message in messages))


def format_argument_name(name: str) -> Message:
    """Format `random_seed` or `--seed`, as the subject of a sentence."""
    return Message(name, "--" + _FLAG_NAMES.get(name, name.replace("_", "-")))


def format_option(name: str, value: object = ...) -> Message:
    """Format `missing="drop"` or `--missing drop`. Without `value`, format `missing=` or `--missing`."""
    flag = format_argument_name(name).command_line
    if value is ...:
        return Message(f"{name}=", flag)
    if isinstance(value, Message):
        return Message(f"{name}={value}", f"{flag} {value.command_line}")
    if not isinstance(value, str):
        return Message(f"{name}={value!r}", f"{flag} {value!r}")
    quoted = f'"{repr(value)[1:-1]}"'
    is_shell_word = value.replace("-", "").replace("_", "").isalnum()
    return Message(f"{name}={quoted}", f"{flag} {value if is_shell_word else quoted}")


def format_call(name: str, *arguments: str) -> Message:
    """Format a prior or a correlation as `Normal(scale=2, mu=1)` or `normal:scale=2,mu=1`."""
    specification = name.lower() + (":" + ",".join(arguments) if arguments else "")
    return Message(f"{name}({', '.join(arguments)})", specification)


STANDARDIZE_OPTION = Message("standardize=True", "standardize=true")  # a parameter of a prior, so not a flag
