"""The tasks that classify rows by their nearest neighbours, now or with a saved model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from google.protobuf.message import Message

from colonnade.jobs.context import JobContext, Matched
from colonnade.jobs.invitations import expect
from colonnade.jobs.task import Result, Runner
from colonnade.tasks.knn import validation
from colonnade.tasks.knn.classifier import Answers, Classifier, SharesSearch
from colonnade.tasks.knn.holdout import Sizes, Split
from colonnade.v1.classify_pb2 import ChosenK, ClassCount
from colonnade.v1.jobs_pb2 import ClassifySummary, Estimate
from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.algorithms.knn.types import MAX_CLASSES, KnnSettings, Predictions, TrainingSet
from colonnade_core.disclosure import PARTICIPANTS, THE_ARBITER, Disclosure
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import ARBITER, LEADER, Link
from colonnade_core.sharing.cost import Cost

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tasks.knn.labels import Labels

CLASS_COUNT = Disclosure("the number of classes", (*PARTICIPANTS, *THE_ARBITER))
SPLIT = Disclosure("which matched rows are held out or sampled for validation", PARTICIPANTS)
CHOSEN_K = Disclosure("which k was chosen", (*PARTICIPANTS, *THE_ARBITER))
MODEL_SHAPE = Disclosure("the model's settings, and its counts of rows and classes", THE_ARBITER)

_Message = TypeVar("_Message", bound=Message)
_ASSUMED = "No batch of queries is searched twice, and the network is fast."


class KnnRunner(Runner):
    search = SharesSearch

    def prepare(self) -> None:
        """Label the leader's rows. Those with no class stay in the job, so nobody sees which."""
        from colonnade.tasks.knn import labels

        job = self.job
        assert job.table is not None and job.own is not None
        if not job.options["label"]:
            job.table = labels.with_labels(job.table, job.spec.classify, job.home, job.own.notes)

    def run(self) -> Result:
        return _train(self.job, self.search(self.job))

    def predict(self) -> Result:
        job = self.job
        queries, search = job.align(), self.search(job)
        classifier = Classifier.load(job, search)
        sizes = classifier.training.rows, queries.count, classifier.settings
        job.declare(MODEL_SHAPE, *search.disclosures(*sizes))
        if not job.spec.dry_run:
            return _answer(classifier, queries, ClassifySummary(), None)
        return Result(_total([search.cost(*sizes)], _ASSUMED) if job.leads else None)


def _train(job: JobContext, search: SharesSearch) -> Result:
    task = job.spec.classify
    matched = job.align()
    queries = job.align_queries() if task.query else Matched(0)
    sizes = Sizes.of(matched.count, task.holdout)
    _check_sizes(job, sizes)
    search.check_rows(sizes.training)
    labels, settings = _agree_classes(job, matched)
    job.permit(rows=sizes.training, k=max(settings.ks), classes=settings.classes)
    if sizes.validated:
        job.spend_queries(sizes.validated + (queries.count if job.spec.dry_run else 0))
    job.declare(CLASS_COUNT, *class_sizes.disclosures(job.link.holders))
    job.declare(*[SPLIT] * bool(sizes.held_out), *[CHOSEN_K] * (len(settings.ks) > 1))
    searches = [
        (sizes.training, count, replace(settings, ks=ks))
        for count, ks in ((sizes.validated, settings.ks), (queries.count, settings.ks[-1:]))
        if count
    ]
    for each in searches:
        job.declare(*search.disclosures(*each))
    if job.spec.dry_run:
        return Result(_estimate(job, [search.cost(*each) for each in searches if job.leads]))

    split = Split.draw(sizes, job.spec.seed)
    held_out = matched.take(np.flatnonzero(split.held_out))
    if sizes.held_out:
        matched = _keep(matched, np.flatnonzero(~split.held_out))
    answers, codes, excluded = None, None, np.zeros(sizes.training, np.bool_)
    if labels and matched.table is not None:
        answers = Answers(labels.classes, matched.table.ids)
        codes, excluded = labels.codes[~split.held_out], labels.missing[~split.held_out]
        _check_labelled(labels, split, max(settings.ks))
    job.fit(matched)
    training = TrainingSet(job.encode(matched), codes, excluded)
    matched.release()
    _check_class_sizes(job, training, settings)
    classifier = Classifier(job, search, training, settings, answers)

    summary = ClassifySummary(unlabelled_rows=int(labels.missing.sum()) if labels else 0)
    rows = None
    if sizes.held_out:
        truth = labels.take(split.held_out) if labels else None
        classifier, rows = _validate(classifier, held_out, truth, split.sample, summary)
    classifier.save()
    return _answer(classifier, queries, summary, rows)


def _answer(
    classifier: Classifier, queries: Matched, summary: ClassifySummary, rows: pl.DataFrame | None
) -> Result:
    """Classify any queries, whose predictions then take the place of `rows`."""
    answers, ids = classifier.answers, queries.ids
    if queries.count:
        found = classifier.classify(classifier.job.encode(queries).own, ids)
        if answers and found and ids is not None:
            rows = answers.rows(ids, found)
    if answers is None:
        return Result()
    [summary.k] = classifier.settings.ks
    summary.classes.extend(answers.classes)
    summary.training_rows = int(np.count_nonzero(~classifier.training.excluded))
    summary.queries, summary.unmatched_queries = queries.count, queries.unmatched
    return Result(summary, rows)


def _validate(
    classifier: Classifier,
    held_out: Matched,
    truth: Labels | None,
    sample: Ints,
    summary: ClassifySummary,
) -> tuple[Classifier, pl.DataFrame | None]:
    """Score every k from one search. Return the classifier at the best, and its predictions."""
    job, answers, ks = classifier.job, classifier.answers, classifier.settings.ks
    queries = np.concatenate([job.encode(held_out).own, classifier.training.columns.own[sample]])
    held_ids = held_out.ids
    if answers is None or truth is None or held_ids is None:
        classifier.classify(queries, None)
        chosen = _tell(job.link, ChosenK())
        expect(chosen.k in ks, LEADER, chosen)
        return classifier.with_k(chosen.k), None

    found = classifier.classify(queries, held_ids.clone().append(answers.ids.gather(sample)))
    labels, excluded = classifier.training.labels, classifier.training.excluded
    assert found is not None and labels is not None
    wrong = found.classes != np.concatenate([truth.codes, labels[sample]])[:, None]
    scored = ~truth.missing
    errors = validation.errors_by_k(
        ks, wrong[np.concatenate([scored, ~excluded[sample]])], int(scored.sum())
    )
    best = min(range(len(ks)), key=lambda place: errors[place].holdout_error)
    _tell(job.link, ChosenK(k=ks[best]))

    held, at = slice(held_out.count), slice(best, best + 1)
    found = Predictions(
        found.classes[held, at],
        found.out_of_range[held],
        None if found.probabilities is None else found.probabilities[held, at],
        None if found.neighbours is None else found.neighbours[held, : ks[best]],
    )
    scores = None if found.probabilities is None else found.probabilities[scored, 0]
    summary.validation.CopyFrom(
        validation.validate(
            answers.classes,
            labels[~excluded],
            truth.codes[scored],
            found.classes[scored, 0],
            scores,
        )
    )
    summary.validation.errors.extend(errors)
    summary.validation.training_error_rows = int(np.count_nonzero(~excluded[sample]))
    return classifier.with_k(ks[best]), answers.rows(held_ids, found)


def _check_sizes(job: JobContext, sizes: Sizes) -> None:
    if (k := max(job.options["k"])) > sizes.training:
        after = f" after {sizes.held_out:,} are held out" if sizes.held_out else ""
        job.fail(
            f"-k {k} asks for more neighbours than there are training rows: "
            f"{sizes.training:,}{after}."
        )


def _agree_classes(job: JobContext, matched: Matched) -> tuple[Labels | None, KnnSettings]:
    """The count of classes binds the leader, as the vote has no more outcomes than that."""
    labels, count = None, ClassCount()
    if job.leads:
        from colonnade.tasks.knn.labels import Labels, classes_of

        if matched.table is not None:
            labels = Labels.of(matched.table, required=bool(job.spec.label))
            count.classes = len(labels.classes)
        else:  # A dry run does not know which rows match.
            assert job.table is not None and job.table.labels is not None
            count.classes = max(len(classes_of(job.table.labels)), 1)
    count = _tell(job.link, count)
    expect(1 <= count.classes <= MAX_CLASSES, LEADER, count)
    task = job.spec.classify
    return labels, KnnSettings(
        tuple(sorted(job.options["k"])),
        count.classes,
        job.options["p"],
        task.distance_weights,
        task.balanced,
        task.probabilities,
        task.neighbours,
    )


def _check_labelled(labels: Labels, split: Split, k: int) -> None:
    """Refuse, with counts that only the leader may see, what too few labels cannot do."""
    labelled = ~labels.missing
    if k > (rows := np.count_nonzero(labelled & ~split.held_out)):
        raise InputError(
            f"-k {k} asks for more neighbours than there are training rows with a class: {rows:,}."
        )
    if split.held_out.any() and not labelled[split.held_out].any():
        raise InputError("No held-out row has a class. Give --holdout a larger share.")


def _check_class_sizes(job: JobContext, training: TrainingSet, settings: KnnSettings) -> None:
    grant, k = job.grant, max(settings.ks)
    rows = max(grant.min_rows, k * grant.rows_per_k) if grant else 0
    smallest = grant.min_class_rows if grant else 0
    sizes = training.class_sizes(settings.classes)
    short = class_sizes.shortfall(job.link, training.rows, sizes, rows, smallest)
    # These bounds are all that a participant knows. A saved model is held to them later.
    job.permit(rows=rows - (short == "rows"), smallest_class=smallest - (short == "class"))


def _estimate(job: JobContext, costs: list[Cost]) -> Estimate:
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
        assumptions=assumptions,
    )


def _tell(link: Link, message: _Message) -> _Message:
    """Return the leader's message at every party."""
    if link.party != LEADER:
        return link.receive_message(LEADER, type(message))
    for peer in (*link.participants, ARBITER) if link.holders > 1 else ():
        link.send_message(peer, message)
    return message


def _keep(matched: Matched, rows: Ints) -> Matched:
    kept = matched.take(rows)
    matched.release()
    return kept
