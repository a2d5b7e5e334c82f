"""A horseshoe prior and normal noise, for few signals among many columns.

    y[i] ~ Normal(intercept + X[i] @ beta, sigma)
    beta[j] ~ Normal(0, sigma tau local_scale[j])
    local_scale[j] ~ HalfCauchy(1), tau ~ HalfCauchy(tau_scale)
    p(intercept, sigma) proportional to 1 / sigma

The density of beta[j] is infinite at zero, so there is no useful mode. NUTS often diverges on this textbook
form. `Model.to_pymc()` uses a partly centred one.
"""

import pymc as pm


def build_model(X, y, tau_scale):
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("reference_prior", -pm.math.log(sigma))
        intercept = pm.Flat("intercept")
        tau = pm.HalfCauchy("tau", tau_scale)
        local_scale = pm.HalfCauchy("local_scale", 1, shape=X.shape[1])
        z = pm.Normal("z", shape=X.shape[1])
        beta = pm.Deterministic("beta", sigma * tau * local_scale * z)
        pm.Normal("y", intercept + X @ beta, sigma, observed=y)
    return model


if __name__ == "__main__":
    import arviz as az
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True)
    idata = pm.sample(model=build_model(X, y, tau_scale=0.5), nuts_sampler="nutpie", random_seed=1)
    print(az.summary(idata, var_names=["beta"], ci_prob=0.95))
