"""Writing tables: results as CSV or Parquet, and frames as Parquet for a local node to read."""

import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from colonnade.tables.files import atomic_file, check_output
from colonnade.tables.schema import ReadOptions
from colonnade.tables.wording import listed, match_name, normalize_name
from colonnade_core.errors import InputError

_ROWS_AT_ONCE = 200_000
# Apostrophes in front count too, so that escaping can be undone.
_FORMULA = r"^'*(?:\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])"
# A sign before a number, as in -5 or the phone number +44 20 7946-0000, can call nothing.
_HARMLESS = r"^'*[-+](?:[0-9][0-9 ().\-]*|\.[0-9]+)?(?:[0-9][eE][-+]?[0-9]+)?$"
_DEFAULTS = ReadOptions()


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


def save_frame(frame: Any, path: Path | str, options: ReadOptions = _DEFAULTS) -> ReadOptions:
    """Write a frame, and return the options that read it back."""
    frame, options = to_polars(frame, options)
    with atomic_file(path) as file:
        frame.write_parquet(file, compression="lz4", statistics=False)
    return options


def to_polars(frame: Any, options: ReadOptions = _DEFAULTS) -> tuple[pl.DataFrame, ReadOptions]:
    """Return a frame as a file could hold it, and the options that read it.

    A named pandas index is the ID, unless a column is; an unnamed one is left out.
    """
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        objects = [column for column in frame if column.dtype == pl.Object]
        if objects:
            frame = frame.with_columns(_from_objects(c.name, c.to_list()) for c in objects)
    elif hasattr(frame, "iloc") and hasattr(frame, "columns"):
        frame, options = _from_pandas(frame, options)
    else:
        raise InputError(
            f"A table is a file's path or a pandas or polars DataFrame, not {type(frame).__name__}."
        )
    return frame, options


def _from_pandas(frame: Any, options: ReadOptions) -> tuple[pl.DataFrame, ReadOptions]:
    columns = [(normalize_name(str(name)), values) for name, values in frame.items()]
    names = [name for name, _ in columns]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"The frame has several columns named {listed(repeated)}. Rename them.")
    levels = [level for level in frame.index.names if level is not None]
    columns += [
        (str(level), frame.index.get_level_values(level).to_series())
        for level in levels
        if normalize_name(str(level)) not in names
    ]
    if options.id is None and len(levels) == 1 and not match_name("id", names):
        options = replace(options, id=str(levels[0]))
    return pl.DataFrame([_from_series(name, values) for name, values in columns]), options


def _from_series(name: str, values: Any) -> pl.Series:
    """Convert one pandas column. polars's own conversion needs pyarrow and refuses mixed cells."""
    dtype = values.dtype
    if dtype.name == "category":
        categories = _from_series(name, dtype.categories.to_series()).cast(pl.String)
        codes = pl.Series(values.cat.codes.to_numpy()).replace(-1, None)
        return categories.gather(codes).cast(pl.Categorical)
    if getattr(dtype, "tz", None) is not None:
        return _from_series(name, values.dt.tz_convert(None))
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return pl.Series(name, values.to_numpy().astype(f"{dtype.kind}8[us]"))
    if dtype.kind in "biuf":
        plain = values.to_numpy(getattr(dtype, "numpy_dtype", None), na_value=dtype.type(0))
        return pl.Series(name, plain).set(pl.Series(values.isna().to_numpy()), None)
    return _from_objects(name, values.to_numpy(object, na_value=None).tolist())


def _from_objects(name: str, cells: list[Any]) -> pl.Series:
    if {type(cell) for cell in cells} == {int} and max(map(abs, cells)) < 2**63:
        return pl.Series(name, cells)
    if {type(cell) for cell in cells} - {type(None)} == {bytes}:
        return pl.Series(name, cells, pl.Binary)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)
