"""A robust posterior: the data are the least-squares estimate and its cluster-robust covariance.

    estimate ~ MvStudentT(G - 1, (intercept, beta), V)        for G clusters
    beta ~ Normal(0, scale), p(intercept) proportional to 1

V is the sandwich inv(X'X) (sum over clusters of X_g' e_g e_g' X_g) inv(X'X), times G / (G - 1) and
(n - 1) / (n - k). The t distribution is written as a normal one with covariance (sigma / s)**2 V, where s is
the residual standard deviation and sigma**2 ~ InverseGamma((G - 1) / 2, (G - 1) s**2 / 2).
"""

import numpy as np
import pymc as pm


def build_model(X, y, clusters, scale):
    design = np.column_stack([np.ones(len(X)), X])
    (n, k), bread = design.shape, np.linalg.inv(design.T @ design)
    estimate = bread @ design.T @ y
    residuals = y - design @ estimate
    scores = np.array([residuals[clusters == g] @ design[clusters == g] for g in np.unique(clusters)])
    dof, variance = len(scores) - 1, residuals @ residuals / (n - k)
    V = bread @ scores.T @ scores @ bread * (dof + 1) / dof * (n - 1) / (n - k)
    with pm.Model() as model:
        intercept = pm.Flat("intercept")
        beta = pm.Normal("beta", 0, scale, shape=k - 1)
        sigma = pm.HalfFlat("sigma")
        squared_prior = pm.InverseGamma.dist(dof / 2, dof * variance / 2)
        pm.Potential("sigma_prior", pm.logp(squared_prior, sigma**2) + pm.math.log(2 * sigma))
        mean = pm.math.concatenate([intercept[None], beta])
        pm.MvNormal("estimate", mean, chol=sigma * np.linalg.cholesky(V / variance), observed=estimate)
    return model


if __name__ == "__main__":
    import arviz as az
    import statsmodels.api as sm

    data = sm.datasets.grunfeld.load_pandas().data
    X, y, firm = data[["value", "capital"]].to_numpy(), data["invest"].to_numpy(), data["firm"].to_numpy()
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    idata = pm.sample(model=build_model(X, y, firm, scale=500), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["intercept", "beta"], kind="stats", ci_prob=0.95)
    fit = sm.OLS(y, sm.add_constant(X)).fit(
        cov_type="cluster", cov_kwds={"groups": data["firm"].factorize()[0]}
    )
    print(table.assign(ols=fit.params, clustered_se=fit.bse))
