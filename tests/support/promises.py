"""An engine on shares whose leader sees every secret, and checks the promises made about it.

Some values exist only with several holders, so the clear engine alone never meets them.
"""

from dataclasses import replace

import numpy as np

from colonnade_core.sharing import ClearEngine
from colonnade_core.sharing.domains import RING
from colonnade_core.sharing.shared import SharedEngine

CLEAR = ClearEngine()


class WatchedEngine(SharedEngine):
    """Keeps all 64 bits of every result, so that a value too large for its width shows."""

    def __init__(self, masking):
        super().__init__(masking)
        self.masking = masking

    def watch(self, check, *secrets):
        values = [self.masking.reveal(RING, np.atleast_1d(x)) for x in secrets]
        if self.is_leader:
            check(*values)

    def check_settled(self, secrets):
        assert not (self.is_arbiter and any(x.any() for x in secrets)), "Shares are not settled."

    def promise(self, what, holds, *secrets):
        self.watch(lambda *values: CLEAR.promise(what, holds, *values), *secrets)

    def mask(self, *secrets, bits=64, settled=False):
        self.check_settled(secrets if settled else [])
        return super().mask(*secrets, settled=settled)

    def to_ring(self, x, bits=64):
        return super().to_ring(x)

    def is_below(self, x, limits, bits=64):
        self.watch(lambda x: CLEAR.is_below(x, limits, bits), x)
        return super().is_below(x, limits, bits)

    def top_bit(self, x, bits):
        return super().is_below(x, 0, bits)[0]

    def mask_own(self, own, sizes, bits=64):
        return super().mask_own(own, sizes)

    def masked_negative_part(self, x, bits=64, *, narrow=False):
        self.watch(lambda x: CLEAR.is_negative(x, bits), x)
        return super().masked_negative_part(x, bits)

    def truncate(self, x, shift, *, exact=True):
        self.watch(lambda x: CLEAR.truncate(x, shift), x)
        return super().truncate(x, shift, exact=exact)

    def widen(self, x, bits):
        self.watch(lambda x: CLEAR.widen(x, bits), x)
        return super().widen(x, bits)

    def look_up(self, index, table, bits):
        self.watch(lambda index: CLEAR.look_up(index, table, bits), index)
        return super().look_up(index, table, bits)

    def gather(self, requests):
        CLEAR.gather([request for request in requests if request.chooser == self.party])
        return super().gather([replace(each, bits=[64] * len(each.bits)) for each in requests])

    def least(self, fields, bits, count, *, settled=False):
        self.check_settled(fields if settled else [])
        self.watch(lambda *fields: CLEAR.least(fields, bits, count), *fields)
        return super().least(fields, [64] * len(bits), count, settled=settled)
