"""The folded fit, in the source region and in the off region."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm

from ..analysis.folded import Folded, folded_spectra, source_regions, span
from ..analysis.residuals import Bins, error_bars, residuals
from ..analysis.summaries import band
from . import drawing as draw

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_fit(
    idata: Any,
    *,
    source: Any = None,
    min_counts: float | None = None,
    prob: float = 0.9,
    ax: Any = None,
    model: pm.Model | None = None,
) -> "Figure":
    """Counts, the folded model with its band, its terms and background, and the residuals.

    Nothing is subtracted: the model includes the background. An empty bin is a triangle at its
    68% upper limit. Residuals are normal quantiles of each bin's count, which hold for few counts.

    Parameters
    ----------
    idata : DataTree or Dataset
        A result of `sample`, which needs nothing else; or of ``pm.sample``, `best_fit` or
        `fit_many`, which need the model.
    source : optional
        The one spectrum to show: its label in a stack or survey, or else its name in the model.
    min_counts : float, optional
        Bins are joined, for display only, until the model expects this many counts or they are 20%
        wide. The default grows with the total; 0 shows the bins of the fit.
    prob : float
        The posterior probability within the band.
    ax : Axes or pair of Axes, optional
        Where to draw the spectrum, and the residuals if there are two.
    """
    spectra = source_regions(folded_spectra(idata, model, source))
    return _draw_fits(spectra, min_counts, prob, ax, draw.RATE)


def plot_background(
    idata: Any,
    *,
    source: Any = None,
    min_counts: float | None = None,
    prob: float = 0.9,
    ax: Any = None,
    model: pm.Model | None = None,
) -> "Figure":
    """Each off spectrum, unscaled, with its model or profiled level. See `plot_fit`.

    A profiled level follows the counts, so its residuals vanish where a bin is a whole block.
    """
    spectra = [y for x in folded_spectra(idata, model, source) if (y := x.off_region())]
    if not spectra:
        raise ValueError("The fit used no off spectrum.")
    return _draw_fits(spectra, min_counts, prob, ax, "Off counts keV$^{-1}$")


def _draw_fits(
    spectra: list[Folded], min_counts: float | None, prob: float, ax: Any, unit: str
) -> "Figure":
    figure, (top, *below) = draw.panels(ax, (3.4, 1.1))
    entries, shown = {}, []
    keys: dict[str, Any] = {}
    dashes: dict[str, Any] = {}
    for i, spectrum in enumerate(spectra):
        bins, colour = Bins.of_fit(spectrum, min_counts), draw.colour(i)
        ink = "0.15" if len(spectra) == 1 else colour
        low, middle, high = band(bins.rate(bins.sum(spectrum.total)), prob)
        shade = draw.steps(top, bins, low, high, color=colour, zorder=3)
        # Among points of its own colour, the model would be lost.
        line = draw.steps(top, bins, middle, color=colour if ink != colour else "k", zorder=4)
        handle, heights = draw_counts(top, spectrum, bins, ink)
        shown += [heights, high.max(), np.median(middle)]
        entries[spectrum.name] = handle
        is_point = len(spectrum.total) == 1
        keys.setdefault("model" if is_point else f"model, {prob:.0%} band", (shade, line))

        if "terms" in spectrum:
            for label, counts in zip(spectrum.term_labels, spectrum["terms"], strict=True):
                dash = draw.dash(dashes, label)
                draw.steps(top, bins, bins.rate(bins.sum(counts)), color=colour, ls=dash, lw=0.9)
                keys[label] = draw.key(ls=dash)
        background = bins.rate(bins.sum(spectrum["background"].mean(axis=0)))
        if background.any():
            style = {"ls": "--", "lw": 0.9, "alpha": 0.7}
            draw.steps(top, bins, background, color="0.4" if len(spectra) == 1 else colour, **style)
            keys["background"] = draw.key(**style)
            shown.append(np.median(background))
        for panel in below:
            z = residuals(spectrum, bins)
            draw.points(panel, bins, z, np.array([z - 1, z + 1]), color=ink)

    lo, hi = span(spectra)
    draw.energy_axis(top, lo, hi, None if below else draw.ENERGY)
    draw.log_rates(top, shown)
    top.set_ylabel(unit)
    draw.legend(top, entries | {f"{k} " if k in entries else k: x for k, x in keys.items()})
    for panel in below:
        draw.energy_axis(panel, lo, hi)
        reach = max(3.5, *np.abs(panel.get_ylim()))
        panel.axhline(0, color="0.5", lw=0.8, zorder=0)
        panel.set(ylim=(-reach, reach), ylabel="Residual (σ)")
    return figure


def draw_counts(ax: Any, spectrum: Folded, bins: Bins, colour: str) -> tuple:
    counts = bins.sum(spectrum["counts"])
    variance = bins.sum(spectrum["variance"]) if spectrum.is_gaussian else None
    return draw.data_points(ax, bins, counts, error_bars(counts, variance), color=colour)
