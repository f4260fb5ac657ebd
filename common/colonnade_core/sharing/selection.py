"""Finding minima among shares, without anyone learning where they are."""

import numpy as np

from colonnade_core.sharing.engine import Bits, Engine, Shares


def minimum(engine: Engine, values: Shares, bits: int = 64) -> Shares:
    """Return the minimum along the first axis. `bits` must hold the values' differences."""
    while len(values) > 1:
        _, values = _play_round(engine, values, bits)
    return values[0, ...]


def argmin(engine: Engine, values: Shares, bits: int = 64) -> Bits:
    """Return one-hot marks of the minimum along the first axis; the first wins a tie."""
    upsets = []
    while len(values) > 2:
        upset, values = _play_round(engine, values, bits)
        upsets.append(upset)
    if len(values) == 2:
        upsets.append(engine.is_negative(values[1:] - values[:1], bits))
    return _trace_winner(engine, upsets, values.shape[1:])


def argmin_and_minimum(engine: Engine, values: Shares, bits: int = 64) -> tuple[Bits, Shares]:
    upsets = []
    while len(values) > 1:
        upset, values = _play_round(engine, values, bits)
        upsets.append(upset)
    return _trace_winner(engine, upsets, values.shape[1:]), values[0, ...]


def any_of(engine: Engine, flags: Bits) -> Bits:
    """Return whether any bit is set, with shape (1,)."""
    bits = flags.size.bit_length() + 2
    return engine.is_negative(-engine.to_ring(flags.reshape(1, -1), bits).sum(axis=1), bits)


def index_bits(marks: Bits) -> Bits:
    """Turn one-hot marks along the first axis into the bits of their index, lowest first."""
    positions = np.arange(len(marks))
    places = range(max(len(marks) - 1, 1).bit_length())
    return np.stack([np.bitwise_xor.reduce(marks[positions >> p & 1 == 1]) for p in places])


def _play_round(engine: Engine, values: Shares, bits: int) -> tuple[Bits, Shares]:
    """Pair neighbours. Return whether the second of each pair is less, and the winners."""
    paired = len(values) // 2 * 2
    first, second = values[0:paired:2], values[1:paired:2]
    upset, gain = engine.negative_part(second - first, bits)
    gain += first
    return upset, gain if paired == len(values) else np.concatenate([gain, values[paired:]])


def _trace_winner(engine: Engine, upsets: list[Bits], shape: tuple[int, ...]) -> Bits:
    """Walk down from the final, passing the winner's mark to whoever won each match."""
    marks = engine.negate(np.zeros((1, *shape), np.bool_))
    for upset in reversed(upsets):
        pairs = len(upset)
        second = upset if len(marks) == 1 else engine.both(marks[:pairs], upset)
        wider = np.empty((len(marks) + pairs, *shape), np.bool_)
        wider[0 : 2 * pairs : 2], wider[1 : 2 * pairs : 2] = marks[:pairs] ^ second, second
        wider[2 * pairs :] = marks[pairs:]
        marks = wider
    return marks
