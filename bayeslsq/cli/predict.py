"""The `predict` command."""

import json
from argparse import Namespace
from dataclasses import replace
from typing import Any

import pandas as pd

from bayeslsq.data.columns.numeric_columns import parse_numeric_column
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.data.sources.options import NO_FILE_OPTIONS, FileOptions, check_options
from bayeslsq.data.sources.table_opening import read_new_data
from bayeslsq.errors import BayeslsqError
from bayeslsq.model import Model
from bayeslsq.report.export import to_csv, to_records
from bayeslsq.storage.model_file import load_model

_FILE_OPTIONS = ("sep", "decimal", "thousands", "encoding", "na_values")


def format_predictions(arguments: Namespace) -> str:
    """Return the output: one record for each row of the file, in order."""
    model, idata = load_model(arguments.model)
    model, file_options = _apply_file_options(model, arguments)
    options = {"include_groups": not arguments.no_groups, "allow_new_levels": arguments.allow_new_levels}
    if arguments.weights is not None:
        chunk = read_new_data(arguments.file, [arguments.weights], file_options)
        options["weights"] = parse_numeric_column(
            arguments.weights, chunk.columns[arguments.weights], chunk.notation
        )
    table = model.predict(idata, arguments.file, arguments.kind, arguments.ci_prob, **options)
    if names := list(dict.fromkeys(arguments.keep or [])):
        table = _add_columns(table, read_new_data(arguments.file, names, file_options))
    if arguments.format == "json":
        return json.dumps(to_records(table), indent=2, allow_nan=False, default=str) + "\n"
    return to_csv(table)


def _apply_file_options(model: Model, arguments: Namespace) -> tuple[Model, FileOptions]:
    """Return the model with the command's options for reading, which replace those of the fit."""
    provided: Any = {name: value for name in _FILE_OPTIONS if (value := getattr(arguments, name)) is not None}
    data = model.problem.data
    if not isinstance(design := data.design, FormulaDesign):
        check_options(provided).check_applicable("a model that was fitted to (X, y)")
        return model, NO_FILE_OPTIONS
    # The two marks of a number depend on each other, so either option replaces both.
    replaced = {"decimal", "thousands"} if provided.keys() & {"decimal", "thousands"} else set()
    saved = {name: getattr(design.file_options, name) for name in _FILE_OPTIONS if name not in replaced}
    design = replace(design, file_options=check_options(saved | provided))
    return Model.from_problem(replace(model.problem, data=replace(data, design=design))), design.file_options


def _add_columns(table: pd.DataFrame, chunk: ColumnChunk) -> pd.DataFrame:
    for name in chunk.columns.keys() & set(table.columns):
        raise BayeslsqError(f"--keep {name} would repeat a column of the output. Rename it in the file.")
    columns = pd.DataFrame({name: column.array for name, column in chunk.columns.items()})
    return pd.concat([columns, table.reset_index(drop=True)], axis=1)
