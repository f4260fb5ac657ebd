"""kNN, under scikit-learn's names."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from colonnade.client.clusterers import Clusterer
from colonnade.client.estimator import Estimator
from colonnade.client.federation import Frame, Joined
from colonnade.tasks import knn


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
    protocol: str = "shares"

    def predict_proba(self, X: Any) -> Frame:
        """Return, by ID, `prediction` and a `probability_CLASS` column for each class."""
        return self._predict(X, proba=True)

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
