"""A Laplace prior and normal noise: the posterior mode is the lasso.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma)
    beta[j] ~ Laplace(0, sigma**2 / (n alpha))
    p(intercept, sigma) proportional to 1 / sigma

The coefficients enter the log posterior as -(RSS / (2 n) + alpha sum(|beta|)) n / sigma**2, which is the
objective of scikit-learn's Lasso(alpha). The mode has exact zeros. The posterior mean has none, because the
prior's density has its maximum at zero but no point mass there.
"""

import pymc as pm


def build_model(X, y, alpha):
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept = pm.Flat("intercept")
        beta = pm.Laplace("beta", 0, sigma**2 / (len(y) * alpha), shape=X.shape[1])
        pm.Normal("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import Lasso

    X, y = load_diabetes(return_X_y=True)
    idata = pm.sample(model=build_model(X, y, alpha=0.1), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["beta"], kind="stats", ci_prob=0.95)
    print(table.assign(lasso=Lasso(alpha=0.1, tol=1e-12).fit(X, y).coef_))
