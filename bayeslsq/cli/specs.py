"""Parsers for prior and covariance specifications. No input is evaluated as code."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.noise.ar1 import AR1
from bayeslsq.noise.autoregression import AR, Autoregression
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.quantile import Quantile
from bayeslsq.noise.registry import NOISE_MODELS
from bayeslsq.noise.student_t import StudentT
from bayeslsq.priors import (
    Beta,
    ElasticNet,
    Flat,
    GPrior,
    GroupPrior,
    HalfCauchy,
    HalfNormal,
    Horseshoe,
    InverseGamma,
    Laplace,
    Normal,
    Prior,
    SigmaPrior,
    SpikeSlab,
)
from bayeslsq.priors.normal import to_coefficient_prior
from bayeslsq.types import Array

_PRIORS: dict[str, Any] = {
    "flat": Flat,
    "normal": Normal,
    "laplace": Laplace,
    "horseshoe": Horseshoe,
    "gprior": GPrior,
    "spikeslab": SpikeSlab,
    "elasticnet": ElasticNet,
    "halfnormal": HalfNormal,
}
_SCALE_PRIORS: dict[str, Any] = {
    "halfnormal": HalfNormal,
    "halfcauchy": HalfCauchy,
    "inversegamma": InverseGamma,
}


@dataclass(frozen=True)
class CrossValidatedPrior:
    """A prior whose `alpha` is still to be selected by `rule`."""

    template: Normal | Laplace | ElasticNet
    rule: Literal["cv", "1se"]


def _split_spec(spec: str) -> tuple[str, str]:
    name, _, arguments = spec.lower().partition(":")
    return name.strip(), arguments.strip()


def _parse_number(text: str, description: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BayeslsqError(f"{description} must be a number, such as 0.5; found {text!r}.") from None


def parse_prior(spec: str) -> Prior | CrossValidatedPrior:
    """Parse `name` or `name:key=value,key=value`."""
    name, arguments = _split_spec(spec)
    if name not in _PRIORS:
        raise BayeslsqError(f"{spec!r} is not a prior. Use {', '.join(_PRIORS)}, as in laplace:alpha=2.")
    if name == "spikeslab":
        return _parse_spike_slab(arguments)
    if name == "halfnormal":
        return to_coefficient_prior(_parse_scale(spec, name))
    parameter_names = [field.name for field in fields(_PRIORS[name])]
    parameters: dict[str, Any] = {}
    for item in _split_arguments(arguments):
        key, equals, value = (part.strip() for part in item.partition("="))
        if key not in parameter_names or key in parameters or not equals:
            usage = f"key=value for {format_names(parameter_names)}, each at most once"
            raise BayeslsqError(f"The {name} prior takes {usage}; found {item!r}.")
        if key == "standardize":
            parameters[key] = {"true": True, "false": False}.get(value, value)
        elif key == "alpha" and value in ("cv", "1se"):
            parameters[key] = value
        else:
            parameters[key] = _parse_scale(value, key) if key == "tau" else _parse_number(value, key)
    if name == "elasticnet" and "alpha" not in parameters:
        raise BayeslsqError(
            "The elasticnet prior needs alpha, as in elasticnet:alpha=0.1 or elasticnet:alpha=cv."
        )
    if (rule := parameters.get("alpha")) in ("cv", "1se"):
        if parameters.keys() & {"lower", "upper"}:
            raise BayeslsqError(f"alpha={rule} cannot go with lower or upper. Omit alpha to learn the scale.")
        return CrossValidatedPrior(_PRIORS[name](**parameters | {"alpha": 1.0}), rule)
    return _PRIORS[name](**parameters)


def _split_arguments(arguments: str) -> list[str]:
    """A comma with no `key=` after it belongs to the value, as in tau=inversegamma:1,2."""
    return re.split(r",(?=\s*\w+\s*=)", arguments) if arguments else []


def _parse_spike_slab(arguments: str) -> SpikeSlab:
    """Parse `inclusion=P` or `inclusion=beta:A,B`, and `slab=NAME`. Other arguments are the slab's."""
    values: dict[str, str] = {}
    slab_items = []
    for item in _split_arguments(arguments):
        key, _, value = (part.strip() for part in item.partition("="))
        if key in values:
            raise BayeslsqError(f"The spikeslab prior takes {key} at most once; found {arguments!r}.")
        if key in ("slab", "inclusion"):
            values[key] = value
        else:
            slab_items.append(item)
    slab_name, slab_arguments = _split_spec(values.get("slab", "normal"))
    slab: Any = parse_prior(f"{slab_name}:{','.join(filter(None, [slab_arguments, *slab_items]))}")
    if isinstance(slab, CrossValidatedPrior):
        raise BayeslsqError(f"alpha={slab.rule} does not apply to a slab. Omit it to learn the scale.")
    if "inclusion" not in values:
        return SpikeSlab(slab)
    if match := re.fullmatch(r"beta\s*:([^,]*),([^,]*)", values["inclusion"]):
        return SpikeSlab(slab, Beta(_parse_number(match[1], "a"), _parse_number(match[2], "b")))
    return SpikeSlab(slab, _parse_number(values["inclusion"], "inclusion, unless it is beta:A,B,"))


def _parse_scale(spec: str, description: str) -> Any:
    """Parse a number, or a scale prior with positional or named parameters."""
    name, arguments = _split_spec(spec)
    if name not in _SCALE_PRIORS:
        return _parse_number(
            spec, f"{description}, unless it is halfnormal:S, halfcauchy:S or inversegamma:A,B,"
        )
    keys = [field.name for field in fields(_SCALE_PRIORS[name])]
    values = arguments.split(",") if arguments else []
    if len(values) != len(keys):
        raise BayeslsqError(f"{name} is written {name}:{','.join(keys).upper()}; found {spec!r}.")
    pairs = zip(keys, values, strict=True)
    return _SCALE_PRIORS[name](
        *(_parse_number(text.strip().removeprefix(f"{key}="), key) for key, text in pairs)
    )


def parse_sigma(spec: str | None) -> SigmaPrior:
    """Parse `--sigma`: a known value or a prior."""
    if spec is None:
        return None
    return Flat() if spec.strip().lower() == "flat" else _parse_scale(spec, "--sigma")


def parse_noise(spec: str) -> NoiseModel:
    """Parse `--noise`: a name, `student_t:NU`, `quantile:Q` or `quantile:Q,corrected=false`."""
    name, arguments = _split_spec(spec)
    if name in ("student_t", "student-t", "studentt"):
        return StudentT(_parse_number(arguments.removeprefix("nu="), "nu") if arguments else None)
    if name == "quantile" and (
        match := re.fullmatch(r"(?:q=)?([^,]+)(?:,\s*corrected=(true|false))?", arguments)
    ):
        return Quantile(_parse_number(match[1], "The Q of --noise quantile:Q"), match[2] != "false")
    if name in NOISE_MODELS and not arguments:
        return NOISE_MODELS[name]
    raise BayeslsqError(
        f"--noise takes normal, laplace, student_t, student_t:NU or quantile:Q; found {spec!r}."
    )


def parse_term_priors(specs: list[str] | None) -> dict[Any, Any]:
    """Parse each `TERM=SPEC`, or `TERM,TERM=SPEC` for one shared block. TERM may contain an equals sign."""
    term_priors: dict[str | tuple[str, ...], Prior] = {}
    for spec in specs or []:
        if not (match := re.fullmatch(rf"(.+)=\s*((?:{'|'.join(_PRIORS)})\s*(?::.*)?)", spec, re.IGNORECASE)):
            raise BayeslsqError(
                f"--term-prior is written TERM=SPEC, as in a=flat or a,b=laplace; found {spec!r}."
            )
        terms, prior = _split_terms(match[1]), parse_prior(match[2])
        if (key := terms[0] if len(terms) == 1 else terms) in term_priors:
            raise BayeslsqError(f"--term-prior names {format_names(terms)} twice. Remove one.")
        if isinstance(prior, CrossValidatedPrior):
            raise BayeslsqError(f"alpha={prior.rule} applies only to --prior. Omit it to learn the scale.")
        term_priors[key] = prior
    return term_priors


def _split_terms(text: str) -> tuple[str, ...]:
    """Split `text` at commas outside brackets and backticks, and remove backticks around a whole term."""
    terms, depth = [""], 0
    for token in re.findall(r"`[^`]*`|.", text):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            terms.append("")
        else:
            terms[-1] += token
    return tuple(re.sub(r"^`([^`]*)`$", r"\1", term.strip()) for term in terms)


def get_cov_path(spec: str | None) -> Path | None:
    """Return the matrix file that `--cov` names, if any."""
    return None if spec is None or _split_spec(spec)[0] in ("ar", "ar1") else Path(spec).expanduser()


def parse_cov(spec: str | None) -> Autoregression | Array | None:
    """Parse `ar1`, `ar1:RHO` or `ar:ORDER`, each with any `,time=COLUMN,group=COLUMN`, or read a matrix."""
    if path := get_cov_path(spec):
        return _read_matrix(path)
    if spec is None:
        return None
    name, values = _split_spec(spec)[0], {}
    keys = ("rho", "time", "group") if name == "ar1" else ("order", "time", "group", "phi")
    for item in _split_arguments(spec.partition(":")[2].strip()):  # column names keep their case
        key, value = item.split("=", 1) if "=" in item else (keys[0], item)
        if (key := key.strip().lower()) not in keys or key in values:
            raise BayeslsqError(
                f"--cov {name} takes {format_names(keys)}, each at most once; found {item!r}."
            )
        values[key] = value.strip()
    time, group, rho, order, phi = map(values.get, ("time", "group", "rho", "order", "phi"))
    if name == "ar1":
        return AR1(_parse_number(rho, "The rho of --cov ar1:RHO") if rho else None, time, group)
    if not (order and order.isdecimal()):
        raise BayeslsqError(f"--cov ar needs a whole number of lags, as in ar:2; found {spec!r}.")
    coefficients = [_parse_number(text, "Each entry of phi=A/B") for text in phi.split("/")] if phi else None
    return AR(int(order), time, group, phi=coefficients)


def _read_matrix(path: Path) -> Array:
    if not path.is_file():
        raise BayeslsqError(
            f"--cov takes ar1, ar1:0.5, ar:2 or a matrix file, and there is no file {str(path)!r}."
        )
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False)
        with path.open(encoding="utf-8-sig") as lines:
            # Between semicolons or tabs, a comma is a decimal separator.
            rows = (
                line.replace(",", "." if re.search("[;\t]", line) else " ").replace(";", " ")
                for line in lines
            )
            return np.loadtxt(rows, ndmin=2)
    except ValueError, EOFError:
        raise BayeslsqError(
            f"{path.name!r} is not a matrix. --cov takes a .npy file, or rows of numbers with no header or "
            "labels."
        ) from None


def parse_group_priors(specs: list[str] | None) -> dict[str, GroupPrior]:
    """Parse each `GROUP=ITEM,ITEM`.

    An item is a scale prior, `sd[COLUMN]=` a scale prior, or `eta=` a number.
    """
    group_priors = {}
    for spec in specs or []:
        name, _, arguments = (part.strip() for part in spec.partition("="))
        items = [
            re.fullmatch(r"\s*(?:(eta|sd|sd\[.+\])\s*=)?(.+)", item)
            for item in re.split(r",(?=\s*(?:eta\s*=|sd\s*=|sd\[))", arguments)
        ]
        values = {match[1] or "sd": match[2] for match in items if match}
        columns = {key[3:-1]: text for key, text in values.items() if key.startswith("sd[")}
        if name in group_priors or len(values) < len(items) or (columns and "sd" in values):
            raise BayeslsqError(
                "--group-prior is written once per grouping, as in g=halfnormal:50,eta=2 or "
                f"g=sd[Intercept]=halfnormal:50,sd[x]=halfnormal:5; found {spec!r}."
            )
        sd = {column: _parse_scale(text, "sd") for column, text in columns.items()} or None
        group_priors[name] = GroupPrior(
            _parse_scale(values["sd"], "sd") if "sd" in values else sd,
            _parse_number(values.get("eta", "1"), "eta"),
        )
    return group_priors
