"""Table models, from files and from other models."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from . import arrays as xp
from .algebra import Component
from .arrays import Array
from .blend import blend, locate
from .grid import Grid
from .interpolation import overlaps, rebin
from .model import Model
from .ranges import REDSHIFT, Parameter, norm, positive
from .table_file import TableFile, write


def table(path: str | os.PathLike, kind: str | None = None) -> Model:
    """An OGIP table model, to be called with its parameters.

    They come in XSPEC's order, or by name: the interpolated ones, the additional ones, Escale and
    z if the table has them, and last the norm if it is additive. Print the table to see them with
    their ranges. The file is mapped, and only the spectra around each point are read.

    Parameters
    ----------
    path : path-like
        The FITS file.
    kind : {"add", "mul", "exp"}, optional
        XSPEC's atable, mtable or etable. The file tells the first two apart, but does not mark a
        table of optical depths: ask for that with ``"exp"``.

    Examples
    --------
    >>> torus = px.table("torus.fits")
    >>> source = torus(nh, gamma, z=0.02, norm=norm)
    """
    file = TableFile.at(path)
    contents, header = file.contents, file.contents.header
    allowed = ("add",) if _flag(header, "ADDMODEL") else ("mul", "exp")
    if kind not in (None, *allowed):
        raise ValueError(f"{file.path} can be of kind {' or '.join(allowed)}, not {kind!r}.")
    kind = kind or allowed[0]

    last = {}
    if _flag(header, "ESCALE"):
        last["Escale"] = positive("Escale", "Factor on the table's energies")
    if _flag(header, "REDSHIFT"):
        last["z"] = REDSHIFT
    if kind == "add":
        last["norm"] = norm("Factor on the table's spectra")
    own: dict[str, Parameter] = {}
    ranges = [*contents.axes, *contents.limits]
    for label, unit, values in zip(contents.names, contents.units, ranges, strict=True):
        name = re.sub(r"\W+", "_", label).strip("_")
        while name in (*own, "Escale", "z", "norm"):
            name += "_"
        own[name] = Parameter(label, label, unit.strip(), values[0], values[-1])
    return Model(
        re.sub(r"\W+", "_", str(header.get("MODLNAME", "")).strip() or file.path.stem),
        "spectrum" if kind == "add" else "transmission",
        partial(_evaluate, file, kind, tuple(own)),
        own | last,
        text=f"The table model in {file.path}.",
        shows_ranges=True,
    )


def _flag(header: Any, keyword: str) -> bool:
    return header.get(keyword, False) in (True, "T")


def _log(value: Array, axis: np.ndarray) -> Array:
    """The logarithm; but linear in the first interval, for a table that starts from zero."""
    if axis[0] > 0:
        return xp.log(value)
    return xp.where(value < axis[1], value / axis[1] - 1, xp.log(xp.maximum(value / axis[1], 0.5)))


def _evaluate(
    file: TableFile, kind: str, names: tuple[str, ...], grid: Grid, /, **values: Array
) -> Array:
    contents = file.contents
    n_columns = len(contents.columns)
    cell: Array = 0
    # The parameters that only scale the result go into the weights, which are few.
    weights = values.get("norm", 1)
    axes = zip(names, contents.axes, contents.logarithmic, contents.strides, strict=False)
    for (name, axis, logarithmic, stride), upper in zip(axes, contents.corners, strict=True):
        value, knots = (_log(x, axis) if logarithmic else x for x in (values[name], axis))
        index, along = locate(value, knots)
        upper = np.tile(upper, n_columns).astype(np.float64)
        cell, weights = (
            cell + index * np.float64(stride),
            weights * (1 - upper + (2 * upper - 1) * along),
        )
    if n_columns > 1:
        amounts = xp.join([np.ones(1), *(values[name] for name in names[len(contents.axes) :])])
        weights = weights * amounts[..., np.arange(n_columns).repeat(contents.corners.shape[1])]

    if "Escale" in values:
        grid = grid.scaled(1 / values["Escale"])
    own = contents.edges
    if grid.is_fixed and grid.edges.ndim == 1:
        result = blend(file, cell, weights, grid.edges)
        covered = overlaps(own, grid.edges).sum(axis=1)
    else:
        result = rebin(own, blend(file, cell, weights), grid)
        covered = rebin(own, np.ones(len(own) - 1), grid)
    if kind == "add":
        return result

    # As in XSPEC, a table bin counts by the share of it that is covered, whatever its width.
    result = result / xp.where(covered > 0, covered, 1.0)
    result = xp.exp(-result) if kind == "exp" else result
    below, above = (float(contents.header.get(key, 1)) for key in ("LOELIMIT", "HIELIMIT"))
    return xp.where(covered > 0, result, xp.where(grid.lo < own[0], below, above))


def tabulate(
    path: str | os.PathLike,
    build: Callable[..., Component],
    edges: Any,
    *,
    progressbar: bool = True,
    **axes: Any,
) -> Model:
    """Write any model as an OGIP table, which is fast and has gradients, and open it.

    Parameters
    ----------
    path : path-like
        The file to write. It must not exist.
    build : callable
        Takes the parameters by name, as arrays of one length, and returns a component. Give a
        spectrum a norm of 1 and no redshift: the table has both.
    edges : array_like
        Bin edges in keV. Cover the response in the rest frame, at its resolution or finer.
    **axes : array_like
        Increasing values of each parameter. Those in geometric progression are interpolated in
        their logarithm.

    Examples
    --------
    >>> compst = px.xspec("compst")
    >>> fast = px.tabulate("compst.fits", lambda kt, tau: compst(kt, tau, 1), edges,
    ...                    kt=np.geomspace(2, 20, 30), tau=np.linspace(3, 20, 30))
    """
    from rich.progress import track

    path = Path(path).expanduser()
    if path.exists():
        raise FileExistsError(f"{path} exists; open it with table, or remove it first.")
    axes = {name: np.asarray(values, np.float64) for name, values in axes.items()}
    if not axes or any(x.ndim != 1 or not np.all(np.diff(x) > 0) for x in axes.values()):
        raise ValueError(f"Give increasing values for each parameter by name; got {axes}.")
    edges = Grid.of(edges).edges.astype("f4").astype("f8")
    shape = tuple(map(len, axes.values()))

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        starts = range(0, prod(shape), size := 64)
        for start in track(starts, "Tabulating", disable=not progressbar, transient=True):
            place = np.unravel_index(np.arange(start, min(start + size, prod(shape))), shape)
            points = {name: axis[i] for (name, axis), i in zip(axes.items(), place, strict=True)}
            spectra = build(**points)(edges)
            spectra = spectra.data if hasattr(spectra, "data") else spectra.eval()
            spectra = np.broadcast_to(spectra, (len(place[0]), len(edges) - 1))
            rows = np.transpose(list(points.values()))
            if (bad := ~np.isfinite(spectra).all(axis=1)).any():
                raise ValueError(f"The model is not finite at {', '.join(axes)} = {rows[bad][0]}.")
            yield rows, spectra

    additive = build(**{name: axis[:1] for name, axis in axes.items()}).is_additive
    keywords = {
        "MODLNAME": re.sub(r"\W", "_", path.stem, flags=re.ASCII)[:12],
        "MODLUNIT": "photons/cm^2/s" if additive else "",
        "REDSHIFT": True,
        "ADDMODEL": additive,
    }
    with TemporaryDirectory(dir=path.parent) as folder:
        unfinished = Path(folder, "table.fits")
        write(unfinished, axes, map(_is_geometric, axes.values()), edges, keywords, chunks())
        unfinished.replace(path)
    return table(path)


def _is_geometric(axis: np.ndarray) -> bool:
    return len(axis) > 2 and axis[0] > 0 and np.ptp(np.diff(np.log(axis))) < 1e-6
