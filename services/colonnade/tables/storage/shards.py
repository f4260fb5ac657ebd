"""Frames and columns of any length: made shard by shard, and spilled once they are large."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import polars as pl

from colonnade_core import spill
from colonnade_core.linalg.arrays import Flags

_Rows = TypeVar("_Rows", pl.DataFrame, pl.Series)
_Others = ParamSpec("_Others")

# The types that survive a trip through pyarrow, some as their codes. Others are rare or small.
_CODED = (pl.Categorical, pl.Enum)
_SPILLED = (
    *(pl.Float64, pl.Float32, pl.String, pl.Binary, pl.Datetime, pl.Date, pl.Duration, pl.Time),
    *(pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8, *_CODED),
)
_TEXT_BYTES = 16  # For each cell, which polars leaves out of its estimate.


def shards_of(rows: _Rows) -> Iterator[_Rows]:
    return (rows.slice(span.start, span.stop - span.start) for span in spill.shards(len(rows)))


def keep(frame: pl.DataFrame, collection: spill.Collection) -> pl.DataFrame:
    """Return the same frame, on disk if the collection has outgrown memory."""
    size = frame.estimated_size() + _TEXT_BYTES * frame.height * frame.dtypes.count(pl.String())
    if collection.has_room(int(size)):
        return frame
    plain = {
        str(n): cells.to_physical() if cells.dtype in _CODED else cells
        for n, cells in enumerate(frame)
        if cells.dtype.base_type() in _SPILLED
    }
    spilled = _spill(pl.DataFrame(plain), collection).to_dict() if plain else {}

    def restored(number: int, old: pl.Series) -> pl.Series:
        if old.dtype == pl.Decimal:
            return _spill_decimals(old, collection)
        new = spilled.get(str(number), old)
        return new.cat.to(old.dtype) if old.dtype in _CODED else new

    return pl.DataFrame({old.name: restored(n, old) for n, old in enumerate(frame)})


def _spill(frame: pl.DataFrame, collection: spill.Collection) -> pl.DataFrame:
    import pyarrow as pa  # Unlike polars, it reads a buffer in place.

    stream = frame.write_ipc_stream(None)
    stored = pa.ipc.open_stream(pa.py_buffer(collection.write(stream.getbuffer()))).read_all()
    spilled = pl.from_arrow(stored, rechunk=False)
    assert isinstance(spilled, pl.DataFrame)
    return spilled


def _spill_decimals(cells: pl.Series, collection: spill.Collection) -> pl.Series:
    """polars copies decimals that are not aligned to 16 bytes, and a stream aligns only to 8."""
    import pyarrow as pa

    array = pa.concat_arrays([cells.to_arrow()])  # That drops what lies outside a slice.
    stored = [each and pa.py_buffer(collection.write(memoryview(each))) for each in array.buffers()]
    return pl.Series(pa.Array.from_buffers(array.type, len(array), stored))


def collect(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    collection = spill.Collection()
    return pl.concat([keep(frame, collection) for frame in frames], rechunk=False)


def collect_column(
    parts: Iterable[pl.Series], collection: spill.Collection | None = None
) -> pl.Series:
    collection = collection or spill.Collection()
    kept = [keep(part.to_frame(), collection).to_series() for part in parts]
    return pl.concat(kept, rechunk=False)


def map_shards(function: Callable[[pl.Series], pl.Series], cells: pl.Series) -> pl.Series:
    """Apply a cell-by-cell function to one shard at a time. It may return its argument."""
    if len(cells) <= spill.SHARD_ROWS:
        return function(cells)
    collection, parts = spill.Collection(), []
    for shard in shards_of(cells):
        part = function(shard)
        parts.append(part if part is shard else collect_column([part], collection))
    return pl.concat(parts, rechunk=False)


def by_shards(
    function: Callable[Concatenate[pl.Series, _Others], pl.Series],
) -> Callable[Concatenate[pl.Series, _Others], pl.Series]:
    """Make a function always go through `map_shards`, as text takes much memory to work on."""

    @wraps(function)
    def sharded(cells: pl.Series, /, *others: _Others.args, **named: _Others.kwargs) -> pl.Series:
        return map_shards(lambda shard: function(shard, *others, **named), cells)

    return sharded


def numbered(rows: int, first: int = 0) -> pl.Series:
    return collect_column(
        pl.int_range(first + span.start, first + span.stop, dtype=pl.UInt32, eager=True)
        for span in spill.shards(rows)
    )


def every(step: int, cells: pl.Series) -> pl.Series:
    """Return the first cell and each `step` cells after it."""
    shards = zip(spill.shards(len(cells)), shards_of(cells), strict=True)
    return pl.concat([shard.gather_every(step, -span.start % step) for span, shard in shards])


def marked(cells: pl.Series, rows: Flags, collection: spill.Collection | None = None) -> pl.Series:
    if rows.all():
        return cells
    return collect_column(
        (cells[span].filter(rows[span]) for span in spill.shards(len(cells))), collection
    )
