"""The steps in which a noisy k-means job differs from an exact one."""

from __future__ import annotations

from dataclasses import asdict, replace

import numpy as np

from colonnade.jobs.job import Job
from colonnade.jobs.steps.aligning import Matched
from colonnade.v1.jobs_pb2 import Estimate
from colonnade_core.algorithms.clustering import pipeline as clustering
from colonnade_core.algorithms.clustering.models import KMeansModel, NoisyKMeansModel
from colonnade_core.algorithms.clustering.noisy import pipeline as noisy
from colonnade_core.algorithms.clustering.types import Clustering, ClusterSettings
from colonnade_core.algorithms.coreset import price
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.linalg.arrays import Ints
from colonnade_core.link import ARBITER, LEADER, expect
from colonnade_core.sharing import Engine, start_engine


class NoisyFit:
    """Fits on a sample's coreset or, after an earlier job, takes the centres that it kept."""

    def __init__(
        self, job: Job, matched: Matched, settings: ClusterSettings, start: KMeansModel | None
    ) -> None:
        self._job, self._matched, self._settings, self._start = job, matched, settings, start
        self._fits = not job.plan.terms.kept
        self.rows = min(settings.fit_rows or price.sample_size(max(settings.ks)), matched.count)
        self._bits = job.options["fit_bits"] or price.default_bits(self.rows)
        self._check_size(self.rows, "to fit on")
        self.disclosures = noisy.disclosures(
            settings, matched.count, job.plan.widths, fits=self._fits
        )

    def estimate(self) -> Estimate:
        plan = self._job.plan

        def run(engine: Engine, columns: Columns) -> Clustering:
            return self._cluster(engine, columns, np.arange(self.rows))

        settings = self._settings
        cost = clustering.estimate(self._matched.count, plan.widths, plan.scaling, settings, run)
        return Estimate(**asdict(cost), assumptions=f"The noisy fit samples {self.rows:,} rows.")

    def draw_sample(self) -> Ints | None:
        """Return the places of the people who pay for the fit, if there is one."""
        if not self._fits:
            return None
        places = self._job.sample(self._matched, self.rows, self._bits)
        self._check_size(len(places), "whose budgets can pay for it")
        self._job.permit(rows=len(places))
        return places

    def cluster(self, columns: Columns, places: Ints | None) -> Clustering:
        return self._cluster(start_engine(self._job.link), columns, places)

    def _cluster(self, engine: Engine, columns: Columns, places: Ints | None) -> Clustering:
        job, settings = self._job, self._settings
        if places is None:
            found = self._kept()
        elif self._start:
            sample = columns.take(places)
            found = noisy.refit(engine, sample, settings, job.plan.spreads, self._bits, self._start)
        else:
            sample = columns.take(places)
            found = noisy.fit(engine, sample, settings, job.plan.spreads, self._bits, job.progress)
        if settings.scores_only:
            return found
        job.progress("assigning", 0, 1)
        if engine.is_arbiter:
            model = NoisyKMeansModel.of_arbiter(found.k, columns.width)
        else:
            model = NoisyKMeansModel.from_arrays(found.model)
        return replace(found, labels=model.predict(engine, columns))

    def _kept(self) -> Clustering:
        """The arbiter keeps nothing, so the leader tells it which k was chosen."""
        link, kept = self._job.link, self._job.kept
        if kept is None:
            k = int(link.receive_array(LEADER, "kept k", (), np.int64))
            expect(k in self._settings.ks, LEADER, self._job.plan.terms)
        else:
            k = kept.info.k
        if self._job.plan.has_arbiter:
            if self._job.plan.leads:
                link.send(ARBITER, "kept k", np.array(k, np.int64))
            link.confirm(k)
        return Clustering(k, 0, kept.arrays if kept else {})

    def _check_size(self, rows: int, which: str) -> None:
        plan, k = self._job.plan, max(self._settings.ks)
        most = noisy.most_clusters(rows, plan.widths, plan.spreads, self._bits)
        if k > most:
            fewer = f"at most {most} clusters, " if most > 1 else ""
            self._job.link.fail(
                f"A noisy fit of -k {k} would be mostly noise: there are {rows:,} rows {which}, at "
                f"{self._bits:g} bits each. Use {fewer}more rows or more --fit-bits, or ask every "
                "partner for the 'exact' consent."
            )
