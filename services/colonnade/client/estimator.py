"""What the estimators share: scikit-learn's conventions, and jobs as the way to fit."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import Self

from colonnade.client.federation import Federation, Frame, Joined
from colonnade.client.one_machine import local_federation
from colonnade.client.result import Result, summary_dict
from colonnade.jobs.task import Task
from colonnade.tables import atomic_file
from colonnade.v1 import jobs_pb2 as api
from colonnade_core.errors import ColonnadeError, InputError


class NotFittedError(ColonnadeError, ValueError, AttributeError):
    """An estimator was used before `fit`."""


class Estimator(ABC):
    """Settings go in the constructor, which only stores them; results end in an underscore."""

    task: ClassVar[Task]

    result_: Result
    summary_: dict[str, Any]
    model_name_: str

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
        self.model_name_ = spec.save_as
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

    def _predict(self, X: Any, **wanted: bool) -> Frame:
        self._check_fitted()
        if not isinstance(X, Joined):
            if self._own_federation is None:
                raise InputError(
                    "this model was fitted on a federation, so new rows come from it too: "
                    "pass federation.add(...) or federation.join(...)"
                )
            X = self._own_federation.add(table=X)
        return X.federation.predict(self.model_name_, X, **wanted)
