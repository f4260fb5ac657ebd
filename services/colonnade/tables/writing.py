"""Results as CSV or Parquet."""

import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import polars as pl

from colonnade.tables.files import atomic_file, check_output

_ROWS_AT_ONCE = 200_000
# Apostrophes in front count too, so that escaping can be undone.
_FORMULA = r"^'*(?:\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"
# A sign before a number, as in -5 or the phone number +44 20 7946-0000, can call nothing.
_HARMLESS = r"^'*[-+](?:[0-9][0-9 ().\-]*|\.[0-9]+)?(?:[0-9][eE][-+]?[0-9]+)?$"


def write_table(frame: pl.DataFrame, path: Path | str | None) -> None:
    """Write a file whole or not at all, in the format that its name ends with.

    Without a path, CSV goes to standard output.
    """
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # As a file would be, whatever the locale.
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.writelines(_csv(frame, ","))
        sys.stdout.flush()
        return
    check_output(path)
    name = Path(path).name.lower()
    with atomic_file(path) as file:
        if name.endswith(".parquet"):
            frame.write_parquet(file)
            return
        separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
        zipped = name.endswith(".gz")
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if zipped else nullcontext(file) as stream:
            for text in _csv(frame, separator):
                stream.write(text.encode())


def _csv(frame: pl.DataFrame, separator: str) -> Iterator[str]:
    header = pl.DataFrame([frame.columns], orient="row")
    for part in (header, *frame.iter_slices(_ROWS_AT_ONCE)):
        escaped = pl.DataFrame([_escaped(column) for column in part])
        yield escaped.write_csv(include_header=False, separator=separator)


def _escaped(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    text = cells.cast(pl.String)
    if not (formula := _is_formula(text)).any():
        return text
    return ("'" + text).zip_with(formula, text).alias(cells.name)


def unescaped(text: pl.Series) -> pl.Series:
    """Undo `_escaped`."""
    return text.str.slice(1).zip_with(text.str.starts_with("'") & _is_formula(text), text)


def _is_formula(text: pl.Series) -> pl.Series:
    formula = text.str.contains(_FORMULA).fill_null(False)
    return formula & ~text.str.contains(_HARMLESS) if formula.any() else formula
