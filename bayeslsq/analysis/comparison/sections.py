"""Format a comparison as document sections, which the terminal, notebooks and the HTML report share."""

from contextlib import suppress
from itertools import compress
from typing import TYPE_CHECKING

import pandas as pd

from bayeslsq.analysis.comparison import group_sections, table_sections
from bayeslsq.analysis.comparison.loo import TIED, WORSE
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import to_message
from bayeslsq.problem.describe import describe_absorbed_effects, describe_rows
from bayeslsq.problem.problem import Problem, build_bounds
from bayeslsq.report.document import Block, Column, Image, Paragraph, Preformatted, Section, Table
from bayeslsq.report.number_format import MISSING_TEXT, format_number

if TYPE_CHECKING:
    from bayeslsq.analysis.comparison.result import Comparison

_MAX_PRINTED_TERMS = 40
_MAX_REPORT_TERMS = 2000


def build_overview(
    comparison: "Comparison", max_terms: int = _MAX_PRINTED_TERMS, with_all_checks: bool = False
) -> list[Section]:
    """Build the sections that are printed, with at most `max_terms` rows in each coefficient table.

    The last section has the violations and cautions, or with `with_all_checks` the result of every check.
    """
    names = comparison.data.names
    terms = list(names) if len(names) <= max_terms else comparison.list_largest_terms(max_terms)
    indexed = comparison.coefficients.set_index(["prior", "term"])
    tables = {name: indexed.loc[name].loc[terms] for name in comparison.models}
    return [
        _build_header_section(comparison),
        table_sections.build_priors_section(comparison),
        *_build_block_scale_sections(comparison),
        *group_sections.build_group_sections(comparison),
        table_sections.build_modes_section(comparison, tables, terms),
        *table_sections.build_verification_sections(comparison),
        table_sections.build_posteriors_section(tables, terms),
        *table_sections.build_ranking_sections(comparison.summary),
        table_sections.build_convergence_section(comparison),
        _build_assumptions_section(comparison, with_all_checks),
    ]


def build_full_report(comparison: "Comparison") -> list[Section]:
    """Build the overview, the plots, the assumption checks and the equations of every model."""
    header, *remaining_sections, checks = build_overview(comparison, _MAX_REPORT_TERMS, with_all_checks=True)
    image = Image(comparison.plot(), "Each prior's posterior for each term, beside the classical estimates")
    models: list[Block] = []
    for name, model in comparison.models.items():
        models += [Paragraph("", heading=name), Preformatted(repr(model))]
    with suppress(BayeslsqError):  # the section already gives the reason
        diagnostics = Image(comparison.assumptions.plot(), "Diagnostic plots of the residuals")
        checks = Section(checks.title, [*checks.blocks, diagnostics])
    return [
        header,
        Section("The posteriors beside the classical estimates", [image]),
        *group_sections.build_group_plot_sections(comparison),
        *remaining_sections,
        checks,
        Section("The models in full", models),
    ]


def list_violation_notes(comparison: "Comparison") -> list[str]:
    """Return a sentence that names the violated assumptions, or none if there is no such assumption."""
    try:
        violations = comparison.assumptions.violations
    except BayeslsqError:
        return []
    return [f"These assumptions look violated: {', '.join(violations)}."] if violations else []


def _build_assumptions_section(comparison: "Comparison", with_all_checks: bool) -> Section:
    try:
        checks = comparison.assumptions
    except BayeslsqError as error:
        return Section("Assumptions", [Paragraph(to_message(t"Not checked. {error}"))])
    names = [name for name, result in checks.results.items() if with_all_checks or result.remedy]
    blocks: list[Block] = [checks.results[name].build_paragraph(name) for name in names]
    if with_all_checks:
        blocks += [Paragraph(note, "Note") for note in checks.notes]
    else:
        for status in ("ok", "not tested"):
            if names := [name for name, result in checks.results.items() if result.status == status]:
                blocks.append(Paragraph(f"{', '.join(names)}.", status.capitalize()))
    return Section("Assumptions", blocks)


def _build_block_scale_sections(comparison: "Comparison") -> list[Section]:
    if (scales := comparison.block_tau).empty:
        return []
    blocks, columns = scales["block"].unique().tolist(), []
    for name, rows in scales.groupby("prior", sort=False):
        rows = rows.set_index("block").reindex(blocks)
        medians = [format_number(median, ".3g") for median in rows["median"]]
        intervals = [
            f"[{lower:.3g}, {upper:.3g}]" if lower > 0 else MISSING_TEXT
            for lower, upper in zip(rows["lower"], rows["upper"], strict=True)
        ]
        columns += [Column("median", medians, str(name)), Column("95% interval", intervals, str(name))]
    caption = "block_tau is the scale of a block's prior, as a multiple of sigma. Each mode uses its median."
    table = Table(Column("block_tau", blocks, numeric=False), columns)
    return [Section("Learned scales of blocks", [table, Paragraph(caption)])]


def _build_header_section(comparison: "Comparison") -> Section:
    data = comparison.data
    slope_count = len(data.design.columns)
    slopes_text = f"{slope_count:,} slope{'s' * (slope_count != 1)}"
    title = f"Regression of {data.design.response}: {describe_rows(data)}, {slopes_text}"
    blocks = [table_sections.describe_verification(comparison)] if comparison.verified is False else []
    blocks += [Paragraph(f"{line}.") for line in describe_absorbed_effects(data)]
    if data.robust:
        blocks.append(Paragraph(f"The posteriors use the sandwich covariance: {data.robust.sandwich.label}."))
    blocks += [Paragraph(" ".join(findings))] if (findings := _list_findings(comparison)) else []
    notes = [to_message(t"{note} See Assumptions, below.") for note in list_violation_notes(comparison)]
    return Section(title, blocks + [Paragraph(note, alert=True) for note in notes + comparison.notes])


def _list_signed_slopes(problem: Problem) -> list[str]:
    """Return the slopes whose bounds determine their sign."""
    lower, upper = build_bounds(problem.blocks, problem.basis.latent_count)
    first = int(problem.data.design.intercept)
    return list(compress(problem.data.design.columns, ((lower >= 0) | (upper <= 0))[first:]))


def _list_findings(comparison: "Comparison") -> list[str]:
    summary, slopes = comparison.summary, comparison.data.design.columns
    best, sentences = summary.index[0], []
    if summary["rank"].count() > 1:
        tied, worse = (summary.index[summary["verdict"] == verdict] for verdict in (TIED, WORSE))
        if worse.empty:
            sentences.append(
                f"Priors {format_names([best, *tied])} predict left-out rows about equally well: the "
                "differences are within noise."
            )
        else:
            sentences.append(
                f"Prior {best!r} predicts left-out rows best, and clearly better than {format_names(worse)}."
            )
            sentences += [f"Its lead over {format_names(tied)} is within noise."] * (not tied.empty)
    if not slopes:
        return sentences
    table = comparison.coefficients[comparison.coefficients["term"].isin(slopes)]
    # An interval that a sign constraint keeps from zero is no evidence of an effect.
    constrained = {
        (name, term)
        for name, model in comparison.models.items()
        for term in _list_signed_slopes(model.problem)
    }
    if constrained:
        table = table[~pd.MultiIndex.from_frame(table[["prior", "term"]]).isin(constrained)]
        sentences.append(
            "An interval under a sign constraint always excludes zero, so it is no evidence of an effect."
        )
    if table.empty:
        return sentences
    signs = ((table["lower"] > 0).astype(int) - (table["upper"] < 0)).groupby(table["term"], sort=False)
    min_signs, max_signs = signs.min(), signs.max()
    nonzero_terms = min_signs.index[(min_signs == max_signs) & (min_signs != 0)]
    inconsistent_terms = min_signs.index[min_signs != max_signs]
    scope = " under every prior" * (len(summary) > 1) + " without such a constraint" * bool(constrained)
    if nonzero_terms.empty:
        sentences.append(f"No slope's 95% interval excludes zero{scope}.")
    else:
        sentences.append(f"The 95% interval excludes zero{scope} for {format_names(nonzero_terms)}.")
    if not inconsistent_terms.empty:
        sentences.append(f"The priors disagree on that for {format_names(inconsistent_terms)}.")
    return sentences
