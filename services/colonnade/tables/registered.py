"""Scales that are fixed on a whole table, so that no choice of matched rows can steer them.

Noisy jobs treat them as known. So the most extreme rows are first brought in, no minimum or
maximum is kept, and every figure is rounded.
"""

import math
import time
from collections.abc import Mapping

import numpy as np
import polars as pl

from colonnade.tables.encoding import Encoder, Scale, encode_column, fences, transformed
from colonnade.tables.schema import Column, Figures, Scales, Schema, Transform
from colonnade.tables.table import Table
from colonnade_core.algorithms.inputs import Scaling
from colonnade_core.linalg.arrays import Floats

_EXTREMES = 2  # The rows at each end of a column that count as the next one does.
_ROWS_PER_EXTREME = 25  # A tiny table has fewer.
_STEPS_PER_DOUBLING = 8  # So a rounded size is at most 4.5% off.
_LARGEST = 1e300  # Leaves room for ranges and fences.
_LARGEST_DEVIATION = 1e100  # Leaves room for squares.


def measure(table: Table, known: Scales | None = None) -> Scales:
    """Return the scales of a whole table. Columns that are `known` keep theirs."""
    known = known or Scales({}, table.fingerprint, time.time())
    columns = {column.name: column for column in known.lacking(table.schema)}

    def of_column(cells: pl.Series) -> tuple[str, tuple[Figures, ...]]:
        column = columns[cells.name]
        found = (_figures(values, column.transform) for values in encode_column(column, cells))
        return column.name, tuple(found)

    measured = dict(table.tiles.map_columns(of_column, [*columns]))
    return Scales(known.columns | measured, known.source, known.fixed)


def encoder(
    scales: Scales, schema: Schema, scaling: Scaling, weights: Mapping[str, float]
) -> Encoder:
    """Return an encoder that centres every column, and refuses no value."""
    found = tuple(
        _scale(figures, column, scaling, weights.get(column.name, 1))
        for column in schema.columns
        for figures in scales.columns.get(column.name, ())
    )
    return Encoder(schema, scaling, found, saturates=True)


def mean_squared_norm(scales: Scales, fitted: Encoder) -> float:
    """Return that of the rows which an `encoder` of these scales gives, rounded."""
    figures = (each for c in fitted.schema.columns for each in scales.columns.get(c.name, ()))
    deviations = (
        min(each.deviation / scale.spread, _LARGEST_DEVIATION)
        for each, scale in zip(figures, fitted.scales, strict=True)
        if scale.spread
    )
    return _rounded_size(math.fsum(deviation**2 for deviation in deviations))


def _scale(figures: Figures, column: Column, scaling: Scaling, weight: float) -> Scale:
    spread = 1.0
    if not figures.deviation:
        spread = 0.0
    elif column.kind != "category" and scaling != "none":
        spread = figures.range if scaling == "minmax" else figures.deviation
    mean, log = figures.mean, column.transform == "log"
    in_own_units = math.copysign(math.expm1(min(abs(mean), 700)), mean) if log else mean
    spread /= math.sqrt(weight)
    return Scale(in_own_units, origin=mean, spread=spread, log=log, clip=figures.fences)


def _figures(column: Floats, transform: Transform | None) -> Figures:
    values = column[~np.isnan(column)]
    if not len(values):
        return Figures(0.0, 0.0, 0.0)
    extremes = min(_EXTREMES, len(values) // _ROWS_PER_EXTREME)
    ends = [extremes, -1 - extremes]
    values = values.clip(*np.partition(values, ends)[ends].clip(-_LARGEST, _LARGEST))
    clip = None
    if transform == "robust":
        low, high = fences(values)
        clip = _rounded_place(low, (high - low) / 32), _rounded_place(high, (high - low) / 32)
    values = transformed(values, transform == "log", clip)
    fitted = Scale.fit(values, "standard")
    # Missing values count too: they stand at the mean.
    deviation = _rounded_size(fitted.spread * math.sqrt(len(values) / len(column)))
    width = _rounded_size(float(values.max() - values.min()))
    return Figures(_rounded_place(fitted.mean, deviation / 8), deviation, width, clip)


def _rounded_size(size: float) -> float:
    if not size:
        return 0.0
    return math.pow(2, round(math.log2(size) * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING)


def _rounded_place(value: float, step: float) -> float:
    """Round to a power of two of at most `step`, which is exact however large the value is."""
    if not step:
        return value
    return value - math.remainder(value, math.ldexp(0.5, math.frexp(step)[1]))
