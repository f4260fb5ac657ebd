"""kNN by the published protocol of masked, permuted differences."""

from colonnade.tasks.knn.classifier import SharesSearch
from colonnade.tasks.knn.runner import KnnRunner
from colonnade_core.algorithms.knn.on_shares import Outcome
from colonnade_core.algorithms.knn.types import Request, TrainingSet
from colonnade_core.disclosure import Disclosure
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.published.permuted import protocol as permuted
from colonnade_core.sharing.cost import Cost


class PermutedSearch(SharesSearch):
    rounds_scores = False  # The ranking gives them exactly.

    def check_rows(self, rows: int) -> None:
        if rows > permuted.MAX_ROWS:
            self.job.link.fail(
                f"--protocol permuted takes {permuted.MAX_ROWS:,} training rows at most, as its "
                f"cost grows with their square, and this job has {rows:,}.\n"
                "Use the default, --protocol shares, which also discloses less."
            )

    def disclosures(self, request: Request, rows: int) -> list[Disclosure]:
        return permuted.disclosures(request, self.job.link.holders, self.job.plan.scaling)

    def classify(
        self, training: TrainingSet, queries: Floats, truth: Ints | None, request: Request
    ) -> Outcome:
        link, progress = self.job.link, self.job.progress
        return permuted.classify(link, training, queries, truth, request, progress)

    def cost(self, request: Request, rows: int) -> Cost:
        return permuted.estimate(rows, self.job.link.holders, request.queries)


class PermutedRunner(KnnRunner):
    search = PermutedSearch
