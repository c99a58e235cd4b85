"""Which distribution suits a spectrum, and the fit statistics that go with them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ..components import Component
from ..data import Spectrum
from ..data.base import warn
from ..data.stacking import Stack
from .backgrounds import off_spectrum, on_counts
from .distributions import (
    CountsRV,
    GaussianCounts,
    ModelledCounts,
    OnOffCounts,
    PoissonCounts,
    PoissonGaussianCounts,
    SkellamCounts,
)
from .fold import fold
from .pooling import pool, skipped_channels, smoothed
from .population.sharing import SharedBackground, share_background

_BACKGROUNDS = ("auto", "pooled", "shared", "profile", "skellam", "ignore")
_SHARED_FROM = 200  # sources of one detector, below which pooling's bias is small beside the errors
_GAUSSIAN_FROM = 20  # counts in a bin
_STATISTICS = ("cstat", "wstat", "pgstat", "chi2")

type Background = str | Component | SharedBackground
type Data = Callable[[str, Any], Any]  # makes a tensor of a named array
type Distribution = tuple[type[CountsRV], list[Any]]


def choose_distribution(
    expected: Any, spec: Spectrum, background: Background, data: Data, systematics: bool = True
) -> Distribution:
    """The distribution that suits the file, and its parameters."""
    systematics &= background not in ("profile", "skellam")  # these ask for Poisson counts
    poisson = spec.poisson and not (systematics and _needs_systematics(spec))
    if isinstance(background, Component):
        modelled = on_counts(background, spec)
        if poisson:
            return ModelledCounts, [expected, modelled]
        _, (_, _, variance) = _gaussian(expected, spec, None, data)
        return GaussianCounts, [expected, modelled, variance]
    is_named = isinstance(background, str) and background in _BACKGROUNDS
    if not (is_named or isinstance(background, SharedBackground)):
        raise ValueError(
            f"background must be one of {_BACKGROUNDS} or a background model; got {background!r}."
        )
    off = None if background == "ignore" else spec.background
    if off is None and background not in ("auto", "ignore"):
        raise ValueError(f"{spec.name} has no background spectrum, which {background!r} needs.")
    if background == "shared" and not isinstance(spec, Stack):
        raise ValueError(
            f"Only a stack can share a background; {spec.name} is one spectrum. "
            "Give it a SharedBackground."
        )
    if background == "skellam":
        return _skellam(expected, spec, data)
    if not poisson:
        return _gaussian(expected, spec, off, data)
    if off is None:
        return PoissonCounts, [expected]
    if not off.poisson:
        return _poisson_gaussian(expected, spec, data)
    scale, counts = _scale_and_off(spec, data)
    if background == "profile":
        ones = np.ones(spec.counts.shape)
        return OnOffCounts, [expected, scale, counts, ones, ones.astype(bool)]
    blocks = pool(counts, spec.bin_channels.astype(float), skipped_channels(spec))
    if isinstance(background, SharedBackground):
        return OnOffCounts, [expected, *_shared_blocks(spec, background, scale, counts, *blocks)]
    if isinstance(spec, Stack):
        fewest = {"auto": _SHARED_FROM, "shared": 2, "pooled": len(spec) + 1}[background]
        return OnOffCounts, [expected, *_shared_blocks(spec, fewest, scale, counts, *blocks)]
    return OnOffCounts, [expected, scale, *blocks]


def _needs_systematics(spec: Spectrum) -> bool:
    """Whether SYS_ERR matters in Poisson data, whose bins are full enough to be Gaussian."""
    if spec.variance.sum() <= 1.1 * spec.counts.sum():
        return False
    if spec.counts[spec.bin_channels > 0].min() >= _GAUSSIAN_FROM:
        return True
    warn(
        f"{spec.name} has a SYS_ERR that matters, but a Poisson likelihood cannot include it. "
        f"To use it, give every bin {_GAUSSIAN_FROM} counts, by group(min_counts=) or notice."
    )
    return False


def _shared_blocks(
    spec: Any,
    given: SharedBackground | int,
    scale: Any,
    counts: Any,
    off: Any,
    share: Any,
    first: Any,
) -> list[Any]:
    """The pooled blocks, but one for each source that shares its background's shape."""
    off = off * spec.background_scale.any(axis=-1, keepdims=True)
    used, shares, extra, exposure = share_background(spec, given)
    if not used.any():
        return [scale, off, share, first]
    return [
        scale / (1 + exposure),
        pt.where(used, counts + extra * shares, off),
        pt.where(used, shares, share),
        pt.where(used, np.arange(shares.shape[-1]) == 0, first),
    ]


def _scale_and_off(spec: Spectrum, data: Data) -> tuple[Any, Any]:
    off = off_spectrum(spec).counts.astype(float)
    return data("scale", spec.background_scale), data("off", off)


def _poisson_gaussian(expected: Any, spec: Spectrum, data: Data) -> Distribution:
    variance = data("off_variance", off_spectrum(spec).variance)
    return PoissonGaussianCounts, [expected, *_scale_and_off(spec, data), variance]


def _gaussian(expected: Any, spec: Spectrum, off: Spectrum | None, data: Data) -> Distribution:
    background, variance = np.zeros(spec.counts.shape), data("variance", spec.variance)
    total = spec.variance
    if off is not None:
        scale, counts = _scale_and_off(spec, data)
        background, total = scale * counts, total + off.variance
        variance = variance + scale**2 * data("off_variance", off.variance)
    if exact := np.count_nonzero((total == 0) & (spec.bin_channels > 0)):
        raise ValueError(
            f"{spec.name} has an error of zero in {exact} bins, so they cannot be Gaussian. "
            "Group them, or leave them out with notice or ignore."
        )
    return GaussianCounts, [expected, background, variance]


def _skellam(expected: Any, spec: Spectrum, data: Data) -> Distribution:
    _require_poisson("skellam", spec, off_spectrum(spec))
    if (largest := np.asarray(spec.background_scale).max()) > 1.1:
        raise ValueError(
            f"The off region of {spec.name} is {largest:.3g} times smaller than the source's, so "
            "a Skellam likelihood would understate the errors. Use the default background."
        )
    scale, off = _scale_and_off(spec, data)
    return SkellamCounts, [expected, scale, off, smoothed(off, spec.bin_channels.astype(float))]


def _require_poisson(purpose: str, *spectra: Spectrum) -> None:
    for spec in spectra:
        if not spec.poisson:
            raise ValueError(f"{purpose} needs Poisson counts; {spec.name} has Gaussian errors.")


def statistic(source: Component, spec: Spectrum, kind: str = "cstat") -> TensorVariable:
    """XSPEC's fit statistic, as a scalar tensor.

    With D(n, m) = 2 Σ (m − n + n ln(n / m)) for counts n and source counts m, "cstat" is D(n, m)
    and ignores any background. "wstat" is the minimum over μ ≥ 0, in each bin, of
    D(n, m + scale·μ) + D(b, μ) for off counts b, and "pgstat" that over μ of
    D(n, m + scale·μ) + (b − μ)² / var(b). "chi2" is Σ (n − scale·b − m)² / (var(n) +
    scale² var(b)). Variances include SYS_ERR; that of Poisson counts is the counts.
    """
    if kind not in _STATISTICS:
        raise ValueError(f"The statistic must be one of {_STATISTICS}; got {kind!r}.")
    expected, off = fold(source, spec), spec.background
    if off is None and kind in ("wstat", "pgstat"):
        raise ValueError(f"{spec.name} has no background spectrum, which {kind} needs.")

    def data(_: str, value: Any) -> TensorVariable:
        return pt.as_tensor(value)

    if kind == "chi2":
        distribution, parameters = _gaussian(expected, spec, off, data)
    elif kind == "pgstat":
        _require_poisson(kind, spec)
        distribution, parameters = _poisson_gaussian(expected, spec, data)
    else:
        _require_poisson(kind, *([spec] if kind == "cstat" else [spec, off]))
        background = "ignore" if kind == "cstat" else "profile"
        distribution, parameters = choose_distribution(expected, spec, background, data, False)
    return distribution.deviance(pt.as_tensor(spec.counts), *parameters).sum(axis=-1)
