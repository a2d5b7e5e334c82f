"""Argument parsing. Values stay strings here, so that --help imports no numerical library."""

import argparse
from typing import Any, NoReturn

from bayeslsq.version import __version__

_PRIOR_HELP = """\
priors (SPEC):
  flat                      the mode is least squares
  normal, laplace           ridge, the lasso; the data set the penalty
  horseshoe                 for few signals among many columns
  laplace:alpha=2           scikit-learn's penalty; or scale=0.5, or tau=0.1
  laplace:alpha=cv          selected by cross-validation; or alpha=1se
  normal:scale=2,mu=1       Normal(1, 2) on each slope, in the data's own units
  elasticnet:alpha=2,l1_ratio=0.5
  flat:lower=0,upper=1      bounds, also for normal; or halfnormal:2
  laplace:alpha=2,standardize=true
  gprior, gprior:g=50       Zellner's g-prior
  spikeslab                 inclusion probabilities
  spikeslab:slab=gprior,inclusion=0.2
  laplace:tau=halfcauchy:1  learned; or halfnormal:1, or inversegamma:1,2"""
_EXAMPLES = """\
examples:
  bayeslsq demo
  bayeslsq compare houses.csv "price ~ area + town" --report houses.html
  bayeslsq sample houses.csv "price ~ ." --prior laplace --out model.nc
  bayeslsq predict model.nc new_houses.csv"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **kwargs)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized") and "--" not in message:
            message += " (put the formula, and any glob, in quotes)"
        raise ValueError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def build_parser() -> argparse.ArgumentParser:
    """Build the parser, which raises ValueError on a usage error."""
    description = "Bayesian linear regression, beside OLS, ridge and the lasso."
    parser = _Parser(prog="bayeslsq", description=description, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"bayeslsq {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND", prog="bayeslsq")

    def add_command(
        name: str, summary: str, usage: str, epilog: str | None = _PRIOR_HELP
    ) -> argparse.ArgumentParser:
        sentence = f"{summary[0].upper()}{summary[1:]}."
        return commands.add_parser(
            name, help=summary, description=sentence, usage=f"%(prog)s {usage}", epilog=epilog
        )

    demo = add_command("demo", "show the three priors on real data, and save a plot", "[--report FILE]", None)
    compare = add_command(
        "compare", "fit several priors beside their classical estimates", "FILE FORMULA [options]"
    )
    sample = add_command(
        "sample", "save one fitted model, for ArviZ and for predict", "FILE FORMULA --out FILE.nc [options]"
    )

    add = compare.add_argument
    add("--prior", metavar="SPEC", action="append", help="repeat for each (default: flat, normal, laplace)")
    add("--verify", action="store_true", help="check each mode through PyMC; exit with 1 on failure")
    add("--format", choices=("table", "csv", "json"), default="table", help="of the output (default: table)")
    for subparser in (demo, compare):
        subparser.add_argument("--report", metavar="FILE", help="also write a self-contained HTML report")
    sample.add_argument("--prior", metavar="SPEC", action="append", help="on the slopes (default: flat)")
    sample.add_argument("--out", metavar="FILE.nc", required=True, help="the netCDF file to write")
    for subparser in (compare, sample):
        _add_fitting_options(subparser)
    _add_prediction_options(
        add_command("predict", "predict new rows from a saved model", "MODEL.nc FILE [options]", None)
    )
    return parser


def _add_prediction_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.nc", help="from bayeslsq sample --out, or save_model")
    add("file", metavar="FILE", help="the new rows, which need no response")
    add(
        "--kind",
        choices=("response", "marginal", "mean"),
        default="response",
        help="a new observation (default); one that ignores past residuals; or the regression line",
    )
    add("--ci-prob", metavar="P", type=float, default=0.95, help="of the interval (default: 0.95)")
    add("--weights", metavar="COLUMN", help="the precisions of the new rows")
    add("--allow-new-levels", action="store_true", help="draw the group effects of levels that are new")
    add("--no-groups", action="store_true", help="leave out the group effects")
    add("--keep", metavar="COLUMN", action="append", help="copy a column to the output; repeat for others")
    add("--format", choices=("csv", "json"), default="csv", help="of the output (default: csv)")
    add("--out", metavar="FILE", help="write here, not to standard output")
    _add_reading_options(parser, "reading the file (default: as in the fit)", has_sheet=False)


def _add_fitting_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="text, Parquet, Feather, JSON Lines, xlsx, Stata, SPSS or SAS; or a glob, in quotes",
    )
    parser.add_argument("formula", metavar="FORMULA", help='such as "y ~ x + log(z)", or "y ~ ." for all')

    add = parser.add_argument_group("the model").add_argument
    add(
        "--term-prior",
        metavar="TERM=SPEC",
        action="append",
        help="as in dose=flat, or a,b=laplace for one shared scale",
    )
    add(
        "--group-prior",
        metavar="GROUP=SPEC",
        action="append",
        help="as in g=halfnormal:50,eta=2, or g=sd[x]=halfcauchy:1",
    )
    add("--folds", metavar="FOLDS", help="for alpha=cv or 1se: a count (default: 5) or a column of labels")
    add(
        "--noise",
        metavar="NOISE",
        default="normal",
        help="normal (default), laplace, student_t, student_t:NU or quantile:Q",
    )
    add("--sigma-formula", metavar="TERMS", help='terms of the log noise scale, such as "x + g"')
    add(
        "--sigma", metavar="SIGMA", help="a known value, flat, halfnormal:S, halfcauchy:S or inversegamma:A,B"
    )
    add("--weights", metavar="COLUMN", help="precisions: a row's variance is sigma^2 / weight")
    add("--frequencies", metavar="COLUMN", help="how many times each row occurred")
    add(
        "--cov",
        metavar="COV",
        help="correlated errors: ar1, ar1:RHO, ar:ORDER, or a matrix file; as in ar:2,time=year,group=firm",
    )
    add("--cov-type", metavar="TYPE", help="a sandwich covariance: HC0, HC1, HC2, HC3 or HAC")
    add("--max-lag", metavar="N", type=int, help="for HAC: how many rows apart errors are correlated")
    add("--cluster", metavar="COLUMN", action="append", help="for clustered errors; repeat for two-way")
    add(
        "--missing",
        choices=("raise", "drop"),
        default="raise",
        help="refuse (default) or drop incomplete rows",
    )

    add = parser.add_argument_group("sampling").add_argument
    add("--seed", metavar="N", type=int, help="for the same draws every time")
    add("--draws", metavar="N", type=int, default=1000, help="per chain (default: 1000)")
    add("--chains", metavar="N", type=int, default=4, help="(default: 4)")
    add("--cores", metavar="N", type=int, help="(default: all)")
    add("--method", choices=("auto", "exact", "gibbs", "nuts"), default="auto", help="(default: auto)")
    _add_reading_options(parser, "reading the file", has_sheet=True)


def _add_reading_options(parser: argparse.ArgumentParser, title: str, has_sheet: bool) -> None:
    add = parser.add_argument_group(title).add_argument
    add("--sep", metavar="CHARACTER", help='the separator, or "tab" (default: detected)')
    add("--decimal", metavar="MARK", help='the decimal mark, "." or ","')
    add("--thousands", metavar="MARK", help="the mark between thousands")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: UTF-8)")
    if has_sheet:
        add("--sheet", metavar="SHEET", help="a workbook's sheet, by name or counted from 0")
    add(
        "--na-values",
        metavar="TEXT",
        action="append",
        help='a cell that means missing; repeat for each, or "" for none (default: NA, NaN, null, ?, ...)',
    )
