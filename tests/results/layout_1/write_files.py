"""The models of the posterior files in this directory, and the script that wrote them at commit df76b62.

Do not run it with a later version: the files and `expected.json` record what that commit saved and computed.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayeslsq as bl

DIRECTORY = Path(__file__).parent
FORMULA = "y ~ x * group + z"
CASES = {
    "flat": {},
    "bare_normal": {"prior": bl.Normal()},
    "bare_laplace": {"prior": bl.Laplace()},
    "fixed_normal": {"prior": bl.Normal(alpha=2.0)},
    "fixed_laplace": {"prior": bl.Laplace(scale=1.5), "sigma": 1.2},
    "term_priors": {
        "prior": bl.Laplace(),
        "term_priors": {"z": bl.Normal(mu=0.1, scale=0.05), "x": bl.Flat()},
    },
    "ar1_flat": {"cov": bl.AR1()},
    "ar1_bare_normal": {"prior": bl.Normal(), "cov": bl.AR1()},
    "laplace_noise": {"prior": bl.Laplace(), "noise": "laplace", "weights": "w"},
    "nuts": {"prior": bl.Normal(tau=bl.HalfCauchy(1)), "sigma": bl.HalfNormal(3)},
    "spline_closed_form": {"prior": bl.Normal(alpha=2.0), "weights": "w"},
    "spline_interaction": {"prior": bl.Normal()},
    "spline_column_prior": {"prior": bl.Normal(), "term_priors": {"cc(x, df=3)[1]": bl.Normal(scale=2)}},
    "codings": {"prior": bl.Normal(scale=3)},
}
FORMULAS = {  # the other cases use FORMULA
    "spline_closed_form": "y ~ cr(x, df=4) + bs(z, df=4, include_intercept=True)",
    "spline_interaction": "y ~ cr(x, df=3) * group - 1",
    "spline_column_prior": "y ~ cc(x, df=3) + z",
    "codings": "log(y) ~ poly(x, 2) * C(group, contr.sum) + scale(z):I(x > 5) + bs(z, df=4) + C(w)",
}


def load_data():
    return pd.read_csv(DIRECTORY / "data.csv")


def build_model(name):
    return bl.Model(FORMULAS.get(name, FORMULA), load_data(), **CASES[name])


def compute_results(name, idata, marginal_kind="marginal"):
    """Return the predictions for three rows, the mode and the pointwise LOO scores, as nested lists.

    `marginal_kind` is the `kind` that predicts with independent noise, which at df76b62 was "response".
    """
    model, new_rows = build_model(name), load_data().head(3).assign(x=[0.0, 4.0, 9.0])
    kinds = {"mean": "mean", "response": marginal_kind if "cov" in CASES[name] else "response"}
    results = {
        key: model.predict(idata, new_rows, kind, weights="w").values.tolist() for key, kind in kinds.items()
    }
    results["mode"] = model.mode(idata).coef.tolist()
    with warnings.catch_warnings(action="ignore", category=bl.BayeslsqWarning):  # Pareto k, with few draws
        return results | {"elpd_i": model.loo(idata).elpd_i.values.tolist()}


def write_data():
    rng, group = np.random.default_rng(0), np.arange(36) % 3
    x, z, w = rng.normal(5, 2, 36), rng.normal(100, 10, 36), rng.choice([0.5, 1, 2], 36)
    y = 1 + 0.5 * x + (group == 1) * (2 - 0.4 * x) + 0.1 * z + rng.normal(size=36)
    data = pd.DataFrame({"y": y, "x": x, "z": z, "w": w, "group": np.array(["a", "b", "c"])[group]})
    data.round(2).to_csv(DIRECTORY / "data.csv", index=False)


def main():
    write_data()
    lines = []
    for name in CASES:
        with warnings.catch_warnings(action="ignore", category=bl.ConvergenceWarning):
            idata = build_model(name).sample(
                draws=40, chains=2, method="nuts" if name == "nuts" else "auto", random_seed=1
            )
        idata.to_netcdf(DIRECTORY / f"{name}.nc")
        variables = {group: list(node.data_vars) for group, node in idata.children.items()}
        results = compute_results(name, idata, marginal_kind="response")
        lines.append(f'"{name}": {json.dumps({"variables": variables, **results})}')
    (DIRECTORY / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
