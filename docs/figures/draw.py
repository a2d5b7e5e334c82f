"""Draw the manual's teaching figures: `python docs/figures/draw.py [OUTPUT_DIRECTORY]`."""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from scipy import integrate, stats

import bayeslsq as bl

BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
DIABETES = bl.load_example("diabetes")


def standardize_predictors(frame):
    predictors = frame.drop(columns="progression")
    return frame.assign(**((predictors - predictors.mean()) / predictors.std(ddof=0)))


def compute_horseshoe_density(slopes):
    return integrate.quad_vec(
        lambda scale: stats.norm.pdf(slopes, scale=scale) * stats.halfcauchy.pdf(scale), 0, np.inf
    )[0]


def plot_priors_and_penalties():
    slopes = np.linspace(-3, 3, 600)
    densities = {
        "flat: OLS": (np.full_like(slopes, 0.12), BLUE),
        "normal: ridge": (stats.norm.pdf(slopes), ORANGE),
        "Laplace: the lasso": (stats.laplace.pdf(slopes), GREEN),
        "horseshoe: no mode": (compute_horseshoe_density(slopes), PINK),
    }
    figure, (prior_axes, penalty_axes) = pyplot.subplots(1, 2, figsize=(9, 3.3), layout="constrained")
    for name, (density, color) in densities.items():
        prior_axes.plot(slopes, density, color=color, label=name)
        penalty_axes.plot(slopes, -np.log(density), color=color)
    prior_axes.set(title="Prior density", xlabel="slope", ylim=(0, 0.8))
    penalty_axes.set(title="Penalty: minus its log", xlabel="slope")
    prior_axes.legend(frameon=False, fontsize=9)
    return figure


def plot_prior_times_likelihood():
    """The curves come from SciPy's densities, and the histograms and modes from bayeslsq."""
    rows = standardize_predictors(DIABETES).head(60)
    formula, sigma, scale = "progression ~ glu", 75.0, 6.0
    slopes, ols = np.linspace(-35, 55, 900), bl.ols(formula, rows)
    likelihood = stats.norm.pdf(slopes, ols.coef["glu"], ols.se["glu"] * sigma / ols.sigma)
    cases = {
        "Normal prior: ridge": (bl.Normal(scale=scale), stats.norm.pdf(slopes, scale=scale)),
        "Laplace prior: the lasso": (bl.Laplace(scale=scale), stats.laplace.pdf(slopes, scale=scale)),
    }
    figure, panels = pyplot.subplots(1, 2, figsize=(9.5, 3.5), sharey=True, layout="constrained")
    for axes, (title, (prior, prior_density)) in zip(panels, cases.items(), strict=True):
        model = bl.Model(formula, rows, prior=prior, sigma=sigma)
        draws = model.sample(25_000, random_seed=1).posterior["beta"].values.ravel()
        posterior = prior_density * likelihood / np.trapezoid(prior_density * likelihood, slopes)
        axes.plot(slopes, prior_density, color=ORANGE, label="prior")
        axes.plot(slopes, likelihood, color=BLUE, label="likelihood, which peaks at OLS")
        axes.plot(slopes, posterior, color="black", label="their product: the posterior")
        axes.hist(draws, bins=90, range=(-35, 55), density=True, color="0.85", label="sample()")
        axes.axvline(model.mode().coef["glu"], color="black", linestyle=":", label="mode()")
        axes.set(title=title, xlabel="slope", yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def plot_geometry(prior):
    model = bl.Model("progression ~ bmi + ldl", standardize_predictors(DIABETES).head(100), prior=prior)
    return bl.plot_geometry(model)


def plot_bias_against_variance():
    rows = standardize_predictors(DIABETES)
    truth, X = bl.ridge("progression ~ .", rows, alpha=20), rows.drop(columns="progression").head(100)
    alphas = np.geomspace(1, 3000, 30)
    estimators = {"OLS": "ols"} | {f"{alpha:g}": bl.Normal(alpha=alpha) for alpha in alphas}
    study = bl.sampling_study(X, truth.coef, estimators=estimators, sigma=54, repeats=4000, random_seed=1)
    ols_error, ridge = study.summary["mse"].iloc[0], study.summary.iloc[1:]
    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    axes.plot(alphas, ridge["mse"] - ridge["variance"], color=ORANGE, label="squared bias")
    axes.plot(alphas, ridge["variance"], color=BLUE, label="variance")
    axes.plot(alphas, ridge["mse"], color="black", label="their sum: mean squared error")
    axes.set(
        xscale="log", ylim=(0, None), xlabel=f"ridge penalty alpha (at 0, OLS has error {ols_error:,.0f})"
    )
    axes.set(ylabel="summed over the ten slopes", title="Ridge on 100 rows of the diabetes design")
    axes.legend(frameon=False, loc="upper center")
    return figure


def plot_coefficient_path():
    model = bl.Model("progression ~ .", DIABETES, prior=bl.Laplace())
    return bl.prior_path(model, alphas=60, draws=2500, random_seed=1).plot_slopes()


def plot_marginal_posteriors():
    priors = {
        "flat": bl.Flat(),
        "normal": bl.Normal(alpha=300, standardize=True),
        "laplace": bl.Laplace(alpha=4, standardize=True),
    }
    comparison = bl.compare("progression ~ .", DIABETES, priors=priors, draws=25_000, random_seed=1)
    return comparison.plot(["ltg", "tch", "glu"])


def plot_group_effects():
    rng = np.random.default_rng(1)
    subject, day = np.divmod(np.arange(160), 8)
    start, trend = rng.normal([250, 10], [25, 6], size=(20, 2))[subject].T
    study = {"subject": subject, "day": day, "time": rng.normal(start + trend * day, 20)}
    return bl.ols("time ~ day + (day | subject)", study).plot_group_effects()


def save_figures(output_directory):
    figures = {
        "priors": plot_priors_and_penalties(),
        "posterior": plot_prior_times_likelihood(),
        "ridge-geometry": plot_geometry(bl.Normal(alpha=60)),
        "lasso-geometry": plot_geometry(bl.Laplace(alpha=10)),
        "bias-variance": plot_bias_against_variance(),
        "path": plot_coefficient_path(),
        "group-effects": plot_group_effects(),
        "comparison": plot_marginal_posteriors(),
    }
    for name, figure in figures.items():
        figure.savefig(output_directory / f"{name}.png", dpi=90)


if __name__ == "__main__":
    save_figures(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
