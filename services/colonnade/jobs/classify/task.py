"""The tasks that classify rows by their nearest neighbours, now or with a saved model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from google.protobuf.message import Message

from colonnade.jobs.classify import validation
from colonnade.jobs.classify.classifier import Answers, Classifier, search_cost
from colonnade.jobs.classify.holdout import Sizes, Split
from colonnade.jobs.invitations import expect
from colonnade.jobs.session import Matched, Result, Session
from colonnade.v1.classify_pb2 import ChosenK, ClassCount
from colonnade.v1.jobs_pb2 import ClassifySummary, Estimate
from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.algorithms.knn.types import MAX_CLASSES, KnnSettings, Predictions, TrainingSet
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import ARBITER, LEADER, Link
from colonnade_core.sharing.cost import Cost

if TYPE_CHECKING:
    import polars as pl

    from colonnade.jobs.classify.labels import Labels

_Message = TypeVar("_Message", bound=Message)
_ASSUMED = "No batch of queries is searched twice, and the network is fast."


def prepare(session: Session) -> None:
    """Label the leader's rows. Those with no class stay in the job, so no partner sees which."""
    from colonnade.jobs.classify import labels

    table, holding = session.table, session.holding
    assert table is not None and holding is not None
    if not session.spec.label:
        task = session.spec.classify
        session.table = labels.with_labels(table, task, session.home, holding.notes)


def run(session: Session) -> Result:
    task = session.spec.classify
    matched = session.align()
    queries = session.align_queries() if task.query else Matched(0)
    sizes = Sizes.of(matched.count, task.holdout)
    _check_sizes(session, sizes)
    labels, settings = _agree_classes(session, matched)
    session.permit(rows=sizes.training, k=max(settings.ks), classes=settings.classes)
    if sizes.validated:
        session.spend_queries(sizes.validated + (queries.count if session.spec.dry_run else 0))
    _disclose_training(session, sizes)
    _disclose_answers(session, settings, "each query and validated row")
    if session.spec.dry_run:
        return Result(_estimate(session, sizes, queries, settings)) if session.leads else Result()

    split = Split.draw(sizes, session.spec.seed)
    held_out = matched.take(np.flatnonzero(split.held_out))
    if sizes.held_out:
        matched = _keep(matched, np.flatnonzero(~split.held_out))
    answers, codes, excluded = None, None, np.zeros(sizes.training, np.bool_)
    if labels and matched.table is not None:
        answers = Answers(labels.classes, matched.table.ids)
        codes, excluded = labels.codes[~split.held_out], labels.missing[~split.held_out]
        _check_labelled(labels, split, max(settings.ks))
    session.fit(matched)
    training = TrainingSet(session.encode(matched), codes, excluded)
    matched.release()
    _check_class_sizes(session, training, settings)
    classifier = Classifier(session, training, settings, answers)

    summary = ClassifySummary(unlabelled_rows=int(labels.missing.sum()) if labels else 0)
    rows = None
    if sizes.held_out:
        truth = labels.take(split.held_out) if labels else None
        classifier, rows = _validate(classifier, held_out, truth, split.sample, summary)
    classifier.save()
    return _answer(classifier, queries, summary, rows)


def predict(session: Session) -> Result:
    queries = session.align()
    classifier = Classifier.load(session)
    rows, settings = classifier.training.rows, classifier.settings
    session.disclose(arbiter=["the model's settings, and its counts of rows and classes"])
    _disclose_answers(session, settings, "each matched row")
    if not session.spec.dry_run:
        return _answer(classifier, queries, ClassifySummary(), None)
    if session.leads:
        return Result(_total([search_cost(session, rows, queries.count, settings)], _ASSUMED))
    return Result()


def _answer(
    classifier: Classifier, queries: Matched, summary: ClassifySummary, rows: pl.DataFrame | None
) -> Result:
    """Classify any queries, whose predictions then take the place of `rows`."""
    answers, ids = classifier.answers, _ids(queries)
    if queries.count:
        found = classifier.classify(classifier.session.encode(queries).own, ids)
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
    session, answers, ks = classifier.session, classifier.answers, classifier.settings.ks
    queries = np.concatenate(
        [session.encode(held_out).own, classifier.training.columns.own[sample]]
    )
    held_ids = _ids(held_out)
    if answers is None or truth is None or held_ids is None:
        classifier.classify(queries, None)
        chosen = _tell(session.link, ChosenK())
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
    _tell(session.link, ChosenK(k=ks[best]))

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


def _check_sizes(session: Session, sizes: Sizes) -> None:
    if (k := max(session.spec.classify.k)) > sizes.training:
        after = f" after {sizes.held_out:,} are held out" if sizes.held_out else ""
        session.fail(
            f"-k {k} asks for more neighbours than there are training rows: "
            f"{sizes.training:,}{after}."
        )
    if session.protocol == "permuted":
        from colonnade_core.algorithms.knn.permuted import MAX_ROWS

        if sizes.training > MAX_ROWS:
            session.fail(
                f"--protocol permuted takes {MAX_ROWS:,} training rows at most, as its cost grows "
                f"with their square, and this job has {sizes.training:,}.\n"
                "Use the default, --protocol shares, which also discloses less."
            )


def _agree_classes(session: Session, matched: Matched) -> tuple[Labels | None, KnnSettings]:
    """The count of classes binds the leader, as the vote has no more outcomes than that."""
    labels, count = None, ClassCount()
    if session.leads:
        from colonnade.jobs.classify.labels import Labels, classes_of

        if matched.table is not None:
            labels = Labels.of(matched.table, required=bool(session.spec.label))
            count.classes = len(labels.classes)
        else:  # A dry run does not know which rows match.
            assert session.table is not None and session.table.labels is not None
            count.classes = max(len(classes_of(session.table.labels)), 1)
    count = _tell(session.link, count)
    expect(1 <= count.classes <= MAX_CLASSES, LEADER, count)
    task = session.spec.classify
    return labels, KnnSettings(
        tuple(sorted(task.k)),
        count.classes,
        task.p if task.HasField("p") else KnnSettings.p,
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


def _check_class_sizes(session: Session, training: TrainingSet, settings: KnnSettings) -> None:
    grant, k = session.grant, max(settings.ks)
    rows = max(grant.min_rows, k * grant.rows_per_k) if grant else 0
    smallest = grant.min_class_rows if grant else 0
    sizes = training.class_sizes(settings.classes)
    session.link.declarations.declare(*class_sizes.disclosures(session.link.holders))
    short = class_sizes.shortfall(session.link, training.rows, sizes, rows, smallest)
    # These bounds are all that a participant knows. A saved model is held to them later.
    session.permit(rows=rows - (short == "rows"), smallest_class=smallest - (short == "class"))


def _estimate(session: Session, sizes: Sizes, queries: Matched, settings: KnnSettings) -> Estimate:
    costs = [
        search_cost(session, sizes.training, sizes.validated, settings),
        search_cost(session, sizes.training, queries.count, replace(settings, ks=settings.ks[-1:])),
    ]
    assumptions = _ASSUMED
    if len(settings.ks) > 1 and queries.count:
        assumptions += " The largest k is chosen."
    if not session.home.config.open_policy:
        assumptions += " The labelled rows, which only the real job counts, meet every policy."
    return _total(costs, assumptions)


def _total(costs: list[Cost], assumptions: str) -> Estimate:
    return Estimate(
        bytes=sum(cost.bytes for cost in costs),
        rounds=sum(cost.rounds for cost in costs),
        seconds=sum(cost.seconds for cost in costs),
        assumptions=assumptions,
    )


def _disclose_training(session: Session, sizes: Sizes) -> None:
    classes = ["the number of classes, and whether the labelled rows meet the policies"]
    session.disclose(participant=classes, arbiter=classes)
    if sizes.held_out:
        session.disclose(participant=["which matched rows are held out or sampled for validation"])
    if len(session.spec.classify.k) > 1:
        session.disclose(participant=["which k was chosen"], arbiter=["which k was chosen"])


def _disclose_answers(session: Session, settings: KnnSettings, rows: str) -> None:
    session.disclose(business=[f"the class of {rows}"])
    if session.protocol == "permuted":
        session.disclose(
            business=[f"the full ranking of the training rows by distance, for {rows}"],
            arbiter=["each holder's distance components, up to shift, mirror and order"],
        )
        return
    passes = ["for each batch of queries, whether it took one search or two"]
    session.disclose(passes, passes, passes)
    if settings.probabilities:
        session.disclose(business=["their class probabilities, by every holder's consent"])
    if settings.neighbours:
        session.disclose(business=["their neighbours' IDs, by every holder's consent"])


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


def _ids(rows: Matched) -> pl.Series | None:
    return None if rows.table is None else rows.table.ids
