"""Live scoring from Python."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from colonnade.v1.jobs_pb2 import Score, ScoreRequest, ScoreResponse
from colonnade_core.errors import InputError

if TYPE_CHECKING:
    import polars as pl

_PURPOSE_BYTES = 4096  # Room for the purpose, which the connection adds to each call.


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

        The result has a row for each, in the same order and the same kind of frame. Its `status`
        is "answered", "unmatched" or "withheld", and only the first has an answer.
        """
        import polars as pl

        from colonnade.tables.ids.keys import NAME_SEPARATOR, join_key
        from colonnade.tables.sources.frames import to_polars
        from colonnade.tables.wording import normalize_name, unseen_notes

        rows = to_polars(frame)[0]
        request = self._request_for(rows)
        response = self._score(request)
        if response.remedy:
            warnings.warn(response.remedy, stacklevel=2)
        for note in unseen_notes(response.unseen_categories):
            warnings.warn(note, stacklevel=2)
        answers = _answers(response, request.probabilities)
        given = {normalize_name(each.name): each for each in rows}
        key = [given[name] for name in response.id_column.split(NAME_SEPARATOR)]
        if {each.name for each in key} & {each.name for each in answers}:
            key = [join_key(key).alias("id")]
        if not hasattr(frame, "iloc"):
            return pl.DataFrame([*key, *answers])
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


def _answers(response: ScoreResponse, probabilities: bool) -> list[pl.Series]:
    import polars as pl

    scores = response.scores
    name, kind = ("prediction", pl.String) if response.classes else ("cluster", pl.Int64)
    answers = [getattr(s, name) if s.status == Score.STATUS_ANSWERED else None for s in scores]
    columns = [pl.Series(name, answers, kind)]
    for place, label in enumerate(response.classes if probabilities else ()):
        shares = [s.probabilities[place] if s.probabilities else None for s in scores]
        columns.append(pl.Series(f"probability_{label}", shares, pl.Float64))
    statuses = [Score.Status.Name(s.status).removeprefix("STATUS_").lower() for s in scores]
    return [*columns, pl.Series("status", statuses, pl.String)]
