"""The user's priors, noise model and correlation as JSON. Only the classes listed here are constructed."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from bayeslsq import priors
from bayeslsq.noise.ar1 import AR1
from bayeslsq.noise.autoregression import AR
from bayeslsq.noise.laplace import LaplaceNoise
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.noise.quantile import Quantile
from bayeslsq.noise.student_t import StudentT
from bayeslsq.priors.group_prior import GroupPrior
from bayeslsq.priors.scalar_priors import ReferencePrior
from bayeslsq.storage.record import NewerFileError, build_unsupported_error

# Saved files hold these names and those of the classes' public arguments, so neither may change.
CLASSES: dict[str, type] = {
    "AR": AR,
    "AR1": AR1,
    "Beta": priors.Beta,
    "ElasticNet": priors.ElasticNet,
    "Flat": priors.Flat,
    "GPrior": priors.GPrior,
    "GroupPrior": GroupPrior,
    "HalfCauchy": priors.HalfCauchy,
    "HalfNormal": priors.HalfNormal,
    "Horseshoe": priors.Horseshoe,
    "InverseGamma": priors.InverseGamma,
    "Laplace": priors.Laplace,
    "LaplaceNoise": LaplaceNoise,
    "Normal": priors.Normal,
    "NormalNoise": NormalNoise,
    "Quantile": Quantile,
    "ReferencePrior": ReferencePrior,
    "SpikeSlab": priors.SpikeSlab,
    "StudentT": StudentT,
}
_CLASS_NAMES = {cls: name for name, cls in CLASSES.items()}


def _list_arguments(cls: type) -> list[str]:
    return [field.name for field in fields(cls) if field.init and not field.name.startswith("_")]


def encode_argument(value: Any) -> Any:
    """Return a scalar as it is, a tuple as a list, a dict as its `items`, and an object as its call."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, tuple):
        return list(map(encode_argument, value))
    if isinstance(value, Mapping):
        return {"items": [[encode_argument(key), encode_argument(item)] for key, item in value.items()]}
    if type(value) not in _CLASS_NAMES:
        raise build_unsupported_error(f"the class {type(value).__name__}, because loading runs no user code")
    arguments = {name: encode_argument(getattr(value, name)) for name in _list_arguments(type(value))}
    return {"class": _CLASS_NAMES[type(value)], "arguments": arguments}


def decode_argument(entry: Any) -> Any:
    """Invert `encode_argument`."""
    if isinstance(entry, list):
        return tuple(map(decode_argument, entry))
    if not isinstance(entry, dict):
        return entry
    if "items" in entry:
        return {decode_argument(key): decode_argument(item) for key, item in entry["items"]}
    if (cls := CLASSES.get(entry["class"])) is None:
        raise NewerFileError(f"it has the class {entry['class']!r:.100}")
    if unknown_names := entry["arguments"].keys() - _list_arguments(cls):
        raise NewerFileError(f"its {entry['class']} has the argument {min(unknown_names)!r:.100}")
    return cls(**{name: decode_argument(value) for name, value in entry["arguments"].items()})
