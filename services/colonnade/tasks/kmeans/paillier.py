"""k-means by the published Paillier protocol."""

from colonnade.jobs.job import Matched
from colonnade.tasks.clustering.profiles import Profiles
from colonnade.tasks.clustering.runner import ClusterRunner
from colonnade_core.algorithms.clustering.types import Clustering, ClusterSettings
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.disclosure import Disclosure
from colonnade_core.linalg.arrays import Ints
from colonnade_core.published import paillier as paillier_kmeans
from colonnade_core.sharing.cost import Cost


class PaillierRunner(ClusterRunner):
    @property
    def key_bits(self) -> int:
        return int(self.job.options["key_bits"])

    def disclosures(self, rows: int, settings: ClusterSettings) -> list[Disclosure]:
        return paillier_kmeans.disclosures(settings, self.job.link.holders, self.job.scaling)

    def cluster(
        self, columns: Columns, settings: ClusterSettings, profiles: Profiles
    ) -> Clustering:
        link, progress = self.job.link, self.job.progress
        return paillier_kmeans.cluster(
            link, columns, settings, self.key_bits, progress, profiles.originals
        )

    def cost(self, rows: int, settings: ClusterSettings) -> Cost:
        return paillier_kmeans.estimate(rows, self.job.widths, settings, self.key_bits)

    def start_rows(self, matched: Matched, k: int) -> tuple[int, ...]:
        return self.leaders_start_rows(matched)  # They stay inside the encrypted vectors.

    def assign_disclosures(self) -> list[Disclosure]:
        return paillier_kmeans.assign_disclosures(self.job.model_k)

    def assign(self, columns: Columns, model: ModelPart) -> Ints | None:
        return paillier_kmeans.assign(self.job.link, columns, model, self.job.progress)

    def assign_cost(self, rows: int, model: ModelPart) -> Cost:
        return paillier_kmeans.estimate_assign(rows, self.job.widths, model)
