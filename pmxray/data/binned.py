"""Counts in a file's channels, and their sums in the bins that a fit uses."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from .base import Frozen, read_only
from .folding import factors
from .grouping import Rule
from .response import Chain, Response, collapse

if TYPE_CHECKING:
    from .spectrum import Spectrum


@dataclass(frozen=True, eq=False, repr=False)
class Binned(Frozen):
    """The data of a `Spectrum`, and all that follows from them."""

    channel_counts: np.ndarray
    exposure: float
    channels: np.ndarray
    response: Response | None = None
    errors: np.ndarray | None = None  # statistical, in counts; None for Poisson data
    systematic: Any = 0.0  # a fraction of the counts
    backscal: Any = 1.0
    areascal: Any = 1.0
    quality: Any = 0
    selected: Any = True
    grouping: np.ndarray | Rule | None = None  # an array gives each channel's group
    off: Spectrum | None = None  # the background, before it takes this selection and grouping
    bounds: np.ndarray | None = None  # the file's own channel limits, for use without a response
    header: dict[str, str] = field(default_factory=dict)
    name: str = "spectrum"

    def __post_init__(self) -> None:
        counts, size = np.asarray(self.channel_counts), len(self.channels)
        if not 0 < self.exposure < np.inf:
            raise ValueError(f"{self.name}: the exposure must be positive; got {self.exposure}.")
        if counts.shape != (size,):
            raise ValueError(
                f"{self.name} has {size} channels, but counts of shape {counts.shape}."
            )
        if not np.isfinite(counts).all():
            raise ValueError(f"{self.name}: the counts must be finite.")
        if self.poisson and ((counts < 0) | (counts != np.rint(counts))).any():
            raise ValueError(
                f"{self.name}: Poisson counts are whole and not negative. Other data need errors."
            )
        for other in (self.response, self.off):
            if other is not None and len(other.channels) != size:
                raise ValueError(
                    f"{self.name} has {size} channels, but {other.name} has {len(other.channels)}."
                )
        self._set(
            channel_counts=counts.astype(np.int64 if self.poisson else float, copy=False),
            exposure=float(self.exposure),
            **{name: getattr(self, name) for name in ("channels", "grouping", "bounds")},
        )
        kinds: dict[str, type] = dict.fromkeys(("systematic", "backscal", "areascal"), float)
        kinds |= {"quality": np.int16, "selected": bool}
        if not self.poisson:
            kinds["errors"] = float
        for name, kind in kinds.items():
            values = np.asarray(getattr(self, name), kind)
            if values.shape not in ((), (size,)):
                raise ValueError(
                    f"{self.name} has {size} channels, but {values.size} {name} values."
                )
            self._set(**{name: values if values.ndim else np.full(size, values)})
        if self.errors is not None and not (np.isfinite(self.errors) & (self.errors >= 0)).all():
            raise ValueError(f"{self.name}: the errors must be finite and not negative.")

    # Channels

    @property
    def poisson(self) -> bool:
        """Whether the data are Poisson counts; otherwise they are Gaussian, with `variance`."""
        return self.errors is None

    @cached_property
    def channel_variance(self) -> np.ndarray:
        statistical = self.channel_counts if self.errors is None else self.errors**2
        return read_only(statistical + (self.systematic * self.channel_counts) ** 2)

    @property
    def collecting(self) -> np.ndarray:
        """BACKSCAL × AREASCAL × exposure, in each channel."""
        return self.backscal * self.areascal * self.exposure

    @cached_property
    def channel_background_scale(self) -> np.ndarray:
        """`background_scale` for each channel; zero where the channel is not usable."""
        off = 1.0 if self.off is None else self.off.collecting
        return read_only(
            np.divide(self.collecting, off, np.zeros(len(self.usable)), where=self.usable)
        )

    @cached_property
    def usable(self) -> np.ndarray:
        """Channels that are not flagged and have scales above zero."""
        usable = (self.quality == 0) & (self.areascal > 0)
        if (off := self.off) is not None:
            # The background's QUALITY 2 speaks of its own grouping, which is not used.
            usable &= ((off.quality == 0) | (off.quality == 2)) & (off.collecting > 0)
            usable &= self.backscal > 0
        return read_only(usable)

    def require_response(self) -> Response:
        """The response, or an error that says how to give one."""
        if self.response is None:
            raise ValueError(
                f"{self.name} has no response. Name one with read_pha(..., rmf=, arf=)."
            )
        return self.response

    @cached_property
    def _limits(self) -> np.ndarray:
        if self.response is None and self.bounds is not None:
            return self.bounds
        response = self.require_response()
        return np.stack([response.e_min, response.e_max])

    @property
    def _has_energies(self) -> bool:
        return self.response is not None or self.bounds is not None

    @cached_property
    def ascending(self) -> np.ndarray:
        """Indices of all the channels, from low energy to high."""
        order = np.arange(len(self.channels))
        falling = self._has_energies and np.sign(np.diff(self._limits[0])).sum() < 0
        return read_only(order[::-1] if falling else order)

    # Bins

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """The channels in use, from low energy to high, and where in them each bin starts."""
        order = self.ascending
        used = order[(self.usable & self.selected)[order]]
        if not len(used):
            raise ValueError(f"{self.name} has no usable channels: all are flagged or unscaled.")
        if self.grouping is None:
            return used, np.arange(len(used))
        if isinstance(self.grouping, Rule):
            stretch = np.cumsum(~self.selected)[used]
            return used, self.grouping.starts(self, used, np.flatnonzero(np.diff(stretch)) + 1)
        return used, np.append(0, np.flatnonzero(np.diff(self.grouping[used])) + 1)

    def _sum(self, values: np.ndarray, how: np.ufunc = np.add) -> np.ndarray:
        used, starts = self._layout
        return read_only(how.reduceat(values[used], starts))

    @cached_property
    def _groups(self) -> np.ndarray | None:
        """The present grouping in a form that no longer depends on the counts."""
        if not isinstance(self.grouping, Rule):
            return self.grouping
        used, starts = self._layout
        opens = ~self.selected
        opens[used[starts]] = True
        groups = np.empty(len(opens), np.int64)
        groups[self.ascending] = np.cumsum(opens[self.ascending])
        return groups

    @cached_property
    def binning(self) -> csr_array:
        """Ones that sum channels into bins: bins by channels."""
        used, starts = self._layout
        pointers = np.append(starts, len(used)).astype(np.int32)
        arrays = (np.ones(len(used)), used.astype(np.int32), pointers)
        return csr_array(arrays, shape=(len(starts), len(self.channels))).sorted_indices()

    @cached_property
    def counts(self) -> np.ndarray:
        """Counts in each bin: integers if `poisson`."""
        return self._sum(self.channel_counts)

    @cached_property
    def variance(self) -> np.ndarray:
        """Σ (STAT_ERR² + (SYS_ERR × counts)²) over each bin's channels, in counts²."""
        return self._sum(self.channel_variance)

    @cached_property
    def bin_lo(self) -> np.ndarray:
        """Each bin's lowest energy, in keV."""
        return self._sum(self._limits[0], np.minimum)

    @cached_property
    def bin_hi(self) -> np.ndarray:
        """Each bin's highest energy, in keV."""
        return self._sum(self._limits[1], np.maximum)

    @cached_property
    def bin_width(self) -> np.ndarray:
        """The summed width of each bin's channels, in keV; flagged ones do not count."""
        return self._sum(self._limits[1] - self._limits[0])

    @cached_property
    def bin_channels(self) -> np.ndarray:
        """The number of channels in each bin."""
        return self._sum(np.ones(len(self.channels), np.int64))

    @cached_property
    def background(self) -> Spectrum | None:
        """The off spectrum, in the same bins as the source."""
        if self.off is None:
            return None
        return replace(
            self.off,
            channels=self.channels,
            response=self.off.response or self.response,
            bounds=self.bounds,
            quality=np.where(self.usable, 0, np.maximum(self.quality, 1)),
            selected=self.selected,
            grouping=self._groups,
        )

    @cached_property
    def background_scale(self) -> np.ndarray | None:
        """Σ on / Σ off of BACKSCAL × AREASCAL × exposure over each bin's channels.

        This is exact where the background is flat across a bin, and ignores the counts.
        """
        if self.off is None:
            return None
        return read_only(self._sum(self.collecting) / self._sum(self.off.collecting))

    # Folding

    @cached_property
    def _foldings(self) -> dict[tuple[bool, bool], tuple[np.ndarray, list[Chain]]]:
        return {}

    def folding_factors(
        self, arf: bool = True, trim: bool = True
    ) -> tuple[np.ndarray, list[Chain]]:
        """`folding` as a sum over chains, each a list of matrices to multiply in order.

        An ordinary response gives one chain of one matrix. The coarse part of a split response
        stays coarse. The result is cached, so do not change it.
        """
        if (arf, trim) not in self._foldings:
            weights = self.binning.copy()
            weights.data *= self.exposure * self.areascal[weights.indices]
            edges, chains = factors(self.require_response(), weights, arf, trim)
            if not chains:
                raise ValueError(f"{self.name}: the response is zero in every channel in use.")
            self._foldings[arf, trim] = edges, chains
        return self._foldings[arf, trim]

    def folding(self, arf: bool = True, trim: bool = True) -> tuple[np.ndarray, csr_array]:
        """Energy edges (keV), and the matrix that turns photons/cm²/s in them into counts.

        The matrix is exposure × AREASCAL × binning · RMF · diag(ARF), bins by energies.
        ``arf=False`` leaves out the ARF. ``trim=False`` keeps the energies at both ends
        that no bin sees.
        """
        edges, chains = self.folding_factors(arf, trim)
        return edges, collapse(chains)
