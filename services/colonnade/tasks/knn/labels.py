"""Where the business node's classes come from: a column, rules, or a clustering."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from colonnade.home import Home
from colonnade.tables import Table
from colonnade.tables.storage.shards import map_shards
from colonnade.tables.wording import quoted
from colonnade.tasks.knn import rules
from colonnade.v1.jobs_pb2 import ClassifyTask, LabelRule
from colonnade_core import spill
from colonnade_core.algorithms.knn.types import MAX_CLASSES, UNLABELLED
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints


@dataclass(frozen=True, repr=False)
class Labels:
    classes: list[str]  # In the order that breaks tied votes.
    codes: Ints  # Each row's place in `classes`, or UNLABELLED.

    @classmethod
    def of(cls, table: Table) -> "Labels":
        assert table.labels is not None
        classes = classes_of(table.labels)
        if not classes:
            raise InputError(f"{table.file}: none of the rows that every holder has gets a class.")
        return cls.coded(table.labels, classes)

    @classmethod
    def coded(cls, labels: pl.Series, classes: list[str]) -> "Labels":
        codes = labels.cast(pl.Enum(classes)).to_physical().cast(pl.Int64)
        return cls(classes, spill.Collection().keep(codes.fill_null(UNLABELLED).to_numpy()))


def classes_of(labels: pl.Series) -> list[str]:
    """Return the classes in scikit-learn's order: numbers by value, and text by code point."""
    classes = labels.drop_nulls().unique()
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The labels have {len(classes):,} different values, and kNN takes {MAX_CLASSES:,} "
            "classes at most. To cut a number into classes, use rules."
        )
    numbers = classes.cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.has_nulls():
        return sorted(classes)
    return [name for _, name in sorted(zip(numbers, classes, strict=True))]


def with_labels(table: Table, task: ClassifyTask, home: Home, notes: list[str]) -> Table:
    """Return the table with the classes that the task's rules or clustering give, as labels."""
    if not (task.rules or task.labels_from_job):
        raise InputError(
            "kNN needs one source of classes: give one of --label --rule --labels-from, or mark "
            "the label with `colonnade dataset update NAME --label COLUMN`."
        )
    if task.rules:
        labels = _from_rules(table, task.rules, notes)
    else:
        labels = _from_job(table, task.labels_from_job, home)
    if labels.null_count() == len(labels):
        source = "No rule" if task.rules else "The clustering has none of its IDs, so nothing"
        raise InputError(f"{table.file}: {source} gives a row a class.")
    return replace(table, labels=labels)


def _from_rules(table: Table, given: Sequence[LabelRule], notes: list[str]) -> pl.Series:
    conditions = []
    for number, rule in enumerate(given, 1):
        if not rule.label.strip():
            raise InputError(f"Rule {number} names no class.")
        try:
            conditions.append(rules.parse(rule.condition, table))
        except InputError as error:
            raise InputError(f"Rule {number}, {quoted(rule.condition)}: {error}") from None
    first = np.full(table.rows, len(given), np.uint32)
    for place, condition in enumerate(conditions):
        met = table.tiles.evaluate(condition.fill_null(False)).to_numpy()
        fresh = met & (first == len(given))
        first[fresh] = place
        if not fresh.any():
            notes.append(f"Rule {place + 1}, for {quoted(given[place].label)}, labels no row.")
    classes = pl.Series([*(rule.label.strip() for rule in given), None], dtype=pl.String)
    return map_shards(classes.gather, pl.Series(first))


def _from_job(table: Table, job_id: str, home: Home) -> pl.Series:
    summary = home.jobs.summary(job_id)
    if summary is None or not summary.HasField("cluster"):
        raise InputError(
            f"{quoted(job_id)} is not a finished clustering job of {home.config.name}. "
            "See: colonnade jobs list"
        )
    # The clustering may have been stored by another release, or under another kind of ID.
    rows = home.jobs.rows(job_id)
    ids = map_shards(table.respell, rows["ids"])
    if not ids.equals(rows["ids"]):  # Two spellings in different clusters give no class.
        rows = rows.select(ids, "clusters").unique().unique("ids", keep="none")
    joined = table.ids.to_frame("ids").join(rows, on="ids", how="left", maintain_order="left")
    return joined["clusters"].cast(pl.String)
