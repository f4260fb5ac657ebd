"""What exact and noisy kNN both settle before a fit: the classes, and the limits on sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from colonnade.jobs.job import Job
from colonnade.jobs.steps.aligning import Matched
from colonnade.tasks.knn.validation import Sizes, Split
from colonnade.v1.classify_pb2 import ClassCount
from colonnade.v1.jobs_pb2 import Estimate
from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.algorithms.knn.types import (
    MAX_CLASSES,
    UNLABELLED,
    KnnSettings,
)
from colonnade_core.algorithms.knn.validation import MAX_SCORED_CLASSES
from colonnade_core.disclosure import PARTICIPANTS, THE_ARBITER, Disclosure
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import ARBITER, LEADER, expect
from colonnade_core.sharing.cost import Cost

if TYPE_CHECKING:
    from colonnade.tasks.knn.labels import Labels

CLASS_COUNT = Disclosure("the number of classes", (*PARTICIPANTS, *THE_ARBITER))
SPLIT = Disclosure("which matched rows are held out or sampled", PARTICIPANTS)
MODEL_SHAPE = Disclosure("the model's settings, and its counts of rows and classes", THE_ARBITER)


def check_sizes(job: Job, sizes: Sizes) -> None:
    if (k := max(job.options["k"])) > sizes.training:
        after = f" after {sizes.held_out:,} are held out" if sizes.held_out else ""
        after = ", by --fit-rows" if sizes.training + sizes.held_out < sizes.matched else after
        job.link.fail(
            f"-k {k} asks for more neighbours than there are training rows: "
            f"{sizes.training:,}{after}."
        )
    if job.plan.leads and job.options["partner_worth"] and not job.plan.widths[0]:
        raise InputError("--partner-worth needs a column of the business node's own to compare.")


def agree_classes(job: Job, matched: Matched, exact: bool) -> tuple[Labels | None, KnnSettings]:
    """Share the count of classes. The leader cannot understate it, as it bounds the vote."""
    labels, count = None, ClassCount()
    if job.plan.leads:
        from colonnade.tasks.knn.labels import Labels, classes_of

        if matched.table is not None:
            labels = Labels.of(matched.table)
            count.classes = len(labels.classes)
        else:  # A dry run does not know which rows match.
            assert job.own and job.own.table is not None and job.own.table.labels is not None
            count.classes = max(len(classes_of(job.own.table.labels)), 1)
        for peer in (*job.link.participants, ARBITER) if job.link.holders > 1 else ():
            job.link.send_message(peer, count)
    else:
        count = job.link.receive_message(LEADER, ClassCount)
    expect(1 <= count.classes <= MAX_CLASSES, LEADER, count)
    job.link.confirm(count.classes)
    if job.options["measure"] == "auc" and count.classes > MAX_SCORED_CLASSES:
        job.link.fail(
            f"--measure auc takes {MAX_SCORED_CLASSES} classes at most, not {count.classes:,}."
        )
    task = job.plan.spec.classify
    return labels, KnnSettings(
        tuple(sorted(job.options["k"])),
        count.classes,
        job.options["p"],
        task.distance_weights,
        task.balanced,
        task.probabilities,
        task.neighbours,
        job.options["measure"],
        exact,
        bands=cut_offs(job, count.classes),
    )


def cut_offs(job: Job, classes: int) -> tuple[float, ...]:
    """Return the cut-offs of any bands, which need two classes."""
    if job.options["bands"] and classes != 2:
        job.link.fail(f"--bands needs two classes, and this model has {classes:,}.")
    return tuple(job.options["bands"] or ())


def check_labelled(labels: Labels, split: Split, k: int) -> None:
    """Refuse, with counts that only the leader may see, what too few labels cannot do."""
    labelled = labels.codes != UNLABELLED
    if k > (rows := np.count_nonzero(labelled[split.training])):
        raise InputError(
            f"-k {k} asks for more neighbours than there are training rows with a class: {rows:,}."
        )
    if len(split.held_out) and not labelled[split.held_out].any():
        raise InputError("No held-out row has a class. Give --holdout a larger share.")


def check_class_sizes(job: Job, fitted: int, sizes: Ints | None, k: int) -> None:
    grant = job.own.permissions.access(queries=False).grant if job.own else None
    rows = max(grant.min_rows, k * grant.rows_per_k) if grant else 0
    smallest = grant.min_class_rows if grant else 0
    short = class_sizes.shortfall(job.link, fitted, sizes, rows, smallest)
    # These bounds are all that a participant knows. A saved model is held to them later.
    job.permit(rows=rows - (short == "rows"), smallest_class=smallest - (short == "class"))


def total(costs: list[Cost], assumptions: str) -> Estimate:
    return Estimate(
        bytes=sum(cost.bytes for cost in costs),
        rounds=sum(cost.rounds for cost in costs),
        seconds=sum(cost.seconds for cost in costs),
        busiest_link_bytes=sum(cost.busiest_link_bytes for cost in costs),
        assumptions=assumptions,
    )


def keep(matched: Matched, rows: Ints) -> Matched:
    """Keep these ascending rows. A boolean mask leaves them on disk or in the cluster."""
    if len(rows) == matched.count:
        return matched
    marks = np.zeros(matched.count, np.bool_)
    marks[rows] = True
    kept = matched.take(marks)
    matched.release()
    return kept
