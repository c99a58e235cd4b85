"""The catalogue that goes into a survey, and the one that comes out."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

if TYPE_CHECKING:
    from astropy.table import Table

_NAME_COLUMNS = ("source", "name", "id")
_LIKE_A_NAME = re.compile("id$|^id|name|source|src", re.IGNORECASE)


def match_rows(catalog: Any, names: Sequence[Hashable]) -> list[dict[str, Any]]:
    """Each source's row, with NaN for what is masked."""
    from astropy.table import Table

    if isinstance(catalog, Mapping) and any(name in catalog for name in names):
        if missing := [name for name in names if name not in catalog]:
            raise ValueError(f"The catalogue has no row for {missing[0]!r}.")
        return [_row(catalog[name], catalog[name].keys()) for name in names]
    is_numbered = False
    if isinstance(catalog, pd.DataFrame):
        index = catalog.index
        is_numbered = index.name is None and index.dtype.kind == "i" and "index" not in catalog
        # A frame's own row numbers name nothing.
        frame = catalog.reset_index(
            drop=index.name is None and index.equals(pd.RangeIndex(len(index)))
        )
        catalog = {str(k): [np.nan if y is pd.NA else y for y in x] for k, x in frame.items()}
    table = catalog if isinstance(catalog, Table) else Table(catalog)
    keys = [key for key in table.colnames if not (is_numbered and key == "index")]
    return [_row(table[i], keys) for i in _positions(table, names)]


def _row(row: Any, keys: Any) -> dict[str, Any]:
    return {
        key: np.ma.filled(x.astype(float), np.nan)[()] if np.ma.is_masked(x := row[key]) else x
        for key in keys
    }


def _spelled(values: Iterable, as_numbers: bool) -> list[str]:
    """Labels as text; as numbers, 7, 7.0 and "007" are the same."""
    texts = [str(x).strip() for x in values]
    return [re.sub(r"^0*(\d+)(\.0)?$", r"\1", x) for x in texts] if as_numbers else texts


def _positions(table: "Table", names: Sequence[Hashable]) -> Sequence[int]:
    """The sources' rows: by the column that holds their names, or else in order."""
    are_numbers = all(isinstance(x, Real) for x in names)
    wanted = {as_numbers: _spelled(names, as_numbers) for as_numbers in (False, True)}
    matches: dict[str, list[list[int]]] = {}
    for key, column in table.columns.items():
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "SUOiuf":
            rows, as_numbers = defaultdict(list), are_numbers or column.dtype.kind in "iuf"
            for i, label in enumerate(_spelled(np.asarray(column).astype(str), as_numbers)):
                rows[label].append(i)
            matches[key] = [rows[x] for x in wanted[as_numbers]]
    found = {key: sum(map(bool, rows)) for key, rows in matches.items()}

    complete = [key for key, rows in matches.items() if all(len(x) == 1 for x in rows)]
    numbers = [int(x) for x in wanted[True] if x.isdecimal()]

    keys = [key for key in matches if key.lower() in _NAME_COLUMNS]
    if not any(found[key] for key in keys):
        keys += [key for key in matches if found[key] and not numbers]
        # Unlike text, numbers turn up by chance: in any column, and in the index of a sorted frame.
        keys += [k for k in matches if _LIKE_A_NAME.search(k) and found[k] > len(names) / 2]
        keys += [k for k in complete if max(numbers, default=0) > len(table) - (k == "index")]
    if not keys and len(table) == len(names):
        if unclear := [key for key in complete if matches[key] != sorted(matches[key])]:
            raise ValueError(
                f"It is unclear whether the catalogue's column {unclear[0]} names the sources. "
                'Add a column "source" with their names.'
            )
        return range(len(names))
    if not (keys := keys or complete):
        raise ValueError(
            f"The catalogue has {len(table)} rows for {len(names)} sources, and no column with "
            f"their names, such as {names[0]!r}."
        )
    key = max(keys, key=found.__getitem__)
    for name, places in zip(names, matches[key], strict=True):
        if len(places) != 1:
            problem = "several rows for" if places else "no"
            raise ValueError(f"The catalogue's column {key} has {problem} {str(name)!r}.")
    return [place for (place,) in matches[key]]


def numeric_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """The catalogue's columns of single numbers, under names that a result can hold."""
    columns = {}
    for key in rows[0].keys() - {"source"}:
        column = [row.get(key, np.nan) for row in rows]
        column = [getattr(x, "value", x) for x in column]  # without a unit
        if all(isinstance(x, Real | np.bool_) for x in column):
            columns[str(key).replace("/", "_")] = np.array(column)
    return columns


def catalog(fits: xr.DataTree, quantiles: Sequence[float] = (0.16, 0.5, 0.84)) -> "Table":
    """The result of `fit_many` as an astropy table, with a row for each source.

    Its columns are ``source``; the numbers of the input catalogue, with ``input_`` before a name
    that is taken; each variable's quantiles, as ``gamma_q16`` and so on; ``log_evidence`` and
    ``log_evidence_error``; the diagnostics ``ess`` (effective draws), ``pareto_k``,
    ``background_bias`` (in σ) and ``warnings``; and ``error``. Sources that failed come last, with
    the reason in ``error`` and their numbers masked.
    """
    from astropy.table import Table, vstack

    sources = np.asarray(fits["posterior"]["source"])
    columns: dict[str, Any] = {}
    for name, draws in fits["posterior"].items():
        levels = np.quantile(draws.transpose("chain", "draw", "source", ...), quantiles, (0, 1))
        columns |= {f"{name}_q{100 * q:g}": x for q, x in zip(quantiles, levels, strict=True)}
    columns |= {key: x.values for key, x in fits["sample_stats"].items()}
    columns["error"] = np.full(len(sources), "")
    given = fits["constant_data"].items() if "constant_data" in fits else ()
    inputs = {f"input_{key}" if key in columns else key: x.values for key, x in given}
    tables = [{"source": sources} | inputs | columns]
    if "failures" in fits:
        tables.append({key: fits["failures"][key].values for key in ("source", "error")})
    # Text comes back from netCDF as objects, which FITS cannot hold.
    return vstack(
        [Table({key: np.asarray(x).tolist() for key, x in part.items()}) for part in tables]
    )
