"""The tasks that classify rows by their nearest neighbours, now or with a saved model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from colonnade.home import Model
from colonnade.jobs.job import Job
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.task import Predictor, Result, Runner
from colonnade.tasks.knn import validation
from colonnade.tasks.knn.classifier import (
    Answers,
    Classifier,
    OwnColumnsSearch,
    SharesSearch,
    stored_rows,
)
from colonnade.tasks.knn.validation import Sizes, Split
from colonnade.v1.classify_pb2 import ClassCount
from colonnade.v1.jobs_pb2 import ClassifySummary, Estimate
from colonnade_core import spill
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.algorithms.knn.types import (
    MAX_CLASSES,
    UNLABELLED,
    KnnSettings,
    Request,
    TrainingSet,
)
from colonnade_core.algorithms.knn.validation import MAX_SCORED_CLASSES, Truth
from colonnade_core.disclosure import PARTICIPANTS, THE_ARBITER, Disclosure
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import ARBITER, LEADER, expect
from colonnade_core.sharing.cost import Cost

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tasks.knn.labels import Labels

CLASS_COUNT = Disclosure("the number of classes", (*PARTICIPANTS, *THE_ARBITER))
SPLIT = Disclosure("which matched rows are held out or sampled", PARTICIPANTS)
MODEL_SHAPE = Disclosure("the model's settings, and its counts of rows and classes", THE_ARBITER)

_ASSUMED = (
    "No batch of queries is searched again. Many nearly equal rows can cause that, and about "
    "triple the cost."
)


class KnnRunner(Runner):
    search = SharesSearch

    @staticmethod
    def prepare(own: OwnData) -> None:
        """Label the leader's rows. Those with no class stay in the job, so nobody sees which."""
        from colonnade.tasks.knn import labels

        assert own.table is not None
        if not own.plan.options["label"]:
            own.table = labels.with_labels(own.table, own.plan.spec.classify, own.home, own.notes)

    def run(self) -> Result:
        return _train(self.job, self.search(self.job))

    def restore(self, kept: Model) -> None:
        """A kept part says only which of this holder's rows were trained on, so encode them."""
        from colonnade.tasks.knn.labels import Labels

        own, plan = self.job.own, self.job.plan
        assert own is not None and own.table is not None and own.encoder is not None
        marks = np.unpackbits(kept.arrays["marks"], count=own.table.rows).view(np.bool_)
        table, codes = own.table.take(marks), None
        if plan.leads and table.labels is not None:
            codes = Labels.coded(table.labels, kept.details["classes"]).codes
        columns = Columns(own.encoder.transform(table), plan.widths, plan.scaling)
        arrays = stored_rows(_training_set(columns, codes))
        self.job.save(kept.info.k, arrays, kept.details, table.ids)

    def predictor(self) -> Predictor:
        return KnnPredictor(Classifier.load(self.job, self.search(self.job)))


@dataclass(frozen=True, repr=False)
class KnnPredictor(Predictor):
    classifier: Classifier

    def disclosures(self, rows: int) -> list[Disclosure]:
        return [MODEL_SHAPE, *self.classifier.search.disclosures(*self._sizes(rows))]

    def estimate(self, rows: int) -> Estimate:
        return _total([self.classifier.search.cost(*self._sizes(rows))], _ASSUMED)

    def predict(self, rows: Matched, columns: Columns) -> Result:
        return _answer(self.classifier, rows, columns, ClassifySummary(), None)

    def _sizes(self, rows: int) -> tuple[Request, int]:
        return Request(self.classifier.settings, rows, rows), self.classifier.training.rows


def _train(job: Job, search: SharesSearch) -> Result:
    matched = job.align()
    queries = job.align_queries() if job.options["query"] else Matched(0)
    sizes = Sizes.of(matched.count, job.plan.spec.classify.holdout, job.options["fit_rows"])
    _check_sizes(job, sizes)
    search.check_rows(sizes.training)
    labels, settings = _agree_classes(job, matched, job.plan.unrounded or not search.rounds_scores)
    job.permit(rows=sizes.training, k=max(settings.ks), classes=settings.classes)
    job.reserve_queries(sizes.validated)

    split = Split.draw(sizes, job.plan.spec.seed)
    held_out = matched.take(split.held_out)
    job.budget.expect_answers(queries if queries.count else held_out)
    validating = _validation_request(job, sizes, settings)
    answering = Request(settings, queries.count, queries.count)
    requests = [request for request in (validating, answering) if request.queries]
    job.declare(CLASS_COUNT, *class_sizes.disclosures(job.link.holders))
    if sizes.training < sizes.matched:
        job.declare(SPLIT)
    for request in requests:
        job.declare(*search.disclosures(request, sizes.training))
    if job.plan.spec.dry_run:
        return Result(_estimate(job, search, requests, sizes.training) if job.plan.leads else None)

    if labels:
        _check_labelled(labels, split, max(settings.ks))
    classifier, people = _fit(job, search, matched, labels, split, settings)
    summary, rows = ClassifySummary(), None
    if labels:
        summary.unlabelled_rows = int(np.count_nonzero(labels.codes == UNLABELLED))
    if sizes.held_out:
        classifier, rows = _validate(classifier, held_out, labels, split, validating, summary)
    [k], details = classifier.settings.ks, classifier.details()
    if job.plan.spec.save_as:
        job.save(k, stored_rows(classifier.training), details, people)
    if matched.marks is not None:
        marks = np.zeros_like(matched.marks)
        marks[np.flatnonzero(matched.marks)[split.training]] = True
        job.keep(k, {"marks": np.packbits(marks)}, details)
    return _answer(
        classifier, queries, job.encode(queries) if queries.count else None, summary, rows
    )


def _validation_request(job: Job, sizes: Sizes, settings: KnnSettings) -> Request:
    """The held-out rows' predictions are the result only of a job that has no other."""
    if job.options["query"] or job.options["scores_only"]:
        settings = replace(settings, probabilities=False, neighbours=False)
        return Request(settings, sizes.validated, 0, sizes.held_out)
    return Request(settings, sizes.validated, sizes.held_out, sizes.held_out)


def _fit(
    job: Job,
    search: SharesSearch,
    matched: Matched,
    labels: Labels | None,
    split: Split,
    settings: KnnSettings,
) -> tuple[Classifier, pl.Series | None]:
    """Also return the IDs of its training rows."""
    kept = _keep(matched, split.kept)
    job.fit(kept)
    kept = _keep(kept, np.searchsorted(split.kept, split.training))
    answers, codes = None, None
    if labels and kept.ids is not None:
        answers, codes = Answers(labels.classes, kept.ids), labels.codes[split.training]
    training = _training_set(job.encode(kept), codes)
    kept.release()
    _check_class_sizes(job, training, settings)
    return Classifier(job, search, training, settings, answers), kept.ids


def _training_set(columns: Columns, codes: Ints | None) -> TrainingSet:
    if codes is None:
        return TrainingSet(columns, None, np.zeros(columns.rows, np.bool_))
    return TrainingSet(columns, spill.Collection().keep(np.maximum(codes, 0)), codes == UNLABELLED)


def _answer(
    classifier: Classifier,
    queries: Matched,
    columns: Columns | None,
    summary: ClassifySummary,
    rows: pl.DataFrame | None,
) -> Result:
    """Classify any queries, whose predictions then take the place of `rows`."""
    answers, ids = classifier.answers, queries.ids
    if columns is not None:
        request = Request(classifier.settings, queries.count, queries.count)
        found = classifier.classify(columns.own, ids, request).predictions
        if answers and found and ids is not None:
            rows = classifier.job.budget.with_known(answers.rows(ids, found))
            summary.queries = len(rows)
    if answers is None:
        return Result()
    [summary.k] = classifier.settings.ks
    summary.classes.extend(answers.classes)
    summary.training_rows = int(np.count_nonzero(~classifier.training.excluded))
    summary.unmatched_queries = queries.unmatched
    return Result(summary, rows)


def _validate(
    classifier: Classifier,
    held_out: Matched,
    labels: Labels | None,
    split: Split,
    request: Request,
    summary: ClassifySummary,
) -> tuple[Classifier, pl.DataFrame | None]:
    """Score every k from one search. Return the classifier at the best, and any predictions."""
    job, answers, training = classifier.job, classifier.answers, classifier.training
    queries = np.concatenate([job.encode(held_out).own, training.columns.own[split.sample]])
    if answers is None or labels is None or held_out.ids is None:
        return classifier.with_k(classifier.classify(queries, None, request).k), None

    truth = Truth(labels.codes[split.held_out], labels.codes[split.training[split.sample]])
    ids = held_out.ids.clone().append(answers.ids.gather(split.sample))
    arguments = queries, ids, request, np.concatenate([truth.held_out, truth.sample])
    alone = None
    if job.options["partner_worth"]:
        alone = replace(classifier, search=OwnColumnsSearch(job)).classify(*arguments)
    outcome = classifier.classify(*arguments)

    settings, sizes = request.settings, training.class_sizes(request.settings.classes)
    assert sizes is not None
    summary.validation.CopyFrom(
        validation.describe(outcome, truth, answers.classes, sizes, settings)
    )
    if alone:
        summary.validation.partner_worth.extend(validation.compare(alone, outcome, truth, settings))
    rows = answers.rows(held_out.ids, outcome.predictions) if outcome.predictions else None
    return classifier.with_k(outcome.k), rows


def _check_sizes(job: Job, sizes: Sizes) -> None:
    if (k := max(job.options["k"])) > sizes.training:
        after = f" after {sizes.held_out:,} are held out" if sizes.held_out else ""
        after = ", by --fit-rows" if sizes.training + sizes.held_out < sizes.matched else after
        job.link.fail(
            f"-k {k} asks for more neighbours than there are training rows: "
            f"{sizes.training:,}{after}."
        )
    if job.plan.leads and job.options["partner_worth"] and not job.plan.widths[0]:
        raise InputError("--partner-worth needs a column of the business node's own to compare.")


def _agree_classes(job: Job, matched: Matched, exact: bool) -> tuple[Labels | None, KnnSettings]:
    """Share the count of classes. The leader cannot understate it, as it bounds the vote."""
    labels, count = None, ClassCount()
    if job.plan.leads:
        from colonnade.tasks.knn.labels import Labels, classes_of

        if matched.table is not None:
            labels = Labels.of(matched.table, required=bool(job.plan.spec.label))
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
    )


def _check_labelled(labels: Labels, split: Split, k: int) -> None:
    """Refuse, with counts that only the leader may see, what too few labels cannot do."""
    labelled = labels.codes != UNLABELLED
    if k > (rows := np.count_nonzero(labelled[split.training])):
        raise InputError(
            f"-k {k} asks for more neighbours than there are training rows with a class: {rows:,}."
        )
    if len(split.held_out) and not labelled[split.held_out].any():
        raise InputError("No held-out row has a class. Give --holdout a larger share.")


def _check_class_sizes(job: Job, training: TrainingSet, settings: KnnSettings) -> None:
    grant = job.own.permissions.access(queries=False).grant if job.own else None
    k = max(settings.ks)
    rows = max(grant.min_rows, k * grant.rows_per_k) if grant else 0
    smallest = grant.min_class_rows if grant else 0
    sizes = training.class_sizes(settings.classes)
    short = class_sizes.shortfall(job.link, training.rows, sizes, rows, smallest)
    # These bounds are all that a participant knows. A saved model is held to them later.
    job.permit(rows=rows - (short == "rows"), smallest_class=smallest - (short == "class"))


def _estimate(job: Job, search: SharesSearch, requests: list[Request], rows: int) -> Estimate:
    costs = []
    for request in requests:
        ks = request.settings.ks if request.held_out else request.settings.ks[-1:]
        costs.append(search.cost(replace(request, settings=replace(request.settings, ks=ks)), rows))
    assumptions = _ASSUMED
    if len(job.options["k"]) > 1 and job.options["query"]:
        assumptions += " The largest k is chosen."
    if not job.home.config.open_policy:
        assumptions += " The labelled rows, which only the real job counts, meet every policy."
    return _total(costs, assumptions)


def _total(costs: list[Cost], assumptions: str) -> Estimate:
    return Estimate(
        bytes=sum(cost.bytes for cost in costs),
        rounds=sum(cost.rounds for cost in costs),
        seconds=sum(cost.seconds for cost in costs),
        busiest_link_bytes=sum(cost.busiest_link_bytes for cost in costs),
        assumptions=assumptions,
    )


def _keep(matched: Matched, rows: Ints) -> Matched:
    """Keep these ascending rows. A boolean mask leaves them on disk or in the cluster."""
    if len(rows) == matched.count:
        return matched
    marks = np.zeros(matched.count, np.bool_)
    marks[rows] = True
    kept = matched.take(marks)
    matched.release()
    return kept
