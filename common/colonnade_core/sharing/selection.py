"""Finding minima among shares, without anyone learning where they are."""

import numpy as np

from colonnade_core.sharing import secret_numpy as snp
from colonnade_core.sharing.engine import Engine, MaskedBits
from colonnade_core.sharing.secret_numpy import Bits, Shares

# A long tournament ends by comparing all pairs, once they cost less than its rounds of waiting.
_SHORT = 8
_FEW_COMPARISONS = 1 << 14


def minimum(engine: Engine, values: Shares, bits: int = 64) -> Shares:
    """Return the minimum along the first axis. `bits` must hold the values' differences."""
    _promise_spread(engine, values, bits)
    while len(values) > 1:
        _, values = _tournament_round(engine, values, bits)
    return values[0, ...]


def argmin(engine: Engine, values: Shares, bits: int = 64, *, short: int = _SHORT) -> Bits:
    """Return one-hot marks of the minimum along the first axis; the first wins a tie.

    Up to `short` values always go through a tournament, which sends fewer bytes. The values need
    be right modulo 2^bits only.
    """
    _promise_spread(engine, values, bits)
    upsets: list[MaskedBits] = []
    while len(values) > 2:
        if len(values) > short and len(values) * values.size <= 2 * _FEW_COMPARISONS:
            places = ranks(engine, values, bits)
            first = engine.is_negative(places - engine.constant(1), rank_bits(len(values)))
            return _trace_winner(engine, upsets, first)
        upset, values = _tournament_round(engine, values, bits, narrow=True)
        upsets.append(upset)
    if len(values) == 1:
        return _sole_winner(engine, values)
    last = engine.is_negative(values[1:] - values[:1], bits)
    return _trace_winner(engine, upsets, snp.concatenate([engine.negate(last), last]))


def argmin_and_minimum(engine: Engine, values: Shares, bits: int = 64) -> tuple[Bits, Shares]:
    _promise_spread(engine, values, bits)
    upsets = []
    while len(values) > 1:
        upset, values = _tournament_round(engine, values, bits)
        upsets.append(upset)
    return _trace_winner(engine, upsets, _sole_winner(engine, values)), values[0, ...]


def ranks(engine: Engine, values: Shares, bits: int) -> Shares:
    """Return each value's place along the first axis, from 0, right in `rank_bits` bits only.

    It compares every pair at once, so it suits few values. The first of equal values ranks lower.
    """
    size = len(values)
    upsets = snp.zeros((size, *values.shape))
    if size > 1:
        first, second = np.triu_indices(size, 1)
        less = engine.is_negative(values[second] - values[first], bits)
        upsets[first, second] = engine.to_ring(less, rank_bits(size))
    places = engine.constant(np.arange(size)).reshape(size, *[1] * (values.ndim - 1))
    return places + upsets.sum(axis=1) - upsets.sum(axis=0)


def rank_bits(count: int) -> int:
    return count.bit_length() + 1


def any_of(engine: Engine, flags: Bits) -> Bits:
    """Return whether any bit is set, with shape (1,)."""
    bits = flags.size.bit_length() + 2
    return engine.is_negative(-engine.to_ring(flags.reshape(1, -1), bits).sum(axis=1), bits)


def index_bits(marks: Bits) -> Bits:
    """Turn one-hot marks along the first axis into the bits of their index, lowest first."""
    positions = np.arange(len(marks))
    places = range(max(len(marks) - 1, 1).bit_length())
    return snp.stack([snp.xor(marks[positions >> p & 1 == 1]) for p in places])


def _promise_spread(engine: Engine, values: Shares, bits: int) -> None:
    """A difference that wraps round a whole word would look valid to a comparison."""
    engine.promise(
        "the spread of compared values",
        lambda x: np.ptp(x, axis=0, keepdims=True).view(np.uint64) >> np.uint64(bits - 1) == 0,
        values,
    )


def _tournament_round(
    engine: Engine, values: Shares, bits: int, *, narrow: bool = False
) -> tuple[MaskedBits, Shares]:
    """Pair neighbours. Return whether the second of each pair is less, and the winners."""
    paired = len(values) // 2 * 2
    first, second = values[0:paired:2], values[1:paired:2]
    upset, gain = engine.masked_negative_part(second - first, bits, narrow=narrow)
    gain += first
    return upset, gain if paired == len(values) else snp.concatenate([gain, values[paired:]])


def _sole_winner(engine: Engine, values: Shares) -> Bits:
    return engine.negate(snp.zero_bits((1, *values.shape[1:])))


def _trace_winner(engine: Engine, upsets: list[MaskedBits], marks: Bits) -> Bits:
    """Walk down from the last round's marks, passing each to whoever won the match before."""
    for upset in reversed(upsets):
        pairs = len(upset.mask)
        second = engine.unmask(upset) if len(marks) == 1 else engine.and_(marks[:pairs], upset)
        wider = snp.zero_bits((len(marks) + pairs, *marks.shape[1:]))
        wider[0 : 2 * pairs : 2], wider[1 : 2 * pairs : 2] = marks[:pairs] ^ second, second
        wider[2 * pairs :] = marks[pairs:]
        marks = wider
    return marks
