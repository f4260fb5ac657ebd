"""Chooses the reader for a table by what its location holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from colonnade.tables.files import InputFile, file_errors, open_input
from colonnade.tables.locations import DatabaseUrl, Location
from colonnade.tables.schema import ReadOptions
from colonnade.tables.sources.databases import read_postgresql, read_sqlite
from colonnade.tables.sources.delimited import DelimitedFile
from colonnade.tables.sources.parquet import ParquetFile
from colonnade.tables.sources.parts import Folder, Parts, check_committed, is_for_workers
from colonnade.tables.sources.source import Source
from colonnade.tables.sources.workbook import Workbook
from colonnade_core.errors import InputError
from colonnade_core.pool import IN_PROCESS, Pool

_KINDS = {".parquet": "a Parquet file", ".xlsx": "an xlsx workbook"}


@contextmanager
def open_source(
    location: Location, options: ReadOptions, pool: Pool = IN_PROCESS
) -> Iterator[Source]:
    open_file = partial(_open_file, options=options)
    if isinstance(location, DatabaseUrl):
        yield read_postgresql(location, options.sql)
    elif location.is_dir():
        with file_errors("read", location):
            yield Folder(location, open_file, pool)
    else:
        with open_input(location) as file:
            check_committed([location])
            source = _reader(file, location, options)
            if isinstance(source, ParquetFile | DelimitedFile) and is_for_workers(file.size, pool):
                source = Parts(location, [location], source.names, open_file, pool)
            yield source


@contextmanager
def _open_file(path: Path, options: ReadOptions) -> Iterator[Source]:
    with open_input(path) as file:
        yield _reader(file, path, options)


def _reader(file: InputFile, path: Path, options: ReadOptions) -> Source:
    """Choose by the bytes and never by the name, so that one fingerprint means one table."""
    if file.start.startswith(b"SQLite format 3\0"):
        return read_sqlite(path, options.sql)
    if file.start.startswith(b"PAR1"):
        return ParquetFile(file)
    if file.start.startswith(b"PK\3\4"):
        return Workbook(file, options)
    if file.start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or a locked workbook. Save it as plain xlsx or CSV.")
    if kind := _KINDS.get(path.suffix.lower()):
        raise InputError(f"{path} is not {kind}, or it is damaged (it does not start as one).")
    return DelimitedFile(file, options)
