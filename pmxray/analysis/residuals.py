"""Counts against a fitted model, in bins that are wide enough to look at."""

from typing import Any

import numpy as np
from scipy import special

from .folded import Folded

_WIDEST = 1.2  # a bin for display closes when its ends reach this ratio, even if it is empty


class Bins:
    """Neighbouring bins joined for display, by their expected counts and not their noise."""

    def __init__(self, spectrum: Folded, expected: np.ndarray, min_counts: float | None) -> None:
        if min_counts is None:
            min_counts = max(0.7 * expected.sum() ** 0.5, expected.sum() / 400)
        if not min_counts >= 0:
            raise ValueError(f"min_counts cannot be negative; got {min_counts}.")
        lo, hi = spectrum["lo"], spectrum["hi"]
        is_gap = np.append(lo[1:] - hi[:-1] > 0.01 * (hi - lo)[1:], True)
        starts, held = [0], 0.0
        for i, counts in enumerate(expected):
            held += counts
            if held >= min_counts or is_gap[i] or hi[i] >= _WIDEST * lo[starts[-1]]:
                starts.append(i + 1)
                held = 0.0
        self.starts = np.array(starts[:-1])
        self.lo, self.hi = lo[self.starts], hi[np.array(starts[1:]) - 1]
        self._per_rate = self.sum(spectrum["width"]) * spectrum["exposure"]

    @classmethod
    def of_fit(cls, spectrum: Folded, min_counts: float | None, counts: Any = None) -> "Bins":
        """The bins for the mean model, or for `counts` if the model is yet to be fitted."""
        expected = (spectrum.total.mean(axis=0) if counts is None else counts).clip(0)
        if spectrum.is_gaussian:  # as many Poisson counts as have the same precision
            expected = expected**2 / np.maximum(spectrum["variance"], 1e-100)
        return cls(spectrum, expected, min_counts)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1, dtype=float)

    def rate(self, counts: np.ndarray) -> np.ndarray:
        """Counts in these bins, as counts/s/keV."""
        return counts / self._per_rate


def error_bars(counts: np.ndarray, variance: np.ndarray | None = None) -> np.ndarray:
    """The ends of 68% intervals: Gaussian with a variance, and otherwise Garwood's for Poisson."""
    if variance is not None:
        return counts + np.outer([-1, 1], np.sqrt(variance))
    tail = special.ndtr(-1)
    low = np.where(counts > 0, special.gammaincinv(np.maximum(counts, 1), tail), 0)
    return np.array([low, special.gammainccinv(counts + 1, tail)])


def residuals(spectrum: Folded, bins: Bins) -> np.ndarray:
    """Quantile residuals, which are close to a unit normal even in bins with a count or two.

    Each is Φ⁻¹[P(N < n) + ½ P(N = n)] under the mean model. N is Poisson, or negative binomial
    where the background's own noise widens it.
    """
    from scipy import stats

    counts = bins.sum(spectrum["counts"])
    mean = variance = bins.sum(spectrum.total.mean(axis=0))
    if "off" in spectrum or spectrum.is_gaussian:
        replicates = bins.sum(spectrum.replicates(np.random.default_rng(0), spread=False))
        mean, variance = replicates.mean(axis=0), replicates.var(axis=0)
    with np.errstate(all="ignore"):
        normal = np.nan_to_num((counts - mean) / np.sqrt(variance), posinf=0, neginf=0)
        if spectrum.is_gaussian:
            return normal
        share = np.minimum(mean / variance, 1 - 1e-6)
        law = stats.nbinom(mean * share / (1 - share), share)
        below, above = (x + 0.5 * law.pmf(counts) for x in (law.cdf(counts - 1), law.sf(counts)))
        exact = np.where(below < above, special.ndtri(below), -special.ndtri(above))
    return np.where(np.isfinite(exact), exact, normal)


def cumulative(spectrum: Folded, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Counts up to each bin's end, over the model's total: modelled, observed and replicated."""
    mean = spectrum.total.mean(axis=0)
    total = max(abs(mean.sum()), 1e-100)
    return tuple(
        x.cumsum(axis=-1) / total for x in (mean, spectrum["counts"], spectrum.replicates(rng))
    )
