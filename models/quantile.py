"""Flat priors and asymmetric Laplace noise: the posterior mode is quantile regression.

    p(y[i]) = 2 q (1 - q) / sigma * exp(-2 check(y[i] - intercept - X[i] @ beta) / sigma)
    check(r) = r (q - (r < 0))
    p(intercept, beta, sigma) proportional to 1 / sigma

This is `Quantile(q, corrected=False)`. Its intervals hold only if the errors are asymmetric Laplace, and are
otherwise usually too narrow. `Quantile(q)` fixes sigma and corrects the curvature: see docs/noise.md.
"""

import pymc as pm


def build_model(X, y, q):
    with pm.Model() as model:
        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta", shape=X.shape[1])
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        residuals = y - intercept - X @ beta
        check_loss = pm.math.sum(residuals * (q - (residuals < 0)))
        pm.Potential("y", -len(y) * pm.math.log(sigma) - 2 * check_loss / sigma)
    return model


if __name__ == "__main__":
    import arviz as az
    import statsmodels.api as sm
    from sklearn.linear_model import QuantileRegressor

    data = sm.datasets.stackloss.load_pandas()
    X, y = (data.exog - data.exog.mean()).to_numpy(), data.endog.to_numpy()
    idata = pm.sample(model=build_model(X, y, 0.75), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["beta"], kind="stats", ci_prob=0.95)
    print(table.assign(quantile_regression=QuantileRegressor(quantile=0.75, alpha=0).fit(X, y).coef_))
