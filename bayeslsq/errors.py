"""The public exception and warning classes. Each message names the cause and the fix."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from string.templatelib import Template

from bayeslsq.messages import to_message


class BayeslsqError(ValueError):
    """Invalid data or arguments, or a request that has no solution."""

    def __init__(self, message: str | Template) -> None:
        super().__init__(to_message(message))


class ImproperPosteriorError(BayeslsqError):
    """The posterior is not integrable, or the estimate does not exist."""


class LimitError(BayeslsqError):
    """The request exceeds a documented limit."""


class BayeslsqWarning(UserWarning):
    """A result was returned, with a qualification that affects its interpretation."""


class ConvergenceWarning(BayeslsqWarning):
    """The Markov chains have a high R-hat, a low effective sample size or divergent transitions."""


def emit_warning(message: str | Template, category: type[BayeslsqWarning] = BayeslsqWarning) -> None:
    """Issue a warning that is attributed to the first caller outside this package."""
    warnings.warn(category(to_message(message)), skip_file_prefixes=(str(Path(__file__).parent),))


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Quote and join at most `max_count` names, followed by the count of any others."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix
