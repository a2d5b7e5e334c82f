"""Checks of the design matrix: linearity and collinearity."""

from functools import partial
from itertools import combinations

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.special import fdtrc, stdtr

from bayeslsq.analysis.assumptions.check_result import SIGNIFICANCE_LEVEL, CheckResult, build_check_result
from bayeslsq.analysis.assumptions.remedies import Remedies, join_remedies
from bayeslsq.analysis.assumptions.residuals import FITTED_VALUES_LABEL, Residuals
from bayeslsq.data.reduction.covariance import whiten_rows
from bayeslsq.errors import format_names
from bayeslsq.messages import Message, format_call, format_option, to_message
from bayeslsq.solvers.partial_elimination import is_upper_triangular
from bayeslsq.types import Array

MIN_EXPLAINED_FRACTION = 0.005  # of the residual variance
MAX_VARIANCE_INFLATION = 10.0
_MAX_REMEDY_COLUMNS, _MAX_INTERACTION_COLUMNS = 30, 8


def check_linearity(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Test the square and cube of the fitted values (RESET) and the square of each column, one at a time.

    The added term is whitened like any other column. Its t statistic uses the larger of the classical and
    the HC3 standard error, so that heteroscedasticity is not reported as curvature.
    """
    test_count, candidates, rss = 0, [], residuals.errors @ residuals.errors
    for names, values in residuals.iter_variables():
        centered = values - values.mean(axis=1, keepdims=True)
        ranges = np.ptp(values, axis=1, keepdims=True)
        centered *= (ranges > 1e-13 * np.abs(values[:, :1])) / np.where(ranges > 0, ranges, 1)
        squares = centered * centered
        for powers in (squares, squares * centered) if names == [FITTED_VALUES_LABEL] else (squares,):
            added = residuals.whiten_columns(powers.T).T
            squared_norms = orthogonal_squares = np.einsum("ij,ij->i", added, added)
            if residuals.data.absorbed:
                added = whiten_rows(residuals.remove_effects(powers).T, residuals.rows, None).T
                orthogonal_squares = np.einsum("ij,ij->i", added, added)
            projections = added @ residuals.basis
            orthogonal_squares = orthogonal_squares - np.einsum("ij,ij->i", projections, projections)
            is_independent = orthogonal_squares > 1e-8 * squared_norms
            test_count += int(is_independent.sum())
            if is_independent.any():
                denominators = np.where(is_independent, orthogonal_squares, np.inf)
                fractions = (added @ residuals.errors) ** 2 / denominators / rss
                j = int(np.where(is_independent, fractions, -1).argmax())
                orthogonal_column = added[j] - residuals.basis @ projections[j]
                candidates.append((fractions[j], names[j], values[j].copy(), orthogonal_column))
                candidates = sorted(candidates, key=lambda candidate: -candidate[0])[:3]
    if not test_count:
        return CheckResult("not tested", "The square of every column is already in the column space.")
    t, fraction, name, x = max(
        (
            (_compute_added_column_t(residuals, column), fraction, name, x)
            for fraction, name, x, column in candidates
        ),
        key=lambda candidate: candidate[0],
    )
    return build_check_result(
        2 * stdtr(residuals.dof - 1, -t) * test_count,
        fraction >= MIN_EXPLAINED_FRACTION,
        "The residuals do not curve with the fitted values or with any column",
        f"The residuals curve with {name}, which explains {fraction:.1%} of their variance",
        partial(_format_linearity_remedy, residuals, remedies),
        x=x,
        y=residuals.standardized,
        label=name,
    )


def _format_linearity_remedy(residuals: Residuals, remedies: Remedies) -> Message:
    """Name the square, square and cube, or product of numeric terms with the best BIC."""
    advice = "Add a nonlinear term, as in poly(x, 2) or bs(x, df=4), or an interaction a:b; or "
    advice += residuals.suggest_transform()
    design, variables = residuals.data.design, {}
    indices = [j for j, name in enumerate(design.columns) if name in design.terms and ":" not in name]
    for index in indices[:_MAX_REMEDY_COLUMNS]:
        (label,), (values,) = residuals.read_columns(np.array([index]))
        if (term := remedies.find_term(label)) and values.std() > 0:
            # Centered powers span the same space beside the lower ones, and keep their digits.
            variables[term[0]] = (
                values - values.mean() * (design.intercept or bool(residuals.data.absorbed))
            ) / values.std()
    candidates: list[tuple[str, list[tuple[str, ...]]]] = [
        (f"+ I({text}**2)", [(text, text)]) for text in variables
    ]
    candidates += [(f"+ I({text}**2) + I({text}**3)", [(text,) * 2, (text,) * 3]) for text in variables]
    candidates += [
        (f"+ {a}:{b}", [(a, b)]) for a, b in combinations(list(variables)[:_MAX_INTERACTION_COLUMNS], 2)
    ]
    errors, best = residuals.errors, (0.0, "")
    for terms, products in candidates:
        columns = np.array([np.prod([variables[text] for text in factors], axis=0) for factors in products])
        added = residuals.whiten_columns(residuals.remove_effects(columns).T)
        Q, R = np.linalg.qr(added - residuals.basis @ (added.T @ residuals.basis).T)
        if (np.abs(R.diagonal()) > 1e-4 * np.linalg.norm(added, axis=0)).all():
            remaining = max(float(1 - np.sum((errors @ Q) ** 2) / (errors @ errors)), 1e-12)
            best = min(best, (len(errors) * np.log(remaining) + len(products) * np.log(len(errors)), terms))
    return join_remedies(
        advice,
        (
            "For the best of the simplest such terms",
            remedies.format_added_terms(best[1]) if best[1] else None,
        ),
    )


def _compute_added_column_t(residuals: Residuals, column: Array) -> float:
    """Return |t| for the coefficient of `column`, which must be orthogonal to the design."""
    column = column / np.linalg.norm(column)
    slope = column @ residuals.errors
    new_errors = residuals.errors - slope * column
    leverage_complement = 1 - residuals.leverage - column**2
    classical_variance = new_errors @ new_errors / (residuals.dof - 1)
    deleted_errors = np.where(
        leverage_complement > 1e-8,
        new_errors / np.maximum(leverage_complement, 1e-8),
        np.sqrt(classical_variance),
    )
    return float(abs(slope) / np.sqrt(max(classical_variance, column**2 @ deleted_errors**2, 1e-300)))


def check_collinearity(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Compute variance inflation factors: for a term of d columns, Fox and Monette's to the power 1 / d.

    Independent columns also inflate each other when residual degrees of freedom are few, so a caution
    must be significant in an F test as well.
    """
    data, first_slope = residuals.data, int(residuals.data.design.intercept)
    remedy = to_message(
        t"Remove or combine terms, or centre before taking powers or products. To shrink them as ridge does, "
        t"pass {format_option('prior', format_call('Normal'))}"
    )
    if residuals.span.rank < len(data.names):
        names = format_names(data.names[index] for index in residuals.span.dependent)
        cause = "are linearly dependent" if len(residuals.span.dependent) > 1 else "is all zero"
        return CheckResult("caution", f"Least squares has no unique solution: {names} {cause}.", remedy)
    column_indices = {name: index for index, name in enumerate(data.design.columns)}
    terms = {
        term: [column_indices[name] for name in names] for term, names in data.design.terms.items() if names
    }
    terms = terms or {name: [index] for name, index in column_indices.items()}
    if len(terms) < 2:
        return CheckResult("not tested", "The model has fewer than two terms.")
    factors = _compute_inflation_factors(data.system[0][first_slope:, first_slope:], list(terms.values()))
    numerator_dof = len(column_indices) - np.array([len(j) for j in terms.values()])
    denominator_dof = data.n - first_slope - numerator_dof
    f_statistics = (factors - 1).clip(0) * denominator_dof / numerator_dof
    is_significant = fdtrc(numerator_dof, denominator_dof, f_statistics) * len(terms) < SIGNIFICANCE_LEVEL
    order, term_names = np.argsort(-factors, kind="stable"), list(terms)
    plot_data = {
        "labels": [term_names[j] for j in order],
        "y": factors[order],
        "limit": MAX_VARIANCE_INFLATION,
    }
    flagged = [j for j in order if factors[j] > MAX_VARIANCE_INFLATION and is_significant[j]]
    if flagged:
        max_factor = factors[flagged[0]]
        finding = (
            f"Other terms nearly determine {format_names((term_names[j] for j in flagged), 5)}: this makes "
            f"standard errors up to {np.sqrt(max_factor):,.1f} times as large (variance inflation "
            f"{max_factor:,.0f}), but causes no bias."
        )
        return CheckResult("caution", finding, remedy, plot_data=plot_data)
    finding = f"The largest variance inflation is {factors.max():,.1f}, for {term_names[order[0]]!r}"
    if factors.max() > MAX_VARIANCE_INFLATION:
        finding += ", as independent columns would give in so few rows"
    return CheckResult("ok", f"{finding}.", plot_data=plot_data)


def _compute_inflation_factors(A: Array, terms: list[list[int]]) -> Array:
    """Return each term's generalized variance inflation factor, to the power 1 / its number of columns."""
    count = A.shape[1]
    R = A[:count] if is_upper_triangular(A) else np.linalg.qr(A, mode="r")
    R = R / np.sqrt(np.einsum("ij,ij->j", R, R))
    # A set of columns and its complement have the same factor, so the smaller is used.
    subsets = [j if 2 * len(j) <= count else np.setdiff1d(np.arange(count), j).tolist() for j in terms]
    used = np.unique([index for subset in subsets for index in subset])
    unit_vectors = np.equal.outer(np.arange(count), used).astype(float)
    inverse_rows = solve_triangular(R, unit_vectors, trans="T", check_finite=False)
    log_factors = [
        _compute_gram_log_determinant(R[:, j])
        + _compute_gram_log_determinant(inverse_rows[:, np.searchsorted(used, j)])
        for j in subsets
    ]
    return np.exp(np.divide(log_factors, list(map(len, terms))))


def _compute_gram_log_determinant(columns: Array) -> float:
    diagonal = lapack.dgeqrf(columns)[0].diagonal()
    return float(np.log(diagonal * diagonal).sum())
