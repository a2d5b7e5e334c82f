"""`sigma_formula` for `(X, y)`, where it refers to the columns of X by name."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayeslsq.data.arrays import ArrayDesign
from bayeslsq.data.formula.row_structure import StructureOptions
from bayeslsq.data.formula_loader import load_formula_dataset
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.sources.options import NO_FILE_OPTIONS


def add_sigma_formula(data: Dataset, sigma_formula: str) -> Dataset:
    """Return the dataset of `(X, y)` with the columns that `sigma_formula` computes from those of X."""
    rows, design = data.get_rows("sigma_formula"), data.design
    assert isinstance(design, ArrayDesign)
    response = next(name for count in range(1, 99) if (name := "y" * count) not in design.columns)
    frame = pd.DataFrame(np.asarray(rows.X), columns=design.columns).assign(**{response: rows.y})
    options = StructureOptions(sigma_formula=sigma_formula)
    scales = load_formula_dataset(f"{response} ~ 1", frame, {}, "raise", None, NO_FILE_OPTIONS, (), options)
    structure = replace(design.structure, sigma_columns=scales.design.structure.sigma_columns)
    auxiliary = replace(rows.auxiliary, sigma_matrix=scales.get_rows("sigma_formula").auxiliary.sigma_matrix)
    return replace(
        data,
        design=replace(design, structure=structure, sigma_design=scales.design),
        source=replace(rows, auxiliary=auxiliary),
    )
