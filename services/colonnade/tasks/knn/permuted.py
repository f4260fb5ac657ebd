"""kNN by the published protocol of masked, permuted differences."""

from colonnade.tasks.knn.classifier import SharesSearch
from colonnade.tasks.knn.runner import KnnRunner
from colonnade_core.algorithms.knn import permuted
from colonnade_core.algorithms.knn.types import KnnSettings, Predictions, TrainingSet
from colonnade_core.disclosure import Disclosure
from colonnade_core.linalg.arrays import Floats
from colonnade_core.sharing.cost import Cost


class PermutedSearch(SharesSearch):
    def check_rows(self, rows: int) -> None:
        if rows > permuted.MAX_ROWS:
            self.job.fail(
                f"--protocol permuted takes {permuted.MAX_ROWS:,} training rows at most, as its "
                f"cost grows with their square, and this job has {rows:,}.\n"
                "Use the default, --protocol shares, which also discloses less."
            )

    def disclosures(self, rows: int, queries: int, settings: KnnSettings) -> list[Disclosure]:
        return permuted.disclosures(settings, self.job.link.holders, self.job.scaling)

    def classify(
        self, training: TrainingSet, queries: Floats, settings: KnnSettings
    ) -> Predictions | None:
        return permuted.classify(self.job.link, training, queries, settings, self.job.progress)

    def cost(self, rows: int, queries: int, settings: KnnSettings) -> Cost:
        return permuted.estimate(rows, self.job.link.holders, queries)


class PermutedRunner(KnnRunner):
    search = PermutedSearch
