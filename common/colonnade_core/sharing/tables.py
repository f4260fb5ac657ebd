"""Public tables of several integer columns, read at a secret row."""

from collections.abc import Iterable

import numpy as np

from colonnade_core.linalg.arrays import Ints, Words, slices, words
from colonnade_core.sharing.engine import Engine
from colonnade_core.sharing.secret_numpy import Shares


class Table:
    """Rows are packed into as few bits as the columns' ranges need, as each bit costs a word."""

    def __init__(self, columns: Iterable[Ints]) -> None:
        self._least: list[int] = []
        widths: list[int] = []
        packed: list[Words] = []
        for column in columns:
            word, bit = divmod(sum(widths), 64)
            self._least.append(int(column.min()))
            values = words(column - self._least[-1])
            widths.append(int(values.max()).bit_length())
            if word == len(packed):
                packed.append(np.zeros_like(values))
            packed[word] |= values << np.uint64(bit)
            if bit + widths[-1] > 64:
                packed.append(values >> np.uint64(64 - bit))
        self._packed, self._fields = np.stack(packed), slices(widths)

    def read(self, engine: Engine, rows: Shares) -> list[Shares]:
        """Return each column's value in these rows, in two rounds."""
        digits = engine.to_ring(engine.look_up(rows, self._packed, self._fields[-1].stop))
        return [
            digits[..., field] @ words(1 << np.arange(field.stop - field.start))
            + engine.constant(least)
            for field, least in zip(self._fields, self._least, strict=True)
        ]
