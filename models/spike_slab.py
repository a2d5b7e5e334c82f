"""A spike-and-slab prior and normal noise: the posterior averages over subsets of the columns.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma)
    beta[j] = included[j] * slab[j]
    included[j] ~ Bernoulli(inclusion)
    slab[j] ~ Normal(0, sigma * tau)
    p(intercept, sigma) proportional to 1 / sigma

This is the form of Kuo and Mallick. An excluded slope's slab wanders over its prior, so the indicators mix
slowly unless the slab is narrow. `Model.to_pymc()` integrates the slopes out of each indicator's update.
"""

import pymc as pm


def build_model(X, y, tau, inclusion):
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept = pm.Flat("intercept")
        included = pm.Bernoulli("included", inclusion, shape=X.shape[1])
        beta = pm.Deterministic("beta", included * pm.Normal("slab", 0, sigma * tau, shape=X.shape[1]))
        pm.Normal("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    import numpy as np

    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 4))
    y = X[:, 0] + rng.normal(size=50)
    idata = pm.sample(model=build_model(X, y, tau=1.0, inclusion=0.5), random_seed=1)
    print(az.summary(idata, var_names=["beta", "included"], kind="stats", ci_prob=0.95))
