"""kNN, under scikit-learn's names."""

from collections.abc import Iterable, Mapping
from typing import Any

from colonnade.client.clusterers import Clusterer
from colonnade.client.estimator import Estimator
from colonnade.client.federation import Frame, Joined
from colonnade.tasks import knn


class KNeighborsClassifier(Estimator):
    """Classification by the nearest neighbours over every holder's columns together.

    `holdout` is the share of matched rows set aside for validation; with it, `n_neighbors` may be
    several, and the one with the best held-out `measure` is kept. In `fit`, `y` is the label
    column's name, a mapping from class to condition (the first that a row meets counts), or a
    fitted clusterer. Classes are text.
    """

    task = knn.TASK
    classes_: list[str]
    n_neighbors_: int
    validation_: dict[str, Any] | None  # With `holdout`: accuracy, the confusion matrix and more.

    def __init__(
        self,
        n_neighbors: int | Iterable[int] = 5,
        *,
        weights: str = "uniform",
        p: float = 2,
        class_weight: str | None = None,
        holdout: float | None = None,
        measure: str = "balanced-accuracy",
        scores_only: bool = False,
        partner_worth: bool = False,
        fit_rows: int | None = None,
        random_state: int | None = None,
        scale: str = "standard",
        feature_weights: Mapping[str, float] | None = None,
        protocol: str = "shares",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.p = p
        self.class_weight = class_weight
        self.holdout = holdout
        self.measure = measure
        self.scores_only = scores_only
        self.partner_worth = partner_worth
        self.fit_rows = fit_rows
        self.random_state = random_state
        self.scale = scale
        self.feature_weights = feature_weights
        self.protocol = protocol

    def predict_proba(self, X: Any) -> Frame:
        """Return, by ID, `prediction` and a `probability_CLASS` column for each class."""
        return self._predict(X, proba=True)

    def kneighbors(self, X: Any) -> Frame:
        """Return, by ID, `prediction` and the IDs `neighbour_1`, ..., nearest first."""
        return self._predict(X, neighbors=True)

    def _values(self, y: Any) -> dict[str, Any]:
        source: dict[str, Any] = {}
        if isinstance(y, Mapping):
            rules = [{"label": str(label), "condition": str(rule)} for label, rule in y.items()]
            source = {"rules": rules}
        elif isinstance(y, Clusterer):
            y._check_fitted()
            source = {"labels_from_job": y.result_.job_id}
        return super()._values(None if source else y) | source | {"holdout": self.holdout or None}

    def _keep(self, data: Joined) -> None:
        self.classes_ = self.summary_["classes"]
        self.n_neighbors_ = self.summary_["k"]
        self.validation_ = self.summary_["validation"]
