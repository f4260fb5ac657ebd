"""A holder's table on this machine, and how it is read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from colonnade_core.errors import InputError


class Source:
    """A file's path, or a pandas or polars frame, with the command line's reading options."""

    def __init__(
        self,
        table: Any,
        *,
        id: str | None = None,
        drop: str | Sequence[str] | None = None,
        categorical: str | Sequence[str] | None = None,
        na: str | Sequence[str] | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        sheet: str | None = None,
    ) -> None:
        self.path = _existing_file(table) if isinstance(table, str | os.PathLike) else None
        self.frame = None if self.path else table
        self.library = type(table).__module__.partition(".")[0]
        if not self.path and not hasattr(table, "columns"):
            raise InputError(
                "a table is a file's path or a pandas or polars DataFrame, "
                f"not {type(table).__name__}"
            )
        settings = {
            "id": id,
            "drop": _names(drop),
            "categorical": _names(categorical),
            "na": _names(na),
            "encoding": encoding,
            "decimal": decimal,
            "date_format": date_format,
            "sheet": sheet,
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


def _existing_file(name: "str | os.PathLike[str]") -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise InputError(f"{name}: no such file")
    if not path.is_file():
        raise InputError(f"{name} is not a file: give the path of a CSV, Parquet or xlsx file")
    return path.absolute()
