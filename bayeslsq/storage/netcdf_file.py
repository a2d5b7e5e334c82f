"""Write and read the netCDF file: the draws' groups, and one more for the model's record."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayeslsq.atomic_write import write_atomically
from bayeslsq.errors import BayeslsqError
from bayeslsq.results.specification import LAYOUT_VERSION
from bayeslsq.storage.record import NewerFileError, Record

MODEL_GROUP = "saved_model"
_FOREIGN_FILE_FIX = "Pass a file that save_model or 'bayeslsq sample' wrote."
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class ForeignFileError(BayeslsqError):
    """The file is not a saved model."""


def write_file(path: Path, idata: xr.DataTree, record: Record) -> None:
    """Replace `path` atomically."""
    variables = {
        name: ([f"{name}_dim_{axis}" for axis in range(array.ndim)], array)
        for name, array in record.arrays.items()
    }
    document = json.dumps(record.document, default=np.generic.item)
    attrs = {"layout_version": LAYOUT_VERSION, "document": document, "crc32": zlib.crc32(document.encode())}
    groups = {node.path: node.to_dataset(inherit=False) for node in idata.subtree}
    groups[MODEL_GROUP] = xr.Dataset(variables, attrs=attrs)
    # As `to_netcdf`, which would spend a second importing Dask, wherever that is installed, to choose a lock.
    with write_atomically(path) as temporary:
        for name, group in groups.items():
            group = group.drop_encoding()
            for variable in group.data_vars.variables.values():
                if variable.ndim and variable.size and variable.dtype.kind in "biuf":
                    variable.encoding["fletcher32"] = True  # HDF5 verifies this checksum on reading
            with xr.backends.H5NetCDFStore.open(temporary, "a", group=name, lock=False) as store:
                group.dump_to_store(store)


def read_file(path: Path) -> tuple[xr.DataTree, Record]:
    """Return the draws and the record, with the file closed."""
    with path.open("rb") as file:
        if file.read(len(_HDF5_SIGNATURE)) != _HDF5_SIGNATURE:
            raise ForeignFileError(f"{str(path)!r} is not a netCDF-4 file. {_FOREIGN_FILE_FIX}")
    options: dict[str, Any] = {
        "engine": "h5netcdf",
        "lock": False,
        "phony_dims": "access",
        "decode_times": False,
    }
    with xr.open_datatree(path, decode_timedelta=False, **options) as tree:
        if MODEL_GROUP not in tree.children:
            if "layout_version" not in tree.attrs:
                raise ForeignFileError(f"{str(path)!r} holds no bayeslsq model. {_FOREIGN_FILE_FIX}")
            raise ForeignFileError(
                f"{str(path)!r} holds draws without their model. Open it with xarray.open_datatree, build "
                "the Model from the data, and pass both to save_model."
            )
        group = tree[MODEL_GROUP]
        if (version := group.attrs["layout_version"]) > LAYOUT_VERSION:
            raise NewerFileError(f"it has layout {version}")
        if zlib.crc32((document := group.attrs["document"]).encode()) != group.attrs["crc32"]:
            raise ValueError("its document does not match its checksum")
        arrays = {str(name): variable.values for name, variable in group.data_vars.items()}
        nodes = {
            node.path: node.to_dataset(inherit=False).load() for node in tree.subtree if node is not group
        }
        return xr.DataTree.from_dict(nodes), Record(dict(json.loads(document)), arrays)
