"""A spectrum as an observed variable."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from ..components import Component
from ..components.interpreter import evaluated
from ..data import Spectrum
from ..data.base import warn
from ..data.stacking import Stack
from .backgrounds import off_counts, off_spectrum
from .choice import Background, choose_distribution
from .distributions import CountsRV, OnOffCounts
from .fold import fold


def _observe(
    name: str, expected: Any, spec: Spectrum, background: Background, model: pm.Model
) -> TensorVariable:
    arrays: dict[str, TensorVariable] = {}

    def data(key: str, value: Any) -> TensorVariable:
        label = model.name_for(f"{name}_{key}")
        return arrays.setdefault(key, pytensor.shared(np.array(value, float), label))

    stretch = (data("exposure", spec.exposure) / spec.exposure)[..., None]
    kind, parameters = choose_distribution(expected * stretch, spec, background, data)
    if isinstance(background, Component):
        parameters[1] *= stretch
    for key in ("lo", "hi", "width"):
        data(key, getattr(spec, f"bin_{key}"))

    # Nothing enters the model before this, so that a refused call can be corrected and repeated.
    dims = [_add_sources(spec, model)] if isinstance(spec, Stack) else []
    dims.append(f"{model.name_for(name)}_bin")
    model.add_coord(dims[-1], np.arange(spec.counts.shape[-1]))
    for array in arrays.values():
        model.register_data_var(array, dims=dims[: array.ndim] or None)
    variable = kind.rv_op(*parameters, size=spec.counts.shape)
    return model.register_rv(variable, name, observed=spec.counts, dims=dims)


def _add_sources(stack: Stack, model: pm.Model) -> str:
    if stack.dim not in model.coords:
        model.add_coord(stack.dim, stack.labels)
    labels, length = model.coords[stack.dim], evaluated(model.dim_lengths[stack.dim])
    # Plain row numbers name nothing; other labels must not pair a source with another's spectrum.
    is_unnamed = labels is None or (labels == tuple(range(length)) and 0 not in stack.labels)
    if length != len(stack) or not (is_unnamed or list(labels) == stack.labels):
        raise ValueError(
            f"The model's labels along {stack.dim} are not the stack's {len(stack)}, in their "
            "order. Use pm.Model(coords=sources.coords), or give the stack another dim."
        )
    return stack.dim


def _observe_off(name: str, background: Component, off: Spectrum, model: pm.Model) -> Any:
    """Observe the channels of an off spectrum that do not yet inform the background's variables."""
    expected, free = off_counts(background, off), set(model.free_RVs)
    if expected.ndim != off.counts.ndim:
        raise ValueError(f"The parameters of {background} must be scalars to fit {off.name}.")
    own, fresh = free.intersection(ancestors([expected])), off.selected
    for variable in model.observed_RVs:
        other = getattr(variable.tag, "off", None)
        if (
            other is not None
            and other.exposure == off.exposure
            and np.array_equal(other.channel_counts, off.channel_counts)
            and not own.isdisjoint(ancestors([variable]))
        ):
            fresh = fresh & ~(other.selected & other.usable)
    if not (fresh & off.usable).any():
        return None
    if (fresh != off.selected).any():
        off = replace(off, selected=fresh)
        expected = off_counts(background, off)
    variable = _observe(name, expected, off, "ignore", model)
    variable.tag.off = off
    return variable


def Counts(
    name: str,
    source: Component,
    spec: Any,
    background: Any = "auto",
    *,
    model: pm.Model | None = None,
) -> TensorVariable:
    """Observe a spectrum: add its counts to the model, with the likelihood that suits the file.

    Parameters
    ----------
    name : str
        The variable's name. Its bins lie along the dimension ``{name}_bin``.
    source : Component
        The photon spectrum, such as ``tbabs(nh) * powerlaw(gamma, norm)``.
    spec : Spectrum or stack
        With a `stack`, the source's parameters may lie along its dimension.
    background : {"auto", "pooled", "shared", "profile", "skellam", "ignore"} or a model
        By default a Poisson off spectrum is pooled over blocks of channels, and one level is
        profiled for each block. "profile" does so for each bin, as XSPEC's wstat does, which is
        biased when bins have few off counts. A Gaussian off spectrum is always profiled in each
        bin (pgstat), and with Gaussian source counts the variances add. "skellam" is the
        likelihood of on minus off counts. "ignore", or False, leaves it out. A component is a
        model of the background, fitted jointly with the off spectrum, which becomes the observed
        variable ``{name}_bkg``; see `OffCounts`. In a stack, 200 or more sources of one detector
        share the shape of their backgrounds as far as their off spectra agree; "shared" does so
        for any number, and "pooled" never. A `SharedBackground` does so for one spectrum.
    """
    if background is None or background is False:  # as in read_pha
        background = "auto" if background is None else "ignore"
    expected = fold(source, spec)
    if expected.ndim != spec.counts.ndim:
        along = f", or lie along {spec.dim}," if isinstance(spec, Stack) else ""
        raise ValueError(f"The parameters of {source} must be scalars{along} to fit {spec.name}.")
    if isinstance(spec, Stack) and isinstance(background, Component):
        raise ValueError('A stack takes no background model; try background="shared".')
    with pm.modelcontext(model) as model:
        variable = _observe(name, expected, spec, background, model)
        if isinstance(background, Component) and spec.background is not None:
            _observe_off(f"{name}_bkg", background, spec.background, model)
    variable.tag.source, variable.tag.spectrum, variable.tag.background = source, spec, background

    profiled = background == "profile" and isinstance(variable.owner.op, OnOffCounts)
    if profiled and np.mean(off_spectrum(spec).counts[spec.background_scale > 0] == 0) > 0.1:
        warn(
            f"Many bins of {spec.name} have no off counts, which biases a profiled background. "
            "Use the default background, or group(min_background=5)."
        )
    return variable


def OffCounts(
    name: str, background: Component, spec: Spectrum, *, model: pm.Model | None = None
) -> TensorVariable:
    """Observe only the off spectrum of `spec`, to fit a background model first.

    Ordinary components are photons from the off region, and pass through its own response. Add
    `particle_background`, `spline_background` or a `BackgroundBasis` model to them as needed.
    """
    off = off_spectrum(spec)
    with pm.modelcontext(model) as model:
        variable = _observe_off(name, background, off, model)
    if variable is None:
        raise ValueError(f"The model already observes {off.name} with {background}.")
    return variable


class Observed(NamedTuple):
    """One `Counts` variable of a model, taken apart."""

    variable: TensorVariable
    kind: CountsRV
    counts: TensorVariable
    parameters: tuple[TensorVariable, ...]

    @property
    def source_counts(self) -> TensorVariable:
        return self.parameters[0]

    @property
    def background_counts(self) -> TensorVariable:
        return self.kind.background(self.counts, *self.parameters)


def observed_spectra(model: pm.Model) -> dict[str, Observed]:
    """The `Counts` variables of a model, by name."""
    return {
        rv.name: Observed(rv, op, model.rvs_to_values[rv], op.dist_params(rv.owner))
        for rv in model.observed_RVs
        if isinstance(op := rv.owner.op, CountsRV)
    }


def required_spectra(model: pm.Model) -> dict[str, Observed]:
    """`observed_spectra`, for work that makes no sense without any."""
    if not (spectra := observed_spectra(model)):
        raise ValueError("The model observes no spectrum: add one with px.Counts.")
    return spectra
