"""k-means by the published Paillier protocol."""

from colonnade.jobs.steps.aligning import Matched
from colonnade.tasks.clustering.profiles import Profiles
from colonnade.tasks.clustering.runner import ClusterPredictor, ClusterRunner
from colonnade.v1.jobs_pb2 import Profile
from colonnade_core.algorithms.clustering.types import Clustering, ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.disclosure import Disclosure
from colonnade_core.linalg.arrays import Ints
from colonnade_core.published.paillier import cost as paillier_cost
from colonnade_core.published.paillier import fitting as paillier_fitting
from colonnade_core.published.paillier import model as paillier_model
from colonnade_core.sharing.cost import Cost


class PaillierPredictor(ClusterPredictor):
    def disclosures(self, rows: int) -> list[Disclosure]:
        return paillier_model.assign_disclosures(self.job.plan.model_k)

    def assign(self, columns: Columns) -> Ints | None:
        return paillier_model.assign(self.job.link, columns, self.arrays, self.job.progress)

    def cost(self, rows: int) -> Cost:
        return paillier_cost.estimate_assign(rows, self.job.plan.widths, self.arrays)


class PaillierRunner(ClusterRunner):
    predictor_type = PaillierPredictor

    def disclosures(self, rows: int, settings: ClusterSettings) -> list[Disclosure]:
        return paillier_fitting.disclosures(settings, self.job.link.holders, self.job.plan.scaling)

    def cluster(
        self, columns: Columns, settings: ClusterSettings, profiles: Profiles
    ) -> Clustering:
        link, progress = self.job.link, self.job.progress
        return paillier_fitting.cluster(
            link, columns, settings, self.job.options["key_bits"], progress, profiles.originals
        )

    def profile(self, columns: Columns, found: Clustering, profiles: Profiles) -> list[Profile]:
        return profiles.gather(columns, found.k, found.labels, found.profiles)

    def cost(self, rows: int, settings: ClusterSettings) -> Cost:
        return paillier_cost.estimate(
            rows, self.job.plan.widths, settings, self.job.options["key_bits"]
        )

    def start_rows(self, matched: Matched, k: int) -> tuple[int, ...]:
        return self.leaders_start_rows(matched)  # Participants are not told them.
