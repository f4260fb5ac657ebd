"""A folder of parts, as Spark, Hive and Dask write a table."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from colonnade.tables.cells import RowOrigins, Source
from colonnade.tables.files import changed_error
from colonnade.tables.sources.commits import check_committed
from colonnade.tables.sources.header import clean_names
from colonnade.tables.sources.parts import Opener, Parts
from colonnade.tables.storage.tiles import Cells
from colonnade.tables.wording import counted, listed
from colonnade_core.errors import InputError
from colonnade_core.pool import Pool

# Any other file counts as a part, so that no rows are left out for an unusual name.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|changelog)(\.txt|\.rst)?|(schema|metadata)\.json|thumbs\.db|desktop\.ini"
    r"|.*\.(md|pdf|docx|html|ya?ml|crc|md5|sha256)",
    re.IGNORECASE,
)


class Folder:
    decimal: str | None = None
    fingerprint = ""

    def __init__(self, path: Path, open_file: Opener, pool: Pool) -> None:
        self._path, self._open_file, self._pool = path, open_file, pool
        self._parts, others = self._list_files()
        if not self._parts:
            raise InputError(f"{path} is a folder with no Parquet or CSV files in it.")
        self._first = next(iter(self._parts))
        with open_file(path / self._first) as source:
            self.names = _Partitioned(source, self._first).names
        self.notes = [f"Read {counted(len(self._parts), 'file')}."]
        if others:
            self.notes.append(f"Left out what is not a table: {listed(others)}.")

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Cells, RowOrigins]:
        parts = Parts(self._path, [self._path / name for name in self._parts], self._open_part)
        cells, origins, found = parts.read(wanted, as_text, self._pool, self.notes)
        if self._list_files()[0] != self._parts:
            raise changed_error(self._path)
        named = dict(zip(self._parts, found, strict=True))
        lines = (_checksum_line(part.fingerprint[7:], name) for name, part in named.items())
        self.fingerprint = f"sha256:{hashlib.sha256(b''.join(lines)).hexdigest()}"
        marks = {part.decimal for part in found} - {None}
        self.decimal = marks.pop() if len(marks) == 1 else None
        return cells, replace(origins, parts=tuple((n, sum(p.heights)) for n, p in named.items()))

    @contextmanager
    def _open_part(self, path: Path) -> Iterator[Source]:
        with self._open_file(path) as source:
            part = _Partitioned(source, name := str(path.relative_to(self._path)))
            if differing := {*self.names, ""} ^ {*part.names, ""}:  # Unnamed ones are not read.
                raise InputError(
                    f"{self._path}: {name} and {self._first} differ in the columns "
                    f"{listed(sorted(differing))}. Every file needs the same header."
                )
            yield part

    def _list_files(self) -> tuple[dict[str, tuple[int, int, int]], list[str]]:
        """Return the parts, each with what shows a change in it, and the other visible files."""
        parts, others, folders = {}, [], [self._path]
        while folders:
            _check_finished(folder := folders.pop())
            for path in folder.iterdir():
                if path.name.startswith(".") or (path.name[0] == "_" and "=" not in path.name):
                    continue
                name = str(path.relative_to(self._path))
                if path.is_dir():
                    if path.is_symlink():  # Following links could go round for ever.
                        raise InputError(f"{path} is a link to a folder. Move its files instead.")
                    folders.append(path)
                elif _NOT_DATA.fullmatch(path.name):
                    others.append(name)
                elif (status := path.stat()).st_size:
                    parts[name] = status.st_ino, status.st_size, status.st_mtime_ns
        check_committed(self._path / name for name in parts)
        return dict(sorted(parts.items())), sorted(others)


def _check_finished(folder: Path) -> None:
    """Spark stages new parts at the table's top, above any folders such as `year=2024`."""
    if (folder / "_temporary").exists():
        raise InputError(f"{folder} is still being written. Try again when its job has finished.")
    if "=" in (folder := folder.resolve()).name:
        _check_finished(folder.parent)


def _checksum_line(digest: str, name: str) -> bytes:
    """Escape the name as `sha256sum` does, or it could pose as another part's line."""
    escaped = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    return os.fsencode("\\" * (escaped != name) + f"{digest}  {escaped}\n")


class _Partitioned:
    """A file, with the columns that folders such as `year=2024` give to its rows."""

    decimal: str | None = None
    fingerprint = ""

    def __init__(self, source: Source, part: str) -> None:
        pairs = (folder.split("=", 1) for folder in Path(part).parent.parts if "=" in folder)
        self._source, self.notes = source, source.notes
        self.separator = getattr(source, "separator", None)
        self._values = {
            name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
            if (name := clean_names([unquote(key)])[0]) not in source.names
        }
        self.names = [*source.names, *self._values]

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Cells, RowOrigins]:
        frame, origins = self._source.read([n for n in wanted if n not in self._values], as_text)
        self.decimal, self.fingerprint = self._source.decimal, self._source.fingerprint
        cells = {
            name: pl.repeat(value, len(origins.numbers), dtype=pl.String, eager=True)
            for name, value in self._values.items()
        }
        return pl.DataFrame({n: cells[n] if n in cells else frame[n] for n in wanted}), origins
