"""The standard deviations and correlations of the group effects in a comparison."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayeslsq.data.formula.group_labels import list_correlation_labels, list_sd_labels
from bayeslsq.report.document import Block, Column, Image, Paragraph, Section, Table
from bayeslsq.report.number_format import format_number
from bayeslsq.results.tree import read_posterior

if TYPE_CHECKING:
    from bayeslsq.analysis.comparison.result import Comparison

_COLUMNS = ["prior", "parameter", "term", "reml", "median", "lower", "upper"]


def summarize_group_parameters(comparison: "Comparison") -> pd.DataFrame:
    """Return `Comparison.group_parameters`."""
    structure, ols, frames = comparison.data.design.structure, comparison.ols, []
    sd_labels, correlation_labels = list_sd_labels(structure), list_correlation_labels(structure)
    fit = ols.group_fit if ols else None
    labels = {
        "parameter": ["group_sd"] * len(sd_labels) + ["group_corr"] * len(correlation_labels),
        "term": sd_labels + correlation_labels,
        "reml": np.append(fit.build_sd_series(), fit.build_correlation_series()) if fit else np.nan,
    }
    for name, model in comparison.models.items() if sd_labels else ():
        groups = read_posterior(model.problem, comparison.idata[name]).groups
        assert groups is not None
        median, lower, upper = np.quantile(np.hstack([groups.sd, groups.corr]), [0.5, 0.025, 0.975], axis=0)
        frames.append(
            pd.DataFrame({"prior": name, **labels, "median": median, "lower": lower, "upper": upper})
        )
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_COLUMNS)


def build_group_sections(comparison: "Comparison") -> list[Section]:
    """Tabulate `Comparison.group_parameters`; no section without group terms."""
    if (table := comparison.group_parameters).empty:
        return []
    columns = []
    for name, rows in table.groupby("prior", sort=False):
        intervals = map("[{:.3g}, {:.3g}]".format, rows["lower"], rows["upper"], strict=True)
        medians = [format_number(value, ".3g") for value in rows["median"]]
        columns += [Column("median", medians, str(name)), Column("95% interval", list(intervals), str(name))]
    columns.insert(0, Column("REML", [format_number(value, ".3g") for value in rows["reml"]]))
    labels = [
        f"{p.removeprefix('group_')}({term})" for p, term in zip(rows["parameter"], rows["term"], strict=True)
    ]
    factors = comparison.data.design.structure.group_factors
    counts = "; ".join(f"{factor.grouping} has {len(factor.levels):,} levels" for factor in factors)
    caption = f"{counts}. Each mode uses the posterior medians, so it differs from the REML fit."
    blocks: list[Block] = [Table(Column("parameter", labels, numeric=False), columns), Paragraph(caption)]
    if comparison.ols and comparison.ols.group_fit and comparison.ols.is_singular:
        blocks.append(Paragraph(comparison.ols.group_fit.boundary_note, "REML"))
    return [Section("Group effects", blocks)]


def build_group_plot_sections(comparison: "Comparison") -> list[Section]:
    """Plot the group effects under the best prior; no section without group terms."""
    if not comparison.data.design.structure.group_factors:
        return []
    name = comparison.summary.index[0]
    figure = comparison.models[name].plot_group_effects(comparison.idata[name])
    image = Image(figure, "Each level's effects beside the estimates from its own rows")
    return [Section(f"The group effects under prior {name!r}", [image])]
