"""The settings and the result of a clustering, whatever the protocol."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # Commands read the defaults here, and must start without numpy.
    from colonnade_core.algorithms.inputs import ModelPart
    from colonnade_core.linalg.arrays import Floats, Ints

WITHHELD = -1  # The label of a row that gets no answer.


@dataclass(frozen=True)
class ClusterSettings:
    """Public settings, alike at every party unless noted."""

    ks: tuple[int, ...]  # Several are each tried, and one is chosen.
    method: Literal["kmeans", "kmedoids"] = "kmeans"
    init: Literal["k-means++", "random", "given", "saved"] = "k-means++"
    start_rows: tuple[int, ...] = ()  # With init="given". The arbiter is not told them.
    seed: int = 0  # Steers starts and samples alone. The arbiter is not told it.
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    fit_rows: int | None = None  # At most. By default, a weighted sample of a large table.
    components: int | float | None = None  # A count, a share of variance, or all.
    choose: Literal["silhouette", "elbow"] = "silhouette"
    all_scores: bool = False  # Silhouette and Davies-Bouldin, even for a single k.
    exact_inertia: bool = False
    profiled: tuple[int, ...] = ()  # Participants whose exact cluster means the leader may see.
    noisily_profiled: tuple[int, ...] = ()  # Those whose cluster sums it may see with noise.
    scores_only: bool = False  # Open no labels, and nothing that could stand for them.
    saved: bool = False  # Every holder then learns the medoids, to retire the model if one goes.

    def most_fitted(self, rows: int) -> int:
        """Return how many of this many rows a fit may use."""
        return min(self.fit_rows, rows) if self.fit_rows else rows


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
    """One party's outcome. All but the first three fields, and saved medoids, are the leader's."""

    k: int
    iterations: int
    model: ModelPart
    labels: Ints | None = None
    scores: tuple[Scores, ...] = ()
    medoid_rows: Ints | None = None
    components: int | None = None
    # By participant, if the protocol opens them itself: clusters by columns, NaN for a small one.
    profiles: dict[int, Floats] = field(default_factory=dict)
