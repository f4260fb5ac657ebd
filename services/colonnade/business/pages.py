"""A result's rows, cut into pages that fit a message."""

from collections.abc import Iterator

import polars as pl

from colonnade.v1.jobs_pb2 import GetResultResponse, Rows

PAGE_BYTES = 1 << 20
_VALUE_BYTES = 8  # What either format adds to a value at most.


def pages(rows: pl.DataFrame, *, arrow: bool) -> Iterator[GetResultResponse]:
    """Yield at least one page, so that even an empty result names its columns."""
    size = _size(rows)
    if size > 2 * PAGE_BYTES and rows.height > 1:
        # Each part is measured again, since long IDs may lie together.
        for part in rows.iter_slices(max(1, rows.height * PAGE_BYTES // size)):
            yield from pages(part, arrow=arrow)
    elif arrow:
        # The oldest layout has no string views, which would drag whole buffers into each page.
        stream = rows.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
        yield GetResultResponse(arrow=stream.getvalue())
    else:
        answered = rows.to_series(-1).is_not_null()
        columns = {c.name: _flat(c).to_list() for c in rows.filter(answered)}
        yield GetResultResponse(rows=Rows(**columns, withheld=rows["ids"].filter(~answered)))


def _flat(column: pl.Series) -> pl.Series:
    return column.explode() if column.dtype.is_nested() and len(column) else column


def _size(rows: pl.DataFrame) -> int:
    size = 0
    for values in map(_flat, rows):
        size += _VALUE_BYTES * len(values)
        if values.dtype == pl.String:
            size += int(values.str.len_bytes().cast(pl.UInt64).sum())
    return size
