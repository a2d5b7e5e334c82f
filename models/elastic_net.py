"""An elastic-net prior and normal noise: the posterior mode is the elastic net.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma)
    p(beta[j] | sigma) = exp(-(l1 |beta[j]| + l2 beta[j]**2 / 2) / sigma**2) / Z(sigma)
    p(intercept, sigma) proportional to 1 / sigma

With l1 = n alpha l1_ratio and l2 = n alpha (1 - l1_ratio), the coefficients enter the log posterior as the
objective of scikit-learn's ElasticNet(alpha, l1_ratio), times -n / sigma**2. Completing the square shows that
|beta[j]| is Normal(-l1 / l2, sigma / sqrt(l2)) truncated at 0. That gives Z, which depends on sigma, so
leaving it out would change the posterior of sigma.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build_model(X, y, alpha, l1_ratio):
    l1, l2 = len(y) * alpha * l1_ratio, len(y) * alpha * (1 - l1_ratio)

    def compute_log_prior(beta, sigma):
        normalizer = sigma * np.sqrt(2 * np.pi / l2) * pt.erfcx(l1 / (sigma * np.sqrt(2 * l2)))
        return -(l1 * abs(beta) + l2 * beta**2 / 2) / sigma**2 - pt.log(normalizer)

    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept = pm.Flat("intercept")
        beta = pm.CustomDist("beta", sigma, logp=compute_log_prior, shape=X.shape[1])
        pm.Normal("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    from sklearn.datasets import load_diabetes
    from sklearn.linear_model import ElasticNet

    X, y = load_diabetes(return_X_y=True)
    model = build_model(X, y, alpha=0.01, l1_ratio=0.9)
    idata = pm.sample(model=model, nuts_sampler="nutpie", random_seed=1)
    table = az.summary(idata, var_names=["beta"], kind="stats", ci_prob=0.95)
    print(table.assign(elastic_net=ElasticNet(alpha=0.01, l1_ratio=0.9, tol=1e-12).fit(X, y).coef_))
