"""Flat priors, and normal noise whose log scale is linear in Z: given the scales, the mode is WLS.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma exp(Z[i] @ sigma_beta))
    sigma_beta ~ Normal(0, 2**2 inverse(sum(leverage[i] C[i] C[i]')))
    p(intercept, beta, sigma) proportional to 1 / sigma

C is Z with centered columns, and the leverages are those of [1 Z]. So the prior depends on no unit or coding,
and lets a row's log scale differ from the mean by about 2.
"""

import numpy as np
import pymc as pm


def build_model(X, y, Z):
    centered = Z - Z.mean(axis=0)
    leverages = 1 / len(Z) + np.diag(centered @ np.linalg.pinv(centered))
    with pm.Model() as model:
        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta", shape=X.shape[1])
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        covariance = 2**2 * np.linalg.inv(centered.T * leverages @ centered)
        sigma_beta = pm.MvNormal("sigma_beta", np.zeros(Z.shape[1]), covariance)
        pm.Normal("y", intercept + X @ beta, sigma * pm.math.exp(Z @ sigma_beta), observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    import statsmodels.api as sm

    data = sm.datasets.engel.load_pandas().data
    X, y = data[["income"]].to_numpy(), data["foodexp"].to_numpy()
    Z = np.log(X) - np.log(X).mean()
    idata = pm.sample(model=build_model(X, y, Z), nuts_sampler="nutpie", random_seed=1)
    print(az.summary(idata, var_names=["beta", "sigma_beta"], kind="stats", ci_prob=0.95))
