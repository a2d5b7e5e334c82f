"""A flat prior on non-negative slopes and normal noise: the posterior mode is non-negative least squares.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma)
    p(intercept, beta, sigma) proportional to 1 / sigma where every beta[j] >= 0, and 0 elsewhere

The posterior is that of the flat prior, restricted to the non-negative orthant. The mode has exact zeros
where a constraint is active. The posterior mean has none, because every draw is strictly inside the bounds.
"""

import pymc as pm


def build_model(X, y):
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept = pm.Flat("intercept")
        beta = pm.HalfFlat("beta", shape=X.shape[1])
        pm.Normal("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import LinearRegression

    X, y = load_diabetes(return_X_y=True)
    idata = pm.sample(model=build_model(X, y), nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["beta"], kind="stats", ci_prob=0.95)
    print(table.assign(nnls=LinearRegression(positive=True).fit(X, y).coef_))
