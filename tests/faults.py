"""Classic errors, injected into the real samplers."""

from dataclasses import replace

from bayeslsq.inference.exact import gaussian_posterior
from bayeslsq.inference.gibbs import sampler_selection


def inject_fault(monkeypatch, transform):
    for module in (gaussian_posterior, sampler_selection):
        original = module.build_standard_form
        monkeypatch.setattr(
            module, "build_standard_form", lambda *args, f=original, **kw: transform(f(*args, **kw))
        )


def remove_sigma_from_scale(standard_form):
    """The prior's scale is tau where it should be sigma * tau."""
    return replace(
        standard_form, blocks=tuple(replace(block, sigma_power=0) for block in standard_form.blocks)
    )


def count_coefficients_twice(standard_form):
    """sigma's shape counts the coefficients once more than it should."""
    return replace(standard_form, n=standard_form.n + (~standard_form.is_flat).sum())


def omit_normalizing_constant(standard_form):
    """sigma's density lacks the factor of about 1 / sigma that each coefficient's prior contributes."""
    return replace(standard_form, n=standard_form.n - standard_form.blocks[0].size)


FAULTS = {
    "missing sigma": lambda monkeypatch: inject_fault(monkeypatch, remove_sigma_from_scale),
    "wrong shape": lambda monkeypatch: inject_fault(monkeypatch, count_coefficients_twice),
}
