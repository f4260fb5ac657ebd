"""What estimators and scorers run on: a deployment, or nodes on this machine."""

from __future__ import annotations

import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from typing_extensions import Self

from colonnade.client.result import Result
from colonnade.jobs.values import CutOffs
from colonnade.tables.locations import may_hold_password
from colonnade.v1 import jobs_pb2 as api
from colonnade.v1.jobs_pb2 import Score, ScoreRequest, ScoreResponse
from colonnade_core.errors import InputError

if TYPE_CHECKING:
    import polars as pl

Frames = Literal["polars", "pandas"]
Frame = Any  # A polars or a pandas DataFrame, as the federation's `frames` says.

_PURPOSE_BYTES = 4096  # Room for the purpose, which the connection adds to each call.


@dataclass(frozen=True)
class Joined:
    """One data set from each holder, to be matched by ID. It only names the data."""

    federation: Federation = field(repr=False)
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
        self,
        model: str,
        data: Joined,
        *,
        proba: bool = False,
        neighbors: bool = False,
        bands: Iterable[float] | None = None,
    ) -> Frame:
        """Apply a saved model to new rows."""
        task = api.PredictTask(
            model=model, probabilities=proba, neighbours=neighbors, bands=_cut_offs(bands)
        )
        return self.frame(self.run(api.JobSpec(data=data.refs, predict=task)).rows)

    def scorer(
        self, model: str, *partners: str, proba: bool = False, bands: Iterable[float] | None = None
    ) -> Scorer:
        """Return a scorer, which applies a saved model to a few people at a time, in milliseconds.

        `partners` name, as "HOLDER:DATASET", where each partner looks the people up.
        """
        refs = [self._find(name) for name in partners]
        request = api.ScoreRequest(
            model=model, data=refs, probabilities=proba, bands=_cut_offs(bands)
        )
        return Scorer(self.score, self._score_request(request))

    @abstractmethod
    def score(self, request: api.ScoreRequest) -> api.ScoreResponse:
        """Make one call of live scoring."""

    def frame(self, table: pl.DataFrame) -> Frame:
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


class Scorer:
    """Applies a saved model to a few people at a time. Threads may share one."""

    def __init__(
        self, score: Callable[[ScoreRequest], ScoreResponse], request: ScoreRequest
    ) -> None:
        self._score, self._request = score, request

    def __repr__(self) -> str:
        return f"<scorer of {self._request.model}>"

    def predict(self, frame: Any) -> Any:
        """Score up to 1,000 rows of IDs and the business node's own columns.

        They are a frame, a dict for one person, or a list of dicts. The result is of the same kind
        and order. Its `status` is "answered", "unmatched" or "withheld", and only the first has an
        answer.
        """
        import polars as pl

        from colonnade.tables.ids.keys import NAME_SEPARATOR, join_key
        from colonnade.tables.wording import normalize_name, unseen_notes
        from colonnade.tables.writing import to_polars

        records = [frame] if isinstance(frame, Mapping) else frame
        rows = to_polars(_frame_of(records) if isinstance(records, list) else frame)[0]
        request = self._request_for(rows)
        response = self._score(request)
        if response.remedy:
            warnings.warn(response.remedy, stacklevel=2)
        for note in unseen_notes(response.unseen_categories):
            warnings.warn(note, stacklevel=2)
        answers = _answers(response, request)
        given = {normalize_name(each.name): each for each in rows}
        key = [given[name] for name in response.id_column.split(NAME_SEPARATOR)]
        if {each.name for each in key} & {each.name for each in answers}:
            key = [join_key(key).alias("id")]
        if not hasattr(frame, "iloc"):
            result = pl.DataFrame([*key, *answers])
            if isinstance(frame, Mapping):
                return result.row(0, named=True)
            return result.to_dicts() if isinstance(frame, list) else result
        import pandas

        kinds: dict[type, str] = {pl.Int64: "Int64", pl.Float64: "float64"}
        columns = {each.name: each.to_numpy() for each in key if each.name not in frame.index.names}
        for each in answers:
            columns[each.name] = pandas.array(each.to_list(), kinds.get(type(each.dtype), "string"))
        return pandas.DataFrame(columns, index=frame.index)

    def _request_for(self, rows: pl.DataFrame) -> ScoreRequest:
        """Send every column if they fit, which saves asking the node which ones it uses."""
        from colonnade.node.transport.network import MESSAGE_BYTES
        from colonnade.scoring.columns import to_columns
        from colonnade.tables.limits import MAX_COLUMNS
        from colonnade.tables.wording import normalize_name

        room, columns = MESSAGE_BYTES - _PURPOSE_BYTES, list(to_columns(rows))
        request = self._request_with(columns=columns)
        if request.ByteSize() <= room and len(columns) <= MAX_COLUMNS:
            return request
        listed = self._score(self._request_with(list_columns=True))
        used = {normalize_name(name).casefold() for name in listed.used_columns}
        columns = [each for each in columns if normalize_name(each.name).casefold() in used]
        request = self._request_with(columns=columns)
        if (size := request.ByteSize()) > room:
            raise InputError(
                f"A call holds at most {MESSAGE_BYTES >> 20} MiB, and the columns that the model "
                f"uses take {size / 2**20:.1f} MiB in these {rows.height:,} rows. Send fewer rows "
                "in each call."
            )
        return request

    def _request_with(self, **fields: Any) -> ScoreRequest:
        request = ScoreRequest(**fields)
        request.MergeFrom(self._request)
        return request


def _cut_offs(bands: Iterable[float] | None) -> list[float]:
    return [] if bands is None else CutOffs().check("bands", bands)


def _frame_of(records: list[Any]) -> pl.DataFrame:
    import polars as pl

    if not records:
        raise InputError("The list has no row to score.")
    for number, row in enumerate(records, 1):
        if not (isinstance(row, Mapping) and row and all(isinstance(key, str) for key in row)):
            raise InputError(f"Row {number} must be a dict of column names and their values.")
        if odd := row.keys() ^ records[0].keys():
            raise InputError(
                f"Only one of rows 1 and {number} has {min(odd)!r}. Write a missing value as None."
            )
    return pl.DataFrame([_column_of(name, [row[name] for row in records]) for name in records[0]])


def _column_of(name: str, cells: list[Any]) -> pl.Series:
    import numpy as np
    import polars as pl

    if any(isinstance(cell, list | tuple | set | Mapping | np.ndarray) for cell in cells):
        raise InputError(f"{name!r} must be one value. For several rows, give a list of dicts.")
    cells = [cell.item() if isinstance(cell, np.number | np.bool_) else cell for cell in cells]
    cells = [None if isinstance(cell, float) and np.isnan(cell) else cell for cell in cells]
    kinds = {type(cell) for cell in cells if cell is not None}
    # The rest are read as a frame's objects are, which keeps every digit of a long ID.
    is_typed = kinds == {int, float} or (len(kinds) == 1 and int not in kinds)
    return pl.Series(name, cells, None if is_typed else pl.Object, strict=False)


def _answers(response: ScoreResponse, request: ScoreRequest) -> list[pl.Series]:
    import polars as pl

    scores = response.scores
    name, kind = ("prediction", pl.String) if response.classes else ("cluster", pl.Int64)
    if request.bands:
        name, kind = "band", pl.Int64
    answers = [getattr(s, name) if s.status == Score.STATUS_ANSWERED else None for s in scores]
    columns = [pl.Series(name, answers, kind)]
    for place, label in enumerate(response.classes if request.probabilities else ()):
        shares = [s.probabilities[place] if s.probabilities else None for s in scores]
        columns.append(pl.Series(f"probability_{label}", shares, pl.Float64))
    statuses = [Score.Status.Name(s.status).removeprefix("STATUS_").lower() for s in scores]
    return [*columns, pl.Series("status", statuses, pl.String)]
