"""The noise models that `noise=` accepts by name."""

from bayeslsq.arguments import require_choice
from bayeslsq.errors import BayeslsqError
from bayeslsq.noise.laplace import LaplaceNoise
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.student_t import StudentT

NOISE_MODELS: dict[str, NoiseModel] = {
    model.name: model for model in (NormalNoise(), LaplaceNoise(), StudentT())
}


def resolve_noise(noise: str | NoiseModel) -> NoiseModel:
    """Return the noise model that the argument `noise` names or is."""
    if isinstance(noise, NoiseModel):
        return noise
    if isinstance(noise, str) and noise == "quantile":
        raise BayeslsqError('noise="quantile" does not say which one. Pass noise=Quantile(0.9), for example.')
    require_choice("noise", noise, NOISE_MODELS)
    return NOISE_MODELS[noise]
