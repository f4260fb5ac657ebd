"""A holder's own component of each distance: the sum of |x - y|^p over its columns.

Each difference is first rounded to 33 significant bits. Scaling leaves noise in the last few bits,
and without this the noise, and not the ID, would decide between ages 29 and 31 for a query of 30.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from colonnade_core.algorithms.inputs import EACH_BOUND, LARGEST_BOUND
from colonnade_core.algorithms.knn.types import TrainingSet
from colonnade_core.linalg.arrays import Flags, Floats, Ints, Words
from colonnade_core.linalg.compiled import FLOAT, INT, inlined, kernel, reads, writes
from colonnade_core.linalg.fixed_point import Moments
from colonnade_core.sharing import Engine

DIFFERENCE_BITS = 33
# A term is kept between 2^-1000 and 2^1000 unless it is zero, which leaves floats room for sums.
EXPONENT_LIMIT = 1000
# Up to 2^14 standard deviations away, distances that agree to the precision kept are ties. Further
# out, a whole standard deviation in another column could hide below it.
FAR_BITS = 14

_LEAST, _GREATEST = 2.0**-EXPONENT_LIMIT, 2.0**EXPONENT_LIMIT
_DROPPED = 53 - DIFFERENCE_BITS
_HALF = np.uint64(1 << _DROPPED - 1)
_KEPT = np.uint64((1 << 63) - (1 << _DROPPED))  # All but the sign and the dropped bits.
_SPLITTER = 2.0**81  # Adding this and taking it off rounds a float to a multiple of 2^29.
_CHUNK = 256  # Rows to work on at a time, so that they stay in the cache for every query.


@dataclass(frozen=True, repr=False)
class Components:
    """Measures from queries to one holder's training rows. Results are queries by rows."""

    training: Floats  # C-contiguous.
    excluded: Flags  # Rows whose fixed-point and windowed sums are always saturated.
    p: float
    exponent: int  # Differences count in units of 2^exponent, about a standard deviation.

    @classmethod
    def of(cls, training: TrainingSet, p: float, engine: Callable[[], Engine] | None) -> Components:
        """Unscaled data need an `engine` to agree on the exponent, or else keep their own units."""
        own, scaling = np.ascontiguousarray(training.columns.own), training.columns.scaling
        exponent = -2 if scaling == "minmax" else 0
        if scaling == "none" and engine:
            own_exponent = Moments.of(own).exponent
            exponent = engine().announce_largest(own_exponent, EACH_BOUND, LARGEST_BOUND)
        return cls(own, training.excluded, p, exponent)

    def floats(self, query: Floats) -> Floats:
        """Return one query's sums."""
        sums = np.zeros(len(self.training))
        for column, origin in zip(self.training.T, query, strict=True):
            _add_terms(np.ascontiguousarray(column), origin, 2.0**-self.exponent, self.p, sums)
        return sums

    def integers(
        self, queries: Floats, rows: slice, fraction_bits: int, extra_bits: int, cap: int
    ) -> Words:
        """Return fixed-point sums of at most `cap` and, above them, any extra fraction bits.

        Each term is rounded up by itself, so that a total does not depend on who holds which
        columns, and is zero only for equal rows.
        """
        out = np.empty((2 if extra_bits else 1, len(queries), rows.stop - rows.start), np.int64)
        _sum_integers(*self._arguments(queries, rows), 2.0**fraction_bits, extra_bits, cap, out)
        excluded = np.flatnonzero(self.excluded[rows])
        out[0, :, excluded], out[1:, :, excluded] = cap, 0
        return out.view(np.uint64)

    def windows(self, queries: Floats, rows: slice, bits: int, step: int) -> tuple[Words, Words]:
        """Return the finest window in which every term has at most `bits` bits, and sums.

        Window j counts in units of 2^(j * step - EXPONENT_LIMIT). The sums, along a new first
        axis, are for that window and each coarser one in which a term can be other than zero.
        """
        finest = np.zeros((len(queries), rows.stop - rows.start), np.int64)
        sums = np.zeros((-(-bits // step), *finest.shape), np.int64)
        _sum_windows(*self._arguments(queries, rows), bits, step, finest, sums)
        excluded = self.excluded[rows]
        finest[:, excluded] = last = -((bits - 1 - 2 * EXPONENT_LIMIT) // step)
        greatest = 1 << 2 * EXPONENT_LIMIT - last * step
        sums[:, :, excluded] = greatest >> step * np.arange(len(sums))[:, None, None]
        return finest.view(np.uint64), sums.view(np.uint64)

    def _arguments(self, queries: Floats, rows: slice) -> tuple[Floats, Floats, float, float]:
        if queries.shape[1] != self.training.shape[1] or rows.stop > len(self.training):
            raise ValueError("The queries or the rows do not fit the training rows.")
        return self.training[rows], np.ascontiguousarray(queries), 2.0**-self.exponent, self.p


_INPUTS = reads(2, "float64"), reads(2, "float64"), FLOAT, FLOAT


@inlined
def _transpose(rows: Floats, columns: Floats) -> None:
    for j in range(len(columns)):
        for i in range(len(rows)):
            columns[j, i] = rows[i, j]


@inlined
def _magnitude(difference: float) -> np.float64:
    return np.uint64((np.float64(difference).view(np.uint64) + _HALF) & _KEPT).view(np.float64)


@inlined
def _bounded(term: float, magnitude: float) -> float:
    return min(max(term, _LEAST), _GREATEST) if magnitude > 0 else 0.0


@inlined
def _fill_terms(column: Floats, origin: float, scale: float, p: float, terms: Floats) -> None:
    if p in (1.0, 2.0, 3.0, 4.0):  # These vectorise, and `**` does not.
        for i in range(len(terms)):
            x = _magnitude((column[i] - origin) * scale)
            odd = x if p == 1 or p == 3 else x * x
            terms[i] = _bounded(odd * (x * x) if p > 2 else odd, x)
    else:
        for i in range(len(terms)):
            x = _magnitude((column[i] - origin) * scale)
            terms[i] = _bounded(x**p, x)


@kernel(reads(1, "float64"), FLOAT, FLOAT, FLOAT, writes(1, "float64"))
def _add_terms(column: Floats, origin: float, scale: float, p: float, sums: Floats) -> None:
    terms = np.empty(len(sums))
    _fill_terms(column, origin, scale, p, terms)
    sums += terms


@inlined
def _square(magnitude: float, one: float) -> float:
    """Return a term for p = 2 that is above zero if the magnitude is, with no slow `max`."""
    term, least = magnitude * magnitude * one, magnitude if magnitude < _LEAST else _LEAST
    return term if term > least else least


@inlined
def _add_rounded_up(term: float, extra_one: float, sums: Floats, i: int) -> None:
    """Add a term in pieces that floats sum exactly, as converting each to an integer is slow."""
    high = (term + _SPLITTER) - _SPLITTER
    sums[0, i] += high
    if extra_one == 1:
        sums[1, i] += np.ceil(term - high)
    else:
        sums[1, i] += np.floor(term) - high
        sums[2, i] += np.ceil((term - np.floor(term)) * extra_one)


@kernel(*_INPUTS, FLOAT, INT, INT, writes(3, "int64"))
def _sum_integers(
    training: Floats,
    queries: Floats,
    scale: float,
    p: float,
    one: float,
    extra_bits: int,
    cap: int,
    out: Ints,
) -> None:
    columns, terms = np.zeros((training.shape[1], _CHUNK)), np.empty(_CHUNK)
    sums, extra_one = np.empty((3, _CHUNK)), np.float64(1 << extra_bits)
    for start in range(0, len(training), _CHUNK):
        count = min(_CHUNK, len(training) - start)
        _transpose(training[start : start + count], columns)
        for q in range(len(queries)):
            sums.fill(0)
            for j, origin in enumerate(queries[q]):
                if p == 2 and not extra_bits:  # The usual case, in one pass.
                    for i in range(_CHUNK):
                        term = _square(_magnitude((columns[j, i] - origin) * scale), one)
                        _add_rounded_up(term, 1.0, sums, i)
                    continue
                _fill_terms(columns[j], origin, scale, p, terms)
                for i in range(_CHUNK):
                    _add_rounded_up(terms[i] * one, extra_one, sums, i)
            totals, fractions = out[0, q, start : start + count], out[-1, q, start : start + count]
            for i in range(count):
                total = np.int64(sums[0, i]) + np.int64(sums[1, i]) if sums[0, i] < 2 * cap else cap
                if extra_bits:
                    extra = np.int64(sums[2, i]) if total < cap else 0
                    total += extra >> extra_bits
                    fractions[i] = extra & (1 << extra_bits) - 1 if total < cap else 0
                totals[i] = total if total < cap else cap


@kernel(*_INPUTS, INT, INT, writes(2, "int64"), writes(3, "int64"))
def _sum_windows(
    training: Floats,
    queries: Floats,
    scale: float,
    p: float,
    bits: int,
    step: int,
    finest: Ints,
    sums: Ints,
) -> None:
    columns, terms = np.empty((2, training.shape[1], _CHUNK))
    for start in range(0, len(training), _CHUNK):
        count = min(_CHUNK, len(training) - start)
        _transpose(training[start : start + count], columns)
        for q in range(len(queries)):
            for j in range(len(columns)):
                _fill_terms(columns[j], queries[q, j], scale, p, terms[j, :count])
            for i in range(count):
                largest = _LEAST
                for term in terms[:, i]:
                    largest = max(largest, term)
                window = max(-((bits - math.frexp(largest)[1] - EXPONENT_LIMIT) // step), 0)
                finest[q, start + i] = window
                one = math.ldexp(1.0, EXPONENT_LIMIT - window * step)
                for term in terms[:, i]:
                    for coarser in range(len(sums)):
                        sums[coarser, q, start + i] += np.int64(term * one) >> coarser * step
