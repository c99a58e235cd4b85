"""Many spectra as one, for a joint fit."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .base import read_only
from .folding import factors
from .response import collapse
from .spectrum import Spectrum


class StackedFolding(NamedTuple):
    """Source i has the counts ``matrices[which[i]] @ (collecting[i] * photons[i])``.

    `edges` has a row for each source, unless all share one grid.
    """

    edges: np.ndarray
    collecting: np.ndarray
    matrices: list[csr_array]
    which: np.ndarray


class Stack:
    """Spectra along a named dimension. Make one with `stack`.

    Its arrays are those of `Spectrum`, with a row for each source. Rows end in empty bins, of no
    channels, where a source has fewer bins than others.
    """

    def __init__(self, spectra: Mapping[Any, Spectrum], dim: str, name: str) -> None:
        self.spectra, self.dim, self.name = dict(spectra), dim, name
        self.labels = list(spectra)
        self.poisson = self._same_kind(self.spectra)
        self.exposure = read_only(np.array([x.exposure for x in spectra.values()]))
        self.counts = self._padded("counts")

    def _same_kind(self, spectra: Mapping[Any, Spectrum]) -> bool:
        kinds = {spec.poisson: label for label, spec in spectra.items()}
        if len(kinds) > 1:
            raise ValueError(
                f"In {self.name}, {kinds[True]} has Poisson counts and {kinds[False]} Gaussian "
                "errors. Make one stack of each kind."
            )
        return kinds.popitem()[0]

    def _padded(self, key: str) -> np.ndarray:
        rows = [getattr(spec, key) for spec in self.spectra.values()]
        rows = [np.zeros(0) if x is None else x for x in rows]
        return read_only(_rectangle(rows, max(len(x.counts) for x in self.spectra.values())))

    @property
    def coords(self) -> dict[str, list[Hashable]]:
        """For ``pm.Model(coords=...)``."""
        return {self.dim: self.labels}

    variance = cached_property(lambda self: self._padded("variance"))
    bin_lo = cached_property(lambda self: self._padded("bin_lo"))
    bin_hi = cached_property(lambda self: self._padded("bin_hi"))
    bin_width = cached_property(lambda self: self._padded("bin_width"))
    bin_channels = cached_property(lambda self: self._padded("bin_channels"))
    background_scale = cached_property(lambda self: self._padded("background_scale"))

    @cached_property
    def background(self) -> Stack | None:
        """The off spectra. A source that has none has no off counts, and a scale of zero."""
        found = {key: x.background for key, x in self.spectra.items() if x.background is not None}
        if not found:
            return None
        poisson = self._same_kind(found)
        for label, spec in self.spectra.items():
            if label not in found:
                if not poisson:
                    raise ValueError(f"In {self.name}, {label} lacks the others' background.")
                found[label] = spec.with_counts(np.zeros(len(spec.channels), int))
        return Stack({x: found[x] for x in self.labels}, self.dim, f"{self.name}'s background")

    @cached_property
    def folding(self) -> StackedFolding:
        """Spectra with equal matrices and bins share one, whatever their areas and exposures."""
        digests: dict[int, bytes] = {}
        known: dict[tuple[bytes, bytes], int] = {}
        matrices: list[csr_array] = []
        grids, which, collecting = [], [], []
        for spec in self.spectra.values():
            response, weights = spec.require_response(), spec.binning.copy()
            weights.data *= spec.areascal[weights.indices]
            if id(response) not in digests:
                parts = [x for chain in response.chains for x in chain]
                digests[id(response)] = _digest(parts, response.edges)
            key = digests[id(response)], _digest([weights])
            if key not in known:
                _, chains = factors(response, weights, arf=False, trim=False)
                if not chains:
                    raise ValueError(f"{spec.name}: the response is zero in every channel in use.")
                known[key] = len(matrices)
                grids.append(response.edges)
                matrices.append(collapse(chains))
            which.append(known[key])
            collecting.append(spec.exposure * response.area)

        spans = np.array([(x.indices.min(), x.indices.max() + 1) for x in matrices])
        if one_grid := all(np.array_equal(x, grids[0]) for x in grids):
            spans[:] = spans[:, 0].min(), spans[:, 1].max()
        n = np.diff(spans).max()
        for i, (first, stop) in enumerate(spans):
            matrices[i] = matrices[i][:, first:stop]
            matrices[i].resize(self.counts.shape[1], n)
            # Bins of no width would divide by zero, so a short grid goes on in small steps.
            beyond = grids[i][stop] * 1.0001 ** np.arange(1, n + first - stop + 1)
            grids[i] = np.concatenate([grids[i][first : stop + 1], beyond])
        rows = [x[slice(*spans[i])] for x, i in zip(collecting, which, strict=True)]
        edges = grids[0] if one_grid else np.array(grids)[which]
        return StackedFolding(edges, _rectangle(rows, n), matrices, np.array(which))

    def __len__(self) -> int:
        return len(self.spectra)

    def __getitem__(self, label: Hashable) -> Spectrum:
        return self.spectra[label]

    def __iter__(self) -> Any:
        return iter(self.spectra)

    def __repr__(self) -> str:
        return (
            f"<Stack of {len(self)} spectra along {self.dim}: {self.counts.sum():.7g} counts in "
            f"up to {self.counts.shape[1]} bins each>"
        )


def _rectangle(rows: list[np.ndarray], length: int) -> np.ndarray:
    result = np.zeros((len(rows), length), np.result_type(*{x.dtype for x in rows}))
    for target, row in zip(result, rows, strict=True):
        target[: len(row)] = row
    return result


def _digest(matrices: Iterable[csr_array], *arrays: np.ndarray) -> bytes:
    digest = hashlib.sha256()
    for array in (*arrays, *(y for x in matrices for y in (x.data, x.indices, x.indptr))):
        digest.update(np.ascontiguousarray(array))
    return digest.digest()


def stack(spectra: Mapping[Any, Spectrum], dim: str = "source") -> Stack:
    """Many spectra as one, for `Counts` with parameters along `dim`.

    The spectra may differ in response, exposure, binning and background. The model's graph does
    not grow with their number.

    Parameters
    ----------
    spectra : mapping
        From each source's label, or each interval's, to its `Spectrum`.

    Examples
    --------
    >>> sources = px.stack(spectra)
    >>> with pm.Model(coords=sources.coords):
    ...     gamma = pm.Normal("gamma", pm.Normal("mean", 2, 1), 0.2, dims="source")
    ...     norm = px.LogUniform("norm", 1e-8, 1, dims="source")
    ...     px.Counts("pn", px.powerlaw(gamma, norm), sources)
    """
    if not isinstance(spectra, Mapping) or not spectra:
        raise ValueError("stack takes a dict from each source's label to its Spectrum.")
    spectra = dict(spectra)
    for label, spec in spectra.items():
        if isinstance(label, tuple):
            raise TypeError(f"A label is a name, a number or a time, not a tuple such as {label}.")
        if not isinstance(spec, Spectrum):
            raise TypeError(f"{label} is a {type(spec).__name__}, not a Spectrum: use read_pha.")
    return Stack(spectra, dim, f"the stack along {dim}")
