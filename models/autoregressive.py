"""Flat priors and stationary AR(2) errors, with the exact likelihood.

    e = y - intercept - X @ beta
    e[t] = phi[0] e[t - 1] + phi[1] e[t - 2] + innovation, with var(e[t]) = sigma**2
    pacf_1, pacf_2 ~ Uniform(-1, 1), and p(intercept, beta, sigma) proportional to 1 / sigma

The partial autocorrelations cover exactly the stationary region. Each error is normal given the earlier ones,
and each lag that it can use multiplies its variance by 1 - pacf**2.
"""

import numpy as np
import pymc as pm


def build_model(X, y):
    with pm.Model() as model:
        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta", shape=X.shape[1])
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        pacf_1, pacf_2 = pm.Uniform("pacf_1", -1, 1), pm.Uniform("pacf_2", -1, 1)
        phi = pm.Deterministic("phi", pm.math.stack([pacf_1 * (1 - pacf_2), pacf_2]))
        mean = intercept + X @ beta
        errors = y - mean
        second_sd = sigma * pm.math.sqrt(1 - pacf_1**2)
        pm.Normal("first", mean[0], sigma, observed=y[0])
        pm.Normal("second", mean[1] + pacf_1 * errors[0], second_sd, observed=y[1])
        predictions = mean[2:] + phi[0] * errors[1:-1] + phi[1] * errors[:-2]
        pm.Normal("y", predictions, second_sd * pm.math.sqrt(1 - pacf_2**2), observed=y[2:])
    return model


if __name__ == "__main__":
    import arviz as az
    import statsmodels.api as sm

    data = sm.datasets.sunspots.load_pandas().data
    X, y = (data[["YEAR"]].to_numpy() - 1850) / 100, np.sqrt(data["SUNACTIVITY"].to_numpy())
    idata = pm.sample(model=build_model(X, y), nuts_sampler="nutpie", random_seed=1)
    print(az.summary(idata, var_names=["intercept", "beta", "phi"], kind="stats", ci_prob=0.95))
