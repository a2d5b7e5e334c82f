"""The result of `compare`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.analysis.comparison import sections
from bayeslsq.analysis.comparison.group_sections import summarize_group_parameters
from bayeslsq.analysis.reference_estimates import select_terms
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.model import Model
from bayeslsq.problem.describe import get_least_squares_name
from bayeslsq.progress import show_status
from bayeslsq.report.terminal import to_text
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.tree import read_posterior
from bayeslsq.types import Indices

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayeslsq.analysis.assumptions.checks import AssumptionChecks


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The fits of several priors. An undefined value is NaN, and `notes` gives the reason.

    Attributes
    ----------
    coefficients
        One row per prior and term: `ols`; `classical`, the equivalent estimator and so the posterior mode;
        the posterior `mean`, `sd` and equal-tailed 95% interval; under `SpikeSlab`, the probability of
        `inclusion`; and with `verify=True`, `pymc_mode`.
    summary
        One row per prior, sorted by LOO score. `alpha` is scikit-learn's, and `standardised` is the
        `standardize` argument that goes with it.
        `sigma`, `tau` and `rho` are posterior medians. `elpd_diff` and `diff_se` are
        relative to the best prior, and `verdict` classifies them. `ess` is the minimum and `r_hat` the
        maximum over all parameters. `pymc_gap` is the largest difference between `classical` and
        `pymc_mode`, in posterior standard deviations.
    models, idata
        Dicts by prior name.
    ols
        The least-squares fit, weighted or generalized if `weights` or `cov` was passed; with group terms, the
        REML fit.
    input_files
        The files that the data were read from, if they were passed as a path.
    """

    coefficients: pd.DataFrame
    summary: pd.DataFrame
    models: dict[str, Model]
    idata: dict[str, xr.DataTree]
    ols: Estimate | None
    notes: list[str]
    input_files: tuple[Path, ...] = ()
    _unused_groupings: Mapping[str, Indices] | None = None  # for `assumptions`

    @property
    def data(self) -> Dataset:
        """The dataset of all the models. Its attributes are not a public interface."""
        return next(iter(self.models.values())).problem.data

    @property
    def verified(self) -> bool | None:
        """Whether PyMC's modes agree with the classical estimates; None where none was checked."""
        checked = self.summary["verified"].dropna() if "verified" in self.summary else []
        return all(checked) if len(checked) else None

    @cached_property
    def assumptions(self) -> "AssumptionChecks":
        """The result of `check_assumptions`, which requires rows in memory and more rows than columns."""
        from bayeslsq.analysis.assumptions.checks import check_dataset

        return check_dataset(
            self.data, next(iter(self.models.values())).problem.noise, self._unused_groupings
        )

    @cached_property
    def block_tau(self) -> pd.DataFrame:
        """One row per `prior` and `block` with a learned scale: its `median`, and 95% `lower` and `upper`."""
        rows = [
            (
                name,
                label,
                *np.quantile(
                    self.idata[name]["posterior"]["block_tau"].isel(block=index), [0.5, 0.025, 0.975]
                ),
            )
            for name, model in self.models.items()
            for index, label in enumerate(model.problem.block_labels.values())
        ]
        return pd.DataFrame(rows, columns=["prior", "block", "median", "lower", "upper"])

    @cached_property
    def group_parameters(self) -> pd.DataFrame:
        """One row per `prior`, `parameter` and group `term`: `reml`, and `median`, `lower` and `upper`."""
        return summarize_group_parameters(self)

    def list_largest_terms(self, max_count: int) -> list[str]:
        """List at most `max_count` terms: the intercept, then slopes by largest |slope| * column sd."""
        design, table = self.data.design, self.coefficients
        interval_sums = (table["lower"] + table["upper"]).abs().to_numpy().reshape(len(self.models), -1)
        effect_sizes = interval_sums[:, int(design.intercept) :].max(axis=0) * self.data.reduction.column_sd
        slopes = [design.columns[index] for index in np.argsort(-effect_sizes, kind="stable")[:max_count]]
        return [*self.data.names[: int(design.intercept)], *slopes][:max_count]

    @show_status("Plotting")
    def plot(self, terms: Iterable[str] | None = None) -> "Figure":
        """Plot each prior's posterior beside OLS and the classical estimates.

        Parameters
        ----------
        terms
            The terms to plot; by default all. Up to 20 are drawn as densities, and more as a forest plot.
            Each `block_tau` is drawn below them.
        """
        from bayeslsq.report.comparison_plot import append_scale_panel

        figure = self._plot_coefficients(terms)
        if not self.block_tau.empty:
            append_scale_panel(figure, self.block_tau, self.coefficients)
        return figure

    def _plot_coefficients(self, terms: Iterable[str] | None) -> "Figure":
        from bayeslsq.report import comparison_plot as plots

        data = self.data
        term_indices = {name: index for index, name in enumerate(data.names)}
        selected_terms = (
            list(term_indices) if terms is None else select_terms(terms, data.names, data.design.terms)
        )
        labels = plots.PlotLabels(
            data.design.response, get_least_squares_name(data), dict(self.summary["twin"])
        )
        if len(selected_terms) <= plots.MAX_PANELS:
            columns = [term_indices[term] for term in selected_terms]
            draws = {
                name: read_posterior(model.problem, self.idata[name]).coef[:, columns]
                for name, model in self.models.items()
            }
            return plots.plot_densities(self.coefficients, draws, selected_terms, labels)
        column_sd = pd.Series(data.reduction.column_sd, data.design.columns)
        selected_slopes = set(selected_terms).intersection(data.design.columns)
        ranked_slopes = [
            term for term in self.list_largest_terms(len(term_indices)) if term in selected_slopes
        ]
        return plots.plot_forest(self.coefficients, column_sd[ranked_slopes], labels)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write the report as one self-contained HTML file.

        Parameters
        ----------
        path
            The output file, which is replaced atomically. The data file, or any other existing file that is
            not HTML, is refused.
        """
        from bayeslsq.report.html import check_page_path, write_page

        write_page(check_page_path(path, self.input_files), sections.build_full_report(self))

    def __repr__(self) -> str:
        return to_text(sections.build_overview(self))

    def _repr_html_(self) -> str:
        from bayeslsq.report.html import to_fragment

        return to_fragment(sections.build_overview(self))
