"""The result of `sampling_study`, and the computation of its summary statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.analysis.reference_estimates import select_terms
from bayeslsq.escaping import escape_control_characters
from bayeslsq.limits import MAX_PLOT_TERMS
from bayeslsq.progress import show_status
from bayeslsq.report.document import Column, Paragraph, Section, Table
from bayeslsq.types import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FOOTER = "Over all slopes, ± one Monte Carlo standard error. .table has each term's values and bias."


@dataclass(frozen=True, repr=False, eq=False)
class SamplingStudy:
    """The performance of each estimator. Each `_se` column is a Monte Carlo standard error.

    Attributes
    ----------
    table
        One row per estimator and term: `truth`, `bias`, `variance`, `mse` and `coverage`, which is NaN for an
        estimator that has no intervals.
    summary
        One row per estimator, with `variance` and `mse` summed over the slopes, `coverage` averaged over
        them, and `relative_mse`, the ratio to the first estimator's `mse`.
    estimates
        Every estimate, with dimensions estimator, repeat and term.
    """

    title: str
    table: pd.DataFrame
    summary: pd.DataFrame
    estimates: xr.DataArray
    ci_prob: float

    @show_status("Plotting")
    def plot(self, terms: Sequence[str] | None = None) -> "Figure":
        """Plot bias, variance, mean squared error and coverage.

        Parameters
        ----------
        terms
            The terms to plot. The default is the first twelve.
        """
        from bayeslsq.report.study_plot import plot_study

        term_names = self.estimates["term"].values.tolist()
        selected_terms = (
            term_names[:12] if terms is None else select_terms(terms, term_names, {}, MAX_PLOT_TERMS)
        )
        return plot_study(self.title, self.table, self.summary, selected_terms, self.ci_prob)

    def _format_cells(self) -> dict[str, list[str]]:
        labels = {
            "variance": "variance",
            "mse": "mean squared error",
            "relative_mse": "relative error",
            "coverage": f"coverage of {100 * self.ci_prob:g}%",
        }
        return {
            label: [
                "no intervals" if name == "coverage" and np.isnan(value) else f"{value:.4g} ± {error:.2g}"
                for value, error in zip(self.summary[name], self.summary[f"{name}_se"], strict=True)
            ]
            for name, label in labels.items()
        }

    def __repr__(self) -> str:
        body = (
            pd.DataFrame(self._format_cells(), index=self.summary.index.map(escape_control_characters))
            .rename_axis(None)
            .to_string()
        )
        return f"{self.title}\n{body}\n{_FOOTER}"

    def _repr_html_(self) -> str:
        from bayeslsq.report.html import to_fragment

        columns = [Column(label, cells) for label, cells in self._format_cells().items()]
        table = Table(Column("", list(self.summary.index), numeric=False), columns)
        return to_fragment([Section(self.title, [table, Paragraph(_FOOTER)])])


def summarize_estimates(
    estimates: xr.DataArray, covered: Any, truth: Array, slopes: slice
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Build `table` and `summary`. Every statistic is a mean over repeats, with that standard error."""
    repeats, tables, totals, baseline = estimates.sizes["repeat"], [], [], None

    def compute_means(**samples: Array) -> dict[str, Any]:
        means: dict[str, Any] = {}
        for name, values in samples.items():
            means |= {name: values.mean(axis=0), f"{name}_se": values.std(axis=0, ddof=1) / np.sqrt(repeats)}
        return means

    names = estimates["estimator"].values.tolist()
    for name, values, is_covered in zip(names, estimates.values, covered, strict=True):
        error, is_covered = values - truth, is_covered.astype(float)
        squared_deviations = (error - error.mean(axis=0)) ** 2 * repeats / (repeats - 1)
        statistics = compute_means(bias=error, variance=squared_deviations, mse=error**2, coverage=is_covered)
        tables.append(
            pd.DataFrame({"estimator": name, "term": estimates["term"], "truth": truth, **statistics})
        )
        loss = (error[:, slopes] ** 2).sum(axis=1)
        baseline = loss if baseline is None else baseline
        # The delta method for a ratio of paired means.
        baseline_mse = baseline.mean() or np.nan
        ratio = loss.mean() / baseline_mse
        totals.append(
            compute_means(
                variance=squared_deviations[:, slopes].sum(axis=1),
                mse=loss,
                relative_mse=ratio + (loss - ratio * baseline) / baseline_mse,
                coverage=is_covered[:, slopes].mean(axis=1),
            )
        )
    return pd.concat(tables, ignore_index=True), pd.DataFrame(totals, index=pd.Index(names, name="estimator"))
