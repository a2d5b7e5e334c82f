"""Flat priors and Student-t noise with learned degrees of freedom: the posterior mode is t regression.

    y[i] ~ StudentT(nu, intercept + X[i] @ beta, sigma)
    nu ~ Gamma(2, rate 0.1), at least 0.5
    p(intercept, beta, sigma) proportional to 1 / sigma

At the mode, row i has the least-squares weight (nu + 1) / (nu + (residual[i] / sigma)**2), so a gross outlier
has almost none. Without the lower limit on nu, rounded data would make the posterior improper.
"""

import pymc as pm


def build_model(X, y):
    with pm.Model() as model:
        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta", shape=X.shape[1])
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        nu = pm.Truncated("nu", pm.Gamma.dist(2, 0.1), lower=0.5)
        pm.StudentT("y", nu, mu=intercept + X @ beta, sigma=sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    import statsmodels.api as sm

    data = sm.datasets.stackloss.load_pandas()
    X, y = (data.exog - data.exog.mean()).to_numpy(), data.endog.to_numpy()
    idata = pm.sample(model=build_model(X, y), nuts_sampler="nutpie", random_seed=1)
    print(az.summary(idata, var_names=["beta", "nu"], kind="stats", ci_prob=0.95))
