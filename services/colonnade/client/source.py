"""A holder's table on this machine, and how it is read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from colonnade.tables.locations import Location, absolute, locate
from colonnade.tables.schema import id_option
from colonnade_core.errors import InputError


class Source:
    """A path, a database's URL, or a pandas or polars frame, with the reading options."""

    def __init__(
        self,
        table: Any,
        *,
        id: str | Sequence[str] | None = None,
        drop: str | Sequence[str] | None = None,
        categorical: str | Sequence[str] | None = None,
        na: str | Sequence[str] | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        sheet: str | None = None,
        sql: str | None = None,
        id_kind: str | None = None,
        region: str | None = None,
        numeric: str | Sequence[str] | None = None,
        log: str | Sequence[str] | None = None,
        robust: str | Sequence[str] | None = None,
        last_year: int | None = None,
        totals: str | None = None,
    ) -> None:
        self.path = _existing(table) if isinstance(table, str | os.PathLike) else None
        self.frame = None if self.path else table
        self.library = type(table).__module__.partition(".")[0]
        if not self.path and not hasattr(table, "columns"):
            raise InputError(
                "a table is a file's path or a pandas or polars DataFrame, "
                f"not {type(table).__name__}"
            )
        settings = {
            "id": id if id is None or isinstance(id, str) else id_option(id),
            "drop": _names(drop),
            "categorical": _names(categorical),
            "na": _names(na),
            "encoding": encoding,
            "decimal": decimal,
            "date_format": date_format,
            "sheet": sheet,
            "sql": sql,
            "id_kind": id_kind,
            "region": region,
            "numeric": _names(numeric),
            "log": _names(log),
            "robust": _names(robust),
            "last_year": last_year,
            "totals": totals,
        }
        # Only those given: for the rest, new rows are read as the training rows were.
        self.reading: dict[str, Any] = {
            name: value for name, value in settings.items() if value is not None
        }

    @classmethod
    def of(cls, table: Any) -> "Source":
        return table if isinstance(table, Source) else cls(table)


def _names(names: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    return (names,) if isinstance(names, str) else tuple(names)


def _existing(name: "str | os.PathLike[str]") -> Location:
    location = locate(name)
    if isinstance(location, Path) and not location.exists():
        raise InputError(f"{name}: no such file")
    if isinstance(location, Path) and not (location.is_file() or location.is_dir()):
        raise InputError(f"{name} is not a file or a folder: save the table to a file first")
    return absolute(location)
