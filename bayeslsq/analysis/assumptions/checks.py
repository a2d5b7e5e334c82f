"""Test the assumptions of the linear model, and name the option that addresses each violation."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from bayeslsq.analysis.assumptions import (
    design_checks,
    distribution_checks,
    group_checks,
    independence_checks,
    outlier_checks,
    variance_checks,
)
from bayeslsq.analysis.assumptions.check_result import CheckResult
from bayeslsq.analysis.assumptions.remedies import STUDENT_NOISE, Remedies
from bayeslsq.analysis.assumptions.residual_fit import compute_residuals
from bayeslsq.analysis.assumptions.residuals import Residuals
from bayeslsq.analysis.assumptions.row_residuals import find_normal_equivalent
from bayeslsq.analysis.assumptions.unused_groupings import read_unused_groupings
from bayeslsq.capabilities import StudentLoss
from bayeslsq.data.load import DataOptions, load_dataset
from bayeslsq.data.reduction.dataset import Dataset, limit_blas_threads
from bayeslsq.errors import BayeslsqError
from bayeslsq.escaping import escape_control_characters
from bayeslsq.messages import Message, to_message
from bayeslsq.model import Model
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.registry import resolve_noise
from bayeslsq.noise.varying_scale import get_base_noise
from bayeslsq.problem.describe import describe_rows, get_least_squares_name
from bayeslsq.problem.group_blocks import describe_unreduced_errors
from bayeslsq.progress import show_status
from bayeslsq.report.document import Block, Column, Paragraph, Section, Table
from bayeslsq.solvers.rank import compute_span
from bayeslsq.types import Indices

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_RESIDUAL_DOF = 8
_CHECK_FUNCTIONS = {
    "linearity": design_checks.check_linearity,
    "collinearity": design_checks.check_collinearity,
    "constant variance": variance_checks.check_constant_variance,
    "independence": independence_checks.check_independence,
    "normality": distribution_checks.check_distribution,
    "influential outliers": outlier_checks.check_outliers,
}
_SANDWICH_ALLOWANCES = {
    "constant variance": "allows for it",
    "normality": "assumes no distribution for the errors",
}
_EXOGENEITY_RESULT = CheckResult(
    "not tested",
    "Exogeneity (errors uncorrelated with the columns) cannot be tested from residuals, which are orthogonal "
    "to the columns by construction. It depends on the study design.",
)


@dataclass(frozen=True, repr=False, eq=False)
class AssumptionChecks:
    """The result of `check_assumptions`.

    Attributes
    ----------
    results
        The `CheckResult` of each assumption, by name.
    notes
        Which residuals were tested, and whether the fitted values must average to the mean of y.
    """

    title: str
    results: Mapping[str, CheckResult]
    notes: list[str]

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per `assumption`, with its `status`, `finding`, `remedy` and `p_value`.

        `status` is "ok", "violated", "not tested" or, for collinearity, "caution". A violation's `remedy`
        ends with the arguments to pass.
        """
        return pd.DataFrame(
            [
                (name, result.status, str(result.finding), str(result.remedy), result.p_value)
                for name, result in self.results.items()
            ],
            columns=["assumption", "status", "finding", "remedy", "p_value"],
        )

    @property
    def violations(self) -> list[str]:
        """The names of the assumptions whose status is "violated"."""
        return [name for name, result in self.results.items() if result.status == "violated"]

    @show_status("Plotting")
    def plot(self) -> "Figure":
        """Plot one diagnostic panel for each testable assumption."""
        from bayeslsq.report.checks_plot import plot_checks

        plot_data = {name: result.plot_data for name, result in self.results.items()}
        return plot_checks(self.title, self.table, plot_data)

    def __repr__(self) -> str:
        lines = [escape_control_characters(self.title)]
        for name, result in self.results.items():
            status = "VIOLATED" if result.status == "violated" else result.status
            prefix = f"  {name:<22}{status:<12}"
            lines.append(_wrap_text(result.finding, prefix))
            if result.remedy:
                lines.append(_wrap_text(result.remedy, "Remedy: ".rjust(len(prefix))))
        return "\n".join([*lines, *(_wrap_text(note, "") for note in self.notes)])

    def _repr_html_(self) -> str:
        from bayeslsq.report.html import to_fragment

        statuses = Column("status", [result.status for result in self.results.values()], numeric=False)
        blocks: list[Block] = [Table(Column("assumption", list(self.results), numeric=False), [statuses])]
        blocks += [result.build_paragraph(name) for name, result in self.results.items()]
        return to_fragment([Section(self.title, [*blocks, *map(Paragraph, self.notes)])])


def _wrap_text(text: str, prefix: str) -> str:
    return textwrap.fill(
        escape_control_characters(text),
        100,
        break_long_words=False,
        break_on_hyphens=False,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
    )


def check_assumptions(
    formula: Any, data: Any = None, *, noise: str | NoiseModel | None = None, **options: Unpack[DataOptions]
) -> AssumptionChecks:
    """Check linearity, collinearity, constant variance, independence, normality and influential outliers.

    The rows must be in memory, and outnumber the columns. Group terms add checks of their effects.

    Parameters
    ----------
    formula, data
        A formula and its data, or `X` and `y`, as for `Model`. Or a `Model` alone, whose prior is ignored.
    noise
        The noise model, "normal" by default. The residuals are those of its classical fit.
    **options
        The data options of `Model`. With `weights` or `cov` the whitened residuals are checked, so an
        effective remedy changes the status to "ok".

    Returns
    -------
    AssumptionChecks
    """
    if isinstance(formula, Model) and data is None and noise is None and not options:
        return check_dataset(formula.problem.data, formula.problem.noise)
    if isinstance(formula, Model) or data is None:
        raise BayeslsqError("check_assumptions takes (formula, data), (X, y), or a Model and nothing else.")
    noise_model = resolve_noise("normal" if noise is None else noise)
    with show_status("Reading the data"):
        dataset = load_dataset(formula, data, options)
    return check_dataset(dataset, noise_model, read_unused_groupings(data, dataset))


@limit_blas_threads
@show_status("Checking the assumptions")
def check_dataset(
    dataset: Dataset, noise: NoiseModel, unused_groupings: Mapping[str, Indices] | None = None
) -> AssumptionChecks:
    """Run `check_assumptions` on a loaded dataset, with any result of `read_unused_groupings`."""
    remedies = Remedies(dataset, get_base_noise(noise), unused_groupings or {})
    if remedies.has_groups and (errors := describe_unreduced_errors(dataset, NormalNoise())):
        raise BayeslsqError(
            f"The assumptions cannot be checked with both group terms and {errors}, which have no classical "
            "fit. Check the same formula without that option."
        )
    # Group effects have no classical fit under Student-t noise, so that under normal noise stands in for it.
    has_student_groups = remedies.has_groups and isinstance(noise, StudentLoss)
    noise = NormalNoise() if has_student_groups else noise
    equivalent = find_normal_equivalent(dataset, noise, remedies)
    residuals = compute_residuals(*(equivalent.data, NormalNoise()) if equivalent else (dataset, noise))
    insufficient_dof = CheckResult(
        "not tested",
        f"{residuals.dof} residual degree(s) of freedom are too few; the minimum is {MIN_RESIDUAL_DOF}.",
    )
    has_enough_dof = residuals.dof >= MIN_RESIDUAL_DOF
    results = {
        name: run_check(residuals, remedies) if has_enough_dof or name == "collinearity" else insufficient_dof
        for name, run_check in _CHECK_FUNCTIONS.items()
    }
    if residuals.group_effects and has_enough_dof:
        results = group_checks.check_group_assumptions(residuals, remedies, results)
    if has_student_groups and has_enough_dof:
        results = _accept_violations(
            results, STUDENT_NOISE, {"influential outliers": "gives them little weight"}
        )
        ok_text = "Student-t noise allows for heavy tails, and the residuals look symmetric"
        results["normality"] = distribution_checks.check_symmetry(residuals.standardized, remedies, ok_text)
    if dataset.sandwich_options:
        results = _accept_violations(results, dataset.sandwich_options.option, _SANDWICH_ALLOWANCES)
    method = get_least_squares_name(dataset) if residuals.lad_errors is None else "LAD"
    if equivalent:
        method, results = equivalent.method, results | equivalent.results
    title = f"Assumption checks: {method} of {dataset.design.response}, {describe_rows(dataset)}"
    notes = _describe_residuals(residuals, method)
    if equivalent:
        notes += equivalent.notes
    elif not residuals.group_effects:
        notes.append(_describe_fitted_mean(residuals, method))
    return AssumptionChecks(title, results | {"exogeneity": _EXOGENEITY_RESULT}, notes)


def _accept_violations(
    results: dict[str, CheckResult], option: Message, allowances: Mapping[str, str]
) -> dict[str, CheckResult]:
    """Report as "ok" the violations under which `option` remains valid."""
    accepted = {
        name: replace(
            result,
            status="ok",
            remedy="",
            finding=to_message(t"{result.finding} {option} {allowances[name]}."),
        )
        for name, result in results.items()
        if name in allowances and result.status == "violated"
    }
    return results | accepted


def _describe_residuals(residuals: Residuals, method: str) -> list[str]:
    notes = []
    if residuals.data.cov is not None or residuals.rows.weights is not None:
        notes.append("The checks apply to the residuals after whitening by the weights or the covariance.")
    if residuals.group_effects:
        notes.append(
            "The residuals are whitened by the REML covariance of the group effects, and the fitted values "
            "leave those effects out."
        )
    if residuals.input_data.learns_autocorrelation:
        notes.append(f"{residuals.data.format_correlation('its REML estimate')}.")
    if residuals.lad_errors is not None:
        notes.append(
            "Linearity, constant variance and independence are checked on residuals clipped at four times "
            "their scale, so that outliers do not mask a violation."
        )
    if exact_fit_count := int(np.count_nonzero(~residuals.is_testable)):
        notes.append(f"{exact_fit_count:,} row(s) of leverage 1 are fitted exactly, and are not checked.")
    return notes


def _describe_fitted_mean(residuals: Residuals, method: str) -> str:
    """State whether the mean residual must be 0, as it must if the constant is in the column space."""
    is_weighted = method == "WLS"
    fitted_mean, observed_mean = (
        np.average(values, weights=residuals.rows.weights if is_weighted else None)
        for values in (residuals.rows.add_offset(residuals.fitted), residuals.rows.response)
    )
    mean_name = "weighted mean" if is_weighted else "mean"
    means_text = f"here {fitted_mean:.6g} against {observed_mean:.6g}"
    if method in ("GLS", "LAD"):
        return f"Under {method}, no rule makes the fitted values average to the mean of y ({means_text})."
    A, factor = residuals.data.system[0], residuals.data.reduction.factor
    has_intercept = residuals.data.design.intercept
    if residuals.data.absorbed:
        return f"The fitted values must average to the {mean_name} of y in each absorbed level."
    if (
        has_intercept
        or compute_span(A, factor[:, 0], np.ones(A.shape[1], dtype=bool), intercept=False).fits_exactly
    ):
        reason = "there is an intercept" if has_intercept else "the columns combine to a constant"
        return (
            f"The fitted values must average to the {mean_name} of y ({observed_mean:.6g}), because {reason}."
        )
    return (
        f"The fitted values need not average to the {mean_name} of y ({means_text}), because no combination "
        "of the columns is constant."
    )
