"""The posterior, one and two variables at a time."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr

from ..analysis.decisions import ONE_SIGMA
from ..analysis.summaries import band, quoted, regions
from ..analysis.tables import columns
from . import drawing as draw

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS = 16


def plot_corner(
    idata: xr.DataTree,
    var_names: Sequence[str] | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    ax: Any = None,
    model: pm.Model | None = None,
) -> "Figure":
    """Histograms titled with the median and 68% interval, and the 68% and 95% regions of pairs.

    Variables with a log-uniform prior have logarithmic axes. Those that never vary are left out.

    Parameters
    ----------
    labels : dict, optional
        Text to show in place of a variable's name, such as one with units.
    ax : array of Axes, optional
        A square grid with a row for each scalar.
    """
    found = {k: x for k, x in columns(idata, var_names, model).items() if np.ptp(x[0] * 1.0) > 0}
    if not 0 < (n := len(found)) <= _MOST_COLUMNS:
        raise ValueError(
            f"A corner plot takes 1 to {_MOST_COLUMNS} scalars, not {n}: use var_names=."
        )
    if ax is None:
        import matplotlib.pyplot as plt

        size = 1.55 * n + 1
        _, ax = plt.subplots(n, n, figsize=(size, size), layout="constrained")
    if np.size(ax) != n * n:
        raise ValueError(f"{n} variables need {n} × {n} axes; got {np.size(ax)}.")
    figure, axes = draw.panels(ax)
    draws, is_log = zip(*found.values(), strict=True)
    names = [(labels or {}).get(name, draw.plain(name)) for name in found]
    ranges = [np.quantile(x * 1.0, [0.0005, 0.9995]).tolist() for x in draws]
    edges = [
        np.geomspace(lo, hi, 37) if log else np.linspace(lo, hi, 37)
        for (lo, hi), log in zip(ranges, is_log, strict=True)
    ]
    for panel, (row, column) in zip(axes, np.ndindex(n, n), strict=True):
        if column > row:
            panel.set_visible(False)
            continue
        x, x_edges = draws[column], edges[column]
        if row == column:
            panel.stairs(
                np.histogram(x, x_edges)[0], x_edges, fill=True, color=draw.colour(0), alpha=0.5
            )
            for value, dash in zip(band(x * 1.0, ONE_SIGMA), (":", "-", ":"), strict=True):
                panel.axvline(value, color="0.2", lw=0.8, ls=dash)
            panel.set_title(f"{names[row]}\n${quoted(x, ONE_SIGMA)}$", fontsize="small")
            panel.set_yticks([])
        else:
            density, levels = regions(draws[row], x, edges[row], x_edges, (0.95, ONE_SIGMA))
            centres = [(y[1:] + y[:-1]) / 2 for y in (x_edges, edges[row])]
            colours = [(draw.colour(0), 0.3), (draw.colour(0), 0.7)]
            panel.contourf(*centres, density, levels, colors=colours)
            _scale(panel, "y", edges[row], is_log[row], names[row] if column == 0 else None)
        _scale(panel, "x", x_edges, is_log[column], names[column] if row == n - 1 else None)
    return figure


def _scale(panel: Any, which: str, edges: np.ndarray, is_log: bool, label: str | None) -> None:
    """A few short tick labels, however narrow or wide the range."""
    from matplotlib import ticker

    lo, hi = edges[[0, -1]]
    panel.set(**{f"{which}scale": "log" if is_log else "linear", f"{which}lim": (lo, hi)})
    axis, power = getattr(panel, f"{which}axis"), int(np.floor(np.log10(max(-lo, hi))))
    axis.set_minor_formatter(ticker.NullFormatter())
    if is_log and hi > 100 * lo:
        axis.set_major_locator(ticker.LogLocator(numticks=5))
        power = 0
    else:
        is_wide = is_log and hi > 8 * lo
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3)) if is_wide else ticker.MaxNLocator(3))
        axis.set_minor_locator(ticker.NullLocator())
        power = 0 if -2 < power < 4 else power
        axis.set_major_formatter(lambda x, _: f"{x / 10.0**power:.7g}".replace("-", "−"))
    panel.tick_params(which, labelsize="small", labelbottom=bool(label), labelleft=bool(label))
    if label:
        axis.set_label_text(label + f" / $10^{{{power}}}$" * bool(power))
