"""The settings and the result of a clustering, whatever the protocol."""

from dataclasses import dataclass, field
from typing import Literal

from colonnade_core.algorithms.inputs import ModelPart
from colonnade_core.linalg.arrays import Floats, Ints


@dataclass(frozen=True)
class ClusterSettings:
    """Public settings, alike at every party unless noted."""

    ks: tuple[int, ...]  # Several are each tried, and one is chosen.
    method: Literal["kmeans", "kmedoids"] = "kmeans"
    init: Literal["k-means++", "random", "given"] = "k-means++"
    start_rows: tuple[int, ...] = ()  # With init="given". The arbiter is not told them.
    seed: int = 0  # Steers starts and samples alone. The arbiter is not told it.
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    fit_rows: int | None = None
    components: int | float | None = None  # A count, a share of variance, or all.
    choose: Literal["silhouette", "elbow"] = "silhouette"
    all_scores: bool = False  # Silhouette and Davies-Bouldin, even for a single k.
    exact_inertia: bool = False
    profiled: tuple[int, ...] = ()  # Participants whose cluster profiles the leader may see.


@dataclass(frozen=True)
class Scores:
    """How well one k fits."""

    k: int
    iterations: int
    variance_explained: float
    inertia: float | None = None
    silhouette: float | None = None
    davies_bouldin: float | None = None


@dataclass(frozen=True, repr=False)
class Clustering:
    """One party's outcome. All but the first three fields are the leader's alone."""

    k: int
    iterations: int
    model: ModelPart
    labels: Ints | None = None
    scores: tuple[Scores, ...] = ()
    medoid_rows: Ints | None = None
    components: int | None = None
    # By participant: clusters by its columns, in original units; NaN for a small cluster.
    profiles: dict[int, Floats] = field(default_factory=dict)
