"""How a file was read, column by column, as `colonnade inspect` prints it."""

from typing import cast

import polars as pl

from colonnade.tables.ids.keys import NAME_SEPARATOR
from colonnade.tables.schema import Column
from colonnade.tables.table import Table
from colonnade.tables.wording import counted, listed, quoted


def describe(table: Table) -> str:
    rows = [("Column", "Read as", "Missing", "Values")]
    if not table.numbered:
        span = f"{quoted(table.ids[0])} to {quoted(table.ids[-1])}"
        key = table.ids.alias(table.id_column.replace(NAME_SEPARATOR, ","))
        rows.append(_row(key, "ID", span))
    if table.labels is not None:
        rows.append(_row(table.labels, "label", _texts(table.labels)))
    for column in table.schema.columns:
        values = table.tiles[column.name]
        rows.append(_row(values, _kind(column), _values(values)))
    names, kinds, missing = (max(len(row[cell]) for row in rows) for cell in range(3))
    encoded = counted(table.schema.width, "column")
    return "\n".join(
        [
            f"{table.file}: {counted(table.rows, 'row')}, {encoded} once encoded",
            "",
            *(f"{a:<{names}}  {b:<{kinds}}  {c:>{missing}}  {d}".rstrip() for a, b, c, d in rows),
            *(["", *table.notes] if table.notes else []),
        ]
    )


def _row(values: pl.Series, kind: str, summary: str) -> tuple[str, str, str, str]:
    name = values.name if values.name.isprintable() else quoted(values.name)
    return name, kind, f"{values.null_count():,}", summary


def _kind(column: Column) -> str:
    if column.transform:
        return f"{column.kind}, {column.transform}"
    return f"{len(column.categories)} categories" if column.kind == "category" else column.kind


def _values(values: pl.Series) -> str:
    if not values.count():
        return ""
    if values.dtype == pl.String:
        return _texts(values)
    if values.dtype == pl.Float64:
        low, high, mean = (cast(float, x) for x in (values.min(), values.max(), values.mean()))
        if abs(mean) < 1e-13 * min(-low, high):  # The values cancel, and only rounding is left.
            mean = 0.0
        return f"{low:.15g} to {high:.15g}, mean {mean:.6g}"
    return f"{values.min()!s} to {values.max()!s}".replace(" 00:00:00", "")


def _texts(values: pl.Series) -> str:
    return listed(values.drop_nulls().unique().sort(), 4)
