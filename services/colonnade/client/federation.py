"""What estimators run on: a deployment, or nodes on this machine."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from typing_extensions import Self

from colonnade.client.result import Result
from colonnade.client.scorer import Scorer
from colonnade.tables.locations import may_hold_password
from colonnade.v1 import jobs_pb2 as api
from colonnade_core.errors import InputError

if TYPE_CHECKING:
    import polars as pl

Frames = Literal["polars", "pandas"]
Frame = Any  # A polars or a pandas DataFrame, as the federation's `frames` says.


@dataclass(frozen=True)
class Joined:
    """One data set from each holder, to be matched by ID. It only names the data."""

    federation: "Federation" = field(repr=False)
    refs: tuple[api.DataRef, ...]

    def __repr__(self) -> str:
        return f"Joined({', '.join(f'{ref.holder}:{ref.dataset}' for ref in self.refs)})"


class Federation(ABC):
    """Holders who run jobs together. Close it, or use it in a `with` block."""

    def __init__(self, frames: Frames, progress: bool) -> None:
        if frames not in ("polars", "pandas"):
            raise InputError(f'frames is "polars" or "pandas", not {frames!r}')
        self.frames = frames
        self.progress = progress
        self.closed = False
        self._unnamed_models: set[str] = set()

    def join(self, *names: str) -> Joined:
        """Name a job's data, as "HOLDER:DATASET" for each holder, the business node first."""
        if not names:
            raise InputError("join() needs a data set for each holder, the business node's first")
        return Joined(self, tuple(self._find(name) for name in names))

    @abstractmethod
    def run(self, spec: api.JobSpec) -> Result:
        """Run a job and return its result. An interrupt cancels it."""

    def align(self, data: Joined) -> Frame:
        """Return the IDs that every holder has."""
        return self.frame(self.run(api.JobSpec(data=data.refs, align=api.AlignTask())).rows)

    def predict(
        self, model: str, data: Joined, *, proba: bool = False, neighbors: bool = False
    ) -> Frame:
        """Apply a saved model to new rows."""
        task = api.PredictTask(model=model, probabilities=proba, neighbours=neighbors)
        return self.frame(self.run(api.JobSpec(data=data.refs, predict=task)).rows)

    def scorer(self, model: str, *partners: str, proba: bool = False) -> Scorer:
        """Return a scorer, which applies a saved model to a few people at a time, in milliseconds.

        `partners` name, as "HOLDER:DATASET", where each partner looks the people up.
        """
        refs = [self._find(name) for name in partners]
        request = api.ScoreRequest(model=model, data=refs, probabilities=proba)
        return Scorer(self.score, self._score_request(request))

    @abstractmethod
    def score(self, request: api.ScoreRequest) -> api.ScoreResponse:
        """Make one call of live scoring."""

    def frame(self, table: "pl.DataFrame") -> Frame:
        """Return a table as the kind of frame that this federation hands out."""
        if self.frames == "polars":
            return table
        import pandas

        # Through numpy, since `to_pandas` needs pyarrow.
        return pandas.DataFrame({column.name: column.to_numpy() for column in table})

    def unnamed_model(self) -> str:
        """Return a fresh name for a model that lasts until this federation is closed."""
        name = f"unnamed-{secrets.token_hex(6)}"
        self._unnamed_models.add(name)
        return name

    @abstractmethod
    def models(self) -> list[api.Model]:
        """List the saved models."""

    @abstractmethod
    def delete_model(self, name: str) -> None:
        """Delete every holder's part of a saved model."""

    def close(self) -> None:
        if not self.closed:
            try:
                self._close()
            finally:
                self.closed = True

    def __reduce__(self) -> NoReturn:
        raise TypeError("a federation and its models cannot be pickled: fit with save_as=NAME")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _score_request(self, request: api.ScoreRequest) -> api.ScoreRequest:
        """Return the request that all of a scorer's calls share. A subclass may add to it."""
        return request

    def _check_open(self) -> None:
        if self.closed:
            raise InputError("this federation is closed: use it inside its `with` block")

    def _find(self, name: str) -> api.DataRef:
        if may_hold_password(name):
            raise InputError("a database is registered by its owner: write HOLDER:DATASET")
        holder, _, dataset = name.partition(":")
        if not (holder and dataset):
            raise InputError(f"{name!r} is no data set: write HOLDER:DATASET, as in telco:usage")
        return api.DataRef(holder=holder, dataset=dataset)

    @abstractmethod
    def _close(self) -> None: ...
