"""Fit every source of a survey, and gather the results along one dimension."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from contextlib import closing
from datetime import date
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ...data.base import warn
from ..progress import progress
from ..result import FORMAT_VERSION
from . import catalogs
from .folder import Folder
from .source import Record, Settings, Task, fit_source

_LEADING = {"posterior": ["draw"], "log_prior": ["draw"], "bounds": ["bound"], "sample_stats": []}


def fit_many(
    build: Callable[..., pm.Model],
    spectra: Mapping[Any, Any],
    catalog: Any = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    *,
    draws: int = 1000,
    particles: int | None = None,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Fit each source by itself, with its evidence, on all cores or on a cluster.

    A source that fails is recorded, and the others go on. A source's draws depend on the seed and
    on its name, but not on the other sources or on the workers.

    Parameters
    ----------
    build : callable
        ``build(spec)``, or ``build(spec, row)`` with a catalogue, returns a ``pm.Model``.
    spectra : mapping
        From each source's name to a `Spectrum`, a path, or a function that returns a spectrum; or
        to a list or dict of these, which `build` gets as a list or dict. Workers read the files.
    catalog : astropy Table, DataFrame or mapping from names to rows, optional
        Rows are found by the column or index that holds the sources' names. Without one they must
        be in the order of `spectra`. `build` gets a row as a dict.
    out : path, optional
        A folder that keeps each source as it ends, and at last ``catalog.ecsv``. A rerun fits only
        the sources that are missing, or whose model, data or settings have changed.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
    draws : int
        Posterior draws of each source, nearly all of them effective.
    particles : int, optional
        As in `sample`, but 500 by default for up to four parameters.
    cores : int, optional
        Without an executor: the number of processes, by default one for each core. With 1 the fits
        run in this process.

    Returns
    -------
    xarray.DataTree
        Along ``source``: ``posterior``; each free variable's ``log_prior`` and ``bounds``;
        evidence and diagnostics in ``sample_stats``; the catalogue's numbers in ``constant_data``.
        Sources that failed are in ``failures`` alone. `catalog` makes a table of it.
    """
    from ..workers import Failure, run_tasks

    if not isinstance(spectra, Mapping) or not spectra:
        raise ValueError("spectra must map each source's name to its spectrum or path.")
    if draws < 100:
        raise ValueError(f"draws must be at least 100; got {draws}.")
    if cores == 1 and pm.Model.get_context(error_if_none=False) is not None:
        raise ValueError("With cores=1, call fit_many outside any `with pm.Model()` block.")
    labels = _labels(names := list(spectra))
    place = {name: i for i, name in enumerate(names)}
    rows = None if catalog is None else catalogs.match_rows(catalog, names)
    folder = None if out is None else Folder(out)
    seed = int(np.random.default_rng(random_seed).integers(2**63))
    fit = partial(fit_source, build, Settings(seed, draws, particles or 0), random_seed is None)
    tasks = (
        Task(name, spectra[name], rows[i] if rows else None, folder.load(name) if folder else None)
        for i, name in enumerate(names)
    )

    arrays: Record = {}
    failures: dict[Hashable, Failure] = {}
    results = run_tasks(fit, tasks, executor=executor, cores=cores)
    with closing(results), progress(progressbar) as report:
        for done, (task, result) in enumerate(results, 1):
            if isinstance(result, Failure):
                failures[task.name] = result
            else:
                if folder and result:
                    folder.save(task.name, result)
                _insert(arrays, result or task.earlier, place[task.name], len(names))
            report(f"{done} of {len(names)} sources, {len(failures)} failed", done / len(names))

    failed = [name for name in names if name in failures]
    if len(failed) == len(names):
        first = failures[failed[0]]
        raise RuntimeError(f"Every source failed. {failed[0]}: {first.traceback or first.message}")
    arrays |= {f"constant_data/{k}": x for k, x in catalogs.numeric_columns(rows or [{}]).items()}
    fits = _gathered(arrays, list(labels.values()), [x not in failures for x in names])
    if failed:
        errors, tracebacks = map(list, zip(*map(failures.get, failed), strict=True))  # type: ignore[arg-type]
        # With a dimension of their own, failures do not hinder a selection among the sources.
        variables = {"error": ("failure", errors), "traceback": ("failure", tracebacks)}
        sources = {"source": ("failure", [labels[x] for x in failed])}
        fits["failures"] = xr.Dataset(variables, sources).set_xindex("source")
        warn(
            f"{len(failed)} of {len(names)} sources failed, and are listed in the result's "
            f"'failures'. {failed[0]}: {errors[0]}"
        )
    if folder:
        folder.save_catalog(catalogs.catalog(fits))
    return fits


def _labels(names: list[Hashable]) -> dict[Hashable, Any]:
    """What each source is called in the result. A name such as a path or tuple becomes text."""
    if repeated := [x for x, n in Counter(map(str, names)).items() if n > 1]:
        raise ValueError(f"Several sources have the name {repeated[0]}.")
    return {x: x if isinstance(x, str | Real | date | np.datetime64) else str(x) for x in names}


def _insert(arrays: Record, record: Record, place: int, n: int) -> None:
    """Put one source among all. Where its model lacks a variable, or part of one, NaN stays."""
    for key, value in record.items():
        if key.partition("/")[0] not in _LEADING:
            continue
        if key not in arrays:
            is_text = value.dtype.kind == "U"
            arrays[key] = np.full((n, *value.shape), *("", object) if is_text else (np.nan, float))
        excess = np.maximum(np.subtract(value.shape, arrays[key].shape[1:]), 0)
        if excess.any():
            padding = [(0, x) for x in (0, *excess)]
            arrays[key] = np.pad(arrays[key], padding, constant_values=np.nan)
        arrays[key][(place, *(slice(n) for n in value.shape))] = value[()]  # type: ignore[index]


def _gathered(arrays: Record, names: list[Hashable], kept: list[bool]) -> xr.DataTree:
    groups: dict[str, dict[str, xr.DataArray]] = {}
    sources = [name for name, is_kept in zip(names, kept, strict=True) if is_kept]
    for key in sorted(arrays):
        group, _, name = key.partition("/")
        values = arrays.pop(key)
        leading = _LEADING.get(group, [])
        own = [f"{name}_dim_{i}" for i in range(values.ndim - 1 - len(leading))]
        array = xr.DataArray(values if all(kept) else values[kept], dims=["source", *leading, *own])
        array = array.transpose(*leading, ...)
        if "draw" in leading:
            array = array.expand_dims(chain=[0]).assign_coords(draw=np.arange(len(array)))
        groups.setdefault(group, {})[name] = array
    tree = xr.DataTree.from_dict({k: xr.Dataset(x, {"source": sources}) for k, x in groups.items()})
    tree.attrs["pmxray_format"] = FORMAT_VERSION
    return tree
