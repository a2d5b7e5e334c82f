"""Write pyfixest.json: uv run --group bench python -m tests.econometrics.write_pyfixest"""

import json
from pathlib import Path

import pyfixest

from tests.econometrics.panels import load_wagepan

COVARIANCES = {
    "iid": {},
    "hetero": {"cov_type": "HC1"},
    "nr": {"cluster": "nr"},
    "cohort": {"cluster": "cohort"},
    "cell": {"cluster": "cell"},
}
cases = []
for effects in ("nr", "nr + year", "nr + year + occupation", "nr + occupation^year"):
    for is_unbalanced, weights in ((False, None), (True, "hours")):
        formula = f"lwage ~ expersq + married + union | {effects}"
        fit = pyfixest.feols(formula, load_wagepan(is_unbalanced), weights=weights, fixef_tol=1e-11)
        for name, options in COVARIANCES.items():
            fit.vcov({"CRV1": name} if "cluster" in options else name)
            case = {
                "formula": formula,
                "is_unbalanced": is_unbalanced,
                "options": options | {"weights": weights},
            }
            cases.append(
                case | {"coef": fit.coef().tolist(), "se": fit.se().tolist(), "p": fit.pvalue().tolist()}
            )
Path(__file__).with_name("pyfixest.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
