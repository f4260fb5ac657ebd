"""What a job opens: declared before the work, and checked at every opening."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from colonnade_core.errors import ProtocolError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Flags = NDArray[np.bool_]

Role = Literal["business", "participant", "arbiter"]
BUSINESS: tuple[Role, ...] = ("business",)
PARTICIPANTS: tuple[Role, ...] = ("participant",)
THE_ARBITER: tuple[Role, ...] = ("arbiter",)
HOLDERS: tuple[Role, ...] = (*BUSINESS, *PARTICIPANTS)
EVERYONE: tuple[Role, ...] = (*HOLDERS, *THE_ARBITER)

# "each row" is an answer about one person, and "all rows" a summary of their values. "the job" is
# anything that depends on no participant's values, such as settings, sizes and matched IDs.
About = Literal["each row", "all rows", "the job"]


@dataclass(frozen=True)
class Disclosure:
    """One kind of opening. Each is a module's constant, which a job declares with its sizes."""

    what: str  # In plain words, for summaries, audit logs and docs. It quotes no data.
    to: tuple[Role, ...]
    about: About = "the job"
    values: int = 2  # That one item can take: 0, 1 and so on.
    count: int = 1  # Items at most; about each row, for each row.
    rare: bool = False  # Bits that are nearly always 0, and so are priced by their odds.
    consent: str = ""  # The consent that opens it, if it is more than any budget could cover.

    def sized(self, values: int = 2, count: int = 1) -> Disclosure:
        return replace(self, values=values, count=count)

    @property
    def counted(self) -> bool:
        """Whether it tells the business node of a participant's values, within the budget."""
        return "business" in self.to and self.about != "the job" and not self.consent

    @property
    def bits(self) -> float:
        """Return the price: the bits that leave, as a lying leader could use all their values."""
        return self.count * (self.values - 1).bit_length() if self.counted and not self.rare else 0


@dataclass(frozen=True, repr=False)
class Opening:
    """The terms on which one opening may go ahead."""

    withheld: Flags | None = None  # Of answers about each row: the rows that get none.
    on_outcome: Callable[[Flags], None] = lambda bits: None  # Of rare bits, once they are known.


class Declarations:
    """One party's record of what its job may open. Lanes share it, from several threads."""

    def __init__(self) -> None:
        self.declared: dict[str, Disclosure] = {}
        self._opened: Counter[str] = Counter()
        self._lock = threading.RLock()
        # Pays for an opening, before any share of it leaves.
        self.pay: Callable[[Disclosure], Opening] = lambda opened: Opening()

    def declare(self, *disclosures: Disclosure) -> None:
        """Allow these. Declaring one again allows its items again."""
        for new in disclosures:
            old = self.declared.get(new.what, new.sized(new.values, 0))
            self.declared[new.what] = new.sized(max(old.values, new.values), old.count + new.count)

    def open(self, disclosure: Disclosure, to: tuple[Role, ...], items: int) -> Opening:
        """Refuse an opening that was not declared, or is larger than declared, or else pay for it.

        For answers about each row, `items` are those of one row.
        """
        with self._lock:
            declared = self.declared.get(disclosure.what)
            self._opened[disclosure.what] += items
            if (
                declared is None
                or not set(to) <= set(declared.to)
                or disclosure.values > declared.values
                or self._opened[disclosure.what] > declared.count
            ):
                message = f"The job would open more than it declared: {disclosure.what}."
                raise ProtocolError(message, public=message)
            return self.pay(disclosure.sized(disclosure.values, items))

    def unopened(self) -> list[Disclosure]:
        """Return what is left of each declaration."""
        declared = self.declared.items()
        return [each.sized(each.values, each.count - self._opened[what]) for what, each in declared]
