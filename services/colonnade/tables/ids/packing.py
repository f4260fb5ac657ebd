"""IDs in the form in which the core tags them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from colonnade_core import spill
from colonnade_core.alignment.ids import IdList

if TYPE_CHECKING:
    import polars as pl


def packed(ids: pl.Series) -> IdList:
    lengths, end = spill.empty((len(ids),), np.int64), 0
    for span in spill.shards(len(ids)):
        lengths[span] = ids[span].str.len_bytes().to_numpy()
    data = spill.empty((int(lengths.sum()),), np.uint8)
    for span in spill.shards(len(ids)):
        text = np.frombuffer(ids[span].str.join("").item().encode(), np.uint8)
        start, end = end, end + len(text)
        data[start:end] = text
    return IdList(data, lengths)
