"""k-means, k-medoids and kNN, with scikit-learn's names and conventions. Each fits by a job."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import Self

from colonnade.client.federation import Federation, Frame, Joined
from colonnade.client.one_machine import local_federation
from colonnade.client.result import Result, summary_dict
from colonnade.jobs.task import Task
from colonnade.tables import atomic_file
from colonnade.tasks import kmeans, kmedoids, knn
from colonnade.v1 import jobs_pb2 as api
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.errors import ColonnadeError, InputError


class NotFittedError(ColonnadeError, ValueError, AttributeError):
    """An estimator was used before `fit`."""


class Estimator(ABC):
    """Settings go in the constructor, which only stores them; results end in an underscore."""

    task: ClassVar[Task]

    result_: Result
    summary_: dict[str, Any]
    model_name_: str
    privacy_: str  # "exact" or "noisy".

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self._defaults().keys():
            raise InputError(
                f"{type(self).__name__} has no parameter {min(unknown)!r}; "
                f"it has {', '.join(self._defaults())}"
            )
        vars(self).update(params)
        return self

    def clone(self) -> Self:
        """Return an unfitted estimator with the same settings, as `sklearn.base.clone` does."""
        return type(self)(**self.get_params())

    def fit(self, X: Any, y: Any = None, *, save_as: str | None = None) -> Self:
        """Fit on a federation's joined data, or on one frame or file.

        `y` names the business node's label column. With `save_as` the model is kept under that
        name, replacing any other; without, it lasts until the federation is closed.
        """
        if isinstance(X, Federation):
            raise InputError("fit takes the data of a federation: pass federation.join(...)")
        own = None
        if not isinstance(X, Joined):
            own = local_federation(table=X)
            X = own.join("table")
        spec = self.job_spec(X.refs, y)
        spec.save_as = save_as or X.federation.unnamed_model()
        self.result_ = X.federation.run(spec)
        self.summary_ = summary_dict(self.result_)
        self.model_name_, self.privacy_ = spec.save_as, self.summary_["privacy"]
        self._own_federation = own
        self._keep(X)
        return self

    def dry_run(
        self,
        X: Joined,
        y: Any = None,
        *,
        round_trip_ms: float = 0,
        megabits_per_second: float | None = None,
    ) -> dict[str, Any]:
        """Check the data and policies for `fit`, and return a summary with its `estimate`.

        The time is that on the link described, between each pair of nodes.
        """
        if not isinstance(X, Joined):
            raise InputError("dry_run takes the data of a federation: pass federation.join(...)")
        spec = self.job_spec(X.refs, y)
        spec.dry_run, spec.link.round_trip_ms = True, round_trip_ms
        if megabits_per_second is not None:
            spec.link.megabits_per_second = megabits_per_second
        spec.save_as = "dry-run"  # Saving can need a consent, so check it. Nothing is stored.
        return summary_dict(X.federation.run(spec))

    def predict(self, X: Any) -> Frame:
        """Return the cluster or the class of each new row, by ID."""
        return self._predict(X)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write a web page with plots of the fit, and what each party learned."""
        from colonnade.report.page import render

        self._check_fitted()
        with atomic_file(Path(path).expanduser()) as file:
            file.write(render(self.result_.spec, self.result_.summary).encode())

    def job_spec(self, data: Iterable[api.DataRef], y: Any = None) -> api.JobSpec:
        """Return the job that fits this estimator, for `Federation.run` or `submit`."""
        spec = self.task.job_spec(self._values(y), by_parameter=True)
        spec.data.extend(data)
        return spec

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: given.default for name, given in inspect.signature(cls).parameters.items()}

    @abstractmethod
    def _keep(self, data: Joined) -> None:
        """Set the fitted attributes from `result_`."""

    def _values(self, y: Any) -> dict[str, Any]:
        """Return the task's options by name."""
        if not isinstance(y, str | None):
            raise InputError(
                f"y is the name of the business node's label column, not {type(y).__name__}: "
                "rows are matched by ID, so the labels go in its table"
            )
        options = (option for option in self.task.options if option.parameter)
        values = {option.name: getattr(self, option.parameter) for option in options}
        return values | {"label": y or ""}

    def _check_fitted(self) -> None:
        if not hasattr(self, "result_"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")

    def _predict(self, X: Any, **wanted: Any) -> Frame:
        self._check_fitted()
        if not isinstance(X, Joined):
            if self._own_federation is None:
                raise InputError(
                    "this model was fitted on a federation, so new rows come from it too: "
                    "pass federation.add(...) or federation.join(...)"
                )
            X = self._own_federation.add(table=X)
        return X.federation.predict(self.model_name_, X, **wanted)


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
    `privacy` insists on "exact" or "noisy", and `fit_bits` is what a noisy fit costs each person.
    `start_from` names a saved model to refit. `n_clusters` is by default that model's, or else 8.
    """

    task = kmeans.TASK

    n_clusters: int | Iterable[int] | None = None
    _: KW_ONLY
    start_from: str | None = None
    init: str | Sequence[str | int] = ClusterSettings.init
    n_init: int = ClusterSettings.n_init
    max_iter: int = ClusterSettings.max_iter
    tol: float = ClusterSettings.tol
    random_state: int | None = None
    scale: str = "standard"
    feature_weights: Mapping[str, float] | None = None
    privacy: str | None = None
    fit_bits: float | None = None
    protocol: str = "shares"
    key_bits: int | None = None
    choose: str = ClusterSettings.choose
    fit_rows: int | str | None = None
    all_scores: bool = False
    partner_profiles: bool = False
    scores_only: bool = False

    def _values(self, y: Any) -> dict[str, Any]:
        values = super()._values(y)
        return values | {"k": 8} if self.n_clusters is None and not self.start_from else values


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
    privacy: str | None = None
    fit_bits: float | None = None
    choose: str = ClusterSettings.choose
    fit_rows: int | str | None = None
    all_scores: bool = False
    partner_profiles: bool = False
    scores_only: bool = False

    def _keep(self, data: Joined) -> None:
        super()._keep(data)
        self.medoid_ids_ = list(self.result_.summary.cluster.medoid_ids)
        self.n_components_ = self.result_.summary.cluster.components


@dataclass(eq=False, repr=False)
class KNeighborsClassifier(Estimator):
    """Classification by the nearest neighbours over every holder's columns together.

    `holdout` is the share of matched rows set aside for validation; with it, `n_neighbors` may be
    several, and the one with the best held-out `measure` is kept. In `fit`, `y` is the label
    column's name, a mapping from class to condition (the first that a row meets counts), or a
    fitted clusterer. Classes are text.
    """

    task = knn.TASK
    classes_: list[str] = field(init=False)
    n_neighbors_: int = field(init=False)
    validation_: dict[str, Any] | None = field(init=False)  # The scores on the `holdout` rows.

    n_neighbors: int | Iterable[int] = 5
    _: KW_ONLY
    weights: str = "uniform"
    p: float = 2
    class_weight: str | None = None
    holdout: float | None = None
    measure: str = "balanced-accuracy"
    scores_only: bool = False
    partner_worth: bool = False
    fit_rows: int | None = None
    random_state: int | None = None
    scale: str = "standard"
    feature_weights: Mapping[str, float] | None = None
    privacy: str | None = None
    fit_bits: float | None = None
    protocol: str = "shares"

    def predict_proba(self, X: Any) -> Frame:
        """Return, by ID, `prediction` and a `probability_CLASS` column for each class."""
        return self._predict(X, proba=True)

    def predict_bands(self, X: Any, cut_offs: Iterable[float]) -> Frame:
        """Return, by ID, `band`: how many cut-offs the probability of `classes_[1]` is above."""
        return self._predict(X, bands=cut_offs)

    def kneighbors(self, X: Any) -> Frame:
        """Return, by ID, `prediction` and the IDs `neighbour_1`, ..., nearest first."""
        return self._predict(X, neighbors=True)

    def _values(self, y: Any) -> dict[str, Any]:
        if isinstance(y, Mapping):
            rules = [{"label": str(label), "condition": str(rule)} for label, rule in y.items()]
            values = super()._values(None) | {"rules": rules}
        elif isinstance(y, Clusterer):
            y._check_fitted()
            values = super()._values(None) | {"labels_from_job": y.result_.job_id}
        else:
            values = super()._values(y)
        return values | {"holdout": self.holdout or None}

    def _keep(self, data: Joined) -> None:
        self.classes_ = self.summary_["classes"]
        self.n_neighbors_ = self.summary_["k"]
        self.validation_ = self.summary_["validation"]
