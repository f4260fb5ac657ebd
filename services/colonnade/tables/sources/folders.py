"""A folder of parts, as Spark, Hive and Dask write a table."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from colonnade.tables.cells import RowOrigins
from colonnade.tables.files import changed_error
from colonnade.tables.sources.commits import check_committed
from colonnade.tables.sources.parts import Opener, Part, Parts, partition_values
from colonnade.tables.wording import counted, listed
from colonnade_core.errors import InputError
from colonnade_core.pool import Pool

# Any other file counts as a part, so that no rows are left out for an unusual name.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|changelog)(\.txt|\.rst)?|(schema|metadata)\.json|thumbs\.db|desktop\.ini"
    r"|.*\.(md|pdf|docx|html|ya?ml|crc|md5|sha256)",
    re.IGNORECASE,
)


class Folder(Parts):
    def __init__(self, path: Path, open_file: Opener, pool: Pool) -> None:
        self._versions, others = _list_files(path)
        if not self._versions:
            raise InputError(f"{path} is a folder with no Parquet or CSV files in it.")
        self._first = next(iter(self._versions))
        with open_file(path / self._first) as source:
            names = [*source.names, *partition_values(self._first, source.names)]
        super().__init__(path, [path / name for name in self._versions], names, open_file, pool)
        self.notes = [f"Read {counted(len(self._versions), 'file')}."]
        if others:
            self.notes.append(f"Left out what is not a table: {listed(others)}.")

    def _check_header(self, path: Path, names: list[str]) -> None:
        if differing := {*self.names, ""} ^ {*names, ""}:  # Unnamed columns are not read.
            raise InputError(
                f"{self._table}: {path.relative_to(self._table)} and {self._first} differ in the "
                f"columns {listed(sorted(differing))}. Every file needs the same header."
            )

    def _finish(self, parts: Sequence[Part], origins: RowOrigins) -> RowOrigins:
        if _list_files(self._table)[0] != self._versions:
            raise changed_error(self._table)
        listing = b"".join(map(_checksum_line, parts))
        self.fingerprint = f"sha256:{hashlib.sha256(listing).hexdigest()}"
        return replace(origins, parts=tuple((part.name, sum(part.heights)) for part in parts))


def _list_files(table: Path) -> tuple[dict[str, tuple[int, int, int]], list[str]]:
    """Return the parts, each with what shows a change in it, and the other visible files."""
    parts, others, folders = {}, [], [table]
    while folders:
        _check_finished(folder := folders.pop())
        for path in folder.iterdir():
            if path.name.startswith(".") or (path.name[0] == "_" and "=" not in path.name):
                continue
            name = str(path.relative_to(table))
            if path.is_dir():
                if path.is_symlink():  # Following links could go round for ever.
                    raise InputError(f"{path} is a link to a folder. Move its files instead.")
                folders.append(path)
            elif _NOT_DATA.fullmatch(path.name):
                others.append(name)
            elif (status := path.stat()).st_size:
                parts[name] = status.st_ino, status.st_size, status.st_mtime_ns
    check_committed(table / name for name in parts)
    return dict(sorted(parts.items())), sorted(others)


def _check_finished(folder: Path) -> None:
    """Spark stages new parts at the table's top, above any folders such as `year=2024`."""
    if (folder / "_temporary").exists():
        raise InputError(f"{folder} is still being written. Try again when its job has finished.")
    if "=" in (folder := folder.resolve()).name:
        _check_finished(folder.parent)


def _checksum_line(part: Part) -> bytes:
    """Escape the name as `sha256sum` does, or it could pose as another part's line."""
    escaped = part.name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    line = f"{part.fingerprint.removeprefix('sha256:')}  {escaped}\n"
    return os.fsencode(line if escaped == part.name else "\\" + line)
