"""Escaping of user-supplied names and labels for terminal output."""


def escape_control_characters(text: object) -> str:
    """Replace control characters with escape sequences, so that `text` cannot move the cursor."""
    if (text := str(text)).isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
