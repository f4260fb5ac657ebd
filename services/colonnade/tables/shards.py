"""Frames and columns of any length: made shard by shard, and spilled once they are large."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import polars as pl

from colonnade_core import spill
from colonnade_core.linalg.arrays import Flags

_Rows = TypeVar("_Rows", pl.DataFrame, pl.Series)
_Others = ParamSpec("_Others")

# Those that pyarrow hands back as they are. Other kinds are rare, or small.
_SPILLED = (
    *(pl.Float64, pl.Float32, pl.String, pl.Datetime, pl.Date),
    *(pl.Int64, pl.Int32, pl.Int16, pl.UInt64, pl.UInt32, pl.UInt16),
)
_TEXT_BYTES = 16  # For each cell, which polars leaves out of its estimate.


def shards_of(rows: _Rows) -> Iterator[_Rows]:
    return (rows.slice(span.start, span.stop - span.start) for span in spill.shards(len(rows)))


def keep(frame: pl.DataFrame, collection: spill.Collection) -> pl.DataFrame:
    """Return the same frame, on disk if the collection has outgrown memory."""
    size = frame.estimated_size() + _TEXT_BYTES * frame.height * frame.dtypes.count(pl.String())
    if collection.has_room(int(size)):
        return frame
    plain = {str(n): cells for n, cells in enumerate(frame) if cells.dtype.base_type() in _SPILLED}
    if not plain:
        return frame
    import pyarrow as pa  # Unlike polars, it reads a buffer in place.

    stream = pl.DataFrame(plain).write_ipc_stream(None)
    stored = pa.ipc.open_stream(pa.py_buffer(collection.write(stream.getbuffer()))).read_all()
    spilled = pl.from_arrow(stored, rechunk=False)
    assert isinstance(spilled, pl.DataFrame)
    columns = enumerate(frame)
    return pl.DataFrame({old.name: spilled.get_column(str(n), default=old) for n, old in columns})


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
    """Apply a function under which no cell depends on another. It may return its argument."""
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
