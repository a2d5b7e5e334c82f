"""The spike-and-slab posterior from dense covariance matrices, with none of the library's code."""

from itertools import product

import numpy as np
from scipy import linalg, special, stats

import bayeslsq as bl

LOG_SIGMAS, LOG_TAUS = np.linspace(-3, 3.5, 131), np.linspace(-7, 23, 201)


def compute_scale_weights(prior, log_values):
    """Return the log quadrature weights of a scale at evenly spaced `log_values`."""
    values = np.exp(log_values)
    match prior:
        case bl.HalfNormal(scale):
            log_density = stats.halfnorm.logpdf(values, scale=scale)
        case bl.InverseGamma(shape, scale):
            log_density = stats.invgamma.logpdf(values**2, shape, scale=scale) + np.log(2 * values)
        case None:
            log_density = -log_values
    return log_density + log_values + np.log(log_values[1] - log_values[0])


def compute_posterior(X, y, slab, tau, inclusion, sigma=None, terms=None, flat=None):
    """Integrate over a grid of sigma and tau for each subset.

    `slab` is "g", or the power of sigma in the slab's scale. `terms` gives each column's term. `flat` holds
    the columns with flat priors, by default the constant.
    """
    terms = np.arange(X.shape[1]) if terms is None else np.asarray(terms)
    flat = np.ones((len(y), 1)) if flat is None else flat
    complement = linalg.null_space(flat.T) if flat.size else np.eye(len(y))
    X, y, term_count = complement.T @ X, complement.T @ y, terms.max() + 1
    sigmas, sigma_weights = (
        (np.array([sigma]), np.zeros(1))
        if isinstance(sigma, float)
        else (np.exp(LOG_SIGMAS), compute_scale_weights(sigma, LOG_SIGMAS))
    )
    taus, tau_weights = (
        (np.array([tau]), np.zeros(1))
        if isinstance(tau, float)
        else (np.exp(LOG_TAUS), compute_scale_weights(tau, LOG_TAUS))
    )
    sigmas, log_weights = sigmas[:, None], sigma_weights[:, None] + tau_weights
    slab_variances = (taus * sigmas ** (1 if slab == "g" else slab)) ** 2
    subsets, log_masses, moments = np.array(list(product([False, True], repeat=term_count))), [], []
    for subset in subsets:
        columns, size = X[:, subset[terms]], subset.sum()
        prior_covariance = np.linalg.inv(columns.T @ columns) if slab == "g" else np.eye(columns.shape[1])
        eigenvalues, eigenvectors = np.linalg.eigh(columns @ prior_covariance @ columns.T)
        eigenvalues[eigenvalues < 1e-9] = 0
        variances = sigmas[..., None] ** 2 + slab_variances[..., None] * eigenvalues
        projections = y @ eigenvectors
        values = log_weights - (np.log(2 * np.pi * variances) + projections**2 / variances).sum(axis=-1) / 2
        if isinstance(inclusion, bl.Beta):
            log_prior = stats.betabinom.logpmf(size, term_count, inclusion.a, inclusion.b)
        else:
            log_prior = stats.binom.logpmf(size, term_count, inclusion)
        log_masses.append(special.logsumexp(values) + log_prior - np.log(special.comb(term_count, size)))
        weights, beta = special.softmax(values), np.zeros(X.shape[1])
        gains = np.einsum("st,stn->n", weights * slab_variances, 1 / variances) * (eigenvalues > 0)
        beta[subset[terms]] = prior_covariance @ columns.T @ eigenvectors @ (gains * projections)
        moments.append([*beta, (weights * np.log(sigmas)).sum(), (weights * np.log(taus)).sum()])
    probabilities = special.softmax(log_masses)
    means = probabilities @ moments
    return {
        "subsets": subsets,
        "probabilities": probabilities,
        "inclusion": (probabilities @ subsets)[terms],
        "log_evidence": special.logsumexp(log_masses),
        "beta": means[:-2],
        "log_sigma": means[-2],
        "log_tau": means[-1],
    }
