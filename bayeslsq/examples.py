"""Example data: the diabetes data, and three data sets that statsmodels installs."""

from pathlib import Path

import pandas as pd

from bayeslsq.arguments import require_choice

_FROM_STATSMODELS = {
    "longley": {
        "TOTEMP": "employed",
        "GNPDEFL": "gnp_deflator",
        "GNP": "gnp",
        "UNEMP": "unemployed",
        "ARMED": "armed_forces",
        "POP": "population",
        "YEAR": "year",
    },
    "stackloss": {
        "STACKLOSS": "stack_loss",
        "AIRFLOW": "air_flow",
        "WATERTEMP": "water_temp",
        "ACIDCONC": "acid_conc",
    },
    "engel": {"foodexp": "foodexp", "income": "income"},
}


def load_example(name: str) -> pd.DataFrame:
    """Load a small public data set in its original units, with the usual response first.

    Parameters
    ----------
    name
        One of:

        - "diabetes": `progression` of the disease in 442 patients (Efron et al. 2004).
        - "longley": people `employed` in the USA, 1947 to 1962 (Longley 1967).
        - "stackloss": `stack_loss` of ammonia on 21 days at a plant (Brownlee 1965).
        - "engel": `foodexp` and `income` of 235 Belgian households (Engel 1857; Koenker and Bassett 1982).
    """
    require_choice("name", name, ("diabetes", *_FROM_STATSMODELS))
    if name == "diabetes":
        # The package holds a copy, because importing scikit-learn would take longer than a whole comparison.
        return pd.read_csv(Path(__file__).parent / "data" / "diabetes.csv", dtype=float)
    import statsmodels.datasets

    columns = _FROM_STATSMODELS[name]
    return getattr(statsmodels.datasets, name).load_pandas().data[list(columns)].rename(columns=columns)
