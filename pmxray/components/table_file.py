"""Table model files (OGIP memo 92-009), mapped rather than read."""

import mmap
import os
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from scipy import sparse

from .interpolation import overlaps

_CACHE_BYTES = 32 * 2**20  # of rebinned spectra, for each grid
_VISITS = 4  # to a cell, before its spectra are rebinned and kept
_MAPPED_RUNS = 1024  # of rows that are read before their pages are given back


@dataclass(frozen=True)
class TableFile:
    """A file as it was when first opened."""

    path: Path
    stamp: tuple[int, int]

    @classmethod
    def at(cls, path: str | os.PathLike) -> "TableFile":
        path = Path(path).expanduser().resolve()
        status = path.stat()
        return cls(path, (status.st_size, status.st_mtime_ns))

    @property
    def contents(self) -> "Contents":
        return _contents(self)

    def cells(self, *keys: bytes) -> "_Cells":
        """Spectra in the bins whose edges are the key; with no key, in the table's own."""
        return _cells(self, *keys)


class Contents:
    """The axes, energies and spectra of a table."""

    def __init__(self, path: Path):
        from astropy.io import fits

        with fits.open(path, memmap=True) as hdus:
            self.header = hdus[0].header
            header, rows = hdus["PARAMETERS"].header, hdus["PARAMETERS"].data
            energies, spectra = hdus["ENERGIES"].data, hdus["SPECTRA"].data
            n, n_added = header["NINTPARM"], header["NADDPARM"]
            self.names = [str(name).strip() for name in rows["NAME"]]
            self.units = list(rows["UNITS"]) if "UNITS" in rows.names else [""] * len(rows)
            self.logarithmic = list((rows["METHOD"][:n] == 1) & (rows["NUMBVALS"][:n] > 1))
            self.axes = [_decimal(np.ravel(row["VALUE"])[: row["NUMBVALS"]]) for row in rows[:n]]
            self.limits = [_decimal([row["MINIMUM"], row["MAXIMUM"]]) for row in rows[n:]]
            self.edges = np.r_[energies["ENERG_LO"], energies["ENERG_HI"][-1]].astype(np.float64)
            self.shape = tuple(map(len, self.axes))
            if self.header.get("NXFLTEXP", 1) > 1:
                raise ValueError("it has several spectra at each point, chosen by XFLT keywords")
            if len(spectra) != prod(self.shape):
                raise ValueError(f"it has {len(spectra)} spectra for a grid of shape {self.shape}")
            names = ["INTPSPEC", *(f"ADDSP{i + 1:03}" for i in range(n_added))]
            self.columns = [spectra[name].reshape(len(spectra), len(energies)) for name in names]
            self._mapping: Any = self.columns[0]
            while isinstance(self._mapping, np.ndarray):
                self._mapping = self._mapping.base
            self._check(spectra["PARAMVAL"])
        self.strides = [prod(self.shape[i + 1 :]) for i in range(n)]
        self.corners = np.indices([min(length, 2) for length in self.shape]).reshape(n, -1)
        self._offsets, self._runs = np.dot(self.strides, self.corners), 0

    def _check(self, points: np.ndarray) -> None:
        if np.diff(self.edges).min() <= 0:
            raise ValueError("its energies do not increase")
        for name, axis, logarithmic in zip(self.names, self.axes, self.logarithmic, strict=False):
            if np.any(np.diff(axis) <= 0) or (logarithmic and axis[0] < 0):
                raise ValueError(f"the values of {name} are {axis}")
        for row in np.linspace(0, len(points) - 1, 14).astype(int):
            place = np.unravel_index(row, self.shape)
            expected = [axis[i] for axis, i in zip(self.axes, place, strict=True)]
            spans = [abs(axis).max() for axis in self.axes]
            if np.any(abs(points[row] - expected) > 1e-3 * np.array(spans)):
                raise ValueError(f"spectrum {row + 1} is at {points[row]}, not at {expected}")

    def read(self, cell: int, bins: slice) -> np.ndarray:
        """The spectra at the corners of a cell, then the same for each additional parameter."""
        rows = [column[cell + self._offsets, bins] for column in self.columns]
        self._runs += len(self._offsets)
        if self._runs > _MAPPED_RUNS and hasattr(self._mapping, "madvise"):
            # Pages that were once touched would otherwise stay part of the process.
            self._mapping.madvise(mmap.MADV_DONTNEED)
            self._runs = 0
        return np.concatenate(rows, dtype=np.float64)


def _decimal(values: Iterable) -> np.ndarray:
    """Single-precision numbers as they were typed, so that 0.1 is on a grid that starts there."""
    return np.array([float(str(value)) for value in values])


@lru_cache(maxsize=16)
def _contents(file: TableFile) -> Contents:
    if TableFile.at(file.path) != file:
        raise ValueError(f"{file.path} has changed since the model was made; call table again.")
    try:
        return Contents(file.path)
    except (OSError, KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{file.path} is not a usable OGIP table model: {error}") from error


class _Cells:
    """A table's cells on one grid. Those that a sampler comes back to are rebinned once."""

    def __init__(self, contents: Contents, edges: np.ndarray):
        self.contents = contents
        first, last = np.searchsorted(contents.edges, edges[[0, -1]])
        self.bins = slice(max(first - 1, 0), last)
        self.rebin = overlaps(contents.edges, edges)[:, self.bins]
        self.visits: dict[int, int] = {}
        self.kept: OrderedDict[int, np.ndarray] = OrderedDict()
        self.lock = Lock()

    def __call__(self, cell: int) -> Any:
        with self.lock:
            if cell in self.kept:
                self.kept.move_to_end(cell)
                return self.kept[cell]
            if len(self.visits) > 1000:
                self.visits.clear()
            visits = self.visits[cell] = self.visits.get(cell, 0) + 1
        rows = self.contents.read(cell, self.bins)
        if visits < _VISITS:
            return _RebinnedLater(rows, self.rebin)
        block = np.ascontiguousarray((self.rebin @ rows.T).T)
        with self.lock:
            self.kept[cell] = block
            if len(self.kept) > max(_CACHE_BYTES // block.nbytes, 4):
                self.visits.pop(self.kept.popitem(last=False)[0], None)
        return block


@dataclass
class _RebinnedLater:
    rows: np.ndarray
    rebin: sparse.csr_array
    __array_ufunc__ = None

    def __rmatmul__(self, weights: np.ndarray) -> np.ndarray:
        return (self.rebin @ (weights @ self.rows).T).T

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return self.rows @ (self.rebin.T @ values)


@lru_cache(maxsize=12)
def _cells(file: TableFile, edges: bytes = b"") -> _Cells:
    return _Cells(file.contents, np.frombuffer(edges) if edges else file.contents.edges)


def write(
    path: Path,
    axes: Mapping[str, np.ndarray],
    logarithmic: Iterable[bool],
    edges: np.ndarray,
    keywords: Mapping[str, Any],
    chunks: Iterable[tuple[np.ndarray, np.ndarray]],
) -> None:
    """Write a table from chunks of its points and their spectra, without holding them all."""
    from astropy.io import fits
    from astropy.table import Table

    values = list(axes.values())
    longest = max(map(len, values))
    first, last = (np.array([axis[i] for axis in values], "f4") for i in (0, -1))
    parameters = {
        "NAME": list(axes),
        "METHOD": np.array(list(logarithmic), "i4"),
        "INITIAL": np.array([np.median(axis) for axis in values], "f4"),
        "DELTA": (last - first) / 100,
        **{"MINIMUM": first, "BOTTOM": first, "TOP": last, "MAXIMUM": last},
        "NUMBVALS": np.array([len(axis) for axis in values], "i4"),
        "VALUE": np.array([np.pad(axis, (0, longest - len(axis))) for axis in values], "f4"),
    }
    energies = {"ENERG_LO": edges[:-1].astype("f4"), "ENERG_HI": edges[1:].astype("f4")}
    row = np.dtype([("PARAMVAL", ">f4", (len(axes),)), ("INTPSPEC", ">f4", (len(edges) - 1,))])
    hdus = [
        fits.PrimaryHDU(),
        fits.BinTableHDU(Table(parameters), name="PARAMETERS"),
        fits.BinTableHDU(Table(energies), name="ENERGIES"),
        fits.BinTableHDU(np.zeros(0, row), name="SPECTRA"),
    ]
    for hdu in hdus:
        hdu.header.update(HDUCLASS="OGIP", HDUCLAS1="XSPEC TABLE MODEL", HDUVERS="1.0.0")
    hdus[0].header.update(keywords)
    hdus[1].header.update(NINTPARM=len(axes), NADDPARM=0)
    hdus[3].header["NAXIS2"] = prod(map(len, values))
    fits.HDUList(hdus[:3]).writeto(path)
    with path.open("ab") as file:
        file.write(hdus[3].header.tostring().encode())
        for points, spectra in chunks:
            np.rec.fromarrays([points, spectra], dtype=row).tofile(file)
        file.write(bytes(-file.tell() % 2880))
