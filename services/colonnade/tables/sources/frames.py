"""pandas and polars frames, saved as Parquet for a local node to read."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from colonnade.tables.files import atomic_file
from colonnade.tables.schema import ReadOptions
from colonnade.tables.wording import listed, match_name, normalize_name
from colonnade_core.errors import InputError

_DEFAULTS = ReadOptions()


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
