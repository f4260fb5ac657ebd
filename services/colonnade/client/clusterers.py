"""k-means and k-medoids, under scikit-learn's names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from typing import Any

from colonnade.client.estimator import Estimator
from colonnade.client.federation import Frame, Joined
from colonnade.tasks import kmeans, kmedoids
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.errors import InputError


class Clusterer(Estimator):
    """What both clusterers take and give. Centres stay shared, so there are none to read."""

    labels_: Frame  # The ID and `cluster`. It has no rows with `scores_only`.
    n_clusters_: int
    n_iter_: int
    inertia_: float | None  # None unless every holder consents.
    cluster_sizes_: list[int]
    segments_: list[dict[str, Any]]  # Each cluster's `rows`, `share`, `outcome` and `traits`.
    scores_: Frame  # A row for each k tried.
    profiles_: Frame  # `holder`, `column`, and each cluster's mean in original units.
    profile_margins_: Frame  # Likewise, the 95% margins of error of the means that have noise.

    scores_only: bool

    def fit_predict(self, X: Any, y: Any = None, *, save_as: str | None = None) -> Frame:
        if self.scores_only:
            raise InputError("scores_only gives no labels: call fit, and read scores_")
        return self.fit(X, y, save_as=save_as).labels_

    def _values(self, y: Any) -> dict[str, Any]:
        values = super()._values(y)
        init = values["init"]
        if isinstance(init, str) or not isinstance(init, Iterable):
            return values
        if not all(isinstance(start, str | Integral) for start in init):
            raise InputError("init takes the starting rows' IDs: no holder has whole centres")
        return values | {"init": None, "init_ids": list(map(str, init))}

    def _keep(self, data: Joined) -> None:
        import polars as pl

        found = self.result_.summary.cluster
        frame = data.federation.frame
        self.labels_ = frame(self.result_.rows)
        self.n_clusters_ = found.k
        self.n_iter_ = found.iterations
        self.inertia_ = self.summary_["inertia"]
        self.cluster_sizes_ = list(found.sizes)
        self.segments_ = self.summary_["segments"]
        self.scores_ = frame(pl.DataFrame(self.summary_["scores"]))
        schema = {"holder": pl.String, "column": pl.String} | {
            f"cluster_{cluster}": pl.Float64 for cluster in range(found.k)
        }
        profiles = [(profile.holder, profile.column, *profile.means) for profile in found.profiles]
        margins = [(one.holder, one.column, *one.margins) for one in found.profiles if one.margins]
        self.profile_margins_ = frame(pl.DataFrame(margins, schema, orient="row"))
        self.profiles_ = frame(pl.DataFrame(profiles, schema, orient="row"))


@dataclass(eq=False, repr=False)
class KMeans(Clusterer):
    """k-means on every holder's columns together.

    `n_clusters` may be several, such as `range(2, 9)`; `choose` then picks by "silhouette" or
    "elbow". `init` is "k-means++", "random" or the IDs of the starting rows. Unlike scikit-learn's,
    it scales the columns first, as `scale` says. Above 20,000 rows it fits on a weighted sample,
    unless `fit_rows` is "all" or the size of a random sample.
    `feature_weights` maps "HOLDER" or "HOLDER:COLUMN" to how many times it counts in distances.
    """

    task = kmeans.TASK

    n_clusters: int | Iterable[int] = 8
    _: KW_ONLY
    init: str | Sequence[str | int] = ClusterSettings.init
    n_init: int = ClusterSettings.n_init
    max_iter: int = ClusterSettings.max_iter
    tol: float = ClusterSettings.tol
    random_state: int | None = None
    scale: str = "standard"
    feature_weights: Mapping[str, float] | None = None
    protocol: str = "shares"
    key_bits: int | None = None
    choose: str = ClusterSettings.choose
    fit_rows: int | str | None = None
    all_scores: bool = False
    partner_profiles: bool = False
    scores_only: bool = False


@dataclass(eq=False, repr=False)
class KMedoids(Clusterer):
    """Weighted k-medoids on the principal components of every holder's columns together.

    `n_components` is a count, a share of the variance between 0 and 1, or None for all. Left
    as None, `init` is "random" for one `n_clusters` and "k-means++" for several. The other
    settings are as in `KMeans`.
    """

    task = kmedoids.TASK
    medoid_ids_: list[str] = field(init=False)
    n_components_: int = field(init=False)

    n_clusters: int | Iterable[int] = 8
    _: KW_ONLY
    n_components: int | float | None = None
    init: str | Sequence[str | int] | None = None
    n_init: int = ClusterSettings.n_init
    max_iter: int = ClusterSettings.max_iter
    random_state: int | None = None
    scale: str = "standard"
    feature_weights: Mapping[str, float] | None = None
    choose: str = ClusterSettings.choose
    fit_rows: int | str | None = None
    all_scores: bool = False
    partner_profiles: bool = False
    scores_only: bool = False

    def _keep(self, data: Joined) -> None:
        super()._keep(data)
        self.medoid_ids_ = list(self.result_.summary.cluster.medoid_ids)
        self.n_components_ = self.result_.summary.cluster.components
