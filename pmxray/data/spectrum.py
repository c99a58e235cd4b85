"""An observed spectrum, and the spectra that are made by selecting and grouping it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .base import Path
from .binned import Binned
from .grouping import Rule
from .response import Response
from .units import band_kev, to_kev


class Spectrum(Binned):
    """Counts, with their response and background. Make one with `read_pha` or `from_arrays`.

    The fields hold the whole file, one value per channel. `counts`, `variance`, `bin_lo` and the
    other derived arrays have one value per bin in use, in ascending energy. Every method returns
    a new spectrum.
    """

    @classmethod
    def from_arrays(
        cls,
        counts: Any,
        response: Response,
        exposure: float,
        *,
        errors: Any = None,
        background: Any = None,
        background_scale: Any = None,
        name: str = "spectrum",
    ) -> Spectrum:
        """Make a spectrum from counts in each of a response's channels.

        Parameters
        ----------
        exposure : float
            In seconds.
        errors : array_like, optional
            Gaussian errors, in counts. Without them the counts are Poisson.
        background : array_like or Spectrum, optional
            Off counts in each channel. Use a `Spectrum` to give them errors or their own exposure.
        background_scale : float or array_like, optional
            Background counts expected in the source region for each off count. The default is 1
            for an array, and what the exposure and scales of a `Spectrum` imply.
        """
        spec = cls(counts, exposure, response.channels, response, errors, name=name)
        if background is None:
            if background_scale is not None:
                raise ValueError(f"{name} has a background_scale, but no background.")
            return spec
        if not isinstance(background, Spectrum):
            background = cls(background, exposure, spec.channels, name=f"{name} background")
        if background_scale is not None:
            scale = np.asarray(background_scale, float)
            if (
                scale.shape not in ((), spec.channels.shape)
                or not np.isfinite(scale).all()
                or (scale <= 0).any()
            ):
                raise ValueError(f"{name}: background_scale must be positive, once or per channel.")
            spec = replace(spec, backscal=scale * background.collecting / exposure)
        return replace(spec, off=replace(background, off=None))

    def notice(self, lo: Any = None, hi: Any = None, *, channels: Any = None) -> Spectrum:
        """Keep only the channels in a range.

        A channel is in an energy range if its centre is. A group that the range cuts keeps the
        channels inside. Each call narrows the selection, so `notice` and `ignore` may come in any
        order; ``notice()`` with no range brings every channel back.

        Parameters
        ----------
        lo, hi : float or astropy quantity
            In keV, or any energy, wavelength or frequency. ``None`` leaves that side open.
        channels : (int, int)
            First and last CHANNEL value, inclusive, in place of energies.
        """
        if lo is None and hi is None and channels is None:
            return replace(self, selected=True)
        inside, label = self._range(lo, hi, channels)
        return self._select(inside, f"in {label}", channels is None)

    def ignore(self, lo: Any = None, hi: Any = None, *, channels: Any = None) -> Spectrum:
        """Drop the channels in a range, given as for `notice`."""
        inside, label = self._range(lo, hi, channels)
        return self._select(~inside, f"outside {label}", channels is None)

    def _range(self, lo: Any, hi: Any, channels: Any) -> tuple[np.ndarray, str]:
        if channels is not None:
            if lo is not None or hi is not None or np.shape(channels) != (2,):
                raise ValueError("Give either lo and hi, or channels=(first, last).")
            first, last = sorted(channels)
            return (self.channels >= first) & (self.channels <= last), f"{first}-{last}"
        if np.ndim(lo) or np.ndim(hi):
            raise TypeError("Give a range as two arguments, as in notice(0.5, 8).")
        if lo is None or hi is None:
            given = hi if lo is None else lo
            if given is None:
                raise ValueError("Give lo, hi or both, or channels=(first, last).")
            # The open side of a wavelength is the other side in energy.
            wavelength = to_kev(2 * given) < to_kev(given)
            lo, hi = given, 0 if (lo is None) != wavelength else np.inf
        lo, hi = band_kev(lo, hi)
        centres = self._limits.mean(axis=0)
        # Limits typed as decimals must fall on the same side of single-precision centres.
        inside = (centres >= lo * (1 - 2e-7)) & (centres < hi * (1 - 2e-7))
        return inside, f"{lo:g}-{hi:g} keV"

    def _select(self, keep: np.ndarray, where: str, by_energy: bool) -> Spectrum:
        if not (keep & self.selected & self.usable).any():
            narrowed = " after an earlier notice or ignore" * (not self.selected.all())
            raise ValueError(
                f"{self.name} has no channels {where}; it covers {self._span(by_energy)}{narrowed}."
            )
        return replace(self, selected=self.selected & keep)

    def _span(self, in_energy: bool) -> str:
        used = self.usable & self.selected
        if not used.any():
            return "nothing usable"
        if in_energy:
            return f"{self._limits[0, used].min():.4g}-{self._limits[1, used].max():.4g} keV"
        return f"channels {self.channels[used].min()}-{self.channels[used].max()}"

    def group(
        self,
        method: Literal["optimal"] | None = None,
        *,
        min_counts: float | None = None,
        min_background: float | None = None,
        snr: float | None = None,
        width: int | None = None,
    ) -> Spectrum:
        """Join channels into bins, in place of any earlier grouping.

        Bins grow from the lowest selected energy until they meet every condition given. What is
        left at the end of a range is kept, as one short bin. The rule applies to the final
        selection, so grouping and selecting give the same bins in either order.

        Parameters
        ----------
        method : "optimal", optional
            Widths from the resolution and the counts (Kaastra & Bleeker 2016, A&A 587, A151).
        min_counts, min_background : float, optional
            The fewest counts in the source region, or unscaled in the off region.
        snr : float, optional
            The least (on − scale × off) / √(variance of on + scale² × variance of off).
        width : int, optional
            The number of channels.
        """
        if method not in (None, "optimal"):
            raise ValueError(f'The method is "optimal" or None, not {method!r}. Try min_counts=.')
        limits = [x for x in (min_counts, min_background, snr, width) if x is not None]
        if not (method or limits):
            raise ValueError('Group by "optimal", min_counts=, min_background=, snr= or width=.')
        if not all(0 < x < np.inf for x in limits) or (width or 0) % 1:
            raise ValueError(f"Grouping limits are positive, and a width is whole; got {limits}.")
        if min_background and self.off is None:
            raise ValueError(f"{self.name} has no background to group by.")
        if method:
            self.require_response()
        return replace(self, grouping=Rule(bool(method), min_counts, min_background, snr, width))

    def ungroup(self) -> Spectrum:
        """Make each selected channel its own bin. Flagged channels stay out."""
        return replace(self, grouping=None)

    def all_channels(self) -> Spectrum:
        """Drop the selection and the grouping: each usable channel is a bin."""
        return replace(self, grouping=None, selected=True)

    def with_counts(
        self, counts: Any, background: Any = None, exposure: float | None = None
    ) -> Spectrum:
        """The same bins with other data.

        Parameters
        ----------
        counts : array_like
            One value per channel of the file.
        background : array_like or False, optional
            Off counts per channel. The default keeps the present ones; ``False`` drops them.
        exposure : float, optional
            In seconds. The background's exposure changes in proportion, and so does the variance
            of Gaussian counts.
        """
        factor = 1.0 if exposure is None else exposure / self.exposure
        off = None if background is False else self.off
        if off is not None:
            if background is None and off.poisson and factor != 1:
                raise ValueError(f"{self.name}: a new exposure needs new off counts as well.")
            new = off.channel_counts * factor if background is None else background
            off = off.with_counts(new, exposure=off.exposure * factor)
        elif background is not None and background is not False:
            raise ValueError(f"{self.name} has no background; add one with Spectrum.from_arrays.")
        return replace(
            self,
            channel_counts=counts,
            exposure=self.exposure if exposure is None else exposure,
            errors=None if self.errors is None else self.errors * factor**0.5,
            grouping=self._groups,
            off=off,
        )

    def write(self, path: Path, *, overwrite: bool = False) -> None:
        """Write an OGIP type I file, with its background and responses beside it.

        For ``name.pha`` they are ``name_bkg.pha``, ``name.rmf`` and ``name.arf``, numbered if
        other files have those names. Channels that are not selected get QUALITY 5. ``overwrite``
        replaces ``path`` and the companions written with it before, and no other file.
        """
        from .writing import write_spectrum

        write_spectrum(self, path, overwrite)

    def __repr__(self) -> str:
        if not (self.usable & self.selected).any():
            return f"<Spectrum {self.name}: no usable channels>"
        kind = "Poisson" if self.poisson else "Gaussian"
        span = self._span(False) + (f" ({self._span(True)})" if self._has_energies else "")
        rule = f" ({self.grouping})" if isinstance(self.grouping, Rule) else ""
        lines = [
            f"Spectrum {self.name}: {self.counts.sum():.7g} {kind} counts in {self.exposure:.6g} s",
            f"{len(self.counts)} bins{rule} over {span}",
            f"response: {self.response.name if self.response else 'none'}",
            "background: none",
        ]
        if flagged := np.count_nonzero(self.selected & ~self.usable):
            lines[1] += f", {flagged} flagged channels left out"
        if (off := self.background) is not None:
            lines[3] = (
                f"background: {off.name}, {off.counts.sum():.7g} "
                f"{'Poisson' if off.poisson else 'Gaussian'} counts, "
                f"scale {np.median(self.channel_background_scale[self.usable]):.4g}"
            )
        return "<" + "\n  ".join(lines) + ">"
