"""Words chosen by flags, in one pass. numpy would first cast the flags, and then multiply."""

import numpy as np

from colonnade_core.linalg.arrays import Flags, Words
from colonnade_core.linalg.compiled import INT, kernel, reads, writes

_PAIR = reads(1, "bool_"), reads(1)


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
