"""The variables `group_sd`, `group_corr` and `group_effect` of a tree."""

from typing import Any

import numpy as np
import xarray as xr

from bayeslsq.data.formula.group_labels import GROUP_DIMS, build_group_coords
from bayeslsq.data.formula.row_structure import RowStructure
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.inference.chains import GroupDraws


def build_group_variables(
    structure: RowStructure, groups: GroupDraws
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the variables and their coordinates, from arrays whose first axes are chain and draw."""
    coords = build_group_coords(structure)
    variables = {
        name: (("chain", "draw", dim), values)
        for (name, dim), values in zip(GROUP_DIMS.items(), groups, strict=True)
        if dim in coords
    }
    # An array of strings would give every label the memory of the longest.
    return variables, {dim: np.array(labels, dtype=object) for dim, labels in coords.items()}


def read_group_variables(structure: RowStructure, posterior: xr.Dataset) -> GroupDraws:
    """Return the draws with the chains concatenated, or raise an error if they are of other group terms."""
    coords, size = build_group_coords(structure), posterior.sizes["chain"] * posterior.sizes["draw"]
    arrays = []
    for name, dim in GROUP_DIMS.items():
        if dim not in coords:
            arrays.append(np.empty((size, 0)))
        elif name not in posterior:
            raise BayeslsqError(f"idata lacks {name!r}. Pass draws from this model.")
        elif (labels := posterior[dim].values.tolist()) != coords[dim]:
            raise BayeslsqError(
                f"idata has other labels for {name!r} ({format_names(labels)}). Pass draws from this model."
            )
        else:
            arrays.append(posterior[name].transpose("chain", "draw", dim).values.reshape(size, -1))
    return GroupDraws(*arrays)
