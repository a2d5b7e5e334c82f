"""Zellner's g-prior and normal noise: the posterior mode is g / (1 + g) times least squares.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma)
    beta ~ MvNormal(0, g sigma**2 inv(Z'Z)), where Z is X with centered columns
    p(intercept, sigma) proportional to 1 / sigma

The prior's precision is the likelihood's divided by g, so every direction shrinks by the same factor.
"""

import numpy as np
import pymc as pm


def build_model(X, y, g):
    centered = X - X.mean(axis=0)
    root = np.linalg.cholesky(g * np.linalg.inv(centered.T @ centered))
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept = pm.Flat("intercept")
        beta = pm.MvNormal("beta", np.zeros(X.shape[1]), chol=sigma * root)
        pm.Normal("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import LinearRegression

    X, y = load_diabetes(return_X_y=True)
    idata = pm.sample(model=build_model(X, y, g=9), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["beta"], kind="stats", ci_prob=0.95)
    print(table.assign(shrunken_ols=0.9 * LinearRegression().fit(X, y).coef_))
