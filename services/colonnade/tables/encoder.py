"""From typed columns to the scaled matrix that the algorithms take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass

import numpy as np
import polars as pl

from colonnade.tables.limits import check_memory
from colonnade.tables.schema import Column, Schema, stored_fields, to_json
from colonnade.tables.table import Table
from colonnade.tables.wording import listed, quoted
from colonnade_core.algorithms.inputs import Scaling
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Floats

_DAY = 86_400e6  # Microseconds.
_BLOCK_CELLS = 1 << 19  # Columns are written into rows a block at a time, to stay in the cache.


@dataclass(frozen=True, repr=False)
class Scale:
    """How one encoded column is scaled: ((x - origin) - shift) / spread.

    A mean near 1e12 is known to four decimals at best, so `shift` holds what `origin` cannot.
    """

    mean: float
    origin: float = 0.0
    shift: float = 0.0
    spread: float = 1.0  # Zero for a column that is constant in training, and encodes to zero.
    fill: float = 0.0  # The scaled mean, which stands for a missing value.

    @classmethod
    def fit(cls, column: Floats, scaling: Scaling) -> Scale:
        values = column[~np.isnan(column)]
        if not len(values) or (low := float(values.min())) == (high := float(values.max())):
            mean = float(values[0]) if len(values) else 0.0
            return cls(mean, origin=mean, spread=0.0)
        # Dividing by a power of two is exact, and keeps sums and squares from overflowing.
        unit = math.ldexp(1.0, math.frexp(max(-low, high))[1] - 1)
        centred = values / unit
        rough = float(centred.mean())
        centred -= rough
        rest = float(centred.mean())
        mean = (rough + rest) * unit
        if scaling == "none":
            return cls(mean, fill=mean)
        if scaling == "minmax":
            fill = (rough - low / unit + rest) / (high / unit - low / unit)
            return cls(mean, origin=low, spread=high - low, fill=fill)
        centred -= rest
        # Missing values count too: they stand at the mean.
        deviation = math.sqrt(np.square(centred, out=centred).sum() / len(column))
        return cls(mean, rough * unit, rest * unit, deviation * unit)

    def apply(self, values: Floats) -> Floats:
        if not self.spread:
            return np.zeros(len(values))
        scaled = values - self.origin
        scaled -= self.shift
        scaled /= self.spread
        np.copyto(scaled, self.fill, where=np.isnan(values))
        return scaled


@dataclass(frozen=True, repr=False)
class Encoder:
    """One holder's encoding, fitted on its training rows.

    Each column is fitted alone, over rows in the order of their IDs, so the result is the same
    bit for bit however the files order their rows or divide the columns.
    """

    schema: Schema
    scaling: Scaling
    scales: tuple[Scale, ...]  # One for each encoded column.

    @classmethod
    def fit(cls, training: Table, scaling: Scaling) -> Encoder:
        scales = []
        for column in training.schema.columns:
            for values in _encode(column, training.frame[column.name]):
                scale = Scale.fit(values, "none" if column.kind == "category" else scaling)
                if not math.isfinite(scale.spread):
                    raise _too_large(training, column)
                scales.append(scale)
        return cls(training.schema, scaling, tuple(scales))

    @property
    def width(self) -> int:
        return len(self.scales)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for column in self.schema.columns for name in column.encoded_names)

    @property
    def notes(self) -> tuple[str, ...]:
        names = [name for name, s in zip(self.names, self.scales, strict=True) if not s.spread]
        note = f"Constant on the training rows, and adding nothing: {listed(names, 12)}."
        return (note,) if names else ()

    def transform(self, table: Table) -> Floats:
        """Return the table's rows, encoded and scaled."""
        return self._matrix(table, self.scales)

    def originals(self, table: Table) -> Floats:
        """Return the table's rows, encoded but in their own units. Dates are days since 1970."""
        return self._matrix(table, tuple(Scale(s.mean, fill=s.mean) for s in self.scales))

    def unscale(self, matrix: Floats) -> Floats:
        """Return scaled rows, such as centres, in the columns' own units."""
        _, origin, shift, spread, _ = np.reshape([astuple(s) for s in self.scales], (-1, 5)).T
        restored: Floats = matrix * spread + shift + origin
        return restored

    def to_json(self) -> str:
        return to_json(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Encoder:
        with stored_fields(text, "encoder") as fields:
            schema = Schema.from_fields(fields["schema"])
            scales = tuple(Scale(**scale) for scale in fields["scales"])
            if len(scales) != schema.width:
                raise ValueError("the scales do not fit the schema")
            return cls(schema, fields["scaling"], scales)

    def _matrix(self, table: Table, scales: tuple[Scale, ...]) -> Floats:
        used = [column for column in self.schema.columns if column.kind != "unused"]
        cells = [table.frame[table.find(column.name)] for column in used]
        check_memory(f"{table.file}, once encoded,", 8 * table.rows * self.width)
        matrix = np.empty((table.rows, self.width))
        step = max(_BLOCK_CELLS // max(self.width, 1), 4096)
        for start in range(0, table.rows, step):
            block = matrix[start : start + step]
            encoded = (
                (column, values)
                for column, series in zip(used, cells, strict=True)
                for values in _encode(column, series.slice(start, step))
            )
            for position, (column, values) in enumerate(encoded):
                try:
                    with np.errstate(over="raise"):
                        block[:, position] = scales[position].apply(values)
                except FloatingPointError:
                    raise _too_large(table, column) from None
        return matrix


def _encode(column: Column, cells: pl.Series) -> Iterator[Floats]:
    """Give each of a column's encoded columns, unscaled, with NaN for a missing number."""
    if column.kind == "number":
        yield cells.to_numpy()
    elif column.kind == "date":
        yield cells.cast(pl.Int64).to_numpy() / _DAY
    elif column.kind == "category":
        known = [category for category in column.categories if category is not None]
        codes = cells.cast(pl.Enum(known), strict=False).to_physical().cast(pl.Int32)
        positions = codes.fill_null(-1).to_numpy()
        for position in range(len(known)):
            yield (positions == position).astype(np.float64)
        if None in column.categories:
            yield cells.is_null().to_numpy().astype(np.float64)


def _too_large(table: Table, column: Column) -> InputError:
    return InputError(
        f"{table.file}: column {quoted(column.name)} has values too large to scale. "
        "Mend them, or name a placeholder as a missing value with --na."
    )
