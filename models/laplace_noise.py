"""Flat priors and Laplace noise: the posterior mode is least absolute deviations.

    y[i] ~ Laplace(intercept + X[i] @ beta, sigma)
    p(intercept, beta, sigma) proportional to 1 / sigma

The log posterior is -(n + 1) log(sigma) - sum(|residuals|) / sigma. The loss is linear in each residual,
so the fit estimates the conditional median of y, and an outlier in y has bounded influence.
"""

import pymc as pm


def build_model(X, y):
    with pm.Model() as model:
        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta", shape=X.shape[1])
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        pm.Laplace("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    import statsmodels.api as sm
    from sklearn.linear_model import QuantileRegressor

    data = sm.datasets.stackloss.load_pandas()
    X, y = (data.exog - data.exog.mean()).to_numpy(), data.endog.to_numpy()
    idata = pm.sample(model=build_model(X, y), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["beta"], kind="stats", ci_prob=0.95)
    print(table.assign(lad=QuantileRegressor(quantile=0.5, alpha=0).fit(X, y).coef_))
