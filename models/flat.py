"""Flat priors and normal noise: the posterior mode is ordinary least squares.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma)
    p(intercept, beta, sigma) proportional to 1 / sigma

The log posterior is -(n + 1) log(sigma) - RSS / (2 sigma**2). For any sigma, it is maximal where the
residual sum of squares is minimal. Each coefficient's marginal is Student's t with n - k degrees of freedom,
centered on OLS and scaled by its standard error, so credible and confidence intervals coincide.
"""

import numpy as np
import pymc as pm


def build_model(X, y):
    with pm.Model() as model:
        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta", shape=X.shape[1])
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        pm.Normal("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True)
    idata = pm.sample(model=build_model(X, y), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["intercept", "beta"], kind="stats", ci_prob=0.95)
    print(table.assign(ols=np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y)[0]))
