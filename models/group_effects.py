"""An intercept and a slope that vary by group, as in `y ~ x + (x | g)`.

    y[i] ~ Normal(intercept + beta x[i] + a[g[i]] + b[g[i]] x[i], sigma)
    (a[l], b[l]) ~ MvNormal with standard deviations sd and correlation rho
    sd ~ HalfNormal(sd_scale), (1 + rho) / 2 ~ Beta(eta, eta), which is LKJ(eta)
    p(intercept, beta, sigma) proportional to 1 / sigma

Given the variances, the mode is the best linear unbiased predictor. The effects are non-centred.
"""

import pymc as pm


def build_model(x, y, g, sd_scale, eta=1):
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept, beta = pm.Flat("intercept"), pm.Flat("beta", shape=1)
        sd = pm.HalfNormal("sd", sd_scale, shape=2)
        rho = pm.Deterministic("rho", 2 * pm.Beta("fraction", eta, eta) - 1)
        z = pm.Normal("z", shape=(2, g.max() + 1))
        a, b = sd[0] * z[0], sd[1] * (rho * z[0] + pm.math.sqrt(1 - rho**2) * z[1])
        pm.Normal("y", intercept + a[g] + (beta + b[g]) * x, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    import numpy as np

    rng = np.random.default_rng(1)
    g, x = np.repeat(np.arange(20), 5), rng.normal(size=100)
    y = rng.normal(1, 0.7, 20)[g] + rng.normal(2, 0.4, 20)[g] * x + rng.normal(size=100)
    idata = pm.sample(model=build_model(x, y, g, sd_scale=2), nuts_sampler="nutpie", random_seed=1)
    print(az.summary(idata, var_names=["beta", "sd", "rho"], ci_prob=0.95))
