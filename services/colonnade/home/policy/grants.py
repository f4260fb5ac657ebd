"""What a data set's owner lets each partner do. Nothing here reads or writes a file."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import date
from enum import Enum
from typing import Any

import msgspec


class Consent(str, Enum):
    """What a partner gets only if the owner names it."""

    EXACT = "exact"
    PAILLIER = "paillier"
    PERMUTED = "permuted"
    UNSCALED = "unscaled"
    DROP = "drop"
    COLUMNS = "columns"
    ALIGN = "align"
    INIT_IDS = "init-ids"
    INERTIA = "inertia"
    PROBABILITIES = "probabilities"
    NEIGHBOURS = "neighbours"
    PROFILES = "profiles"
    EXACT_PROFILES = "exact-profiles"

    __str__ = str.__str__


SCALINGS = frozenset({"standard", "minmax"})
PUBLISHED_PROTOCOLS = frozenset({Consent.PAILLIER, Consent.PERMUTED})
# These open more than any budget could cover.
OUTSIDE_BUDGET = PUBLISHED_PROTOCOLS | {Consent.NEIGHBOURS, Consent.INERTIA, Consent.EXACT_PROFILES}

MEANINGS = {
    Consent.EXACT: (
        "exact fits, whose models hold real rows: a partner that knows 50 people's values can "
        "read the whole rows of others that it chooses"
    ),
    Consent.PAILLIER: "the paillier protocol, which shows the business node every scaled value",
    Consent.PERMUTED: "the permuted protocol, which opens rankings and distance components",
    Consent.UNSCALED: "unscaled data, which opens a bound on its values",
    Consent.DROP: "leaving out some of its columns",
    Consent.COLUMNS: "listing the names and kinds of its columns",
    Consent.ALIGN: "matching IDs with no further job",
    Consent.INIT_IDS: "starting clusters at chosen IDs",
    Consent.INERTIA: "the exact inertia",
    Consent.PROBABILITIES: "class probabilities",
    Consent.NEIGHBOURS: "neighbours' IDs",
    Consent.PROFILES: "column names and noisy cluster profiles, trusting the partner's software",
    Consent.EXACT_PROFILES: (
        "exact cluster means, trusting the partner's software; two jobs give one person's values"
    ),
}


@dataclass(frozen=True)
class Grant:
    """One partner's use of one data set. The defaults are what `--allow` alone gives."""

    consents: frozenset[Consent] = frozenset()
    scalings: frozenset[str] = SCALINGS
    min_rows: int = 100  # Matched training rows.
    max_ratio: int | float = 100  # Of a partner's list of IDs to the overlap.
    max_k: int = 64
    rows_per_k: int = 20
    max_classes: int = 32
    min_class_rows: int = 10
    jobs_per_day: int = 100
    queries_per_day: int = 100_000
    predictions_per_id: int = 3  # In a day, with one model.
    bits_per_person: int = 8  # This and the next three never reset, and span all data sets.
    summary_bits: int = 2_000  # Of exact jobs alone.
    bits_per_month: int = 0
    epsilon: int | float = 4
    monthly_since: float = 0.0  # When `bits_per_month` was set.
    earlier_top_ups: float = 0.0  # What earlier monthly rates had added by then.
    algorithms: frozenset[str] | None = None  # None for all.
    until: date | None = None  # Its last day, by UTC.
    approval: bool = False  # Whether the owner approves each job.

    def bits_allowed(self, renewed: float) -> int:
        """Return the bits for each person, with a top-up for each calendar month begun since."""
        start, now = time.gmtime(max(self.monthly_since, renewed)), time.gmtime(time.time())
        months = 12 * (now.tm_year - start.tm_year) + now.tm_mon - start.tm_mon
        earlier = int(self.earlier_top_ups) if renewed < self.monthly_since else 0
        return self.bits_per_person + earlier + self.bits_per_month * max(months, 0)

    def has_ended(self) -> bool:
        return self.until is not None and self.until < date(*time.gmtime(time.time())[:3])

    def limits(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in LIMITS}


LIMITS = tuple(each.name for each in fields(Grant) if type(each.default) is int)
MAX_LIMIT = 10**15

UNLIMITED = Grant(
    consents=frozenset(Consent),
    min_rows=0,
    max_ratio=math.inf,
    max_k=MAX_LIMIT,
    rows_per_k=0,
    max_classes=MAX_LIMIT,
    min_class_rows=0,
    jobs_per_day=MAX_LIMIT,
    queries_per_day=MAX_LIMIT,
    predictions_per_id=MAX_LIMIT,
    bits_per_person=MAX_LIMIT,
    summary_bits=MAX_LIMIT,
)


@dataclass(frozen=True)
class Policy:
    """Grants by partner. A partner with none gets nothing."""

    grants: Mapping[str, Grant] = field(default_factory=dict)

    def to_document(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.to_builtins(self.grants, order="deterministic")
        return document

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Policy":
        return cls(msgspec.convert(document, dict[str, Grant]))


@dataclass(frozen=True)
class Facts:
    """What a job asks of one data set. Sizes that are not yet known are left out.

    Saved models store these fields by name.
    """

    consents: frozenset[Consent] = frozenset()
    scaling: str | None = None  # None where no column is used.
    k: int = 0  # The largest that is tried.
    rows: int | None = None  # Matched training rows.
    classes: int = 0
    smallest_class: int | None = None
    algorithm: str = ""  # Empty for a job that uses no column.
    weights_columns: bool = False  # Whether it weights single columns, not the whole set.

    def of_queries(self) -> "Facts":
        """Return the facts without those that are about the training data alone."""
        consents = self.consents - {Consent.DROP, Consent.INIT_IDS}
        return replace(self, consents=consents, rows=None, smallest_class=None)


@dataclass(frozen=True)
class Objection:
    """One reason to refuse. It quotes the policy alone, never a size that the asker may lack."""

    reason: str
    option: str  # The option of `colonnade dataset update` that lifts it.


def objections(grant: Grant, facts: Facts) -> Iterator[Objection]:
    """Yield every reason why the grant does not cover the job."""
    if grant.has_ended():
        yield Objection(f"its grant ended on {grant.until}", "--until DATE")
    if facts.algorithm and grant.algorithms is not None and facts.algorithm not in grant.algorithms:
        wanted = ",".join(sorted(grant.algorithms | {facts.algorithm}))
        yield Objection(f"it does not allow {facts.algorithm}", f"--algorithm {wanted}")
    for consent in Consent:
        if consent in facts.consents - grant.consents:
            yield Objection(f"it has not consented to {MEANINGS[consent]}", f"--consent {consent}")
    if facts.weights_columns and Consent.DROP not in grant.consents:
        yield Objection("it has not consented to weights on its single columns", "--consent drop")
    if facts.scaling in SCALINGS - grant.scalings:
        wanted_scalings = " ".join(f"--scale {name}" for name in sorted(SCALINGS))
        yield Objection(f"it is not registered for {facts.scaling} scaling", wanted_scalings)

    rows, smallest = facts.rows, facts.smallest_class
    broken = {
        "min_rows": rows is not None and rows < grant.min_rows,
        "max_k": facts.k > grant.max_k,
        "rows_per_k": rows is not None and facts.k * grant.rows_per_k > rows,
        "max_classes": facts.classes > grant.max_classes,
        "min_class_rows": smallest is not None and smallest < grant.min_class_rows,
    }
    yield from (over_limit(grant, limit) for limit, is_broken in broken.items() if is_broken)


_LIMIT_REASONS = {
    "min_rows": "it requires at least {:,} matched rows",
    "max_ratio": "it allows a partner's list of IDs to be at most {:,} times the overlap",
    "max_k": "it allows k up to {:,}",
    "rows_per_k": "it allows k up to the matched rows / {:,}",
    "max_classes": "it allows up to {:,} classes",
    "min_class_rows": "it requires at least {:,} rows in each class",
    "jobs_per_day": "it allows {:,} jobs a day (UTC)",
    "queries_per_day": "it allows {:,} queries a day (UTC)",
    "predictions_per_id": "it allows {:,} predictions a day (UTC) for one model and ID",
    "bits_per_person": "it allows {:,} bits of answers for each person, and too few are left",
    "summary_bits": "it allows {:,} bits of summaries, and too few are left",
    "epsilon": "it allows profiles up to an epsilon of {:g}, and too little is left",
}
_RENEWABLE = ("summary_bits", "epsilon")


def over_limit(grant: Grant, limit: str, price: float = 0) -> Objection:
    """`price` is the job's public price for one person, in bits."""
    reason = _LIMIT_REASONS[limit].format(getattr(grant, limit))
    raising = f"--limit {limit.replace('_', '-')}=N"
    if limit == "bits_per_person":
        monthly = grant.bits_per_month + max(math.ceil(price), 1)
        return Objection(
            reason,
            f"--limit bits-per-month={monthly}  # pays for this once a month, from next month; "
            "add --renew to allow it now",
        )
    return Objection(reason, f"--renew  # or {raising}" if limit in _RENEWABLE else raising)
