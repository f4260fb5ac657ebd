"""A folder of parts, as Spark, Hive and Dask write a table."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from colonnade.tables.cells import RowOrigins, Source, damage_errors, memory_size
from colonnade.tables.files import changed_error
from colonnade.tables.header import clean_names
from colonnade.tables.limits import check_disk, check_shape
from colonnade.tables.shards import collect_column, keep, shards_of
from colonnade.tables.wording import counted, listed
from colonnade_core import spill
from colonnade_core.errors import InputError

_UNREADABLE = {
    "_temporary": "is still being written. Try again when its job has finished",
    "_delta_log": "is a Delta table, whose files include deleted rows. Export it as Parquet",
    ".hoodie": "is a Hudi table, whose files include deleted rows. Export it as Parquet",
}


class Folder:
    decimal: str | None = None
    fingerprint = ""

    def __init__(
        self, path: Path, open_part: Callable[[Path], AbstractContextManager[Source]]
    ) -> None:
        self._path, self._open_part = path, open_part
        self._parts = self._list_parts()
        if not self._parts:
            raise InputError(f"{path} is a folder with no Parquet or CSV files in it.")
        self._first = next(iter(self._parts))
        with open_part(path / self._first) as source:
            self.names = [*source.names, *_partition(self._first, source.names)]
        self.notes = [f"Read {counted(len(self._parts), 'file')}."]

    def read(
        self, wanted: Sequence[str], as_text: Collection[str]
    ) -> tuple[pl.DataFrame, RowOrigins]:
        frames: list[pl.DataFrame] = []
        numbers, marks, digest, size, rows = [], set(), hashlib.sha256(), 0, 0
        collection = spill.Collection()
        for part in self._parts:
            with self._open_part(self._path / part) as source:
                partition = _partition(part, source.names)
                if differing := set(self.names) ^ {*source.names, *partition}:
                    raise InputError(
                        f"{self._path}: {part} and {self._first} differ in the columns "
                        f"{listed(sorted(differing))}. Every file needs the same header."
                    )
                frame, origins = source.read([n for n in wanted if n not in partition], as_text)
                digest.update(_checksum_line(source.fingerprint[7:], part))
                marks.add(source.decimal)
            count = len(origins.numbers)
            cells = {
                n: pl.repeat(v, count, dtype=pl.String, eager=True) for n, v in partition.items()
            }
            frame = pl.DataFrame({n: cells[n] if n in cells else frame[n] for n in wanted})
            size, rows = size + memory_size(frame), rows + count
            check_disk(self._path, size)
            check_shape(self._path, rows, len(self.names))
            frames += (keep(shard, collection) for shard in shards_of(frame))
            numbers.append(collect_column([origins.numbers], collection))
        if self._list_parts() != self._parts:
            raise changed_error(self._path)
        self.fingerprint = f"sha256:{digest.hexdigest()}"
        self.decimal = marks.pop() if len(marks := marks - {None}) == 1 else None
        with damage_errors(str(self._path), "one table"):
            whole = pl.concat(frames, how="vertical_relaxed")
        parts = tuple(zip(self._parts, map(len, numbers), strict=True))
        return whole, RowOrigins(str(self._path), origins.unit, pl.concat(numbers), parts)

    def _list_parts(self) -> dict[str, tuple[int, int, int]]:
        """Return each file that is neither hidden nor empty, with what shows a change in it."""
        for marker, cause in _UNREADABLE.items():
            if (self._path / marker).exists():
                raise InputError(f"{self._path} {cause}.")
        parts, folders = {}, [self._path]
        while folders:
            for path in folders.pop().iterdir():
                if path.name.startswith(("_", ".")) and "=" not in path.name:
                    continue
                if path.is_dir():
                    if path.is_symlink():  # Following links could go round for ever.
                        raise InputError(f"{path} is a link to a folder. Move its files instead.")
                    folders.append(path)
                elif (status := path.stat()).st_size:
                    version = status.st_ino, status.st_size, status.st_mtime_ns
                    parts[str(path.relative_to(self._path))] = version
        return dict(sorted(parts.items()))


def _checksum_line(digest: str, name: str) -> bytes:
    """Escape the name as `sha256sum` does, or it could pose as another part's line."""
    escaped = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    return os.fsencode("\\" * (escaped != name) + f"{digest}  {escaped}\n")


def _partition(part: str, stored: Sequence[str]) -> dict[str, str | None]:
    """Return the columns that folders such as `year=2024` give to a part's rows."""
    pairs = (folder.split("=", 1) for folder in Path(part).parent.parts if "=" in folder)
    return {
        name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
        if (name := clean_names([unquote(key)])[0]) not in stored
    }
