"""From typed columns to the matrices that the algorithms take: scaled, or clipped to bounds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from colonnade.tables.limits import check_disk
from colonnade.tables.parsing.numbers import is_constant
from colonnade.tables.schema import Column, Schema, Transform, stored_fields, to_json
from colonnade.tables.table import Table
from colonnade.tables.wording import listed, quoted
from colonnade_core.algorithms.inputs import Scaling
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Floats, Ints, spans
from colonnade_core.linalg.rows import Rows

_DAY = 86_400e6  # Microseconds.
_SUMMED_AT_ONCE = 1 << 20  # Fixed, as it decides the sums' last bits.
_SATURATED = 1e100  # Squares of it, and their sums, are still finite.


@dataclass(frozen=True, repr=False)
class Scale:
    """How one encoded column is scaled: ((x - origin) - shift) / spread.

    A mean near 1e12 is known to four decimals at best, so `shift` holds what `origin` cannot.
    """

    mean: float  # In the column's own units.
    origin: float = 0.0
    shift: float = 0.0
    spread: float = 1.0  # Zero for a column that is constant in training, and encodes to zero.
    fill: float = 0.0  # The scaled mean, which stands for a missing value.
    log: bool = False  # Whether x is first replaced by its signed logarithm.
    clip: tuple[float, float] | None = None  # The range into which x is first brought.

    @classmethod
    def fit(cls, column: Floats, scaling: Scaling, transform: Transform | None = None) -> Scale:
        if transform is None or np.isnan(column).all():
            return cls._fit_linear(column, scaling)
        log = transform == "log"
        clip = None if log else fences(column[~np.isnan(column)])
        scale = cls._fit_linear(transformed(column, log, clip), scaling)
        return replace(scale, mean=cls._fit_linear(column, "none").mean, log=log, clip=clip)

    @classmethod
    def _fit_linear(cls, column: Floats, scaling: Scaling) -> Scale:
        values = column[~missing] if (missing := np.isnan(column)).any() else column
        if not len(values) or is_constant(low := float(values.min()), high := float(values.max())):
            mean = float(values[0]) if len(values) else 0.0
            return cls(mean, origin=mean, spread=0.0)
        # Dividing by a power of two is exact, and keeps sums and squares from overflowing.
        unit = math.ldexp(1.0, math.frexp(max(-low, high))[1] - 1)

        def total(term: Callable[[Floats], Floats]) -> float:
            pieces = spans(len(values), _SUMMED_AT_ONCE)
            return math.fsum(term(values[piece] / unit).sum() for piece in pieces)

        rough = total(lambda x: x) / len(values)
        rest = total(lambda x: x - rough) / len(values)
        mean = (rough + rest) * unit
        if scaling == "none":
            return cls(mean, fill=mean)
        if scaling == "minmax":
            fill = (rough - low / unit + rest) / (high / unit - low / unit)
            return cls(mean, origin=low, spread=high - low, fill=fill)
        # Missing values count too: they stand at the mean.
        deviation = math.sqrt(total(lambda x: np.square(x - rough - rest)) / len(column))
        return cls(mean, rough * unit, rest * unit, deviation * unit)

    def apply(self, values: Floats) -> Floats:
        if not self.spread:
            return np.zeros(len(values))
        scaled = transformed(values, self.log, self.clip) - self.origin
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
    saturates: bool = False  # Whether a value too large to scale is brought in, and not refused.

    @classmethod
    def fit(
        cls, training: Table, scaling: Scaling, factors: Mapping[str, float] | None = None
    ) -> Encoder:
        """`factors`, by column and at most 1, multiply the scaled values."""
        columns, file = {column.name: column for column in training.schema.columns}, training.file

        def fit_column(cells: pl.Series) -> list[Scale]:
            column, scales = columns[cells.name], []
            method: Scaling = "none" if column.kind == "category" else scaling
            fit = partial(Scale.fit, scaling=method, transform=column.transform)
            for scale in map(fit, encode_column(column, cells)):
                if factors:
                    factor = factors[column.name]
                    scale = replace(scale, spread=scale.spread / factor, fill=scale.fill * factor)
                if not math.isfinite(scale.spread):
                    raise _too_large(file, column)
                scales.append(scale)
            return scales

        fitted = training.tiles.map_columns(fit_column, [*columns])
        return cls(training.schema, scaling, tuple(chain(*fitted)))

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

    def transform(self, table: Table) -> Rows:
        """Return the table's rows, encoded and scaled."""
        return self._matrix(table, self.scales)

    def originals(self, table: Table) -> Rows:
        """Return the table's rows, encoded but in their own units. Dates are days since 1970."""
        return self._matrix(table, tuple(Scale(s.mean, fill=s.mean) for s in self.scales))

    def unscale(self, matrix: Floats) -> Floats:
        """Undo the scaling of rows or their means. For `transformed_columns` that is not enough."""
        linear = np.reshape([(s.origin, s.shift, s.spread) for s in self.scales], (-1, 3))
        origin, shift, spread = linear.T
        restored: Floats = matrix * spread + shift + origin
        return restored

    def transformed_columns(self, table: Table) -> dict[int, Floats]:
        """Return, by encoded position, the `originals` of the log and robust columns."""
        found, position = {}, 0
        for column in self.schema.columns:
            if column.transform:
                cells = table.tiles[table.find(column.name)]
                found[position] = cells.fill_null(self.scales[position].mean).to_numpy()
            position += len(column.encoded_names)
        return found

    def to_json(self) -> str:
        return to_json(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Encoder:
        with stored_fields(text, "encoder") as fields:
            schema = Schema.from_fields(fields["schema"])
            scales = tuple(
                Scale(**scale | {"clip": tuple(scale.get("clip") or ()) or None})
                for scale in fields["scales"]
            )
            if len(scales) != schema.width:
                raise ValueError("the scales do not fit the schema")
            return cls(schema, fields["scaling"], scales, fields.get("saturates", False))

    def _matrix(self, table: Table, scales: tuple[Scale, ...]) -> Rows:
        used = [(c, table.find(c.name)) for c in self.schema.columns if c.kind != "unused"]
        file = table.file  # If `fill` referred to the table, each worker would be sent it.
        saturates = self.saturates
        check_disk(f"{file}, once encoded,", 8 * table.rows * self.width)

        def fill(frame: pl.DataFrame, block: Floats) -> None:
            encoded = ((c, x) for c, name in used for x in encode_column(c, frame.get_column(name)))
            for position, (column, values) in enumerate(encoded):
                try:
                    with np.errstate(over="ignore" if saturates else "raise"):
                        block[:, position] = scales[position].apply(values)
                except FloatingPointError:
                    raise _too_large(file, column) from None
            if saturates:
                block.clip(-_SATURATED, _SATURATED, out=block)

        return table.tiles.to_matrix(fill, (table.rows, self.width), np.float64)


def transformed(values: Floats, log: bool, clip: tuple[float, float] | None) -> Floats:
    if log:
        return np.copysign(np.log1p(np.abs(values)), values)
    return np.clip(values, *clip) if clip else values


def fences(values: Floats) -> tuple[float, float]:
    """Return Tukey's fences, 1.5 interquartile ranges beyond the quartiles."""
    usual, high = map(float, np.quantile(values, [0.25, 0.75]))
    low = usual
    if low == high and len(others := values[values != usual]):  # Such as a column of mostly zeros.
        low, high = map(float, np.quantile(others, [0.25, 0.75]))
    reach = 1.5 * (high - low)
    return min(low - reach, usual), max(high + reach, usual)


def encode_column(column: Column, cells: pl.Series) -> Iterator[Floats]:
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


def _too_large(file: str, column: Column) -> InputError:
    return InputError(
        f"{file}: column {quoted(column.name)} has values too large to scale. "
        "Fix them, or name a placeholder as a missing value with --na."
    )


Bounds = tuple[float, float, float]  # Low, what a missing value counts as, and high.


def stepped_columns(table: Table, used: Mapping[Column, Bounds], steps: int) -> Rows:
    """Return these columns from 0 to `steps`, and then zeros up to the table's encoded width.

    No row's values depend on any other row.
    """
    names = {column: table.find(column.name) for column in used}

    def fill(frame: pl.DataFrame, block: Ints) -> None:
        fractions = [
            (np.where(np.isnan(values), missing, values).clip(low, high) - low) / (high - low)
            for column, (low, missing, high) in used.items()
            for values in encode_column(column, frame[names[column]])
        ]
        block[:] = 0
        block[:, : len(fractions)] = np.rint(np.transpose(fractions) * steps) if used else 0

    return table.tiles.to_matrix(fill, (table.rows, table.schema.width), np.int64)
