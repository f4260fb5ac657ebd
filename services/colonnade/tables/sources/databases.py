"""A table or a query in PostgreSQL or SQLite, read by one read-only statement."""

import fcntl
import hashlib
import os
import re
import shutil
import socket
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import time
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any, BinaryIO, TypeVar

import msgspec
import polars as pl

from colonnade.tables.cancellation import wait_for
from colonnade.tables.cells import (
    RowOrigins,
    decode_if_text,
    memory_size,
    nested_column,
    null_markers,
    to_text,
)
from colonnade.tables.files import file_errors
from colonnade.tables.limits import check_disk, check_shape, expansion_limit
from colonnade.tables.locations import BAD_URL, DatabaseUrl
from colonnade.tables.sources.isolation import run_isolated
from colonnade.tables.sources.source import Source, clean_names
from colonnade.tables.storage.shards import keep, map_shards
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.wording import listed
from colonnade_core import spill
from colonnade_core.errors import InputError

CELLS_AT_ONCE = 200_000
_QUERY = re.compile(r"\s*(\(|--|/\*|(select|with|table|values)\b\s*\S)", re.IGNORECASE)

# The session's time zone and styles give a query its meaning, so they stay. These expressions spell
# its results in one way under any of them. JSON's dates are always ISO 8601.
_ISO = "CASE WHEN isfinite({0}) THEN replace(to_json(%s) #>> '{{}}', 'T', ' ') ELSE '' END"
_SPELLINGS = {
    "date": _ISO % "{0}",
    "timestamp": _ISO % "{0}",
    "timestamptz": _ISO % "{0} AT TIME ZONE 'UTC'",
    "interval": "extract(epoch FROM {0})::float8",
}
T = TypeVar("T")

_SHARED_LOCK = 510, 0x40000002  # The length and start of the bytes that SQLite's readers lock.
_LOCK_SECONDS = 5


def _sum_of_hashes(rows: Sequence[Any]) -> int:
    """A sum is the same in any order. Its terms are long, as short ones can be made to collide."""
    encode = msgspec.msgpack.Encoder(enc_hook=repr).encode
    return sum(int.from_bytes(hashlib.shake_128(encode(row)).digest(168), "big") for row in rows)


class QueryResult(Source):
    def __init__(
        self,
        database: str,
        names: Sequence[str],
        fetch: Callable[[int], Sequence[Any]],
        types: Sequence[str] = (),
    ) -> None:
        """`types` are the columns' types in PostgreSQL. In SQLite each cell has its own type."""
        self._database = database
        self.names = clean_names(names)
        self._types = dict(enumerate(types))
        blocks, total, size, count = [], 0, 0, 0
        collection = spill.Collection()
        while rows := fetch(CELLS_AT_ONCE // max(len(self.names), 1)):
            columns = dict(enumerate(zip(*rows, strict=True)))
            for key in columns.keys() - self._types.keys():
                if any(isinstance(cell, float) and cell % 1 for cell in columns[key]):
                    self._types[key] = "numeric"
            blocks.append(pl.DataFrame({str(key): _column(columns[key]) for key in columns}))
            count, size = count + len(rows), size + memory_size(blocks[-1])
            check_shape(database, count, len(self.names))
            check_disk(database, size)
            total += _sum_of_hashes(rows)
            blocks[-1] = keep(blocks[-1], collection)
        if not blocks:
            raise InputError(f"{database}: the table or query has no rows.")
        self._blocks, self._rows = blocks, count
        digest = hashlib.sha256(f"{self.names!r}{total:x}".encode())
        self.fingerprint = f"sha256:{digest.hexdigest()}"

    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Tiles, RowOrigins]:
        columns = {name: self._cells(self.names.index(name), name in as_text) for name in wanted}
        return Tiles.of(pl.DataFrame(columns)), RowOrigins.counting(self._database, self._rows)

    def _cells(self, key: int, as_text: bool) -> pl.Series:
        parts = [block.to_series(key) for block in self._blocks]
        if any(part.dtype in (pl.String, pl.Binary) for part in parts):
            parts = [to_text(p, self._database) if p.dtype.is_numeric() else p for p in parts]
        cells = pl.concat([part.to_frame() for part in parts], how="vertical_relaxed").to_series()
        if cells.dtype == pl.Binary:
            cells = decode_if_text(cells)
        if self._types.get(key) == "float4" and as_text:
            return cells.cast(pl.Float32)  # So that an ID too long for it is refused.
        if self._types.get(key) == "numeric" and cells.dtype == pl.String and not as_text:
            return _stored_numbers(cells)
        return cells


def read_postgresql(url: DatabaseUrl, sql: str | None) -> QueryResult:
    import psycopg

    if not sql:
        raise InputError(f"{url}: name a table or give a query with --sql.")
    try:
        settings: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url.secret)
    except (psycopg.Error, UnicodeError):  # Its message would quote the URL.
        raise InputError(BAD_URL) from None
    settings.setdefault("connect_timeout", 10)
    settings.setdefault("client_encoding", os.getenv("PGCLIENTENCODING", "UTF8"))
    try:
        with closing(psycopg.connect(**settings)) as connection:
            return _query_postgresql(connection, _statement(sql), str(url))
    except (psycopg.Error, UnicodeError) as error:
        cause = str(error).partition("\n")[0]
    raise InputError(f"Cannot read {url}: {cause}.")  # Not chained: the error holds the password.


def _query_postgresql(connection: Any, statement: str, database: str) -> QueryResult:
    import psycopg
    from psycopg.types.string import TextLoader

    class DecimalLoader(TextLoader):  # As a float, a long ID would lose digits.
        def load(self, data: Any) -> str:
            text = str(data, "ascii")
            return text.rstrip("0").rstrip(".") if "." in text else text

    def interrupt() -> None:
        with suppress(psycopg.Error):
            connection.cancel_safe(timeout=5)
        # A server that does not answer must not hold the job.
        with (
            suppress(psycopg.Error, OSError),
            socket.socket(fileno=os.dup(connection.fileno())) as line,
        ):
            line.shutdown(socket.SHUT_RDWR)

    def run(call: Callable[[Any], Any], argument: object) -> Any:
        return wait_for(partial(call, argument), interrupt)

    connection.read_only = True
    connection.adapters.register_loader("numeric", DecimalLoader)
    for kind in _SPELLINGS:  # Within ranges and arrays, where psycopg knows only some styles.
        connection.adapters.register_loader(kind, TextLoader)
    run(connection.execute, "SET LOCAL extra_float_digits = 3")  # Below 1, floats lose digits.
    # A named cursor runs nothing until it is fetched from, and the server then sends in parts.
    cursor = connection.cursor("colonnade")
    try:
        columns = run(cursor.execute, statement).description or ()
        known = (connection.adapters.types.get(column.type_code) for column in columns)
        types = [
            kind.name if kind and kind.oid == column.type_code else ""  # Not an array of them.
            for kind, column in zip(known, columns, strict=True)
        ]
        keys = [f"c{number}" for number in range(len(columns))]
        if _SPELLINGS.keys() & types:
            spelt = (_SPELLINGS.get(t, "{}").format(k) for t, k in zip(types, keys, strict=True))
            query = f"SELECT {', '.join(spelt)} FROM ({statement}) AS result ({', '.join(keys)})"
            run(cursor.execute, query)
        names = [column.name for column in columns]
        return QueryResult(database, names, partial(run, cursor.fetchmany), types)
    finally:
        connection.close()  # First, so that closing the cursor waits for no server.
        cursor.close()


def read_sqlite(path: Path, sql: str | None) -> QueryResult:
    files = (path.resolve(), Path(f"{path.resolve()}-wal"))
    memory = expansion_limit(sum(map(_size, files)))  # A view can be of any size.
    too_large = f"{path} expands past the memory or time allowed for a database of its size."
    return run_isolated(partial(_open_sqlite, path, sql), memory, too_large)


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):  # A -wal file comes and goes.
        return file.stat().st_size
    return 0


def _open_sqlite(path: Path, sql: str | None) -> QueryResult:
    try:
        with file_errors("read", path):
            return read_only(path.resolve(), partial(_query_sqlite, path, sql))
    except (sqlite3.Error, sqlite3.Warning) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


def _query_sqlite(path: Path, sql: str | None, database: sqlite3.Connection) -> QueryResult:
    if not sql:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        names = [name for (name,) in database.execute(f"{query} AND name NOT GLOB 'sqlite_*'")]
        if len(names) != 1:
            tables = f"the tables {listed(names)}" if names else "no tables"
            raise InputError(f"{path} has {tables}. Name one or give a query with --sql.")
    cursor = database.execute(_statement(sql) if sql else f"SELECT * FROM {_identifier(names[0])}")
    return QueryResult(str(path), [column[0] for column in cursor.description], cursor.fetchmany)


def _statement(sql: str) -> str:
    if _QUERY.match(sql):
        return f"SELECT * FROM ({sql.strip().rstrip(';')}\n) AS query"
    return "SELECT * FROM " + ".".join(map(_identifier, sql.split(".")))


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _column(cells: Sequence[Any]) -> pl.Series:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds & {list, dict, tuple}:
        return nested_column("", len(cells))
    if kinds <= {int, float} or kinds in ({str}, {bytes}, {bool}, {time}):
        return pl.Series(cells, strict=False)
    if bytes in kinds:
        cells = [
            cell if cell is None or type(cell) is bytes else _text(cell).encode() for cell in cells
        ]
        return pl.Series(cells, dtype=pl.Binary)
    return pl.Series([None if cell is None else _text(cell) for cell in cells], dtype=pl.String)


def _text(cell: object) -> str:
    """SQLite stores 950 as 950.0, which must not pass for a sign of the decimal mark."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _stored_numbers(text: pl.Series) -> pl.Series:
    """Return stored decimals so that their points cannot be taken for thousands separators."""
    numbers = map_shards(lambda shard: shard.cast(pl.Float64, strict=False), text)
    if numbers.null_count() in (text.null_count(), null_markers(text, ()).null_count()):
        return numbers
    return map_shards(lambda shard: shard.str.replace(r"^(-?\d+\.\d{3})$", "${1}0"), text)


def read_only(path: Path, read: Callable[[sqlite3.Connection], T]) -> T:
    """Call `read` on the committed rows. `path` must be resolved.

    No file beside the database is created or changed. In WAL mode even a read-only connection
    creates the -wal and -shm files. That fails on a read-only mount, and elsewhere leaves files
    that the owner's application may not write to.

    Use a process of its own, as closing a file drops all of a process's locks on it.
    """
    wal, shm = Path(f"{path}-wal"), Path(f"{path}-shm")
    with path.open("rb") as file, ExitStack() as stack:

        def connect(database: Path, parameter: str = "") -> sqlite3.Connection:
            uri = f"{database.as_uri()}?mode=ro&{parameter}"
            return stack.enter_context(closing(sqlite3.connect(uri, _LOCK_SECONDS, uri=True)))

        if file.read(20)[19:] != b"\2":  # Not in WAL mode.
            return read(connect(path))
        _lock(file)
        # Unless both files exist, no application has the database open. One that opens it during
        # the read creates them, and cannot remove them under our lock. Then we read again.
        while not all(found := (wal.exists(), shm.exists())):
            try:
                if wal.exists():  # SQLite needs a -shm file to read it, so it gets a copy.
                    folder = stack.enter_context(tempfile.TemporaryDirectory())
                    result = read(connect(_copy(file, wal, Path(folder))))
                else:
                    result = read(connect(path, "immutable=1"))
            except (sqlite3.Error, InputError):
                if found == (wal.exists(), shm.exists()):
                    raise
            if found == (wal.exists(), shm.exists()):
                return result
        return read(connect(path, "readonly_shm=1"))


def _lock(file: BinaryIO) -> None:
    deadline = monotonic() + _LOCK_SECONDS
    while monotonic() < deadline:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *_SHARED_LOCK)
            return
        sleep(0.01)
    raise sqlite3.OperationalError("database is locked")


def _copy(file: BinaryIO, wal: Path, folder: Path) -> Path:
    check_disk(file.name, file.seek(0, 2) + wal.stat().st_size)
    file.seek(0)
    with (folder / "copy").open("wb") as copy:
        shutil.copyfileobj(file, copy)
    shutil.copyfile(wal, folder / "copy-wal")
    return folder / "copy"
