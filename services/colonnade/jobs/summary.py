"""The summary that the leader gives its client."""

from colonnade.jobs.meter import Reading
from colonnade.jobs.session import Result, Session
from colonnade.jobs.spec import PROTOCOLS
from colonnade.v1.jobs_pb2 import ClassifySummary, ClusterSummary, Disclosure, Estimate, Summary
from colonnade.v1.session_pb2 import Report

_DETAILS = {ClusterSummary: "cluster", ClassifySummary: "classify", Estimate: "estimate"}


def summarise(session: Session, result: Result, cost: Reading, reports: list[Report]) -> Summary:
    # Participants reach the leader and the arbiter only, so these are all the links, each way.
    links = [*cost.sent.values(), *cost.received.values()]
    for report in reports:
        links += [report.bytes_to_arbiter, report.bytes_from_arbiter]
    holding = session.holding
    assert holding is not None
    summary = Summary(
        rows=session.matched_rows,
        seconds=cost.seconds,
        bytes=sum(links),
        busiest_link_bytes=max(links, default=0),
        rounds=cost.rounds,
        align_seconds=session.align_seconds,
        disclosed=_disclosed(session),
        id_column=holding.id_column,
        protocol=PROTOCOLS[session.protocol],
        seed=session.spec.seed,
    )
    own = Report(rows_read=holding.rows_read, notes=holding.notes)
    if not session.home.config.open_policy:  # A partner's words are not shown as this node's own.
        reports = [Report() for _ in reports]
    for ref, width, report in zip(session.spec.data, session.widths, [own, *reports], strict=True):
        holder = summary.holders.add(name=ref.holder, columns=width, notes=report.notes)
        if report.HasField("rows_read"):
            holder.rows_read = report.rows_read
    if result.detail is not None:
        getattr(summary, _DETAILS[type(result.detail)]).CopyFrom(result.detail)
    return summary


def _disclosed(session: Session) -> list[Disclosure]:
    leader, *participants = (ref.holder for ref in session.spec.data)
    arbiters = [card.name for card in session.home.trust.list("arbiter")]
    names = {
        "business": [leader],
        "participant": participants,
        "arbiter": arbiters if len(arbiters) == 1 else ["arbiter"],
    }
    return [
        Disclosure(party=name, role=role, learned=learned)
        for role, learned in session.disclosures.by_role.items()
        for name in names[role]
    ]
