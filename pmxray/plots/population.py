"""The distribution of a population."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..inference.populations import describe
from ..likelihood.population.variables import populations
from .drawing import colour, legend, panels, plain


def plot_population(
    idata: xr.DataTree,
    name: str | None = None,
    *,
    var: str | None = None,
    ax: Any = None,
    model: pm.Model | None = None,
) -> Any:
    """The inferred distribution, with its 68% and 95% bands, over the histogram of medians.

    Parameters
    ----------
    name : str, optional
        A `Population`, if there are several; or a variable along the sources of a joint fit, which
        needs the model.
    var : str, optional
        One of the population's variables. By default each has a panel.

    Returns
    -------
    matplotlib.figure.Figure
    """
    stored = idata["population"].children if "population" in idata else {}
    if name is None:
        names = list(stored or populations(pm.modelcontext(model)) or filter(None, [var]))
        if len(names) != 1:
            raise ValueError(f"Name one of the populations {names}, or a joint fit's variable.")
        (name,) = names
    group = stored[name] if name in stored else describe(idata, pm.modelcontext(model), name)
    variables = [str(x) for x in group.coords if f"{x}_density" in group]
    if var is not None and var not in variables:
        raise ValueError(f"var must be one of {variables}; got {var!r}.")
    shown = [var] if var else variables
    if ax is None and len(shown) > 1:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(1, len(shown), figsize=(4.5 * len(shown), 3.6), layout="constrained")
    figure, axes = panels(ax)
    entries = [_panel(each, group, x) for each, x in zip(axes, shown, strict=True)]
    legend(axes[0], entries[0])
    return figure


def _panel(ax: Any, group: Any, var: str) -> dict[str, Any]:
    x, density, medians = (group[var + key].values for key in ("", "_density", "_median"))
    is_log = group[var].attrs["scale"] == "log"
    t = x
    if is_log:
        t, medians, density = np.log10(x), np.log10(medians), density * x * np.log(10)
    heights, edges = np.histogram(medians, int(np.clip(len(medians) ** 0.5, 5, 40)), density=True)
    histogram = ax.stairs(heights, 10**edges if is_log else edges, fill=True, color="0.8")
    lowest, low, middle, high, highest = np.quantile(density, [0.025, 0.16, 0.5, 0.84, 0.975], 0)
    for limits in ((lowest, highest), (low, high)):
        band = ax.fill_between(x, *limits, color=colour(0), alpha=0.25, lw=0)
    (line,) = ax.plot(x, middle, color=colour(0))

    seen = np.concatenate([t[high > high.max() / 100], edges])
    ends = np.array([seen.min(), seen.max()]) + np.array([-0.03, 0.03]) * np.ptp(seen)
    ax.set(xscale="log" if is_log else "linear", xlim=10**ends if is_log else ends)
    ax.set(xlabel=plain(var), ylabel="Density" + " per decade" * is_log)
    ax.set_ylim(0, 1.35 * max(high.max(), heights.max()))
    return {"Population": (band, line), f"Medians of {len(medians)} sources": histogram}
