"""One party's part of a kNN model: how it answers, what that costs and how it is stored."""

from __future__ import annotations

import io
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.jobs.context import JobContext
from colonnade.jobs.invitations import expect
from colonnade.jobs.values import MAX_K
from colonnade.tables.wording import counted, listed
from colonnade.tasks.knn import MAX_P
from colonnade.v1.classify_pb2 import KnnModel
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.algorithms.knn import on_shares
from colonnade_core.algorithms.knn.types import MAX_CLASSES, KnnSettings, Predictions, TrainingSet
from colonnade_core.disclosure import Disclosure
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Floats
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing import start_engine
from colonnade_core.sharing.cost import Cost

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, repr=False)
class Answers:
    """The leader's own part of a model."""

    classes: list[str]
    ids: pl.Series

    def rows(self, ids: pl.Series, found: Predictions) -> pl.DataFrame:
        """Return the result's rows, for predictions at a single k."""
        import polars as pl

        columns = {"ids": ids, "predictions": pl.Series(self.classes).gather(found.classes[:, 0])}
        if found.probabilities is not None:
            columns["probabilities"] = pl.Series(found.probabilities[:, 0])
        if found.neighbours is not None:
            flat = self.ids.gather(found.neighbours.ravel())
            columns["neighbours"] = flat.reshape(found.neighbours.shape)
        return pl.DataFrame(columns)


@dataclass(frozen=True, repr=False)
class SharesSearch:
    """The steps that another protocol does in its own way."""

    job: JobContext

    def check_rows(self, rows: int) -> None:
        """Refuse more training rows than the protocol takes."""

    def disclosures(self, rows: int, queries: int, settings: KnnSettings) -> list[Disclosure]:
        job = self.job
        return on_shares.disclosures(settings, rows, queries, job.link.holders, job.scaling)

    def classify(
        self, training: TrainingSet, queries: Floats, settings: KnnSettings
    ) -> Predictions | None:
        engine = start_engine(self.job.link)
        return on_shares.classify(engine, training, queries, settings, self.job.progress)

    def cost(self, rows: int, queries: int, settings: KnnSettings) -> Cost:
        return on_shares.estimate(rows, self.job.widths, queries, settings)


@dataclass(frozen=True, repr=False)
class Classifier:
    job: JobContext
    search: SharesSearch
    training: TrainingSet
    settings: KnnSettings
    answers: Answers | None  # The leader's alone.

    def classify(self, queries: Floats, ids: pl.Series | None) -> Predictions | None:
        """Return the predictions at the leader, which refuses by ID what was out of range."""
        found = self.search.classify(self.training, queries, self.settings)
        if found and ids is not None and found.out_of_range.any():
            refused = ids.filter(found.out_of_range)
            raise InputError(
                f"{counted(len(refused), 'row')} cannot be classified exactly, such as ID "
                f"{listed(refused.head(5))}: too far outside the training data, or its distances "
                f"out of range for -p {self.settings.p:g}.\n"
                "Correct such rows or leave them out, or use a lower -p."
            )
        return found

    def with_k(self, k: int) -> Classifier:
        return replace(self, settings=replace(self.settings, ks=(k,)))

    def save(self) -> None:
        if not self.job.spec.save_as:
            return
        labels, excluded = self.training.labels, self.training.excluded
        arrays: ModelPart = {"training": self.training.columns.own}
        if excluded.any():
            arrays["excluded"] = np.flatnonzero(excluded)
        stored = _stored(self.training.rows, self.settings)
        details: dict[str, Any] = {
            "knn": {field.name: getattr(stored, field.name) for field in _FIELDS}
        }
        if self.answers and labels is not None:
            ids = self.answers.ids.to_frame("ids").write_ipc_stream(None, compression="zstd")
            arrays |= {
                "labels": labels.astype(np.uint16),
                "ids": np.frombuffer(ids.getvalue(), np.uint8),
            }
            details["classes"] = self.answers.classes
        self.job.save(self.settings.ks[0], arrays, details)

    @classmethod
    def load(cls, job: JobContext, search: SharesSearch) -> Classifier:
        """Take up the job's model. Every holder tells the arbiter its sizes and settings."""
        link, model, answers, labels = job.link, job.model, None, None
        if model is None:
            stored = link.receive_message(LEADER, KnnModel)
            fits = 1 <= job.model_k <= min(stored.rows, MAX_K) and 1 <= stored.p <= MAX_P
            expect(fits and 1 <= stored.classes <= MAX_CLASSES, LEADER, stored)
            job.check_rows(stored.rows)
            for participant in link.participants:  # No alignment vouches for the rows.
                expect(link.receive_message(participant, KnnModel) == stored, LEADER, stored)
            own = np.empty((stored.rows, 0))
        else:
            stored, own = KnnModel(**model.details["knn"]), model.arrays["training"]
            job.check_rows(stored.rows)
            if link.holders > 1:
                link.send_message(ARBITER, stored)
        if model and job.leads:
            import polars as pl

            ids = pl.read_ipc_stream(io.BytesIO(model.arrays["ids"].tobytes())).to_series()
            answers = Answers(model.details["classes"], ids)
            labels = model.arrays["labels"].astype(np.int64)
        excluded = np.zeros(stored.rows, np.bool_)
        if model and "excluded" in model.arrays:
            excluded[model.arrays["excluded"]] = True
        asked = job.spec.predict
        settings = KnnSettings(
            (job.model_k,),
            stored.classes,
            stored.p,
            stored.distance_weights,
            stored.balanced,
            asked.probabilities,
            asked.neighbours,
        )
        training = TrainingSet(Columns(own, job.widths, job.scaling), labels, excluded)
        return cls(job, search, training, settings, answers)


_FIELDS = KnnModel.DESCRIPTOR.fields


def _stored(rows: int, settings: KnnSettings) -> KnnModel:
    return KnnModel(
        rows=rows,
        classes=settings.classes,
        p=settings.p,
        distance_weights=settings.distance_weights,
        balanced=settings.balanced,
    )
