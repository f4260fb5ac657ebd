"""What is stored about a table: how to read it, what its columns are, and their scales."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

from colonnade.tables.wording import match_name
from colonnade_core.errors import InputError

FORMAT_VERSION = 3  # Each added fields, whose defaults read the earlier formats.
PHONE_KINDS = ("phone", "national-phone", "international-phone")
ID_KINDS = ("number", "email", "uuid", "hash", "caseless", "text", *PHONE_KINDS)
MISSING = "(missing)"  # The name of the category of empty cells.

Kind = Literal["number", "date", "category", "unused"]
Transform = Literal["log", "robust"]


def id_option(names: Iterable[str]) -> str:
    """Return the `id` that names these columns."""
    return ",".join('"' + n.replace('"', '""') + '"' if {*n} & {*',"'} else n for n in names)


def to_json(fields: dict[str, Any]) -> str:
    return json.dumps({"version": FORMAT_VERSION, **fields}, allow_nan=False)


@contextmanager
def stored_fields(text: str, what: str) -> Iterator[dict[str, Any]]:
    """Give the fields that `to_json` stored, and report any that do not fit as damage."""
    try:
        fields = json.loads(text)
        if (version := fields.pop("version")) > FORMAT_VERSION:
            raise InputError(
                f"The stored {what} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade Colonnade."
            )
        yield fields
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"The stored {what} is damaged. Restore it from a backup.") from None


@dataclass(frozen=True)
class ReadOptions:
    """What an owner says about a file. Column names match in any letter case."""

    id: str | None = None  # If None, the column `id`, or else row numbers.
    label: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    na: tuple[str, ...] = ()  # More markers of a missing value: TEXT, or COLUMN=TEXT.
    encoding: str = "utf-8"
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    sql: str | None = None  # In a database: a table's name, or a query.
    id_kind: str | None = None
    region: str | None = None  # The country of phone numbers that have no country code.
    numeric: tuple[str, ...] = ()  # Columns that are quantities, whatever they look like.
    log: tuple[str, ...] = ()
    robust: tuple[str, ...] = ()
    last_year: int | None = None  # The latest year that two digits can stand for.
    totals: str | None = None  # "none" if no row holds totals or a note, whatever it looks like.

    def __post_init__(self) -> None:
        for name in ("drop", "categorical", "na", "numeric", "log", "robust"):
            given = getattr(self, name)
            values = [given] if isinstance(given, str) else given
            object.__setattr__(self, name, tuple(map(str, values)))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.id_kind is not None and not {*self.id_kind.split(",")} <= {*ID_KINDS}:
            raise InputError(f"--id-kind is one of {', '.join(ID_KINDS)}, not {self.id_kind!r}.")
        if self.totals not in (None, "check", "none"):
            raise InputError(f"--totals is check or none, not {self.totals!r}.")
        if self.last_year is not None:
            if not re.fullmatch("[1-9][0-9]{3}", str(self.last_year)):
                raise InputError(f"--last-year is a year such as 2030, not {self.last_year!r}.")
            object.__setattr__(self, "last_year", int(self.last_year))
        if self.region:
            object.__setattr__(self, "region", self.region.upper())

    def markers(self, column: str) -> tuple[str, ...]:
        """Return the markers of a missing value that apply to a column."""
        parts = (marker.partition("=") for marker in self.na)
        return (*self.na, *(text for name, _, text in parts if text and match_name(name, [column])))

    @property
    def id_names(self) -> list[str]:
        """The names in `id`, which lists a key's columns as a CSV header does."""
        line = " ".join((self.id or "id").split())
        return next(csv.reader([line], skipinitialspace=True)) or [""]

    def to_json(self) -> str:
        return to_json(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> ReadOptions:
        with stored_fields(text, "set of reading options") as fields:
            return cls(**fields)


@dataclass(frozen=True)
class Column:
    """What a column is, and how its cells are spelled.

    None means that the training file did not show it, as Parquet shows no decimal mark. A new cell
    whose value would depend on it is then refused.
    """

    name: str
    kind: Kind  # An unused column is empty or constant.
    categories: tuple[str | None, ...] = ()  # None stands for a missing value.
    transform: Transform | None = None  # Applied to numbers before they are scaled.
    na: tuple[str, ...] = ()  # Markers of a missing value, besides the usual ones.
    decimal: str | None = None
    unit: str | None = None  # A currency or "%". Empty for bare numbers.
    date_format: str | None = None
    day_first: bool | None = None
    last_year: int | None = None

    @property
    def encoded_names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={value or MISSING}" for value in self.categories]
        return [] if self.kind == "unused" else [self.name]


@dataclass(frozen=True, repr=False)
class Schema:
    """Each column's kind and vocabulary, taken from a whole file.

    A partner learns the encoded width and chooses which rows match. The width therefore follows
    from the schema alone: were it fitted to the matched rows, it would count their categories.
    """

    columns: tuple[Column, ...]

    @property
    def width(self) -> int:
        return sum(len(column.encoded_names) for column in self.columns)

    def summary(self) -> str:
        """Name every column that a job may read, for the owner."""
        used = [
            f"{column.name} ({column.transform})" if column.transform else column.name
            for column in self.columns
            if column.kind != "unused"
        ]
        text = f"{', '.join(used)} ({self.width} encoded)"
        if unused := [column.name for column in self.columns if column.kind == "unused"]:
            text += "; constant or empty, so never trained on, but read for predictions: "
            text += ", ".join(unused)
        return text

    def to_json(self) -> str:
        return to_json(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Schema:
        with stored_fields(text, "schema") as fields:
            return cls.from_fields(fields)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Schema:
        columns = (
            c | {"categories": tuple(c["categories"]), "na": tuple(c.get("na", ()))}
            for c in fields["columns"]
        )
        return cls(tuple(Column(**column) for column in columns))


@dataclass(frozen=True, repr=False)
class Figures:
    """One encoded column's, rounded, and after any transform."""

    mean: float
    deviation: float
    range: float
    fences: tuple[float, float] | None = None  # Of a robust column.


@dataclass(frozen=True, repr=False)
class Scales:
    """The figures of a whole table, by which noisy jobs scale its rows."""

    columns: dict[str, tuple[Figures, ...]]
    source: str  # The fingerprint of the table that was measured.
    fixed: float  # When that was.

    def lacking(self, schema: Schema) -> list[Column]:
        return [
            column
            for column in schema.columns
            if len(self.columns.get(column.name, ())) != len(column.encoded_names)
        ]
