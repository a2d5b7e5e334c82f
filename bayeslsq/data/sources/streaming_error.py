"""The error for operations that do not support data read in chunks."""

from string.templatelib import Template

from bayeslsq.errors import BayeslsqError


def build_streaming_error(purpose: str | Template, alternative: str | Template = "") -> BayeslsqError:
    """Build the error for an operation that requires all rows in memory.

    Parameters
    ----------
    purpose
        The operation, as the subject of a sentence.
    alternative
        A sentence that gives a fix other than loading the data.
    """
    return BayeslsqError(
        t"{purpose} needs all the rows at once, and these data are read in chunks. "
        t"Load them, or a sample of them, into a data frame and pass that.{' ' if alternative else ''}"
        t"{alternative}"
    )
