"""A normal prior and normal noise: the posterior mode is ridge regression.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma)
    beta[j] ~ Normal(0, sigma / sqrt(alpha))
    p(intercept, sigma) proportional to 1 / sigma

The coefficients enter the log posterior as -(RSS + alpha sum(beta**2)) / (2 sigma**2), which is the
objective of scikit-learn's Ridge(alpha). The posterior is symmetric, so its mean is ridge too.
"""

import numpy as np
import pymc as pm


def build_model(X, y, alpha):
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept = pm.Flat("intercept")
        beta = pm.Normal("beta", 0, sigma / np.sqrt(alpha), shape=X.shape[1])
        pm.Normal("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import Ridge

    X, y = load_diabetes(return_X_y=True)
    idata = pm.sample(model=build_model(X, y, alpha=0.5), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["beta"], kind="stats", ci_prob=0.95)
    print(table.assign(ridge=Ridge(alpha=0.5).fit(X, y).coef_))
