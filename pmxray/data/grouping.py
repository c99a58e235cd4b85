"""Rules that join channels into bins."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from .response import Response

if TYPE_CHECKING:
    from .binned import Binned


@dataclass(frozen=True)
class Rule:
    """Conditions that each bin meets, all at once. See `Spectrum.group`."""

    optimal: bool = False
    min_counts: float | None = None
    min_background: float | None = None
    snr: float | None = None
    width: int | None = None

    def __str__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value}
        return ", ".join(k if v is True else f"{k}={v:g}" for k, v in given.items())

    def starts(self, spec: Binned, used: np.ndarray, breaks: np.ndarray) -> np.ndarray:
        """Where each bin starts in ``used``; no bin runs across one of the ``breaks``."""
        stops = np.arange(len(used)) + int(self.width or 1)
        if self.optimal:
            stops = np.maximum(stops, _optimal_stops(spec, used))
        counts = spec.channel_counts[used]
        minima = [(counts, self.min_counts)]
        net, variance = counts, spec.channel_variance[used]
        if spec.off is not None:
            off, scale = spec.off.channel_counts[used], spec.channel_background_scale[used]
            minima.append((off, self.min_background))
            net, variance = net - scale * off, variance + scale**2 * spec.off.channel_variance[used]
        sums = [(_running(values), least * (1 - 1e-12)) for values, least in minima if least]
        signal, noise, snr = _running(net), _running(variance), self.snr

        def enough(start: int, stop: int) -> bool:
            for total, least in sums:
                if total[stop] - total[start] < least:
                    return False
            if not snr:
                return True
            excess = signal[stop] - signal[start]
            return excess > 0 and excess**2 >= snr**2 * (noise[stop] - noise[start])

        starts, earliest = [], stops.tolist()
        for start, end in pairwise([0, *breaks.tolist(), len(used)]):
            while start < end:
                starts.append(start)
                stop = earliest[start]
                while stop < end and not enough(start, stop):
                    stop += 1
                start = stop
        return np.array(starts)


def _running(values: np.ndarray) -> list[float]:
    return [0, *np.cumsum(values).tolist()]


def _optimal_stops(spec: Binned, used: np.ndarray) -> np.ndarray:
    """Where in ``used`` an optimal bin ends, for each start (Kaastra & Bleeker 2016, eq. 36-37)."""
    order = spec.ascending
    fwhm = resolution(spec.require_response())[order]
    # QUALITY 2 marks what an earlier grouping left over, and those counts are real.
    counts = np.where(spec.usable | (spec.quality == 2), spec.channel_counts, 0)[order]
    total, place = np.concatenate([[0], np.cumsum(counts)]), np.arange(len(order))
    first, last = (np.floor(place + side * fwhm / 2 + 0.5).astype(int) for side in (-1, 1))
    per_element = 1.314 * (total[np.minimum(last + 1, len(order))] - total[first.clip(0)])
    elements = max(1 + np.sum(1 / fwhm), 1)
    x = np.log(np.maximum(per_element * (1 + 0.2 * np.log(elements)), 2))
    share = np.where(x > 2.119, (0.08 * x + 7 + 1.8 / x) / (x + 5.9), 1)
    reach = place + np.maximum((share * fwhm).astype(int), 1)
    # A bin is no wider than any channel in it allows.
    reach = np.minimum.accumulate(reach[::-1])[::-1]
    places = np.argsort(order)[used]
    return np.searchsorted(places, reach[places])


def resolution(response: Response) -> np.ndarray:
    """The FWHM of the main peak at each channel's energy, in channels, as HEASP estimates it."""
    whole = [part for part in response.parts if len(part.e_min) == len(response.e_min)]
    part = max(whole, key=lambda part: len(part.energy_lo))
    matrix = part.matrix
    top = np.zeros(matrix.shape[1], matrix.dtype)
    np.maximum.at(top, matrix.indices, matrix.data)
    # The elements above half their energy's maximum, by energy and then by channel.
    high = np.flatnonzero(matrix.data > (top / 2)[matrix.indices])
    high = high[np.argsort(matrix.indices[high], kind="stable")]
    energy, channel = matrix.indices[high], np.searchsorted(matrix.indptr, high, "right") - 1
    tops = np.flatnonzero(matrix.data[high] == top[energy])
    energies, first = np.unique(energy[tops], return_index=True)
    peak = tops[first]

    # The peak lies in one run of neighbouring channels.
    apart = (np.diff(channel) != 1) | (np.diff(energy) != 0)
    cuts = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(high)]])
    run = np.searchsorted(cuts, peak, "right")
    below, above = peak - cuts[run - 1] + 1, cuts[run] - peak

    # A side that is high where the detector ends takes the other side's width.
    open_below, open_above = (
        np.isin(energies, energy[channel == end]) for end in (0, matrix.shape[0] - 1)
    )
    fwhm = np.zeros(matrix.shape[1])
    fwhm[energies] = np.select(
        [open_below & open_above, open_below, open_above], [1, 2 * above, 2 * below], below + above
    )
    centres = (response.e_min + response.e_max) / 2
    return fwhm[np.searchsorted(part.energy_hi, centres).clip(max=len(fwhm) - 1)].clip(1)
