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
from colonnade.tasks.knn import noisy, preparation, validation
from colonnade.tasks.knn.classifier import (
    Answers,
    Classifier,
    OwnColumnsSearch,
    SharesSearch,
    stored_rows,
)
from colonnade.tasks.knn.preparation import CLASS_COUNT, MODEL_SHAPE, SPLIT
from colonnade.tasks.knn.validation import Sizes, Split
from colonnade.v1.jobs_pb2 import ClassifySummary, Estimate
from colonnade_core import spill
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.algorithms.knn.types import (
    UNLABELLED,
    KnnSettings,
    Request,
    TrainingSet,
)
from colonnade_core.algorithms.knn.validation import Truth
from colonnade_core.disclosure import Disclosure
from colonnade_core.linalg.arrays import Ints

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tasks.knn.labels import Labels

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
        if self.job.plan.noisy:
            return noisy.train(self.job)
        return _train(self.job, self.search(self.job))

    def restore(self, kept: Model) -> None:
        """An exact job keeps only which of this holder's rows were trained on, so encode them."""
        from colonnade.tasks.knn.labels import Labels

        if self.job.plan.noisy:
            super().restore(kept)
            return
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
        job = self.job
        if job.plan.noisy:
            model = job.own.model if job.own else None
            return noisy.NoisyClassifier.load(job, model)
        return KnnPredictor(Classifier.load(job, self.search(job)))


@dataclass(frozen=True, repr=False)
class KnnPredictor(Predictor):
    classifier: Classifier

    def disclosures(self, rows: int) -> list[Disclosure]:
        return [MODEL_SHAPE, *self.classifier.search.disclosures(*self._sizes(rows))]

    def estimate(self, rows: int) -> Estimate:
        return preparation.total([self.classifier.search.cost(*self._sizes(rows))], _ASSUMED)

    def predict(self, rows: Matched, columns: Columns) -> Result:
        return _answer(self.classifier, rows, columns, ClassifySummary(), None)

    def _sizes(self, rows: int) -> tuple[Request, int]:
        return Request(self.classifier.settings, rows, rows), self.classifier.training.rows


def _train(job: Job, search: SharesSearch) -> Result:
    matched = job.align()
    queries = job.align_queries() if job.options["query"] else Matched(0)
    sizes = Sizes.of(matched.count, job.plan.spec.classify.holdout, job.options["fit_rows"])
    preparation.check_sizes(job, sizes)
    search.check_rows(sizes.training)
    labels, settings = preparation.agree_classes(
        job, matched, job.plan.unrounded or not search.rounds_scores
    )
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
        preparation.check_labelled(labels, split, max(settings.ks))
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
    kept = preparation.keep(matched, split.kept)
    job.fit(kept)
    kept = preparation.keep(kept, np.searchsorted(split.kept, split.training))
    answers, codes = None, None
    if labels and kept.ids is not None:
        answers, codes = Answers(labels.classes, kept.ids), labels.codes[split.training]
    training = _training_set(job.encode(kept), codes)
    kept.release()
    preparation.check_class_sizes(
        job, training.rows, training.class_sizes(settings.classes), max(settings.ks)
    )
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
        own = validation.describe(alone, truth, answers.classes, sizes, settings)
        supports = truth.supports(settings.classes)
        summary.validation.partner_worth.extend(
            validation.compare(supports, own, summary.validation)
        )
    rows = answers.rows(held_out.ids, outcome.predictions) if outcome.predictions else None
    return classifier.with_k(outcome.k), rows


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
    return preparation.total(costs, assumptions)
