"""Clustering rows on shares, and assigning new rows to a saved clustering."""

from __future__ import annotations

from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.jobs.job import Matched
from colonnade.jobs.roles.invitations import expect
from colonnade.jobs.task import Result, Runner
from colonnade.tables.wording import listed
from colonnade.tasks.clustering.profiles import Profiles
from colonnade.tasks.clustering.segments import segments
from colonnade.v1.jobs_pb2 import ClusterScores, ClusterSummary, Estimate
from colonnade.v1.session_pb2 import StartRows
from colonnade_core.algorithms.clustering import pipeline as clustering
from colonnade_core.algorithms.clustering.models import MODELS, ClusterModel
from colonnade_core.algorithms.clustering.types import WITHHELD, Clustering, ClusterSettings
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.disclosure import Disclosure
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Ints
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.link import LEADER
from colonnade_core.sharing import start_engine
from colonnade_core.sharing.cost import Cost, estimate_cost
from colonnade_core.spill import shards

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tables import Table

# A dry run assumes --max-iter iterations, unless that is so high as to be only a safeguard.
_MOST_ASSUMED, _USUAL_ITERATIONS = 100, 20


class ClusterRunner(Runner):
    def prepare(self) -> None:
        from colonnade.tasks.clustering.agreement import check_classes

        job, table = self.job, self.job.table
        assert table is not None
        self._find_starts(table, f"not in {job.home.config.name}'s data")
        if job.options["label"] and table.labels is not None:
            check_classes(table.labels)

    def run(self) -> Result:
        job = self.job
        matched, settings = job.align(), self._settings()
        if (largest := max(settings.ks)) > matched.count:
            job.fail(
                f"-k {largest} asks for more clusters than there are rows: {matched.count:,} "
                f"{'matched' if job.link.holders > 1 else 'read'}."
            )
        # The centres say as much about a small sample as they would about a small table.
        job.permit(rows=settings.most_fitted(matched.count))
        job.declare(*self.disclosures(matched.count, settings))
        if job.spec.dry_run:
            return Result(self._estimate(matched.count, settings) if job.leads else None)

        if settings.init == "given":
            settings = replace(settings, start_rows=self.start_rows(matched, largest))
        job.fit(matched)
        columns = job.encode(matched)
        profiles = Profiles(job, matched, settings)
        classes = matched.table.labels if matched.table and job.options["label"] else None
        matched.release()

        found = self.cluster(columns, settings, profiles)
        if matched.ids is None:
            return Result()
        medoids = [] if found.medoid_rows is None else matched.ids[found.medoid_rows].to_list()
        people = None
        if job.task.keeps_people:  # Where the medoids stay secret, any row may be one.
            people = matched.ids if found.medoid_rows is None else matched.ids[found.medoid_rows]
        job.save(found.k, found.model, people=people)
        summary = ClusterSummary(
            k=found.k,
            iterations=found.iterations,
            scores=[ClusterScores(**asdict(scores)) for scores in found.scores],
            medoid_ids=medoids,
            components=found.components or 0,
            profiles=profiles.gather(columns, found),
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

    def predict(self) -> Result:
        job = self.job
        matched, model = job.align(), job.model.arrays if job.model else {}
        job.declare(*self.assign_disclosures())
        if job.spec.dry_run:
            cost = self.assign_cost(matched.count, model) if job.leads else Cost()
            return Result(Estimate(**asdict(cost)))
        columns = job.encode(matched)
        matched.release()
        with job.checking_values(matched):
            self.check_rows(columns, model)
        labels = self.assign(columns, model)
        if matched.ids is None or labels is None:
            return Result()
        return _with_labels(ClusterSummary(k=job.model_k), matched.ids, labels)

    # The steps that another protocol does in its own way.

    def disclosures(self, rows: int, settings: ClusterSettings) -> list[Disclosure]:
        return clustering.disclosures(settings, rows, self.job.widths, self.job.scaling)

    def cluster(
        self, columns: Columns, settings: ClusterSettings, profiles: Profiles
    ) -> Clustering:
        engine = start_engine(self.job.link)
        arguments = engine, columns, settings, self.job.progress, profiles.originals
        return clustering.cluster(*arguments, noisy=profiles.noisy, secret=self.job.secret_seed())

    def cost(self, rows: int, settings: ClusterSettings) -> Cost:
        return clustering.estimate(rows, self.job.widths, self.job.scaling, settings)

    def start_rows(self, matched: Matched, k: int) -> tuple[int, ...]:
        """Return the start rows. They travel as places, so that an unmatched ID never does."""
        link = self.job.link
        if link.party in link.participants:
            starts = link.receive_message(LEADER, StartRows)
            distinct = {row for row in starts.rows if row < matched.count}
            expect(len(distinct) == len(starts.rows) == k, LEADER, starts)
            return tuple(starts.rows)
        rows = self.leaders_start_rows(matched)
        for participant in link.participants if self.job.leads else ():
            link.send_message(participant, StartRows(rows=rows))
        return rows

    def assign_disclosures(self) -> list[Disclosure]:
        return ClusterModel.disclosures(self.job.model_k)

    def check_rows(self, columns: Columns, model: ModelPart) -> None:
        if self.job.holds:
            Grid.from_arrays(model).check(columns.stored)

    def assign(self, columns: Columns, model: ModelPart) -> Ints | None:
        self.job.progress("assigning", 0, 1)
        return self._typed(model).predict(start_engine(self.job.link), columns)

    def assign_cost(self, rows: int, model: ModelPart) -> Cost:
        widths = self.job.widths
        columns = Columns(np.zeros((rows, widths[LEADER])), widths, self.job.scaling)
        return estimate_cost(
            lambda engine: self._typed(model).predict(engine, columns), len(widths)
        )

    def leaders_start_rows(self, matched: Matched) -> tuple[int, ...]:
        if not self.job.leads or matched.table is None:
            return ()
        return self._find_starts(matched.table, "not held by every holder")

    def _typed(self, model: ModelPart) -> ClusterModel:
        job = self.job
        kind = MODELS[job.algorithm.name]
        return (
            kind.from_arrays(model) if job.holds else kind.of_arbiter(job.model_k, sum(job.widths))
        )

    def _settings(self) -> ClusterSettings:
        """An option that is named as a setting is passed on as it is."""
        job, options = self.job, self.job.options
        named = {field.name: options.get(field.name) for field in fields(ClusterSettings)}
        given: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
        # With several k, one poor random start would decide which is chosen.
        init = options["init"] or ("random" if len(options["k"]) == 1 else "k-means++")
        exact = job.consenting("exact-profiles")
        given.update(
            ks=tuple(sorted(options["k"])),
            init="given" if options["init_ids"] else init,
            exact_inertia=job.all_consent("inertia"),
            profiled=exact,
            noisily_profiled=tuple(p for p in job.consenting("profiles") if p not in exact),
            all_scores=options["all_scores"] or options["scores_only"],
            saved=bool(job.spec.save_as),
        )
        return ClusterSettings(**given)

    def _find_starts(self, table: Table, absent: str) -> tuple[int, ...]:
        ids = self.job.options["init_ids"] or []
        rows = table.positions(ids) if ids else []
        if unknown := [name for name, row in zip(ids, rows, strict=True) if row is None]:
            raise InputError(f"--init-ids names IDs that are {absent}: {listed(unknown)}.")
        return tuple(row for row in rows if row is not None)

    def _estimate(self, rows: int, settings: ClusterSettings) -> Estimate:
        iterations = settings.max_iter if settings.max_iter <= _MOST_ASSUMED else _USUAL_ITERATIONS
        starts = tuple(range(max(settings.ks))) if settings.init == "given" else ()
        cost = self.cost(rows, replace(settings, max_iter=iterations, start_rows=starts))
        assumptions = f"Each start takes {iterations} iterations."
        return Estimate(**asdict(cost), iterations=iterations, assumptions=assumptions)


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
