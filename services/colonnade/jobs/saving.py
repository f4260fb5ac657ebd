"""Saving a model on all its holders or on none.

1. The leader stores its part under a fresh ID, not yet by name.
2. Each participant stores its part under that ID, and reports.
3. The leader commits: from this one step on the model exists, and its name means it.
4. Each participant commits too, and deletes its part of the model that had the name.

A participant that hears nothing after step 2 keeps its part, which works if the leader did commit,
and asks at that leader's next job.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import cast

from colonnade.home import Home, Model, ModelInfo
from colonnade.jobs.invitations import expect
from colonnade.jobs.session import Session
from colonnade.jobs.spec import PROTOCOLS, SCALINGS, ProtocolName
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade.v1.session_pb2 import Acceptance, Commit, Done, Settlement
from colonnade_core.errors import InputError
from colonnade_core.link import LEADER, Link


def are_model_ids(texts: Iterable[str]) -> bool:
    return all(re.fullmatch("[0-9a-f]{32}", text) for text in texts)


def store_part(
    session: Session, model_id: str, holders: tuple[str, ...], predecessors: Iterable[str] = ()
) -> None:
    """Store this holder's part. `holders` are those that it knows by name, the leader first."""
    trained, holding, encoder = session.trained, session.holding, session.encoder
    assert trained is not None and holding is not None and encoder is not None
    info = ModelInfo(
        id=model_id,
        name=session.spec.save_as,
        leader=holders[0],
        algorithm=trained.algorithm,
        protocol=session.protocol,
        holders=holders,
        k=trained.k,
        dataset=session.spec.data[0].dataset,
    )
    details = trained.details | {
        "party": session.link.party,
        "widths": list(session.widths),
        "scaling": session.scaling,
        "encoder": encoder.to_json(),
        "predecessors": list(predecessors),
        "facts": asdict(holding.facts),
    }
    session.home.models.stage(Model(info, details, trained.arrays))


def adopt_settings(spec: JobSpec, model: Model) -> None:
    """Make a prediction's protocol and scaling the model's, whatever was asked."""
    spec.protocol = PROTOCOLS[cast(ProtocolName, model.info.protocol)]
    spec.scaling = SCALINGS[model.details["scaling"]]


def announce_commit(link: Link, replaces: list[str]) -> None:
    for participant in link.participants:
        link.send_message(participant, Commit(replaces=replaces))
    for participant in link.participants:
        link.receive_message(participant, Done)


def await_commit(link: Link, home: Home, model_id: str) -> None:
    commit = link.receive_message(LEADER, Commit)
    expect(are_model_ids(commit.replaces) and model_id not in commit.replaces, LEADER, commit)
    home.models.commit(model_id, replaces=list(commit.replaces))


def models_in_doubt(home: Home, leader: str) -> list[str]:
    doubts = []
    for info in home.models.staged(leader):
        with suppress(InputError):  # Another job has settled it meanwhile.
            doubts += [info.id, *home.models.load(info.id, leader).details["predecessors"]]
    return doubts


def answer_doubts(link: Link, home: Home, participant: int, acceptance: Acceptance) -> None:
    if not acceptance.in_doubt:
        return
    # In this order, a model that is committed between the two reads is in both and not in neither.
    staged = {info.id for info in home.models.staged(home.config.name)}
    saved = {info.id for info in home.models.list(home.config.name)}
    doubts = set(acceptance.in_doubt)
    settlement = Settlement(keep=doubts & saved, discard=doubts - saved - staged)
    link.send_message(participant, settlement)


def settle_doubts(link: Link, home: Home, leader: str, acceptance: Acceptance) -> None:
    if not acceptance.in_doubt:
        return
    settlement = link.receive_message(LEADER, Settlement)
    expect({*settlement.keep, *settlement.discard} <= {*acceptance.in_doubt}, LEADER, settlement)
    for model_id in settlement.discard:
        home.models.delete(model_id, leader)
    for info in home.models.staged(leader):  # Another job may have settled some meanwhile.
        if info.id in settlement.keep:
            home.models.commit(info.id, replaces=[])
