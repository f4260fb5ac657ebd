"""kNN on a noisy coreset. Its model is shares of cells, and holds no one's row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf.json_format import MessageToDict, ParseDict

from colonnade.home import Model
from colonnade.jobs.job import Job
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.task import Predictor, Result
from colonnade.tables.wording import counted, quoted
from colonnade.tasks.knn import preparation, validation
from colonnade.tasks.knn.classifier import agree_on_model, answer_rows
from colonnade.tasks.knn.preparation import CLASS_COUNT, MODEL_SHAPE, SPLIT
from colonnade.tasks.knn.validation import Sizes, Split
from colonnade.v1.jobs_pb2 import ClassifySummary, Estimate, Validation
from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.coreset.clipping import ClippingGrid
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.algorithms.knn import class_sizes
from colonnade_core.algorithms.knn.noisy import answers, fitting, scores, vote
from colonnade_core.algorithms.knn.noisy.fitting import Sample
from colonnade_core.algorithms.knn.noisy.vote import Cells
from colonnade_core.algorithms.knn.on_shares import Outcome
from colonnade_core.algorithms.knn.types import UNLABELLED, KnnSettings
from colonnade_core.algorithms.knn.validation import Truth
from colonnade_core.algorithms.knn.validation import disclosures as score_disclosures
from colonnade_core.disclosure import Disclosure
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.sharing import ClearEngine, Engine, start_engine
from colonnade_core.sharing.cost import estimate_cost

if TYPE_CHECKING:
    from colonnade.tasks.knn.labels import Labels

_LEAST_HELD_OUT = 50  # On fewer rows, the noise in a score would pass 0.05.
_ASSUMED = "Everyone who is sampled has the bits to pay."
_OTHER_FIXES = "raise --fit-bits, or ask each partner for the consent `exact`"


@dataclass(frozen=True, repr=False)
class NoisyClassifier(Predictor):
    job: Job
    cells: Cells
    settings: KnnSettings
    summary: ClassifySummary  # Of the training. It is empty but at the leader.

    @classmethod
    def load(cls, job: Job, model: Model | None) -> NoisyClassifier:
        """Load a saved or kept part. The arbiter has none, and is told its sizes."""
        stored = agree_on_model(job, model)
        k, classes, summary = stored.k, stored.classes, ClassifySummary()
        if model is None:
            grid = ClippingGrid.of_arbiter()
            cells = Cells.blank(stored.rows, sum(job.plan.widths), k, classes, grid)
        else:
            cells = Cells.from_arrays(model.arrays, k, classes)
            ParseDict(model.details["summary"], summary)
        probabilities, bands = job.options["probabilities"], preparation.cut_offs(job, classes)
        settings = KnnSettings((k,), classes, probabilities=probabilities, noisy=True, bands=bands)
        return cls(job, cells, settings, summary)

    def store(self) -> None:
        [k], cells = self.settings.ks, self.cells
        stored = {"rows": len(cells), "classes": cells.classes, "p": 2.0, "k": k}
        details: dict[str, Any] = {"knn": stored, "summary": MessageToDict(self.summary)}
        if self.job.plan.leads:
            details["classes"] = [*self.summary.classes]
        self.job.save(k, cells.to_arrays(k), details)
        self.job.keep(k, cells.to_arrays(k), details)

    def disclosures(self, rows: int) -> list[Disclosure]:
        return [MODEL_SHAPE, *answers.disclosures(self.settings)]

    def estimate(self, rows: int) -> Estimate:
        def run(engine: Engine) -> None:
            answers.predict(engine, self.cells, _blank(self.job, rows), self.settings)

        return preparation.total([estimate_cost(run, self.job.link.holders)], "")

    def predict(self, rows: Matched, columns: Columns) -> Result:
        job, summary = self.job, ClassifySummary()
        engine = start_engine(job.link)
        found = answers.predict(engine, self.cells, columns, self.settings, job.progress)
        if found is None or rows.ids is None:
            return Result()
        table = job.budget.with_known(answer_rows(self.summary.classes, rows.ids, found))
        summary.CopyFrom(self.summary)
        summary.ClearField("validation")
        summary.ClearField("unlabelled_rows")
        summary.queries, summary.unmatched_queries = len(table), rows.unmatched
        return Result(summary, table)


def train(job: Job) -> Result:
    """Fit and validate, unless an earlier job's model was kept, and then answer."""
    matched = job.align()
    queries = job.align_queries() if job.options["query"] else Matched(0)
    sizes = replace(Sizes.of(matched.count, job.plan.spec.classify.holdout, None), sample=0)
    labels, settings = preparation.agree_classes(job, matched, exact=False)
    settings = replace(settings, ks=vote.distinct_ks(settings.ks), noisy=True)
    usual = price.sample_size(classes=settings.classes)
    fitted, scored = (
        min(job.options["fit_rows"] or usual, sizes.training),
        min(usual, sizes.held_out),
    )
    _check_sample(job, fitted, settings)
    _check_held_out(job, scored if sizes.held_out else None)
    preparation.check_sizes(job, replace(sizes, training=fitted))
    job.permit(rows=fitted, k=max(job.options["k"]), classes=settings.classes)
    job.reserve_queries(sizes.held_out)

    split = Split.draw(sizes, job.plan.spec.seed)
    held_out = matched.take(split.held_out)
    asked = queries if job.options["query"] or job.options["scores_only"] else held_out
    job.budget.expect_answers(asked)
    shown = answers.disclosures(settings) if asked.count else []
    if sizes.held_out:
        shown.append(SPLIT)
    if job.plan.terms.kept:
        shown.append(MODEL_SHAPE)
    elif sizes.held_out:
        shown += score_disclosures(settings)
    job.declare(CLASS_COUNT, *class_sizes.disclosures(job.link.holders), *shown)
    if job.plan.spec.dry_run:
        return Result(
            _estimate(job, settings, fitted, scored, asked.count) if job.plan.leads else None
        )

    training = _Rows(preparation.keep(matched, split.kept), labels, split.kept)
    testing = _Rows(held_out, labels, split.held_out)
    if labels:
        preparation.check_labelled(labels, split, max(settings.ks))
    if job.plan.terms.kept:
        classifier = NoisyClassifier.load(job, job.kept)
    else:
        classifier = _fit(job, training, testing, fitted, scored, settings)
    classifier.store()
    summary = ClassifySummary()
    summary.CopyFrom(classifier.summary)
    if job.plan.leads and job.options["partner_worth"]:
        alone = _validate_alone(job, training, testing, fitted, scored, settings)
        worth = validation.compare(*alone, summary.validation)
        summary.validation.partner_worth.extend(worth)
    training.matched.release()
    rows = classifier.predict(asked, job.encode(asked)).rows if asked.count else None
    if queries.count and rows is not None:
        summary.queries = len(rows)
    summary.unmatched_queries = queries.unmatched
    return Result(summary if job.plan.leads else None, rows)


@dataclass(frozen=True, repr=False)
class _Rows:
    """The training rows, or the held-out ones."""

    matched: Matched
    labels: Labels | None  # Of all the job's rows.
    places: Ints  # Among those.

    def sample(self, job: Job, chosen: Ints, bits: float) -> Sample:
        codes = self.labels.codes[self.places[chosen]] if self.labels else UNLABELLED
        return Sample(job.encode(self.matched.take(chosen)), np.full(len(chosen), codes), bits)


def _fit(
    job: Job, training: _Rows, testing: _Rows, fitted: int, scored: int, settings: KnnSettings
) -> NoisyClassifier:
    labels, classes, bits = training.labels, settings.classes, _bits(job, fitted, settings)
    if labels:  # What cannot work is refused before anyone pays.
        _check_classes(job, labels, labels.codes[training.places], fitted, bits)
    job.fit(training.matched)
    sample = training.sample(job, job.sample(training.matched, fitted, bits), bits)
    rows, sizes = sample.columns.rows, sample.sizes(classes)
    _check_sample(job, rows, settings, bits)
    if labels:
        _check_classes(job, labels, sample.labels, rows, bits, slack=2)
    preparation.check_class_sizes(job, rows, sizes if labels else None, max(job.options["k"]))
    engine = start_engine(job.link)
    cells = fitting.fit(engine, sample, job.plan.spreads, settings, progress=job.progress)

    summary, k = ClassifySummary(), settings.ks[0]
    if scored:
        bits = _held_out_bits(job)
        chosen = job.sample(testing.matched, scored, bits)
        _check_held_out(job, len(chosen))
        held_out = testing.sample(job, chosen, bits)
        outcome = Outcome(
            *scores.validate(engine, cells, held_out, settings, progress=job.progress)
        )
        k = outcome.k
        if labels:
            summary.validation.CopyFrom(_describe(outcome, labels, sample, held_out, settings))
    if labels:
        summary.k, summary.cells, summary.training_rows = k, len(cells), sizes.sum()
        summary.classes.extend(labels.classes)
        summary.unlabelled_rows = int(np.count_nonzero(labels.codes == UNLABELLED))
    return NoisyClassifier(job, cells, replace(settings, ks=(k,)), summary)


def _validate_alone(
    job: Job, training: _Rows, testing: _Rows, fitted: int, scored: int, settings: KnnSettings
) -> tuple[Ints, Validation]:
    """Fit and score the leader's columns in the clear, with the same noise as the joint model.

    Against exact kNN, the cells' smoothing alone would pass for a partner's worth.
    """

    def own(rows: _Rows, count: int, bits: float) -> Sample:
        chosen = validation.choose(rows.matched.count, count, job.plan.spec.seed, "alone")
        sample = rows.sample(job, chosen, bits)
        return replace(sample, columns=replace(sample.columns, widths=job.plan.widths[:1]))

    assert training.labels is not None
    engine, sample = ClearEngine(), own(training, fitted, _bits(job, fitted, settings))
    held_out = own(testing, scored, _held_out_bits(job))
    cells = fitting.fit(engine, sample, job.plan.spreads[:1], settings, progress=job.progress)
    outcome = Outcome(*scores.validate(engine, cells, held_out, settings))
    described = _describe(outcome, training.labels, sample, held_out, settings)
    return held_out.sizes(settings.classes), described


def _describe(
    outcome: Outcome, labels: Labels, sample: Sample, held_out: Sample, settings: KnnSettings
) -> Validation:
    truth, sizes = Truth(held_out.labels, held_out.labels[:0]), sample.sizes(settings.classes)
    return validation.describe(outcome, truth, labels.classes, sizes, settings)


def _bits(job: Job, rows: int, settings: KnnSettings) -> float:
    return job.options["fit_bits"] or price.default_bits(rows, settings.classes)


def _held_out_bits(job: Job) -> float:
    return job.options["fit_bits"] or price.HELD_OUT_BITS


def _check_sample(job: Job, rows: int, settings: KnnSettings, paid: float | None = None) -> None:
    if settings.classes < 2:
        job.link.fail("A noisy model needs two classes or more, and the labels have one.")
    bits = paid or _bits(job, rows, settings)
    least = settings.classes * fitting.least_class(job.plan.widths, job.plan.spreads, bits)
    if rows < least:
        short = "have the bits to pay" if paid else "are there to fit on"
        job.link.fail(
            f"A noisy model of {settings.classes:,} classes needs {least:,} rows, and only "
            f"{rows:,} {short}.\nUse more rows or fewer columns, {_OTHER_FIXES}."
        )


def _check_held_out(job: Job, rows: int | None) -> None:
    if rows is not None and rows < _LEAST_HELD_OUT:
        job.link.fail(
            f"Noisy scores need {_LEAST_HELD_OUT} held-out rows with bits to spare, and there are "
            f"{rows}.\nGive --holdout a larger share."
        )


def _check_classes(
    job: Job, labels: Labels, codes: Ints, fitted: int, bits: float, slack: int = 1
) -> None:
    """Refuse a class too small for a sample of `fitted` of these rows. Only the leader is told.

    A sample that has been paid for gets `slack`, so that chance alone does not waste it.
    """
    sizes = np.bincount(codes[codes >= 0], minlength=len(labels.classes)) * fitted // len(codes)
    least = fitting.least_class(job.plan.widths, job.plan.spreads, bits)
    if sizes.min() * slack < least:
        larger = "Raise --fit-rows, merge" if fitted < len(codes) else "Merge"
        raise InputError(
            f"A noisy model needs {least:,} rows of each class, and "
            f"{quoted(labels.classes[sizes.argmin()])} has {counted(int(sizes.min()), 'row')} "
            f"among the {fitted:,} to fit on.\n{larger} it with another class, {_OTHER_FIXES}."
        )


def _blank(job: Job, rows: int) -> Columns:
    return Columns(np.zeros((rows, job.plan.widths[0])), job.plan.widths, job.plan.scaling)


def _estimate(job: Job, settings: KnnSettings, fitted: int, scored: int, asked: int) -> Estimate:
    def sample(rows: int) -> Sample:
        return Sample(
            _blank(job, rows), np.arange(rows) % settings.classes, _bits(job, rows, settings)
        )

    def run(engine: Engine) -> None:
        cells = fitting.fit(engine, sample(fitted), job.plan.spreads, settings)
        if scored:
            scores.validate(engine, cells, sample(scored), settings)
        if asked:
            last = replace(settings, ks=settings.ks[-1:])
            answers.predict(engine, cells, _blank(job, asked), last)

    return preparation.total([estimate_cost(run, job.link.holders)], _ASSUMED)
