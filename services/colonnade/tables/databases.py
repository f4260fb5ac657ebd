"""A table or a query in PostgreSQL or SQLite, read by one read-only statement."""

import hashlib
import re
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing
from datetime import time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from colonnade.tables.cells import RowOrigins, memory_size, nested_column
from colonnade.tables.header import clean_names
from colonnade.tables.isolation import run_isolated
from colonnade.tables.limits import check_disk, check_shape, expansion_limit
from colonnade.tables.locations import BAD_URL, DatabaseUrl
from colonnade.tables.shards import keep
from colonnade.tables.wording import listed
from colonnade_core import spill
from colonnade_core.errors import InputError

_CELLS_AT_ONCE = 200_000
_QUERY = re.compile(r"\s*(\(|--|/\*|(select|with|table|values)\b\s*\S)", re.IGNORECASE)


class QueryResult:
    decimal: str | None = "."

    def __init__(self, cursor: Any, database: str) -> None:
        self._database = database
        self.names = clean_names([column[0] for column in cursor.description])
        self.notes: list[str] = []
        blocks, digest, size, count = [], hashlib.sha256(repr(self.names).encode()), 0, 0
        collection = spill.Collection()
        while rows := cursor.fetchmany(_CELLS_AT_ONCE // max(len(self.names), 1)):
            columns = enumerate(zip(*rows, strict=True))
            blocks.append(pl.DataFrame({str(key): _column(cells) for key, cells in columns}))
            count, size = count + len(rows), size + memory_size(blocks[-1])
            check_shape(database, count, len(self.names))
            check_disk(database, size)
            digest.update(_exact_bytes(blocks[-1]))
            blocks[-1] = keep(blocks[-1], collection)
        if not blocks:
            raise InputError(f"{database}: the table or query has no rows.")
        self._frame = pl.concat(blocks, how="vertical_relaxed")
        self.fingerprint = f"sha256:{digest.hexdigest()}"

    def read(
        self, wanted: Sequence[str], as_text: Collection[str]
    ) -> tuple[pl.DataFrame, RowOrigins]:
        columns = [self._frame.to_series(self.names.index(name)).alias(name) for name in wanted]
        return pl.DataFrame(columns), RowOrigins.counting(self._database, self._frame.height)


def read_postgresql(url: DatabaseUrl, sql: str | None) -> QueryResult:
    import psycopg
    from psycopg.types.string import TextLoader

    class InstantLoader(TextLoader):  # Quicker than objects, which also cannot hold an infinity.
        def load(self, data: Any) -> str:
            text = str(data, "ascii")
            return "" if text.endswith("infinity") else text.removesuffix("+00")

    class DecimalLoader(TextLoader):  # As a float, a long ID would lose digits.
        def load(self, data: Any) -> str:
            text = str(data, "ascii")
            return text.rstrip("0").rstrip(".") if "." in text else text

    if not sql:
        raise InputError(f"{url}: name a table or give a query with --sql.")
    try:
        settings: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url.secret)
    except (psycopg.Error, UnicodeError):  # Its message would quote the URL.
        raise InputError(BAD_URL) from None
    try:
        with psycopg.connect(**{"connect_timeout": 10, **settings}) as connection:
            connection.read_only = True
            connection.execute("SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC")
            for kind in ("date", "timestamp", "timestamptz"):
                connection.adapters.register_loader(kind, InstantLoader)
            connection.adapters.register_loader("numeric", DecimalLoader)
            with connection.cursor("colonnade") as cursor:  # Named, so the server sends in parts.
                cursor.execute(_statement(sql).encode())
                return QueryResult(cursor, str(url))
    except psycopg.Error as error:
        cause = str(error).partition("\n")[0]
    raise InputError(f"Cannot read {url}: {cause}.")  # Not chained: the error holds the password.


def read_sqlite(path: Path, sql: str | None) -> QueryResult:
    # A view can be of any size. And closing the file in one thread would drop another's lock.
    files = (path, path.with_name(f"{path.name}-wal"))
    memory = expansion_limit(sum(file.stat().st_size for file in files if file.exists()))
    too_large = f"{path} expands past the memory or time allowed for a database of its size."
    return run_isolated(partial(_query_sqlite, path, sql), memory, too_large)


def _query_sqlite(path: Path, sql: str | None) -> QueryResult:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            if not sql:
                query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
                names = [
                    name for (name,) in database.execute(f"{query} AND name NOT GLOB 'sqlite_*'")
                ]
                if len(names) != 1:
                    tables = f"the tables {listed(names)}" if names else "no tables"
                    raise InputError(f"{path} has {tables}. Name one or give a query with --sql.")
            statement = _statement(sql) if sql else f"SELECT * FROM {_identifier(names[0])}"
            return QueryResult(database.execute(statement), str(path))
    except (sqlite3.Error, sqlite3.Warning) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


def _exact_bytes(block: pl.DataFrame) -> bytes:
    """JSON would not do, as it writes infinities, which can be classes, as nulls."""
    return block.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()


def _statement(sql: str) -> str:
    if _QUERY.match(sql):
        return f"SELECT * FROM ({sql.strip().rstrip(';')}\n) AS query"
    return "SELECT * FROM " + ".".join(map(_identifier, sql.split(".")))


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _column(cells: Sequence[Any]) -> pl.Series:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds & {list, dict, tuple, bytes}:
        return nested_column("", len(cells))
    if kinds <= {int, float} or kinds in ({str}, {bool}, {time}, {timedelta}):
        return pl.Series(cells, strict=False)
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
