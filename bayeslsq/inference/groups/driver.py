"""Select and run the sampler for a problem with group terms."""

from bayeslsq.capabilities import Gaussian
from bayeslsq.inference.chains import Draws
from bayeslsq.inference.gibbs.driver import sample_chains
from bayeslsq.inference.groups.recorder import GroupRecorder
from bayeslsq.inference.groups.samplers import NormalGroupSampler, RowGroupSampler
from bayeslsq.inference.groups.selection_sampler import SelectionGroupSampler, SelectionRecorder
from bayeslsq.inference.settings import Settings
from bayeslsq.problem.problem import Problem


def sample_grouped(problem: Problem, settings: Settings) -> Draws:
    """Run the chains of a problem with group terms."""
    if problem.selection_blocks:
        selector = SelectionGroupSampler(problem)
        recorder = SelectionRecorder(selector, settings)
        return sample_chains(problem, settings, selector, selector.write_latent, recorder)
    sampler = (NormalGroupSampler if isinstance(problem.noise, Gaussian) else RowGroupSampler)(problem)
    return sample_chains(problem, settings, sampler, sampler.write_latent, GroupRecorder(sampler, settings))
