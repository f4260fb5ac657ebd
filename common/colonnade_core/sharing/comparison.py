"""Signs, minima and exact shifts of shared integers.

Each opens x under a mask, which splits it into an addend that the holders know and one that the
arbiter knows, and then works out the carries between the two. No party learns anything.
"""

import numpy as np

from colonnade_core.linalg.arrays import Flags, Ints, Words, signed, words
from colonnade_core.linalg.compiled import INT, kernel, reads, writes
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing.carry import carry
from colonnade_core.sharing.domains import BOOLEANS, RING, Ring
from colonnade_core.sharing.engine import MaskedBits
from colonnade_core.sharing.masking import Masking

_PARTNER = 1  # The participant, where there is just one.
_PAIR = reads(1, "bool_"), reads(1)


def to_ring(masking: Masking, x: Flags, bits: int = 64) -> Words:
    return _addends_to_ring(masking, masking.split(BOOLEANS, x), bits)


def is_below(masking: Masking, x: Words, limits: Words, bits: int) -> Flags:
    """The limits come off the holders' addend, so they share one opening and one dealt table."""
    addend = masking.split(_ring(bits), x)[None]
    if limits.any() or len(limits) > 1:
        addend = addend - (limits * (not masking.is_arbiter)).reshape(-1, *[1] * x.ndim)
    return _signs(masking, addend, bits)


def negative_part(masking: Masking, x: Words, bits: int, narrow: bool) -> tuple[MaskedBits, Words]:
    ring = _ring(bits) if narrow else RING
    if masking.link.holders == 2:
        return _negative_part_of_two(masking, ring, x, bits)
    addend = masking.split(ring, x)
    [negative] = _signs(masking, addend[None], bits)
    bit = masking.split(BOOLEANS, negative)
    part = bit * _deal_for_product(masking, ring, bit, addend)
    ones = _addends_to_ring(masking, bit, ring.bits)  # Their lowest bits share the sign too.
    mask = bit if masking.is_arbiter else (ones.astype(np.uint8) & 1).view(np.bool_)
    return MaskedBits(bit, mask ^ bit if masking.is_leader else mask), part + ones * addend


def truncate(masking: Masking, x: Words, shift: Ints, exact: bool) -> Words:
    """Shift both addends, less the bit by which their sum wrapped, plus the low bits' carry."""
    offset = 1 << 62  # Makes x non-negative, so the sum wraps if either top bit is set.
    addend = masking.split(RING, x + np.uint64(offset * masking.is_leader))
    top, longest, places = signed(addend) < 0, int(shift.max()), shift.view(np.uint64)
    dealt = masking.deal(Ring(longest), x.shape, lambda: top.astype(np.uint64))
    if masking.is_arbiter:
        result = addend >> places
    else:
        result = -(dealt * ~top) << np.uint64(64) - places
        if masking.is_leader:  # A signed shift takes off the wrap that its own top bit causes.
            result += ((signed(addend) >> shift) - (offset >> shift)).view(np.uint64)
    if exact:
        low = addend << np.uint64(longest) - places if shift.ndim else addend
        result += to_ring(masking, carry(masking, low[None], longest)[0])
    return result


def widen(masking: Masking, x: Words, bits: int) -> Words:
    """Add up the addends' low bits, less their carry.

    The offset keeps x out of the lowest eighth of the ring, so the top three bits decide the carry.
    The arbiter deals it for each digit that the holders' addend may have there.
    """
    offset = np.uint64(9 * masking.is_leader << bits - 4)
    addend = masking.split(_ring(bits), x + offset) & np.uint64((1 << bits) - 1)
    digit, digits = signed(addend) >> bits - 3, np.arange(1, 8).reshape(-1, *[1] * x.ndim)
    carries = masking.deal(Ring(64 - bits), (7, *x.shape), lambda: words(digit + digits >= 8))
    if masking.is_arbiter:
        return addend
    wrapped: Words = (carries * (digits == digit)).sum(axis=0) << np.uint64(bits)
    return addend - offset - wrapped if masking.is_leader else -wrapped


def _ring(bits: int) -> Ring:
    """Packing costs more time than a byte of eight saves."""
    return Ring(bits) if bits <= 56 else RING


def _signs(masking: Masking, addends: Words, bits: int) -> Flags:
    # All holders know one addend, but only the leader may count it in its share.
    return carry(masking, addends, bits - 1, plus_next=masking.is_leader or masking.is_arbiter)


def _addends_to_ring(masking: Masking, bit: Flags, bits: int) -> Words:
    """With the holders' bit e and the arbiter's b dealt, e XOR b = e + (1 - 2e) b."""
    dealt = masking.deal(Ring(bits), bit.shape, lambda: bit.astype(np.uint64))
    if masking.is_arbiter:
        return np.zeros(bit.shape, np.uint64)
    return negate_where(bit, dealt, masking.is_leader)


def _deal_for_product(masking: Masking, ring: Ring, bit: Flags, addend: Words) -> Words:
    """Return what each party multiplies its `bit` by, for shares of the secret bit times m.

    With the holders' e and the arbiter's b and addend m, (e XOR b) m = b m + e (1 - 2b) m.
    """
    dealt: Words = masking.deal(ring, bit.shape, lambda: negate_where(bit, addend))
    return addend if masking.is_arbiter else dealt


def _negative_part_of_two(
    masking: Masking, ring: Ring, x: Words, bits: int
) -> tuple[MaskedBits, Words]:
    """As for more holders, but with one dealt word fewer.

    1. The leader, which alone learns the holders' addend of x, negates it by a secret coin f and
       passes it on under a fresh mask. Both now hold an addend of y = x or -x.
    2. They take the sign s of y - f, which is the sign of x XOR f, zero included. To the partner
       that is a coin toss, so it may learn s, and needs no shares of it to multiply by it.
    3. min(x, 0) = f x + s y.
    """
    shape, streams = x.shape, masking.streams
    if masking.party == _PARTNER:
        mask = streams[_PARTNER].words(shape)
        masking.send(ring, [LEADER], "masked", np.subtract(x, mask, out=mask))
        flipped = masking.receive(ring, LEADER, "masked", shape)
    else:
        coin, mask = streams[LEADER].flags(shape), streams[LEADER].words(shape)
        if masking.is_leader:
            addend = x + masking.receive(ring, _PARTNER, "masked", shape)
            flipped = np.subtract(negate_where(coin, addend), mask, out=mask)
            masking.send(ring, [_PARTNER], "masked", flipped)
        else:
            addend = x + streams[_PARTNER].words(shape)
            flipped = np.add(negate_where(coin, addend), mask, out=mask)

    [sign] = _signs(masking, (flipped - coin if masking.is_arbiter else flipped)[None], bits)
    bit = masking.split(BOOLEANS, sign)
    if masking.is_arbiter:
        masking.send(BOOLEANS, [_PARTNER], "dealt", bit)
    elif masking.party == _PARTNER:
        sign_mask = masking.receive(BOOLEANS, ARBITER, "dealt", shape)

    dealt = _deal_for_product(masking, ring, bit, flipped)
    if masking.party == _PARTNER:
        return MaskedBits(bit, sign_mask), add_flagged(bit, dealt, bit ^ sign_mask, flipped)
    negative = MaskedBits(bit, coin if masking.is_leader else bit ^ coin)
    return negative, add_flagged(bit, dealt, coin, addend)


# These choose words by flags in one pass. numpy would first cast the flags, and then multiply.
def negate_where(flags: Flags, values: Words, plus: int = 0) -> Words:
    """Return `plus` less the value where the flag is set, and elsewhere the value."""
    out = np.empty(flags.shape, np.uint64)
    _negate_where(*_flat(out, flags, values), plus, out.reshape(-1))
    return out


def add_flagged(flags: Flags, values: Words, other_flags: Flags, others: Words) -> Words:
    """Return `flags * values + other_flags * others`."""
    out = np.empty(flags.shape, np.uint64)
    _add_flagged(*_flat(out, flags, values), *_flat(out, other_flags, others), out.reshape(-1))
    return out


def _flat(like: Words, flags: Flags, values: Words) -> tuple[Flags, Words]:
    if not like.shape == flags.shape == values.shape:
        raise ValueError("The shapes do not fit.")
    return flags.ravel(), values.ravel()


@kernel(*_PAIR, INT, writes(1))
def _negate_where(flags: Flags, values: Words, plus: int, out: Words) -> None:
    for i in range(len(out)):
        value = values[i]
        out[i] = np.uint64(plus) - value if flags[i] else value


@kernel(*_PAIR, *_PAIR, writes(1))
def _add_flagged(
    flags: Flags, values: Words, other_flags: Flags, others: Words, out: Words
) -> None:
    for i in range(len(out)):
        out[i] = np.uint64(flags[i]) * values[i] + np.uint64(other_flags[i]) * others[i]
