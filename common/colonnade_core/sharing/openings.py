"""Two special openings: the length of a secret loop, and bits for the participants alone."""

from secrets import token_bytes

import numpy as np

from colonnade_core.disclosure import EVERYONE, Disclosure
from colonnade_core.errors import ProtocolError
from colonnade_core.linalg.arrays import Flags
from colonnade_core.sharing.engine import Engine
from colonnade_core.sharing.secret_numpy import Bits, as_bits


class StopBits:
    """Opens to every party how many steps each of some loops takes, a stop bit at a time.

    A loop is one item of the disclosure, and takes from 1 to `disclosure.values` steps. So the last
    step has no bit, and a loop has none after its first 1.
    """

    def __init__(self, disclosure: Disclosure, loops: int = 1) -> None:
        self._disclosure, self._running, self._steps = disclosure, loops, 0

    def announce(self, engine: Engine, stop: Bits) -> Flags:
        """Open a bit for each loop that is still running."""
        self._steps += 1
        if self._steps >= self._disclosure.values or stop.size != self._running:
            message = f"The job would open more than it declared: {self._disclosure.what}."
            raise ProtocolError(message, public=message)
        if self._steps == 1:
            engine.permit(self._disclosure, EVERYONE, self._running)
        stopped = np.array(engine.open_permitted(stop[None], 1, EVERYONE, None), np.bool_)
        self._running -= int(stopped.sum())
        return stopped


def tell_participants(engine: Engine, flags: Bits, disclosure: Disclosure, hidden: Flags) -> Flags:
    """Open the flags to each participant, or to a leader that has none. Others get zeros.

    A flag that any participant has `hidden` opens as a random bit, whatever the leader does.
    """
    told = range(1, engine.holders) or range(1)
    masks = np.zeros((len(told), len(flags)), np.bool_)
    if engine.party in told:
        mask, noise = np.frombuffer(token_bytes(2 * len(flags)), np.uint8).reshape(2, -1) % 2 == 1
        masks[told.index(engine.party)] = mask
        flags = flags ^ as_bits(noise & hidden)
    opened = engine.announce(as_bits(masks) ^ flags, disclosure)
    if engine.party not in told:
        return np.zeros(len(flags), np.bool_)
    unmasked: Flags = (opened ^ masks)[told.index(engine.party)]
    return unmasked
