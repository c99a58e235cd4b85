"""What the plots share: axes, labels, and the drawing of binned values."""

from typing import Any

import numpy as np

from ..analysis.residuals import Bins

RATE = "Counts s$^{-1}$ keV$^{-1}$"
ENERGY = "Energy (keV)"
# Okabe & Ito's colours, which stay distinct for colour-blind readers and in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = (":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (6, 3)))


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def dash(known: dict[str, Any], label: str) -> Any:
    """The line style of a term, which is the same for every spectrum."""
    return known.setdefault(label, _DASHES[len(known) % len(_DASHES)])


def plain(text: Any) -> str:
    """A user's name, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")


def panels(
    ax: Any, heights: tuple[float, ...] = (3.8,), sharex: bool = True
) -> tuple[Any, list[Any]]:
    """The figure and its axes: those given, or a new column with these heights in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(
            len(heights),
            sharex=sharex,
            figsize=(6.4, sum(heights) + 0.6),
            height_ratios=heights,
            layout="constrained",
        )
    axes = list(np.ravel(ax))
    for each in axes:
        each.tick_params(which="both", direction="in", top=True, right=True)
    return axes[0].get_figure(root=True), axes


def energy_axis(ax: Any, lo: float, hi: float, label: str | None = ENERGY) -> None:
    """Plain numbers on an axis that is logarithmic if the range is wide."""
    if lo <= 0 or hi > 3 * lo:
        lo = lo if lo > 0 else hi / 1000
        ax.set_xscale("log")
        plain_ticks(ax.xaxis, lo, hi)
    ax.set(xlim=(lo, hi), xlabel=label or "")


def plain_ticks(axis: Any, lo: float, hi: float) -> None:
    from matplotlib import ticker

    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if hi < 500 * lo else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def log_rates(ax: Any, shown: list[np.ndarray], decades: float = 7) -> None:
    """A logarithmic axis around the values that matter, whatever the faint tails of components."""
    values = np.concatenate([np.ravel(x) for x in shown])
    values = values[(values > 0) & np.isfinite(values)]
    if len(values):
        ax.set_ylim(max(values.min() / 2.5, values.max() / 10**decades), values.max() * 2)
        ax.set_yscale("log")


def steps(ax: Any, bins: Bins, values: np.ndarray, high: Any = None, **style: Any) -> Any:
    """A histogram's outline, or the band up to `high`, that breaks at gaps between bins."""
    gaps = np.flatnonzero(bins.lo[1:] - bins.hi[:-1] > 0.01 * (bins.hi - bins.lo)[1:]) * 2 + 2

    def broken(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.insert(np.column_stack([left, right]).ravel().astype(float), gaps, np.nan)

    x, y = broken(bins.lo, bins.hi), broken(values, values)
    if high is None:
        return ax.plot(x, y, **{"lw": 1.1} | style)[0]
    return ax.fill_between(x, y, broken(high, high), **{"lw": 0, "alpha": 0.3} | style)


def points(ax: Any, bins: Bins, values: np.ndarray, ends: np.ndarray, **style: Any) -> Any:
    """Crosses with error bars out to `ends`, lighter when there are many."""
    many = len(values) > 120
    style = {"fmt": "o", "ms": 1 if many else 2.5, "lw": 0.5 if many else 0.8} | style
    middle, half = (bins.lo + bins.hi) / 2, (bins.hi - bins.lo) / 2
    return ax.errorbar(middle, values, abs(ends - values), half, **style)


def data_points(ax: Any, bins: Bins, counts: np.ndarray, ends: np.ndarray, **style: Any) -> tuple:
    """Counts as rates; an empty bin is an arrow at its upper limit. Gives a handle and heights."""
    rate, ends, empty = bins.rate(counts), bins.rate(ends), counts <= 0
    handle = points(ax, bins, np.where(empty, np.nan, rate), ends, **style)
    limits = np.where(empty & (ends[1] > 0), ends[1], np.nan)
    if empty.any():
        points(ax, bins, limits, limits, **style | {"fmt": "v", "ms": 4, "mfc": "none"})
    return handle, np.where(empty, limits, rate)


def legend(ax: Any, entries: dict[str, Any], frameon: bool = False) -> None:
    labels = [plain(x) for x in entries]
    columns = 1 + len(entries) // 7
    ax.legend(list(entries.values()), labels, frameon=frameon, fontsize="small", ncols=columns)


def key(**style: Any) -> Any:
    """A line for the legend alone."""
    from matplotlib.lines import Line2D

    options: dict[str, Any] = {"color": "0.3", "lw": 1.1} | style
    return Line2D([], [], **options)
