"""The unfolded model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm

from ..analysis import unfolded
from ..analysis.summaries import band
from ..components import Component
from ..data.units import band_kev
from . import drawing as draw

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEV_ANGSTROM = 12.398419843
_UNITS = {"keV": "keV", "angstrom": "Å", "Å": "Å"}
_KINDS = {
    "photon": "Photons cm$^{{-2}}$ s$^{{-1}}$ {}$^{{-1}}$",
    "energy": "keV cm$^{{-2}}$ s$^{{-1}}$ {}$^{{-1}}$",
    "E2": "$E^2 N(E)$ (keV cm$^{{-2}}$ s$^{{-1}}$)",
}


def plot_model(
    source: Any,
    idata: Any = None,
    lo: Any = None,
    hi: Any = None,
    *,
    kind: str = "photon",
    unit: str = "keV",
    prob: float = 0.9,
    ax: Any = None,
    model: pm.Model | None = None,
) -> "Figure":
    """The model spectrum with its posterior band and additive terms. No data are unfolded.

    ``plot_model(idata)`` shows the source of each spectrum over its fitted range, from a saved
    result. ``plot_model(source, idata, lo, hi)`` shows any component, such as an unabsorbed one.

    Parameters
    ----------
    lo, hi : float or Quantity, optional
        The range, in keV unless it has units. For a component the default is 0.3-10 keV.
    kind : {"photon", "energy", "E2"}
        N(E), E N(E) or E² N(E).
    unit : {"keV", "angstrom"}
        Of the horizontal axis, and of the density.
    """
    if kind not in _KINDS or unit not in _UNITS:
        raise ValueError(
            f"kind is one of {list(_KINDS)} and unit of {list(_UNITS)}; got {kind!r}, {unit!r}."
        )
    if isinstance(idata, Component):
        source, idata = idata, source
    curves = [] if isinstance(source, Component) else unfolded.of_spectra(source, model)
    ends = [x.edges[i] for x in curves for i in (0, -1)] or [0.3, 10]
    lo, hi = band_kev(min(ends) if lo is None else lo, max(ends) if hi is None else hi)
    if not 0 < lo < hi < np.inf:
        raise ValueError(f"The range needs two different energies above zero; got {lo} and {hi}.")
    curves = curves or [unfolded.of_component(source, idata, lo, hi)]

    def place(energy: Any) -> Any:
        return energy if unit == "keV" else _KEV_ANGSTROM / energy

    figure, (panel, *_) = draw.panels(ax)
    entries, keys, shown = {}, {}, []
    dashes: dict[str, Any] = {}
    for i, (name, edges, photons, terms) in enumerate(curves):
        energy, colour = np.sqrt(edges[1:] * edges[:-1]), draw.colour(i)
        x = place(energy)
        factor = {"photon": 1, "energy": energy, "E2": energy * x}[kind] / abs(
            np.diff(place(edges))
        )
        low, middle, high = band(photons * factor, prob)
        shade = panel.fill_between(x, low, high, color=colour, alpha=0.3, lw=0)
        label = f"{name}, {prob:.0%} band" if len(photons) > 1 else name
        entries[label] = shade, *panel.plot(x, middle, color=colour, lw=1.1)
        for label, term in terms.items():
            panel.plot(x, term * factor, color=colour, lw=0.9, ls=draw.dash(dashes, label))
            keys[label] = draw.key(ls=dashes[label])
        if (inside := (energy >= lo) & (energy <= hi)).any():
            shown += [
                middle[inside].clip(np.quantile(middle[inside], 0.9) / 1e4),
                high[inside].max(),
            ]
    label = draw.ENERGY if unit == "keV" else "Wavelength (Å)"
    left, right = sorted([place(lo), place(hi)])
    draw.energy_axis(panel, left, right, label)
    draw.log_rates(panel, shown or [np.zeros(1)])
    panel.set_ylabel(_KINDS[kind].format(_UNITS[unit]))
    draw.legend(panel, entries | keys)
    return figure
