"""What the estimators share: scikit-learn's conventions, and jobs as the way to fit."""

import inspect
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

from typing_extensions import Self

from colonnade.client.federation import Federation, Frame, Joined
from colonnade.client.one_machine import OneMachine, local_federation
from colonnade.client.result import Result, summary_dict
from colonnade.jobs.spec import MAX_K_VALUES, PROTOCOLS, SCALINGS
from colonnade.tables import atomic_file
from colonnade.v1 import jobs_pb2 as api
from colonnade_core.errors import ColonnadeError, InputError

T = TypeVar("T")


class NotFittedError(ColonnadeError, ValueError, AttributeError):
    """An estimator was used before `fit`."""


class Estimator(ABC):
    """Settings go in the constructor, which only stores them; results end in an underscore."""

    scale: str
    random_state: int | None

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
        self._own_federation: OneMachine | None = own
        self._keep(X)
        return self

    def predict(self, X: Any) -> Frame:
        """Return the cluster or the class of each new row, by ID."""
        return self._predict(X)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write a web page with plots of the fit, and what each party learned."""
        from colonnade.report.page import render

        self._check_fitted()
        with atomic_file(Path(path).expanduser()) as file:
            file.write(render(self.result_.spec, self.result_.summary).encode())

    @abstractmethod
    def job_spec(self, data: Iterable[api.DataRef], y: Any = None) -> api.JobSpec:
        """Return the job that fits this estimator, for `Federation.run` or `submit`."""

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

    def _base_spec(self, data: Iterable[api.DataRef], protocol: str) -> api.JobSpec:
        seed = self.random_state
        return api.JobSpec(
            data=data,
            protocol=one_of("protocol", protocol, PROTOCOLS),
            scaling=one_of("scale", self.scale, SCALINGS),
            seed=None if seed is None else whole("random_state", seed, least=0),
        )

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


def one_of(name: str, value: Any, choices: Mapping[Any, T]) -> T:
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def whole(name: str, value: Any, *, least: int = 1) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) < 2**32
    ):
        raise InputError(f"{name} is a whole number from {least} to {2**32 - 1}, not {value!r}")
    return int(value)


def wholes(name: str, value: Any) -> list[int]:
    """Return one number, or each of several, as a list."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [whole(name, value)]
    found = [whole(name, item) for item in islice(value, MAX_K_VALUES + 1)]
    if not 0 < len(found) <= MAX_K_VALUES:
        raise InputError(f"{name} takes from 1 to {MAX_K_VALUES} values")
    return found


def real(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} is a finite number, not {value!r}")
    return float(value)


def column_name(y: Any) -> str:
    if not isinstance(y, str | None):
        raise InputError(
            f"y is the name of the business node's label column, not {type(y).__name__}: "
            "rows are matched by ID, so the labels go in its table"
        )
    return y or ""
