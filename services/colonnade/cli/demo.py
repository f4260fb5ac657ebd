"""`colonnade demo`: a made-up bank and telco, whose segments show only in their columns together.

Who leaves the bank depends on the segment.
"""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from colonnade.client.estimator import KMeans, KNeighborsClassifier
from colonnade.client.one_machine import local_federation
from colonnade.report import text
from colonnade.tables import write_table
from colonnade.v1.jobs_pb2 import Summary
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints

_STORY = """\
A made-up bank and telco have {shared:,} customers in common. The bank can tell savers from
borrowers, and the telco talkers from streamers; the four real segments are the pairs of these.
Each tries k-means and kNN alone, the telco with borrowed labels. Then three nodes do it together,
over mutual TLS, and neither holder sees the other's columns. The joint fits are noisy, as under the
default policy: whatever inputs the bank chose, it would learn at most 8 bits about each person.
That bound does not cover who is a customer, or what other people's rows imply.
"""
_NEXT = """\
Try it on files:
  colonnade demo --write .
  colonnade kmeans bank.csv telco.csv -k 2..8 --label churned --report segments.html > out.csv"""

SEGMENTS = 4
_CHURN_BY_SEGMENT = np.array([0.05, 0.9, 0.85, 0.08])
_SHARE_BY_SEGMENT = [0.32, 0.2, 0.22, 0.26]
# Each column's typical value in a holder's two kinds of customer, and its spread in either.
_BANK = {
    "balance": (14_000, 4_000, 1_700),
    "loan": (5_000, 19_000, 2_200),
    "card_payments": (14, 38, 5),
    "years_with_bank": (13, 6, 1.8),
}
_TELCO = {
    "call_minutes": (620, 210, 75),
    "data_gb": (9, 34, 3.6),
    "texts": (160, 60, 22),
    "monthly_bill": (31, 58, 6),
}


def demo(args: argparse.Namespace) -> None:
    if args.write:
        print("Wrote", ", ".join(map(str, write_files(args.write.expanduser()))))
        return
    known, new = make_customers()
    print(_STORY.format(shared=len(known.truth)), flush=True)
    trials = run_trials(known, new)
    rows = [["", "segments found (k-means)", "churn foreseen (kNN)"]] + [
        [name, f"{trial.segments_right:.0%}", f"{trial.churn_right:.0%}"]
        for name, trial in trials.items()
    ]
    print(text.table(rows), end="\n\n")
    for task, summary in trials["together"].summaries.items():
        lines = text.disclosures(summary, f"What each party learned from {task}:")
        print("\n".join(lines), end="\n\n")
    print(_NEXT)


@dataclass(frozen=True)
class Customers:
    bank: pl.DataFrame
    telco: pl.DataFrame
    truth: pl.DataFrame  # `id`, `segment` and `churned`, for those whom both have.


@dataclass(frozen=True)
class Trial:
    """How well one choice of columns does."""

    segments_right: float
    churn_right: float
    summaries: dict[str, Summary]  # By task.


def make_customers() -> tuple[Customers, Customers]:
    """Return this month's customers, whose churn the bank knows, and next month's."""
    random = np.random.default_rng(2)
    known = _customers(random, first=1, shared=2_000, unshared=200)
    churn = pl.Series("churned", random.choice(["yes", "no"], len(known.bank), p=[0.4, 0.6]))
    bank = known.bank.join(known.truth.drop("segment"), on="id", how="left", maintain_order="left")
    bank = bank.with_columns(pl.col("churned").fill_null(churn))
    new = _customers(random, first=5_001, shared=200, unshared=0)
    return Customers(bank, known.telco, known.truth), new


def write_files(folder: Path) -> list[Path]:
    """Write the demo's four files. One that is there already must be the demo's own."""
    known, new = make_customers()
    files = {
        folder / "bank.csv": known.bank,
        folder / "telco.csv": known.telco,
        folder / "bank_new.csv": new.bank,
        folder / "telco_new.csv": new.telco,
    }
    for path, table in files.items():
        if path.exists() and path.read_bytes() != table.write_csv().encode():
            raise InputError(f"{path} holds other data: give --write another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, table in files.items():
        write_table(table, path)
    return list(files)


def run_trials(known: Customers, new: Customers) -> dict[str, Trial]:
    """Segment and classify on the bank's columns, on the telco's, and privately on both."""
    # To be compared at all, the telco alone is lent the bank's labels.
    labelled_telco = known.telco.join(known.truth.drop("segment"), on="id")
    choices: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "bank alone": ({"bank": known.bank}, {"bank": new.bank}),
        "telco alone": ({"telco": labelled_telco}, {"telco": new.telco}),
        "together": (
            {"bank": known.bank, "telco": known.telco},
            {"bank": new.bank, "telco": new.telco},
        ),
    }
    trials = {}
    for name, (tables, new_tables) in choices.items():
        with local_federation(**tables) as federation:
            data = federation.join(*tables)
            privacy = "noisy" if len(tables) > 1 else "exact"
            spec = KMeans(SEGMENTS, random_state=0, privacy=privacy).job_spec(data.refs, "churned")
            segments = federation.run(spec)
            spec = KNeighborsClassifier(15, privacy=privacy).job_spec(data.refs, "churned")
            spec.classify.query.extend(federation.add(**new_tables).refs)
            churn = federation.run(spec)
        guesses = churn.rows.join(new.truth, on="id")
        trials[name] = Trial(
            _share_right(segments.rows.join(known.truth, on="id")),
            len(guesses.filter(pl.col("prediction") == pl.col("churned"))) / len(guesses),
            {"k-means": segments.summary, "kNN": churn.summary},
        )
    return trials


def _customers(random: np.random.Generator, first: int, shared: int, unshared: int) -> Customers:
    count = shared + 2 * unshared
    ids = pl.Series("id", [f"C{number:05}" for number in first + random.permutation(count)])
    segment = random.choice(SEGMENTS, count, p=_SHARE_BY_SEGMENT)
    churned = np.where(random.random(count) < _CHURN_BY_SEGMENT[segment], "yes", "no")

    def table(columns: Mapping[str, tuple[float, float, float]], kind: Ints) -> pl.DataFrame:
        values = {
            name: random.normal(np.where(kind, other, one), spread).clip(0).round().astype(int)
            for name, (one, other, spread) in columns.items()
        }
        return pl.DataFrame({"id": ids, **values})

    bank = table(_BANK, segment // 2).head(shared + unshared)
    telco = table(_TELCO, segment % 2).tail(shared + unshared).reverse()
    truth = pl.DataFrame({"id": ids, "segment": segment, "churned": churned})
    return Customers(bank, telco, truth.slice(unshared, shared))


def _share_right(found: pl.DataFrame) -> float:
    """Return the share of customers in their true segment, under the best naming of clusters."""
    clusters, segments = found["cluster"].to_numpy(), found["segment"].to_numpy()
    namings = map(np.array, permutations(range(SEGMENTS)))
    return max(float(np.mean(naming[clusters] == segments)) for naming in namings)
