"""Small tools that the whole data layer shares."""

import os
import warnings
from dataclasses import fields
from typing import Any

import numpy as np

type Path = str | os.PathLike[str]


class Frozen:
    """Base of frozen dataclasses: read-only arrays, and pickles without the cached ones."""

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray) and value.flags.writeable:
                value = read_only(value.copy())  # the caller may go on changing theirs
            object.__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """``arange(start, start + length)`` for each pair, joined."""
    ends = np.cumsum(lengths)
    joined = np.repeat((starts - ends + lengths).astype(np.int32), lengths)
    joined += np.arange(len(joined), dtype=np.int32)
    return joined


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    warnings.warn(message, category, skip_file_prefixes=(package,))  # noqa: B028
