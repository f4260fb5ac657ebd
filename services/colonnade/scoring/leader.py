"""The business node's part in a session of live scoring."""

from __future__ import annotations

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress

import numpy as np
import polars as pl

from colonnade.home import Home
from colonnade.jobs.job import Job
from colonnade.jobs.roles.audit import JobAudit
from colonnade.jobs.roles.leader import keeping_names, start_job
from colonnade.jobs.steps.aligning import Matched
from colonnade.jobs.steps.own_data import OwnData
from colonnade.scoring.columns import CALL
from colonnade.scoring.rounds import Rounds, Versions
from colonnade.tables import Table, read_rows
from colonnade.tables.wording import match_name, quoted
from colonnade.v1.jobs_pb2 import Charge, JobSpec, Score, ScoreResponse
from colonnade.v1.session_pb2 import Refusal, Round, TableVersion
from colonnade_core.alignment.ids import IdList, check_lengths
from colonnade_core.alignment.look_up import Asker
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Floats
from colonnade_core.link import ARBITER, Link
from colonnade_core.progress import Progress

MOST_REMEMBERED = 50_000
_ANSWER_FIELDS = {"clusters": "cluster", "predictions": "prediction", "bands": "band"}


@dataclass(frozen=True, repr=False)
class CallRows:
    """One call's rows, checked and encoded."""

    id_column: str
    ids: list[str]
    values: Floats
    unseen: dict[str, int]


@dataclass(frozen=True)
class Refused:
    """A round that did not take place."""

    holder: str
    reason: str = ""  # Empty if the holder's inputs have changed, so that it needs a new session.


@contextmanager
def lead_session(
    link: Link, home: Home, job_id: str, spec: JobSpec, client: str, progress: Progress
) -> Iterator[Session]:
    with keeping_names(), JobAudit(home, job_id, client) as audit:
        versions = Versions(home)

        def read(own: OwnData) -> None:
            """This node's rows come with the calls."""
            assert own.encoder is not None
            versions.watch(own)
            options = own.permissions.access(queries=True).dataset.options
            features = [each.name for each in own.encoder.schema.columns if each.kind != "unused"]
            if options.label and match_name(options.label, features):
                raise InputError(
                    f"This model uses {quoted(options.label)}, which the data set marks as its "
                    "label. Train it again."
                )
            own.table = Table.empty(own.encoder.schema, options)

        plan, own = start_job(link, home, spec, audit, progress, read, live=True)
        session = Session(audit.accepted(Job(link, home, plan, own)), own, versions, audit)
        yield session
        session.begin_round(0)
        audit.finished()


class Session:
    def __init__(self, job: Job, own: OwnData, versions: Versions, audit: JobAudit) -> None:
        assert own.model is not None and own.table is not None
        self._job, self._rounds, self._versions, self._audit = job, Rounds(job), versions, audit
        self._model, self._no_rows = own.model, own.table
        self._asker = Asker.start(job.link)
        self._memory: OrderedDict[bytes, Score] = OrderedDict()
        self._memory_from: object = None  # This node's last erasure, and the partners' versions.

    def read(self, frame: pl.DataFrame) -> CallRows:
        """Check one call's rows, so that their faults stop no other. Any thread may do so."""
        table = read_rows(frame, CALL, self._no_rows.options, self._no_rows.schema)
        columns = self._job.encode(Matched.of(table), self._rounds.predictor.check_rows)
        check_lengths(IdList.of(ids := table.ids.to_list()))
        return CallRows(table.id_column, ids, columns.own, table.count_unseen())

    @property
    def used_columns(self) -> list[str]:
        used = (each.name for each in self._no_rows.schema.columns if each.kind != "unused")
        options = self._no_rows.options
        return [*dict.fromkeys([*options.id_names, options.id or "id"]), *used]

    def changed(self) -> bool:
        return self._versions.changed()

    def score(self, calls: Sequence[CallRows]) -> list[ScoreResponse] | Refused:
        """Answer calls that have no ID in common, from memory as far as it still holds."""
        link = self._job.link
        link.rounds = 0
        rows = {p: row for call in calls for p, row in zip(call.ids, call.values, strict=True)}
        erased = self._job.home.erased.among(pl.Series([*rows]), self._no_rows.options)
        rows = dict(compress(rows.items(), ~erased))  # No partner is asked, so they are unmatched.
        known = {p: s for p, row in rows.items() if (s := self._memory.get(_key(p, row)))}
        scores: dict[str, Score] = {}
        remedies: list[str] = []
        new = {person: row for person, row in rows.items() if person not in known}
        outcome = self._round(new, scores, remedies)
        if outcome is False and known:
            outcome = self._round({person: rows[person] for person in known}, scores, remedies)
        else:
            scores |= known
        if isinstance(outcome, Refused):
            return outcome
        shared = ScoreResponse(classes=self._model.details.get("classes"), rounds=link.rounds)
        remedy = "\n".join(filter(None, dict.fromkeys(remedies)))
        return [_response(each, scores, shared, remedy) for each in calls]

    def _round(
        self, asked: dict[str, Floats], scores: dict[str, Score], remedies: list[str]
    ) -> bool | Refused:
        """Add to `scores` and `remedies`, and tell whether earlier answers still hold."""
        rounds, link, ids = self._rounds, self._job.link, list(asked)
        if not ids:
            for party in link.participants:
                link.send_message(party, Round(only_version=True))
            return self._confirm_memory()
        self.begin_round(len(ids))
        found = self._asker.ask(IdList.of(ids))
        stands = self._confirm_memory()
        if found.refused_by is not None:
            refusal = link.receive_message(found.refused_by, Refusal)
            return Refused(self._job.plan.terms.names[found.refused_by], refusal.reason)
        matched = [ids[row] for row in found.rows]
        rows = Matched(len(matched), ids=pl.Series(matched, dtype=pl.String))
        result = rounds.predict(rows, np.stack(list(asked.values()))[found.rows])
        charges = [link.receive_message(p, Charge) for p in link.participants if rounds.withheld]
        remedies += [rounds.remedy(), *(charge.remedy for charge in charges)]

        scores |= dict.fromkeys(matched, Score(status=Score.STATUS_WITHHELD))
        for row in () if result.rows is None else result.rows.iter_rows(named=True):
            person, answer = row.pop("ids"), {_ANSWER_FIELDS.get(k, k): v for k, v in row.items()}
            scores[person] = Score(status=Score.STATUS_ANSWERED, **answer)
            self._memory[_key(person, asked[person])] = Score(
                status=Score.STATUS_ANSWERED, reused=True, **answer
            )
        while len(self._memory) > MOST_REMEMBERED:
            self._memory.popitem(last=False)
        return stands

    def _confirm_memory(self) -> bool:
        link = self._job.link
        versions = [link.receive_message(p, TableVersion).number for p in link.participants]
        now = self._job.home.erasures.mark(), versions
        if not (stands := all(versions) and now == self._memory_from):
            self._memory, self._memory_from = OrderedDict(), now
        return stands

    def begin_round(self, ids: int) -> None:
        link = self._job.link
        for party in (*link.participants, ARBITER) if link.holders > 1 else ():
            link.send_message(party, Round(ids=ids))

    def record(
        self, clients: list[str], calls: list[CallRows], outcome: list[ScoreResponse] | Refused
    ) -> None:
        sent = sum(len(call.ids) for call in calls)
        counts = sum((Counter(call.unseen) for call in calls), Counter[str]())
        if isinstance(outcome, Refused):
            unseen, ending = None, dict[str, object](refused_by=outcome.holder)
        else:
            unseen = {"calls": dict(counts)} if counts else None
            scores = [score for response in outcome for score in response.scores]
            ending = {
                "matched": sum(score.status != Score.STATUS_UNMATCHED for score in scores),
                "withheld": sum(score.status == Score.STATUS_WITHHELD for score in scores),
                "reused": sum(score.reused for score in scores),
            }
        self._audit.record("job.scored", unseen, clients=sorted(set(clients)), sent=sent, **ending)


def _key(person: str, values: Floats) -> bytes:
    """Return a digest, so that the memory holds no ID or value, and little for a wide row."""
    return hashlib.sha256(values.tobytes() + person.encode()).digest()


def _response(
    call: CallRows, scores: dict[str, Score], shared: ScoreResponse, remedy: str
) -> ScoreResponse:
    own = [scores.get(person) or Score(status=Score.STATUS_UNMATCHED) for person in call.ids]
    withheld = any(score.status == Score.STATUS_WITHHELD for score in own)
    response = ScoreResponse(
        scores=own, id_column=call.id_column, remedy=remedy if withheld else ""
    )
    response.unseen_categories.update(call.unseen)
    response.MergeFrom(shared)
    return response
