"""Predictive checks, and the histograms of simulated tests."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr

from ..analysis import folded
from ..analysis.residuals import Bins, cumulative
from ..analysis.summaries import band
from . import drawing as draw
from .fit import draw_counts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BANDS = {0.95: 0.2, 0.68: 0.3}  # probability: opacity
_STATISTICS = {
    "delta_statistic": "Δ statistic (null − alternative)",
    "bayes_factor": "ln Bayes factor",
}


def plot_ppc(
    idata: Any = None,
    *,
    group: str = "posterior",
    source: Any = None,
    min_counts: float | None = None,
    ax: Any = None,
    random_seed: Any = 0,
    model: pm.Model | None = None,
) -> "Figure":
    """The counts, among the 68% and 95% ranges of those that the model predicts, noise included.

    With ``group="prior"`` the predictions come from the model's prior, and no result is needed.
    The other arguments are those of `plot_fit`.
    """
    if group not in ("prior", "posterior"):
        raise ValueError(f'group is "prior" or "posterior"; got {group!r}.')
    rng, is_prior = np.random.default_rng(random_seed), group == "prior"
    if idata is None and not is_prior:
        raise ValueError('Give the result of a fit, or group="prior".')
    spectra = folded.source_regions(
        folded.prior_spectra(model, source, rng)
        if is_prior
        else folded.folded_spectra(idata, model, source)
    )
    figure, (panel, *below) = draw.panels(ax, (3.8,) if is_prior else (3.4, 1.3))
    entries, shown = {}, []
    for i, spectrum in enumerate(spectra):
        colour = draw.colour(i)
        bins = Bins.of_fit(spectrum, min_counts, spectrum["counts"] if is_prior else None)
        rates = bins.rate(bins.sum(spectrum.replicates(rng)))
        ink = "0.15" if len(spectra) == 1 else colour
        handle, heights = draw_counts(panel, spectrum, bins, ink)
        # On the scale of the counts, a bright source's bands are thinner than a line.
        mean, spread = rates.mean(axis=0), np.maximum(rates.std(axis=0), 1e-100)
        for other in below:
            z = (bins.rate(bins.sum(spectrum["counts"])) - mean) / spread
            draw.points(other, bins, z, np.array([z, z]), color=ink)
        entries[spectrum.name] = handle
        for prob, alpha in _BANDS.items():
            low, _, high = band(rates, prob)
            shade = draw.steps(panel, bins, low, high, color=colour, alpha=alpha)
            shown += [heights, high]
            for other in below:
                ends = (low - mean) / spread, (high - mean) / spread
                draw.steps(other, bins, *ends, color=colour, alpha=alpha / len(spectra))
        entries |= {f"{group} predictive, 68% and 95%": shade} if len(spectra) == 1 else {}
    draw.energy_axis(panel, *folded.span(spectra), None if below else draw.ENERGY)
    for other in below:
        draw.energy_axis(other, *folded.span(spectra))
        other.set_ylabel("Excess (σ)")
    draw.log_rates(panel, shown, decades=12 if is_prior else 7)
    panel.set_ylabel(draw.RATE)
    draw.legend(panel, entries)
    return figure


def plot_qq(
    idata: Any,
    *,
    source: Any = None,
    prob: float = 0.9,
    ax: Any = None,
    random_seed: Any = 0,
    model: pm.Model | None = None,
) -> "Figure":
    """Cumulative counts against the model's (Q-Q), and their difference against energy.

    Both are in units of the model's total, and need no binning. The bands hold `prob` of the
    posterior predictive curves at each energy. `ax` is two axes, or one for the difference alone.
    """
    spectra = folded.source_regions(folded.folded_spectra(idata, model, source))
    figure, (*above, below) = draw.panels(ax, (3.0, 2.2), sharex=False)
    rng, entries = np.random.default_rng(random_seed), {}
    for i, spectrum in enumerate(spectra):
        mean, counts, replicates = cumulative(spectrum, rng)
        low, _, high = band(replicates, prob)
        for panel, x, zero in [*((y, mean, 0) for y in above), (below, spectrum["hi"], mean)]:
            shade = panel.fill_between(
                x, low - zero, high - zero, color=draw.colour(i), alpha=0.25, lw=0
            )
            (line,) = panel.plot(x, counts - zero, color=draw.colour(i), lw=1.1)
        entries[f"{spectrum.name}, {prob:.0%} predictive band"] = shade, line
    for panel in above:
        panel.axline((0, 0), (1, 1), color="0.5", lw=0.8, zorder=0)
        panel.set(xlabel="Cumulative model counts / total", ylabel="Cumulative counts / total")
        panel.set(xlim=(0, 1), ylim=(min(0, counts.min()), None))
    below.axhline(0, color="0.5", lw=0.8, zorder=0)
    below.set_ylabel("Cumulative\n(data − model) / total")
    draw.energy_axis(below, *folded.span(spectra))
    draw.legend([*above, below][0], entries)
    return figure


def plot_calibration(result: xr.Dataset, *, ax: Any = None) -> "Figure":
    """The simulated values of `calibrate` or `goodness`, the observed one and the thresholds."""
    if "simulated_misfit" in result:
        label, observed = "Misfit (σ)", result["misfit"].item()
        samples = {"simulated": result["simulated_misfit"].values}
    elif "simulated" in result:
        label, observed = _STATISTICS[result.attrs["statistic"]], result["observed"].item()
        samples = {f"{x['truth'].item()} true": x.values for x in result["simulated"]}
    else:
        raise ValueError("Expected the result of px.calibrate or px.goodness.")
    figure, (panel, *_) = draw.panels(ax, (3.2,))
    values = np.append(np.concatenate(list(samples.values())), observed)
    values = values[np.isfinite(values)]
    # A strong detection would squeeze the null's histogram into one bin.
    width = 2 * np.nanstd(next(iter(samples.values()))) + 1e-3
    if np.ptp(values) > 15 * width:
        panel.set_xscale("asinh", linear_width=width)
        ticks = np.outer(
            10.0 ** np.arange(-3, 12), [1, 3, -1, -3] if np.ptp(values) < 1e3 * width else [1, -1]
        )
        inside = (abs(ticks) > width / 2) & (ticks > values.min()) & (ticks < 1.5 * values.max())
        panel.set_xticks(shown := [0, *ticks[inside]], [f"{x:g}" for x in shown])
        panel.minorticks_off()
    scale = panel.xaxis.get_transform()
    edges = scale.inverted().transform(np.histogram_bin_edges(scale.transform(values), 50))
    entries = {}
    for i, (name, x) in enumerate(samples.items()):
        failed = np.count_nonzero(np.isnan(x))
        counts = np.histogram(x.clip(edges[0], edges[-1]), edges)[0]
        bars = panel.stairs(counts, edges, fill=True, color=draw.colour(i), alpha=0.55)
        entries[name + f" ({failed} failed)" * bool(failed)] = bars
    entries[f"observed, p = {result['p_value'].item():.2g}"] = panel.axvline(observed, color="k")
    for name, kind, dash in (
        ("threshold", "positives", "--"),
        ("lower_threshold", "negatives", ":"),
    ):
        if name in result and np.isfinite(result[name]):
            text = f"{100 * result.attrs['false_positive_rate']:g}% false {kind}"
            entries[text] = panel.axvline(result[name].item(), color="0.3", ls=dash, lw=1)
    panel.set(xlabel=label, ylabel="Simulations")
    draw.legend(panel, entries, frameon=True)
    return figure
