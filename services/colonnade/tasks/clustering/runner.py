"""Clustering rows on shares, and assigning new rows to a saved clustering."""

from __future__ import annotations

from dataclasses import asdict, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.jobs.job import Job
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.own_data import OwnData
from colonnade.jobs.steps.plan import JobPlan
from colonnade.jobs.task import Predictor, Result, Runner
from colonnade.tables.wording import listed
from colonnade.tasks.clustering.noisy import NoisyFit
from colonnade.tasks.clustering.profiles import Profiles
from colonnade.tasks.clustering.segments import segments
from colonnade.v1.jobs_pb2 import ClusterScores, ClusterSummary, Estimate, Profile
from colonnade.v1.session_pb2 import StartRows
from colonnade_core.algorithms.clustering import pipeline as clustering
from colonnade_core.algorithms.clustering.models import (
    MODELS,
    ClusterModel,
    KMeansModel,
    NoisyKMeansModel,
)
from colonnade_core.algorithms.clustering.refitting import Refit
from colonnade_core.algorithms.clustering.types import WITHHELD, Clustering, ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.disclosure import Disclosure
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.link import LEADER, expect
from colonnade_core.progress import no_progress
from colonnade_core.sharing import Engine, start_engine
from colonnade_core.sharing.cost import Cost, estimate_cost
from colonnade_core.spill import shards

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tables import Table

# A dry run assumes --max-iter iterations, unless that is so high as to be only a safeguard.
_MOST_ASSUMED, _USUAL_ITERATIONS = 100, 20


class ClusterPredictor(Predictor):
    def __init__(self, job: Job) -> None:
        self.job, self.arrays = job, job.own.model.arrays if job.own and job.own.model else {}

    def disclosures(self, rows: int) -> list[Disclosure]:
        return ClusterModel.disclosures(self.job.plan.model_k)

    def estimate(self, rows: int) -> Estimate:
        return Estimate(**asdict(self.cost(rows)))

    def check_rows(self, columns: Columns) -> None:
        if not self.job.plan.noisy:  # A noisy model clips far rows.
            Grid.from_arrays(self.arrays).check(columns.stored)

    def predict(self, rows: Matched, columns: Columns) -> Result:
        labels = self.assign(columns)
        if rows.ids is None or labels is None:
            return Result()
        _fill_in_known(self.job, labels)
        return _with_labels(ClusterSummary(k=self.job.plan.model_k), rows.ids, labels)

    def assign(self, columns: Columns) -> Ints | None:
        self.job.progress("assigning", 0, 1)
        return self._model().predict(start_engine(self.job.link), columns)

    def cost(self, rows: int) -> Cost:
        plan = self.job.plan
        columns = Columns(np.zeros((rows, plan.widths[LEADER])), plan.widths, plan.scaling)
        return estimate_cost(lambda engine: self._model().predict(engine, columns), plan.holders)

    def _model(self) -> ClusterModel:
        plan = self.job.plan
        kind = NoisyKMeansModel if plan.noisy else MODELS[plan.algorithm.name]
        if plan.holds:
            return kind.from_arrays(self.arrays)
        return kind.of_arbiter(plan.model_k, sum(plan.widths))


class ClusterRunner(Runner):
    predictor_type = ClusterPredictor

    @staticmethod
    def prepare(own: OwnData) -> None:
        from colonnade.tasks.clustering.agreement import check_classes

        assert own.table is not None
        _find_starts(own.plan, own.table, f"not in {own.home.config.name}'s data")
        if own.plan.options["label"] and own.table.labels is not None:
            check_classes(own.table.labels)

    def run(self) -> Result:
        job = self.job
        expect(bool(job.options["k"]), LEADER, job.plan.spec)
        matched, settings = job.align(), self._settings()
        if (largest := max(settings.ks)) > matched.count:
            job.link.fail(
                f"-k {largest} asks for more clusters than there are rows: {matched.count:,} "
                f"{'matched' if job.link.holders > 1 else 'read'}."
            )
        # The centres say as much about a small sample as they would about a small table.
        job.permit(rows=settings.most_fitted(matched.count))
        noisy = NoisyFit(job, matched, settings, self._start) if job.plan.noisy else None
        job.declare(*(noisy.disclosures if noisy else self.disclosures(matched.count, settings)))
        if job.plan.spec.dry_run:
            if not job.plan.leads:
                return Result()
            return Result(noisy.estimate() if noisy else self._estimate(matched.count, settings))

        sample = noisy.draw_sample() if noisy else None
        if settings.init == "given":
            settings = replace(settings, start_rows=self.start_rows(matched, largest))
        job.fit(matched)
        columns = job.encode(matched, self._check_rows)
        profiles = Profiles(job, matched, settings)
        classes = matched.table.labels if matched.table and job.options["label"] else None
        matched.release()

        found = (
            noisy.cluster(columns, sample) if noisy else self.cluster(columns, settings, profiles)
        )
        if found.labels is not None:
            _fill_in_known(job, found.labels)
        described = self.profile(columns, found, profiles)
        if matched.ids is None:
            return Result()
        medoids = [] if found.medoid_rows is None else matched.ids[found.medoid_rows].to_list()
        people, details = None, self._for_refits(columns)
        if job.plan.task.keeps_people:  # Where the medoids stay secret, any row may be one.
            people = matched.ids if found.medoid_rows is None else matched.ids[found.medoid_rows]
        else:
            job.keep(found.k, found.model, details)
        job.save(found.k, found.model, details, people=people)
        summary = ClusterSummary(
            k=found.k,
            iterations=found.iterations,
            scores=[ClusterScores(**asdict(scores)) for scores in found.scores],
            medoid_ids=medoids,
            components=found.components or 0,
            profiles=described,
        )
        if found.labels is None:
            return Result(summary, _rows(matched.ids[:0], np.empty(0, np.int64)))
        if classes is not None:
            from colonnade.tasks.clustering.agreement import add_agreement

            answered = found.labels != WITHHELD
            add_agreement(summary, classes.filter(answered), found.labels[answered])
        result = _with_labels(summary, matched.ids, found.labels)
        summary.segments.extend(segments(summary))
        return result

    def predictor(self) -> Predictor:
        return self.predictor_type(self.job)

    # A published protocol overrides the next five steps.

    def disclosures(self, rows: int, settings: ClusterSettings) -> list[Disclosure]:
        return clustering.disclosures(settings, rows, self.job.plan.widths, self.job.plan.scaling)

    def cluster(
        self, columns: Columns, settings: ClusterSettings, profiles: Profiles
    ) -> Clustering:
        return self._cluster(start_engine(self.job.link), columns, settings)

    def profile(self, columns: Columns, found: Clustering, profiles: Profiles) -> list[Profile]:
        return profiles.gather(columns, found.k, found.labels)

    def cost(self, rows: int, settings: ClusterSettings) -> Cost:
        plan, run = self.job.plan, partial(self._cluster, settings=settings)
        return clustering.estimate(rows, plan.widths, plan.scaling, settings, run)

    def start_rows(self, matched: Matched, k: int) -> tuple[int, ...]:
        """Return the start rows. Row numbers are sent, so that no unmatched ID leaves."""
        link = self.job.link
        if link.party in link.participants:
            starts = link.receive_message(LEADER, StartRows)
            distinct = {row for row in starts.rows if row < matched.count}
            expect(len(distinct) == len(starts.rows) == k, LEADER, starts)
            return tuple(starts.rows)
        rows = self.leaders_start_rows(matched)
        for participant in link.participants if self.job.plan.leads else ():
            link.send_message(participant, StartRows(rows=rows))
        return rows

    def leaders_start_rows(self, matched: Matched) -> tuple[int, ...]:
        if not self.job.plan.leads or matched.table is None:
            return ()
        return _find_starts(self.job.plan, matched.table, "not held by every holder")

    @cached_property
    def _start(self) -> KMeansModel | None:
        """This party's part of the model that the job starts from."""
        plan, own = self.job.plan, self.job.own
        if not plan.options.get("start_from"):
            return None
        noisy = own.start.info.noisy if own and own.start else plan.noisy
        kind = NoisyKMeansModel if noisy else KMeansModel
        if own and own.start:
            return kind.from_arrays(own.start.arrays)
        return kind.of_arbiter(plan.options["k"][0], sum(plan.widths))

    def _check_rows(self, columns: Columns) -> None:
        if self._start:
            self._start.grid.check(columns.stored)

    def _cluster(self, engine: Engine, columns: Columns, settings: ClusterSettings) -> Clustering:
        job, method = self.job, None
        if self._start:
            saved = job.own.start if job.own else None
            changed = saved is not None and saved.details.get("checksum") != columns.checksum()
            method = Refit(engine, columns, settings, self._start, changed)
        progress = no_progress if job.plan.spec.dry_run else job.progress
        return clustering.cluster(engine, columns, settings, progress, method=method)

    def _for_refits(self, columns: Columns) -> dict[str, Any]:
        """Return what a job that starts from this model needs besides its centres."""
        plan = self.job.plan
        if plan.noisy:
            return {"spread": plan.spreads[plan.party]}
        stored = plan.spec.save_as or not plan.unrounded
        return {"checksum": columns.checksum()} if stored and plan.task.name == "kmeans" else {}

    def _settings(self) -> ClusterSettings:
        """An option that is named as a setting is passed on as it is."""
        job, options = self.job, self.job.options
        named = {field.name: options.get(field.name) for field in fields(ClusterSettings)}
        given: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
        # With several k, one poor random start would decide which is chosen.
        init = options["init"] or ("random" if len(options["k"]) == 1 else "k-means++")
        if options.get("start_from"):
            init = "saved"
        exact = job.plan.consenting("exact-profiles")
        given.update(
            ks=tuple(sorted(options["k"])),
            init="given" if options["init_ids"] else init,
            exact_inertia=job.plan.all_consent("inertia") and not job.plan.noisy,
            profiled=exact,
            noisily_profiled=tuple(p for p in job.plan.consenting("profiles") if p not in exact),
            all_scores=options["all_scores"] or options["scores_only"],
            saved=bool(job.plan.spec.save_as),
        )
        return ClusterSettings(**given)

    def _estimate(self, rows: int, settings: ClusterSettings) -> Estimate:
        iterations = settings.max_iter if settings.max_iter <= _MOST_ASSUMED else _USUAL_ITERATIONS
        starts = tuple(range(max(settings.ks))) if settings.init == "given" else ()
        cost = self.cost(rows, replace(settings, max_iter=iterations, start_rows=starts))
        assumptions = f"Each start takes {iterations} iterations."
        return Estimate(**asdict(cost), iterations=iterations, assumptions=assumptions)


def _find_starts(plan: JobPlan, table: Table, absent: str) -> tuple[int, ...]:
    ids = plan.options["init_ids"] or []
    rows = table.positions(ids) if ids else []
    if unknown := [name for name, row in zip(ids, rows, strict=True) if row is None]:
        raise InputError(f"--init-ids names IDs that are {absent}: {listed(unknown)}.")
    return tuple(row for row in rows if row is not None)


def _fill_in_known(job: Job, labels: Ints) -> None:
    """At the leader, put in the labels that an earlier job opened."""
    stored, known = job.budget.stored, job.budget.known
    if stored is not None and known.any():
        labels[known] = stored["clusters"].filter(known).to_numpy()


def _with_labels(summary: ClusterSummary, ids: pl.Series, labels: Ints) -> Result:
    counts = (np.bincount(_given(labels[span]), minlength=summary.k) for span in shards(len(ids)))
    summary.sizes.extend(np.sum([*counts], axis=0).tolist())
    return Result(summary, _rows(ids, labels))


def _rows(ids: pl.Series, labels: Ints) -> pl.DataFrame:
    import polars as pl

    from colonnade.tables.storage.shards import collect_column, marked

    clusters = (pl.Series(_given(labels[span]).astype(np.uint32)) for span in shards(len(ids)))
    return pl.DataFrame(
        {"ids": marked(ids, labels != WITHHELD), "clusters": collect_column(clusters)}
    )


def _given(labels: Ints) -> Ints:
    given: Ints = labels[labels != WITHHELD]
    return given
