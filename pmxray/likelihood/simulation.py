"""Simulated observations."""

from typing import Any

import numpy as np
from astropy.units import Quantity

from ..components import Component
from ..components.interpreter import evaluated, is_random
from ..data import Response, Spectrum
from .backgrounds import off_counts, on_counts
from .fold import fold
from .pooling import smoothed


def empty_spectrum(response: Response, exposure: float, **options: Any) -> Spectrum:
    counts = np.zeros(len(response.channels), int)
    return Spectrum.from_arrays(counts, response, exposure, name="simulation", **options)


def simulate(
    source: Component,
    spec: Spectrum | Response,
    exposure: float | None = None,
    *,
    background: Any = None,
    background_scale: float | None = None,
    random_seed: Any = None,
) -> Spectrum:
    """A spectrum of random counts from a source with fixed parameters.

    Parameters
    ----------
    spec : Spectrum or Response
        A spectrum lends its response, scales, selection and grouping. If it has a background, both
        regions are drawn from the level that its off spectrum shows.
    exposure : float, optional
        In seconds; needed with a response. The off exposure changes in proportion.
    background : float, array_like or Component, optional
        With a response: the background in the source region, in counts/s in each channel. With
        either: a background model, which describes the off region as it does for `Counts`.
    background_scale : float, optional
        With `background`: the on/off ratio of the regions; 1 by default.
    """
    rng = np.random.default_rng(random_seed)
    if not isinstance(spec, Spectrum | Response):
        raise TypeError(f"simulate takes a Spectrum or a Response; got {type(spec).__name__}.")
    if isinstance(exposure, Quantity):
        exposure = exposure.to_value("s")
    if isinstance(spec, Response):
        if exposure is None:
            raise ValueError("To simulate from a response, give exposure= in seconds.")
        off = None if background is None else np.zeros(len(spec.channels), int)
        spec = empty_spectrum(spec, exposure, background=off, background_scale=background_scale)
    elif background_scale is not None or not isinstance(background, Component | None):
        raise ValueError(
            f"{spec.name} brings its own background; a rate or scale needs a Response."
        )

    whole = spec.all_channels()
    stretch = 1.0 if exposure is None else exposure / spec.exposure
    mean, level = stretch * _fixed(fold(source, whole), source), None
    if isinstance(background, Component):
        mean = mean + stretch * _fixed(on_counts(background, whole), background)
        if whole.background is not None:
            level = stretch * _fixed(off_counts(background, whole.background), background)
    elif whole.background is not None:
        if background is None:
            level = stretch * _smoothed(whole.background)
        else:
            rates = whole.binning @ np.broadcast_to(background, spec.channels.shape)
            if not np.all((rates >= 0) & (rates < np.inf)):
                raise ValueError("The background's counts/s must be finite and not negative.")
            level = rates * whole.exposure / whole.background_scale
        mean = mean + whole.background_scale * level
    drawn = None if whole.background is None else _draw(level, whole.background, stretch, rng)
    return spec.with_counts(_draw(mean, whole, stretch, rng), drawn, exposure)


def _fixed(expected: Any, model: Component) -> np.ndarray:
    if is_random(expected):
        raise ValueError(
            f"simulate needs fixed parameters, but {model} has random ones: pass numbers, or use "
            "pm.sample_prior_predictive."
        )
    mean = evaluated(expected)
    if mean.ndim != 1 or not np.all((mean > -1e-9) & (mean < np.inf)):
        raise ValueError(f"{model} must give one finite, positive number of counts in each bin.")
    return mean


def _smoothed(off: Spectrum) -> np.ndarray:
    """Expected off counts. Poisson ones are smoothed, or their noise would be simulated twice."""
    if not off.poisson:
        return off.counts
    return evaluated(smoothed(off.counts.astype(float), np.ones(len(off.counts))))


def _draw(mean: Any, like: Spectrum, stretch: float, rng: np.random.Generator) -> np.ndarray:
    """Random counts in each of the file's channels."""
    if like.poisson:
        return like.binning.T @ rng.poisson(np.maximum(mean, 0))
    statistical, systematic = like.binning @ like.errors, like.binning @ like.systematic
    return like.binning.T @ rng.normal(
        mean, np.hypot(stretch**0.5 * statistical, systematic * mean)
    )
