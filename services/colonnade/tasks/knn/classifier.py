"""One party's part of a kNN model: how it answers, what that costs and how it is stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from colonnade.home import Model
from colonnade.jobs.job import Job
from colonnade.jobs.values import MAX_K
from colonnade.tables.wording import quoted
from colonnade.tasks.knn import MAX_P
from colonnade.tasks.knn.preparation import cut_offs
from colonnade.v1.classify_pb2 import KnnModel
from colonnade_core.algorithms.coreset.price import most_cells
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.algorithms.knn import on_shares
from colonnade_core.algorithms.knn.on_shares import Outcome
from colonnade_core.algorithms.knn.types import (
    MAX_CLASSES,
    KnnSettings,
    OutOfRangeError,
    Predictions,
    Request,
    TrainingSet,
)
from colonnade_core.disclosure import Disclosure
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.link import ARBITER, LEADER, expect
from colonnade_core.sharing import ClearEngine, start_engine
from colonnade_core.sharing.cost import Cost

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, repr=False)
class Answers:
    """The leader's own part of a model."""

    classes: list[str]
    ids: pl.Series

    def rows(self, ids: pl.Series, found: Predictions) -> pl.DataFrame:
        return answer_rows(self.classes, ids, found, self.ids)


def answer_rows(
    classes: Sequence[str],
    ids: pl.Series,
    found: Predictions,
    training_ids: pl.Series | None = None,
) -> pl.DataFrame:
    import polars as pl

    columns = {"ids": ids}
    if found.banded:
        columns["bands"] = pl.Series(found.classes, dtype=pl.UInt32)
    else:
        columns["predictions"] = pl.Series([*classes]).gather(found.classes)
    if found.probabilities is not None:
        columns["probabilities"] = pl.Series(found.probabilities)
    if found.neighbours is not None and training_ids is not None:
        flat = training_ids.gather(found.neighbours.ravel())
        columns["neighbours"] = flat.reshape(found.neighbours.shape)
    return pl.DataFrame(columns).filter(~found.withheld)


def agree_on_model(job: Job, model: Model | None) -> KnnModel:
    """Return a stored model's sizes and settings, which every holder tells the arbiter."""
    link = job.link
    if model is None:
        stored = link.receive_message(LEADER, KnnModel)
        if job.plan.noisy:
            whole_classes = stored.classes > 1 and stored.rows % stored.classes == 0
            fits = whole_classes and 0 < stored.rows <= most_cells(classes=stored.classes)
        else:
            fits = 1 <= job.plan.model_k <= min(stored.rows, MAX_K) and 1 <= stored.p <= MAX_P
        expect(fits and 1 <= stored.classes <= MAX_CLASSES, LEADER, stored)
        for participant in link.participants:  # No alignment vouches for the rows.
            expect(link.receive_message(participant, KnnModel) == stored, LEADER, stored)
    else:
        stored = KnnModel(**model.details["knn"])
        if link.holders > 1:
            link.send_message(ARBITER, stored)
    job.home.config.check_size(rows=stored.rows, columns=sum(job.plan.widths))
    return stored


@dataclass(frozen=True, repr=False)
class SharesSearch:
    """The search on shares. A published protocol overrides these steps."""

    job: Job
    rounds_scores: ClassVar[bool] = True

    def check_rows(self, rows: int) -> None:
        """Refuse more training rows than the protocol takes."""

    def disclosures(self, request: Request, rows: int) -> list[Disclosure]:
        if self.job.plan.live:
            return on_shares.live_disclosures(request, rows, self.job.link.holders)
        return on_shares.disclosures(request, rows, self.job.link.holders, self.job.plan.scaling)

    def classify(
        self, training: TrainingSet, queries: Floats, truth: Ints | None, request: Request
    ) -> Outcome:
        engine = start_engine(self.job.link)
        if self.job.plan.live:
            pay, rule_out = self.job.budget.pay_ahead, self.job.budget.rule_out
            return on_shares.classify_live(engine, training, queries, request, pay, rule_out)
        return on_shares.classify(engine, training, queries, truth, request, self.job.progress)

    def cost(self, request: Request, rows: int) -> Cost:
        return on_shares.estimate(request, rows, self.job.plan.widths)


class OwnColumnsSearch(SharesSearch):
    """The leader's search by itself, in the clear."""

    def classify(
        self, training: TrainingSet, queries: Floats, truth: Ints | None, request: Request
    ) -> Outcome:
        columns = replace(training.columns, widths=training.columns.widths[:1])
        request = replace(request, settings=replace(request.settings, exact=True), answered=0)
        alone = replace(training, columns=columns)
        return on_shares.classify(ClearEngine(), alone, queries, truth, request, self.job.progress)


def stored_rows(training: TrainingSet) -> ModelPart:
    arrays: ModelPart = {"training": training.columns.own}
    if training.excluded.any():
        arrays["excluded"] = np.flatnonzero(training.excluded)
    if training.labels is not None:
        arrays["labels"] = training.labels.astype(np.uint16)
    return arrays


@dataclass(frozen=True, repr=False)
class Classifier:
    job: Job
    search: SharesSearch
    training: TrainingSet
    settings: KnnSettings
    answers: Answers | None  # The leader's alone.

    def classify(
        self, queries: Floats, ids: pl.Series | None, request: Request, truth: Ints | None = None
    ) -> Outcome:
        """Search for the queries. The leader refuses, by its ID, one that is out of range."""
        try:
            return self.search.classify(self.training, queries, truth, request)
        except OutOfRangeError as error:
            if error.query is None or ids is None:
                self.job.link.fail("A row cannot be classified exactly.")
            raise InputError(
                f"The row with ID {quoted(ids[error.query])} cannot be classified exactly: it is "
                "too far outside the training data, or its distances are out of range for "
                f"-p {self.settings.p:g}.\n"
                "Correct such rows or leave them out, or use a lower -p."
            ) from None

    def with_k(self, k: int) -> Classifier:
        return replace(self, settings=replace(self.settings, ks=(k,)))

    def details(self) -> dict[str, Any]:
        """Return what a stored model has besides its rows."""
        stored = {  # The fields of `KnnModel`.
            "rows": int(self.training.rows),
            "classes": self.settings.classes,
            "p": float(self.settings.p),
            "distance_weights": self.settings.distance_weights,
            "balanced": self.settings.balanced,
        }
        return {"knn": stored, "classes": self.answers.classes} if self.answers else {"knn": stored}

    @classmethod
    def load(cls, job: Job, search: SharesSearch) -> Classifier:
        model, answers, labels = job.own.model if job.own else None, None, None
        stored = agree_on_model(job, model)
        own = model.arrays["training"] if model else np.empty((stored.rows, 0))
        if model and job.plan.leads and model.ids is not None:
            answers = Answers(model.details["classes"], model.ids)
            labels = model.arrays["labels"].astype(np.int64)
        excluded = np.zeros(stored.rows, np.bool_)
        if model and "excluded" in model.arrays:
            excluded[model.arrays["excluded"]] = True
        asked = job.plan.spec.predict
        settings = KnnSettings(
            (job.plan.model_k,),
            stored.classes,
            stored.p,
            stored.distance_weights,
            stored.balanced,
            asked.probabilities,
            asked.neighbours,
            exact=job.plan.unrounded,
            bands=cut_offs(job, stored.classes),
        )
        training = TrainingSet(Columns(own, job.plan.widths, job.plan.scaling), labels, excluded)
        return cls(job, search, training, settings, answers)
