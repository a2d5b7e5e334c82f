"""The base of the samplers whose sweeps call `kernels.gram_update`."""

from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.gibbs.sampler_protocol import Chain, Sampler, build_mixtures
from bayeslsq.kernels.mixtures.horseshoe import HorseshoeMixture
from bayeslsq.kernels.mixtures.laplace import LaplaceMixture
from bayeslsq.messages import format_option
from bayeslsq.problem.standard_form import StandardForm


class GramSampler(Sampler):
    """Every block must be a `ScaleMixture`. The standard form's A and b only initialize and tune the chains.

    The kernel returns the sum of the results of `update_coefficients`.
    """

    proposes_mode_jumps = False

    def __init__(self, standard_form: StandardForm) -> None:
        super().__init__(standard_form)
        self.target = self.target._replace(noise_degree=2)
        # With the built-in classes always present, one compiled signature serves all their combinations.
        blocks = dict(enumerate(standard_form.blocks))
        self.mixtures = build_mixtures(blocks, required_classes=(HorseshoeMixture, LaplaceMixture))

    def check_precision(self, chain: Chain, inaccurate_count: int, sweep_count: int) -> None:
        if inaccurate_count and not self.is_initial_warmup:
            raise BayeslsqError(
                t"The columns are too nearly dependent for Gibbs sampling. Use "
                t"{format_option('method', 'nuts')}."
            )
