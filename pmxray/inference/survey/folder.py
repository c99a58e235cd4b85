"""A survey's results on disk: one file for each source, written whole or not at all."""

import io
import json
import os
import re
import zipfile
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from .source import Record, digest

FORMAT_VERSION = 1


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        header, self._catalog = self.path / "survey.json", self.path / "catalog.ecsv"
        expected = {"pmxray_survey_format": FORMAT_VERSION}
        if header.exists():
            if header.read_bytes().strip() != json.dumps(expected).encode():
                raise ValueError(
                    f"{header} is not that of a survey in format {FORMAT_VERSION}, which this "
                    "version of pmxray reads. Choose another folder."
                )
        elif self._catalog.exists():
            raise FileExistsError(f"{self._catalog} is not from a survey: choose another folder.")
        else:
            (self.path / "sources").mkdir(parents=True, exist_ok=True)
            _write(header, json.dumps(expected).encode())

    def _file(self, name: Hashable) -> Path:
        readable = re.sub(r"[^A-Za-z0-9+-]", "_", str(name))[:60]
        return self.path / "sources" / f"{readable}.{digest(name)}.npz"

    def load(self, name: Hashable) -> Record | None:
        """A source's result; None if there is none, or if it is damaged."""
        try:
            with self._file(name).open("rb") as file:
                return dict(np.load(file, allow_pickle=False))
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def save(self, name: Hashable, record: Record) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **record)
        self._catalog.unlink(missing_ok=True)  # it no longer describes the folder
        _write(self._file(name), buffer.getvalue())

    def save_catalog(self, table: Any) -> None:
        text = io.StringIO()
        table.write(text, format="ascii.ecsv")
        _write(self._catalog, text.getvalue().encode())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    unfinished.write_bytes(content)
    unfinished.replace(path)
