from .analysis.assumptions.checks import AssumptionChecks, check_assumptions
from .analysis.comparison.compare import compare
from .analysis.comparison.compare_models import compare_models
from .analysis.comparison.result import Comparison
from .analysis.geometry import plot_geometry
from .analysis.path import prior_path
from .analysis.path_result import PriorPath
from .analysis.regression_table import format_table
from .analysis.study.result import SamplingStudy
from .analysis.study.simulation import sampling_study
from .classical import lad, lasso, mle, ols, ridge
from .errors import (
    BayeslsqError,
    BayeslsqWarning,
    ConvergenceWarning,
    ImproperPosteriorError,
    LimitError,
)
from .examples import load_example
from .model import Model, compute_log_bayes_factor
from .noise.ar1 import AR1
from .noise.autoregression import AR
from .noise.quantile import Quantile
from .noise.student_t import StudentT
from .priors import (
    Beta,
    ElasticNet,
    Flat,
    GPrior,
    GroupPrior,
    HalfCauchy,
    HalfNormal,
    Horseshoe,
    InverseGamma,
    Laplace,
    Normal,
    SpikeSlab,
)
from .results.estimate import Estimate
from .storage.model_file import load_model, save_model
from .version import __version__

__all__ = [
    "AR",
    "AR1",
    "AssumptionChecks",
    "BayeslsqError",
    "BayeslsqWarning",
    "Beta",
    "Comparison",
    "ConvergenceWarning",
    "ElasticNet",
    "Estimate",
    "Flat",
    "GPrior",
    "GroupPrior",
    "HalfCauchy",
    "HalfNormal",
    "Horseshoe",
    "ImproperPosteriorError",
    "InverseGamma",
    "Laplace",
    "LimitError",
    "Model",
    "Normal",
    "PriorPath",
    "Quantile",
    "SamplingStudy",
    "SpikeSlab",
    "StudentT",
    "__version__",
    "check_assumptions",
    "compare",
    "compare_models",
    "compute_log_bayes_factor",
    "format_table",
    "lad",
    "lasso",
    "load_example",
    "load_model",
    "mle",
    "ols",
    "plot_geometry",
    "prior_path",
    "ridge",
    "sampling_study",
    "save_model",
]
