"""The running totals, by UTC day, to which live scoring applies `max-ratio`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from colonnade.home.policy.access import Access
from colonnade.home.policy.daily_limits import today
from colonnade.home.store.database import Database

if TYPE_CHECKING:
    from colonnade_core.linalg.arrays import Words


class LookUps:
    """An ID that is missed counts each time. A person who is found counts once in a day, so that
    asking for one known customer again and again earns no room to probe for others.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def ask(self, access: Access, ids: int) -> int:
        """Count IDs as missed until they are found, and return how many of them must match."""
        with self._database.transaction():
            self._database.execute("DELETE FROM look_ups WHERE day < ?", today())
            missed, found = self._add(access, ids, 0)
        overlap = math.ceil((missed + found) / access.grant.max_ratio)
        return max(overlap - found, 0) if overlap > 1 else 0

    def withdraw(self, access: Access, ids: int) -> None:
        """Take back the IDs just asked for, as they were not looked up."""
        self._add(access, -ids, 0)

    def find(self, access: Access, people: Words) -> None:
        """Count as found these of the IDs just asked for, given as the ledger's hashes."""
        from colonnade.home.policy.tally import Tally

        with self._database.transaction() as connection:
            # The ledger deletes the tallies of earlier days.
            scope = f"day:{today():07}:found:{access.partner}:{access.dataset.name}"
            tally = Tally(connection, scope)
            new = people[tally.read(people) == 0]
            tally.add(new, 1)
            self._add(access, -len(people), len(new))

    def _add(self, access: Access, missed: int, found: int) -> tuple[int, int]:
        key = today(), access.dataset.name, access.partner
        query = "SELECT missed, found FROM look_ups WHERE day = ? AND dataset = ? AND partner = ?"
        with self._database.transaction():
            before = self._database.row(query, *key) or (0, 0)
            totals = max(before[0] + missed, 0), before[1] + found
            self._database.execute("REPLACE INTO look_ups VALUES (?, ?, ?, ?, ?)", *key, *totals)
        return totals
