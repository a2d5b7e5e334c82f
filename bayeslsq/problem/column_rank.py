"""The span of a dataset's columns, and the error that names those that are linearly dependent."""

import numpy as np

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.errors import ImproperPosteriorError, format_names
from bayeslsq.messages import format_call, to_message
from bayeslsq.solvers.rank import Span, compute_span
from bayeslsq.threads import select_blas_threads
from bayeslsq.types import Mask

PROPER_PRIOR = to_message(
    t"use a proper prior such as {format_call('Normal')} or {format_call('Laplace')} (ridge or the lasso)"
)
_MAX_NAMED_COLUMNS = 8


def compute_column_span(data: Dataset, columns: Mask) -> Span:
    """Return the span of these columns of a dataset."""
    if data.reduction.clearly_independent:
        return Span(int(np.count_nonzero(columns)), False)
    spans, key = data.reduction.spans, (columns.tobytes(), data.design.intercept)
    if key not in spans:
        with select_blas_threads(len(data.reduction.factor)):
            spans[key] = compute_span(*data.system, columns, data.design.intercept)
    return spans[key]


def require_independent(data: Dataset, columns: Mask) -> Span:
    """Return the span of these columns, or raise an error if they are linearly dependent."""
    count, row_count = int(np.count_nonzero(columns)), data.reduction.totals.rows
    if count > row_count:
        raise ImproperPosteriorError(
            t"{row_count:,} row(s) cannot determine {count:,} coefficients, so least squares has no unique "
            t"answer and the flat-prior posterior is improper. Add rows, or {PROPER_PRIOR}."
        )
    span = compute_column_span(data, columns)
    if span.rank < count:
        raise ImproperPosteriorError(
            t"{describe_dependence(data, span)}, so least squares has no unique answer and the flat-prior "
            t"posterior is improper. Remove {count - span.rank} column(s), or {PROPER_PRIOR}."
        )
    return span


def describe_dependence(data: Dataset, span: Span) -> str:
    """Return a sentence, without its period, that names the dependent columns."""
    all_names = data.names
    names = [all_names[index] for index in span.dependent]
    condition = (
        f" given the effects of {format_names(data.design.structure.absorbed)}" if data.absorbed else ""
    )
    if len(names) == 1:
        return f"Column {format_names(names)} is all zero"
    if len(names) <= _MAX_NAMED_COLUMNS or not data.design.terms:
        return f"Columns {format_names(names)} are linearly dependent{condition}"
    terms = {column: term for term, columns in data.design.terms.items() for column in columns}
    term_names = dict.fromkeys(terms.get(name, name) for name in names)
    return (
        f"The columns of the terms {format_names(term_names, max_count=20)} are linearly dependent{condition}"
    )
