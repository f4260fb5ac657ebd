"""The version of each stored format, and the migrations that read the earlier ones.

Every file passes through here as it is opened, so other code sees only today's formats. To change
a format, add a function under `@FORMAT.migration(to=N)`, which also raises its version to N. A new
field with a default needs no function, only a higher number below.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colonnade_core.errors import InputError

if TYPE_CHECKING:
    from sqlite3 import Connection

    from colonnade.v1.jobs_pb2 import Summary
    from colonnade_core.algorithms.inputs import ModelPart

Document = dict[str, Any]
Migration = Callable[..., None]


class Format:
    def __init__(self, version: int) -> None:
        self.version = version
        self._migrations: dict[int, Migration] = {}

    def migration(self, *, to: int) -> Callable[[Migration], Migration]:
        """Register a function that changes, in place, what the version before `to` stored."""
        assert to not in self._migrations, f"There is already a migration to format {to}."
        self.version = max(self.version, to)
        return lambda function: self._migrations.setdefault(to, function)

    def check(self, found: int, path: Path) -> None:
        if found > self.version:
            raise InputError(
                f"{path} has format {found}, and this release reads up to {self.version}. "
                "Upgrade Colonnade to open it."
            )

    def upgrade(self, found: int, path: Path, *stored: object) -> None:
        self.check(found, path)
        for version in sorted(self._migrations):
            if version > found:
                self._migrations[version](*stored)


# A migration of these gets the parsed document. The file changes when it is next saved.
CONFIG = Format(2)
KEYS = Format(1)
CARD = Format(1)
PIN = Format(1)  # A card, and what this node adds to it.
AUDIT = Format(1)  # Only the head can be migrated, as the log's lines are hashed.
DATA_SET = Format(4)
# A migration gets the model's details and arrays.
MODEL = Format(2)
# A migration gets the connection, in a transaction. A new database starts at format 0.
DATABASE = Format(2)


@DATABASE.migration(to=1)
def _add_jobs(connection: Connection) -> None:
    tables = """
        CREATE TABLE jobs (
            number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL,
            state INTEGER NOT NULL, job BLOB NOT NULL, summary BLOB);
        CREATE TABLE spent (
            day INTEGER, dataset TEXT, partner TEXT,
            jobs INTEGER NOT NULL, dry_runs INTEGER NOT NULL, queries INTEGER NOT NULL,
            PRIMARY KEY (day, dataset, partner))"""
    _run_script(connection, tables)


@DATABASE.migration(to=2)
def _add_ledger(connection: Connection) -> None:
    """The ledger replaces `predicted`, which kept the day's predictions by unkeyed hash."""
    tables = """
        DROP TABLE IF EXISTS predicted;
        CREATE TABLE look_ups (
            day INTEGER, dataset TEXT, partner TEXT, missed INTEGER NOT NULL,
            found INTEGER NOT NULL, PRIMARY KEY (day, dataset, partner));
        CREATE TABLE ledger_key (only INTEGER PRIMARY KEY, key BLOB NOT NULL);
        CREATE TABLE accounts (
            partner TEXT PRIMARY KEY, summary_bits REAL NOT NULL, rho REAL NOT NULL,
            renewed REAL NOT NULL);
        CREATE TABLE tallies (
            scope TEXT, bucket INTEGER, hashes BLOB NOT NULL, counts BLOB NOT NULL,
            PRIMARY KEY (scope, bucket));
        CREATE TABLE charges (
            number INTEGER PRIMARY KEY, job TEXT NOT NULL, partner TEXT NOT NULL,
            summary_bits REAL NOT NULL, rho REAL NOT NULL, people INTEGER NOT NULL,
            bits_per_person REAL NOT NULL, fingerprint TEXT, withheld BLOB, noise BLOB);
        CREATE INDEX receipts ON charges (partner, fingerprint);
        CREATE TABLE approvals (job TEXT PRIMARY KEY, approved INTEGER)"""
    _run_script(connection, tables)


@DATABASE.migration(to=3)
def _add_reuse_and_erased_people(connection: Connection) -> None:
    """Charges lose their receipts and noise. Older SQLite cannot drop a column."""
    tables = """
        ALTER TABLE charges RENAME TO with_receipts;
        CREATE TABLE charges (
            number INTEGER PRIMARY KEY, job TEXT NOT NULL, partner TEXT NOT NULL,
            summary_bits REAL NOT NULL, rho REAL NOT NULL, people INTEGER NOT NULL,
            bits_per_person REAL NOT NULL, sampled INTEGER NOT NULL, fit_bits REAL NOT NULL);
        INSERT INTO charges
            SELECT number, job, partner, summary_bits, rho, people, bits_per_person, 0, 0
            FROM with_receipts;
        DROP TABLE with_receipts;
        ALTER TABLE jobs ADD COLUMN fingerprint TEXT;
        ALTER TABLE jobs ADD COLUMN fitted_by TEXT;
        ALTER TABLE jobs ADD COLUMN coverage BLOB;
        CREATE INDEX repeats ON jobs (fingerprint);
        CREATE TABLE erased (
            person INTEGER, kind TEXT, region TEXT, stated INTEGER, hash INTEGER NOT NULL,
            PRIMARY KEY (person, kind, region, stated)) WITHOUT ROWID"""
    _run_script(connection, tables)


@PIN.migration(to=2)
def _add_limit(pin: Document) -> None:
    pin.setdefault("score_only", [])


@DATA_SET.migration(to=3)
def _add_description(dataset: Document) -> None:
    dataset.setdefault("description", "")


@MODEL.migration(to=2)
def _name_consents(details: Document, arrays: ModelPart) -> None:
    """Format 1 had a field for each consent that training needed."""
    facts = details["facts"]
    needed = {
        facts["protocol"]: facts["protocol"] != "shares",
        "unscaled": facts["scaling"] == "none",
        "drop": facts["drops_columns"],
        "init-ids": facts["init_ids"],
    }
    facts["consents"] = [consent for consent, was_needed in needed.items() if was_needed]


@MODEL.migration(to=3)
def _ask_for_exact(details: Document, arrays: ModelPart) -> None:
    """Earlier models were fitted on real rows. A published protocol's consent covers that."""
    consents = details["facts"]["consents"]
    if not {"paillier", "permuted"}.intersection(consents):
        consents.append("exact")


def upgrade_summary(summary: Summary) -> Summary:
    """Summaries have no version. One that names no measure chose k by accuracy."""
    if summary.classify.HasField("validation") and not summary.classify.validation.measure:
        summary.classify.validation.measure = "accuracy"
    return summary


def explain_missing_ids(models: Sequence[str]) -> str:
    """No migration can supply the IDs that these models never stored."""
    return (
        f"These models were saved by release 0.1 without their rows' IDs, and may still hold "
        f"these people: {', '.join(models)}. Remove each with: colonnade models delete NAME"
    )


def _run_script(connection: Connection, script: str) -> None:
    """Unlike `executescript`, this does not commit the open transaction."""
    for statement in script.split(";"):
        connection.execute(statement)
