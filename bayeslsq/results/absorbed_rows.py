"""Encode new rows under absorbed effects, so that their mean is still X times the slopes plus an offset."""

from typing import Any

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.protocol import EncodedRows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.errors import BayeslsqError, format_names


def encode_absorbed_rows(data: Dataset, new_data: Any) -> EncodedRows:
    """Return the within-transformed X of `new_data`, with the effects' fit to y in the offset."""
    absorbed, encoded = data.absorbed, data.design.encode_rows(new_data, ["absorbed"])
    assert absorbed is not None
    for name in absorbed.names:
        if new_levels := encoded.new_levels[name]:
            raise BayeslsqError(
                f"{name!r} has the level(s) {format_names(new_levels)}, which the fit does not have. An "
                "absorbed effect has a flat prior, so it cannot be predicted for a new level. Remove those "
                f"rows, or fit group effects, as in (1 | {name})."
            )
    is_estimable = absorbed.system.find_estimable_rows(absorbed.get_codes(encoded.auxiliary))
    if (is_invalid := ~is_estimable & ~np.isnan(encoded.offset)).any():
        raise BayeslsqError(
            f"Row(s) {format_names(encoded.labels[is_invalid], 5)} combine levels of "
            f"{format_names(absorbed.names)} that the fitted rows do not connect, so the sum of their "
            "effects is not determined. Remove those rows."
        )
    row_count = len(encoded.X)
    rows = absorbed.transform_rows(
        Rows(encoded.X, np.zeros(row_count), row_count, offset=encoded.offset, auxiliary=encoded.auxiliary)
    )
    assert rows.offset is not None
    return encoded._replace(X=rows.X, offset=rows.offset)
