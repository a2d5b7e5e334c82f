"""The command implementations. Each returns an exit status."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bayeslsq.analysis.comparison import sections
from bayeslsq.analysis.comparison.compare import compare
from bayeslsq.analysis.comparison.result import Comparison
from bayeslsq.atomic_write import check_output_path, write_atomically
from bayeslsq.cli import specs
from bayeslsq.cli.alpha_selection import select_alphas
from bayeslsq.cli.demo import run_demo
from bayeslsq.cli.messages import format_for_command_line, print_diagnostic
from bayeslsq.cli.predict import format_predictions
from bayeslsq.data.sources.paths import list_input_files
from bayeslsq.errors import BayeslsqError
from bayeslsq.model import Model
from bayeslsq.report.document import Section, map_text
from bayeslsq.report.export import to_csv, to_png, to_records
from bayeslsq.report.html import check_page_path, write_page
from bayeslsq.report.terminal import to_text
from bayeslsq.storage.model_file import save_model

DEMO_PLOT = "bayeslsq-demo.png"
_NON_HTML_SUFFIXES = (".pdf", ".docx", ".xlsx", ".csv", ".json", ".md", ".txt", ".png")
_DATA_OPTIONS = (
    "weights",
    "frequencies",
    "cov_type",
    "max_lag",
    "cluster",
    "missing",
    "sep",
    "decimal",
    "thousands",
    "encoding",
    "sheet",
    "na_values",
)


def _run_demo(arguments: Namespace) -> int:
    report = _check_report_path(arguments.report)
    demo = run_demo()
    if report:
        _write_report(report, demo.wrap_sections(sections.build_full_report(demo.comparison)))
    print(to_text(demo.wrap_sections(sections.build_overview(demo.comparison))), flush=True)
    _save_plot(DEMO_PLOT, demo.comparison)
    return 0 if demo.verified else 1


def _run_compare(arguments: Namespace) -> int:
    parsed_priors = {spec: specs.parse_prior(spec) for spec in arguments.prior or []}
    if len(parsed_priors) < len(arguments.prior or []):
        raise BayeslsqError("The same --prior is given twice. Remove one.")
    inputs = _list_inputs(arguments)
    report = _check_report_path(arguments.report, inputs)
    data_options = _parse_data_options(arguments)
    formula, priors = select_alphas(parsed_priors, arguments, data_options)
    comparison = compare(
        formula,
        arguments.file,
        priors=priors or None,
        verify=arguments.verify,
        **data_options,
        **_parse_model_options(arguments),
        **_get_sampling_options(arguments),
    )
    if report:
        _write_report(report, sections.build_full_report(comparison))
    notes = [*comparison.notes, *sections.list_violation_notes(comparison)]
    if arguments.format == "table":
        print(
            to_text(
                map_text(
                    sections.build_overview(comparison, with_all_checks=True),
                    format_for_command_line,
                )
            )
        )
    elif arguments.format == "csv":
        for note in notes:
            print_diagnostic(t"Note: {note}")
        print(to_csv(comparison.coefficients), end="")
    else:
        groups = comparison.group_parameters
        result = {
            "coefficients": to_records(comparison.coefficients),
            "summary": to_records(comparison.summary.reset_index()),
            **({} if groups.empty else {"group_parameters": to_records(groups)}),
            "verified": comparison.verified,
            "notes": [format_for_command_line(note) for note in notes],
        }
        print(json.dumps(result, indent=2, allow_nan=False))
    return 1 if comparison.verified is False else 0


def _run_sample(arguments: Namespace) -> int:
    spec, *extra_specs = arguments.prior or ["flat"]
    if extra_specs:
        raise BayeslsqError("sample takes one --prior. For several, use compare.")
    parsed_priors = {spec: specs.parse_prior(spec)}
    out = _check_output(arguments.out, _list_inputs(arguments))
    data_options = _parse_data_options(arguments)
    formula, priors = select_alphas(parsed_priors, arguments, data_options)
    model = Model(
        formula, arguments.file, prior=priors[spec], **data_options, **_parse_model_options(arguments)
    )
    idata = model.sample(**_get_sampling_options(arguments))
    save_model(model, idata, out)
    print(model)
    provenance = f"{idata.attrs['method']}, seed {idata.attrs['seed']}"
    print(f"Saved {arguments.chains} x {arguments.draws:,} draws ({provenance}) as {arguments.out!r}.")
    return 0


def _run_predict(arguments: Namespace) -> int:
    if arguments.out is None:
        print(format_predictions(arguments), end="")
        return 0
    out = _check_output(
        arguments.out, [Path(arguments.model).expanduser(), *list_input_files(arguments.file)]
    )
    if out.suffix.lower() in {*_NON_HTML_SUFFIXES, ".parquet", ".nc"} - {".txt", f".{arguments.format}"}:
        raise BayeslsqError(
            f"Cannot write {arguments.out!r} as {arguments.format}. End its name in .{arguments.format}, or "
            "change --format."
        )
    text = format_predictions(arguments)
    with write_atomically(out) as temporary:
        temporary.write_text(text, encoding="utf-8")
    print_diagnostic(f"Saved the predictions as {arguments.out!r}.")
    return 0


def _parse_data_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _DATA_OPTIONS} | {
        "cov": specs.parse_cov(arguments.cov),
        "sigma_formula": arguments.sigma_formula,
    }


def _parse_model_options(arguments: Namespace) -> dict[str, Any]:
    return {
        **(
            {"group_priors": specs.parse_group_priors(arguments.group_prior)} if arguments.group_prior else {}
        ),
        "noise": specs.parse_noise(arguments.noise),
        "term_priors": specs.parse_term_priors(arguments.term_prior),
        "sigma": specs.parse_sigma(arguments.sigma),
    }


def _get_sampling_options(arguments: Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in ("draws", "chains", "cores", "method")}
    return options | {"random_seed": arguments.seed}


def _list_inputs(arguments: Namespace) -> list[Path]:
    if "~" in arguments.file[1:] and "~" not in arguments.formula:
        raise BayeslsqError("The file comes before the formula. Swap them.")
    matrix = specs.get_cov_path(arguments.cov)
    return list_input_files(arguments.file) + ([matrix] if matrix and matrix.exists() else [])


def _check_output(name: str, inputs: Sequence[Path] = ()) -> Path:
    """Reject an output path that is read-only or is one of `inputs`, before fitting starts."""
    target = check_output_path(name, inputs)
    if not all(os.access(path, os.W_OK) for path in (target.parent, target) if path.exists()):
        raise BayeslsqError(f"Cannot write {name!r}: it or its directory is read-only. Use another.")
    return target


def _check_report_path(name: str | None, inputs: Sequence[Path] = ()) -> Path | None:
    if name is None:
        return None
    target = _check_output(name, inputs)
    if target.suffix.lower() in _NON_HTML_SUFFIXES:
        raise BayeslsqError(f"Cannot write {name!r}: the report is a web page. End its name in .html.")
    return check_page_path(name)


def _save_plot(name: str, comparison: Comparison) -> None:
    with write_atomically(_check_output(name)) as temporary:
        temporary.write_bytes(to_png(comparison.plot()))
    print_diagnostic(f"Saved the plot as {name!r}.")


def _write_report(path: Path, report: Sequence[Section]) -> None:
    write_page(path, map_text(report, format_for_command_line))
    print_diagnostic(f"Saved the report as {str(path)!r}.")


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "demo": _run_demo,
    "compare": _run_compare,
    "sample": _run_sample,
    "predict": _run_predict,
}
