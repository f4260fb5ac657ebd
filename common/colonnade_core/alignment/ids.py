"""A holder's IDs, packed so that no Python object exists for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colonnade_core import spill
from colonnade_core.linalg.arrays import Ints


@dataclass(frozen=True, repr=False)
class IdList:
    """Distinct IDs as UTF-8, end to end."""

    data: NDArray[np.uint8]
    lengths: Ints

    @classmethod
    def of(cls, ids: Iterable[str]) -> IdList:
        encoded = [text.encode() for text in ids]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), lengths)

    def shards(self) -> Iterator[tuple[slice, IdList]]:
        end = 0
        for span in spill.shards(len(self)):
            start, end = end, end + int(self.lengths[span].sum())
            yield span, IdList(self.data[start:end], self.lengths[span])

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[bytes]:
        for start, length in zip(self.starts, self.lengths, strict=True):
            yield self.data[start : start + length].tobytes()
