"""Flat priors and correlated normal noise: the posterior mode is generalized least squares.

    y ~ MvNormal(intercept + X @ beta, sigma**2 cov)
    p(intercept, beta, sigma) proportional to 1 / sigma

With cov = L L', the coefficients enter the log posterior as -|L^-1 residuals|**2 / (2 sigma**2):
ordinary least squares on whitened rows. Given sigma, their covariance is sigma**2 (X' cov^-1 X)^-1.
"""

import numpy as np
import pymc as pm


def build_model(X, y, cov):
    with pm.Model() as model:
        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta", shape=X.shape[1])
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        pm.MvNormal("y", intercept + X @ beta, chol=sigma * np.linalg.cholesky(cov), observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    import statsmodels.api as sm
    from scipy.linalg import toeplitz

    data = sm.datasets.longley.load_pandas().data / 1000
    X, y = data[["GNP", "POP"]].to_numpy(), data["TOTEMP"].to_numpy()
    X, cov = X - X.mean(axis=0), toeplitz(0.31 ** np.arange(len(y)))
    idata = pm.sample(model=build_model(X, y, cov), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["intercept", "beta"], kind="stats", ci_prob=0.95)
    print(table.assign(gls=sm.GLS(y, sm.add_constant(X), sigma=cov).fit().params))
