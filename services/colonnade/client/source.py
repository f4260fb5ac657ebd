"""A holder's table on this machine, and how it is read."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Any

from colonnade.tables.locations import Location, absolute, locate
from colonnade.tables.schema import id_option
from colonnade_core.errors import InputError

_LISTS_OF_NAMES = ("drop", "categorical", "na", "numeric", "log", "robust")


@dataclass(eq=False, repr=False)
class Source:
    """A path, a database's URL, or a pandas or polars frame, with the reading options."""

    table: Any
    _: KW_ONLY
    id: str | Sequence[str] | None = None
    drop: str | Sequence[str] | None = None
    categorical: str | Sequence[str] | None = None
    na: str | Sequence[str] | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    sql: str | None = None
    id_kind: str | None = None
    region: str | None = None
    numeric: str | Sequence[str] | None = None
    log: str | Sequence[str] | None = None
    robust: str | Sequence[str] | None = None
    last_year: int | None = None
    totals: str | None = None

    def __post_init__(self) -> None:
        table = self.table
        self.path = _existing(table) if isinstance(table, str | os.PathLike) else None
        self.frame = None if self.path else table
        self.library = type(table).__module__.partition(".")[0]
        if not self.path and not hasattr(table, "columns"):
            raise InputError(
                "a table is a file's path or a pandas or polars DataFrame, "
                f"not {type(table).__name__}"
            )
        # Only the options given. For the rest, new rows are read as the training rows were.
        self.reading: dict[str, Any] = {
            option.name: _as_read_option(option.name, value)
            for option in fields(self)
            if option.kw_only and (value := getattr(self, option.name)) is not None
        }

    @classmethod
    def of(cls, table: Any) -> "Source":
        return table if isinstance(table, Source) else cls(table)


def _as_read_option(name: str, value: Any) -> Any:
    if name in _LISTS_OF_NAMES:
        return (value,) if isinstance(value, str) else tuple(value)
    return id_option(value) if name == "id" and not isinstance(value, str) else value


def _existing(name: "str | os.PathLike[str]") -> Location:
    location = locate(name)
    if isinstance(location, Path) and not location.exists():
        raise InputError(f"{name}: no such file")
    if isinstance(location, Path) and not (location.is_file() or location.is_dir()):
        raise InputError(f"{name} is not a file or a folder: save the table to a file first")
    return absolute(location)
