"""One background shape for the many faint sources of a detector.

Profiling a background from a few off counts biases each source slightly, and the biases of a
sample add up. Its off spectra together say what the background looks like, and how much its level
varies from source to source.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ...data import Spectrum
from ...data.base import warn
from ...data.stacking import Stack
from ..backgrounds import off_spectrum
from ..pooling import Smooth

_BANDS = 6


@dataclass(frozen=True, eq=False, repr=False)
class SharedBackground:
    """What a detector's off spectra have in common, for ``Counts(..., background=)``.

    It gives the sources of `fit_many` the background that a large `stack` shares by itself: one
    shape, and a level for each source that is profiled under a gamma distribution. A source keeps
    its own pooled blocks if its off spectrum disagrees with the shape, or has counts enough to
    beat it. Make one with `learn`.
    """

    energies: np.ndarray  # of the detector's channels
    rates: np.ndarray  # off counts in each channel, for a unit of BACKSCAL × AREASCAL × exposure
    worth: float  # the gamma distribution's shape: as many off counts would tell the level as well
    bands: np.ndarray  # the first channel of each band in which shapes are compared
    rarest: float  # the p-value of that comparison below which a source disagrees
    scatter: float  # true shapes differ as much as those of 1 / scatter counts

    @classmethod
    def learn(cls, spectra: Iterable[Spectrum]) -> "SharedBackground":
        """Learn from the channels in use of one detector's spectra, which are read one by one."""
        shared = cls._fitted(spectra.values() if isinstance(spectra, Mapping) else spectra)
        if shared.scatter == np.inf:
            warn("The off spectra differ too much, or have too few counts, to share a background.")
        return shared

    @classmethod
    def _fitted(cls, spectra: Iterable[Spectrum]) -> "SharedBackground":
        rows, energies = [], None
        for spec in spectra:
            if not isinstance(spec, Spectrum):
                raise TypeError(f"Expected spectra, such as map(px.read_pha, paths); got {spec!r}.")
            energies = spec.require_response().e_min if energies is None else energies
            rows.append(_off_channels(spec, energies))
        if energies is None or len(rows) < 2:
            raise ValueError(f"A shared background needs several spectra; got {len(rows)}.")
        off, collecting = np.swapaxes(rows, 0, 1)
        totals, summed = off.sum(axis=1), off.sum(axis=0)
        if totals.sum() < 20 * _BANDS:
            return cls(energies, 1.0 * collecting.any(axis=0), 0, np.zeros(1, int), 0, np.inf)
        # Sources may use different channels, so the levels and the shape are found in turn.
        levels = np.ones(len(off))
        for _ in range(10):
            weights = np.maximum(levels @ collecting, 1e-300)
            levels = totals / np.maximum(collecting @ (summed / weights), 1e-300)
        rates = Smooth().batch(summed, levels @ collecting) / weights
        rates += 1e-6 * np.median(rates[rates > 0]) * collecting.any(axis=0)
        rates *= totals.sum() / (collecting @ rates).sum()
        means = collecting @ rates
        worth = 1 / max(((totals - means) ** 2 - totals).sum() / (means @ means), 1e-3)

        cumulative = summed.cumsum()
        bands = np.unique(np.searchsorted(cumulative, np.arange(_BANDS) * cumulative[-1] / _BANDS))
        pearson, freedom, p_value = _compare(off, collecting * rates, bands)
        typical = p_value > (rarest := 1e-3 / len(off))
        # A scatter ρ adds ρ (B − 1) to χ² for each degree of freedom.
        excess = (pearson - freedom)[typical].sum() + np.sqrt(2 * freedom.sum())
        scatter = excess / max((freedom * (totals - 1))[typical].sum(), 1)
        return cls(
            energies, rates, worth, bands, rarest, scatter if typical.mean() >= 0.5 else np.inf
        )

    def expected(self, spec: Spectrum) -> np.ndarray | None:
        """The off counts that each bin would typically have; None if the source takes no part."""
        off, collecting = _off_channels(spec, self.energies)
        if not self.rates[collecting > 0].all():
            raise ValueError(f"{spec.name} uses channels that the background was not learnt on.")
        expected = collecting * self.rates
        # Choosing by a few counts of a source's own would favour those that fluctuated low.
        level = off.sum() if off.sum() > 50 else expected.sum()
        if self.scatter * level < 0.3 and _compare(off, expected, self.bands)[2] > self.rarest:
            return spec.binning @ expected
        return None


def _off_channels(spec: Spectrum, energies: np.ndarray) -> np.ndarray:
    """Off counts, and BACKSCAL × AREASCAL × exposure; both zero in channels that are not in use."""
    off, own = off_spectrum(spec), spec.require_response().e_min
    if own.shape != energies.shape or not np.allclose(own, energies, rtol=1e-3):
        raise ValueError(f"{spec.name} is from another detector than the shared background.")
    return np.array([off.channel_counts, off.collecting]) * (spec.selected & spec.usable)


def _compare(off: np.ndarray, expected: np.ndarray, bands: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pearson's χ² of the off counts' shape, its degrees of freedom and its p-value."""
    seen, share = (np.add.reduceat(x, bands, axis=-1) for x in (off, expected))
    totals = seen.sum(axis=-1, keepdims=True)
    wanted = totals * share / share.sum(axis=-1, keepdims=True)
    pearson = ((seen - wanted) ** 2 / np.maximum(wanted, 1e-300)).sum(axis=-1)
    freedom = ((share > 0).sum(axis=-1) - 1) * (totals[..., 0] > 0)
    return pearson, freedom, chdtrc(np.maximum(freedom, 1), pearson)


class Shared(NamedTuple):
    """For each source: whether it takes part, its bins' shares of its background, and the off
    counts and relative off exposure that the other sources' levels are worth to it."""

    used: np.ndarray
    shares: np.ndarray
    counts: np.ndarray
    exposure: np.ndarray


def share_background(spec: Spectrum | Stack, given: SharedBackground | int) -> Shared:
    """Apply a shared background, or learn one for each detector with at least that many sources."""
    spectra = list(spec.spectra.values()) if isinstance(spec, Stack) else [spec]
    detectors = defaultdict(list)
    for i, x in enumerate(spectra):
        if x.off is not None:
            detectors[x.require_response().e_min.tobytes()].append(i)
    expected, worth = np.zeros((len(spectra), spec.counts.shape[-1])), np.zeros((len(spectra), 1))
    for members in detectors.values():
        if isinstance(given, SharedBackground):
            common = given
        elif len(members) >= given:
            common = SharedBackground._fitted(spectra[i] for i in members)
        else:
            continue
        for i in members:
            if (counts := common.expected(spectra[i])) is not None:
                expected[i, : len(counts)], worth[i] = counts, common.worth
    means = np.maximum(expected.sum(axis=1, keepdims=True), 1e-300)
    # With half a count less, the profile over the level is close to the integral.
    arrays = worth > 0, expected / means, np.maximum(worth - 0.5, 1e-3), worth / means
    return Shared(*(x if isinstance(spec, Stack) else x[0] for x in arrays))
