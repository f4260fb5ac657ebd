"""The summary that the leader gives its client."""

from colonnade.jobs.job import Job, Usage
from colonnade.jobs.options import PRIVACY
from colonnade.jobs.steps.account import declared_bits
from colonnade.jobs.task import Result
from colonnade.v1.jobs_pb2 import Disclosure, Estimate, LinkSpeed, Protocol, Summary
from colonnade.v1.session_pb2 import Report

_DETAILS = {
    field.message_type.full_name: field.name
    for field in Summary.DESCRIPTOR.oneofs_by_name["detail"].fields
    if field.message_type
}


def summarise(job: Job, result: Result, cost: Usage, reports: list[Report]) -> Summary:
    # Participants reach the leader and the arbiter only, so these are all the links, each way.
    links = [*cost.sent.values(), *cost.received.values()]
    for report in reports:
        links += [report.bytes_to_arbiter, report.bytes_from_arbiter]
    own = job.own
    assert own is not None
    summary = Summary(
        rows=job.matched_rows,
        seconds=cost.seconds,
        bytes=sum(links),
        busiest_link_bytes=max(links, default=0),
        rounds=cost.rounds,
        align_seconds=job.meter.align_seconds,
        disclosed=_disclosed(job),
        id_column=own.id_column,
        protocol=Protocol.Value(job.plan.protocol.enum_name),
        seed=job.plan.spec.seed,
    )
    mine = Report(rows_read=own.list_sizes[0], notes=own.notes)
    if not job.home.config.open_policy:  # A partner's words are not shown as this node's own.
        reports = [Report(charge=report.charge) for report in reports]
    for ref, width, report in zip(
        job.plan.spec.data, job.plan.widths, [mine, *reports], strict=True
    ):
        holder = summary.holders.add(name=ref.holder, columns=width, notes=report.notes)
        if report.HasField("rows_read"):
            holder.rows_read = report.rows_read
        if report.charge.ByteSize():
            holder.charge.CopyFrom(report.charge)
    if job.link.holders > 1:
        declared = job.declarations.declared.values()
        summary.bits_per_person, summary.summary_bits = declared_bits(declared)
    if job.plan.task.reads_columns:
        PRIVACY.kind.store(summary, "privacy", "noisy" if job.plan.noisy else "exact")
    if job.budget.samples:
        summary.fitted_rows, summary.fit_bits = job.budget.samples[0]
    if job.budget.withheld is not None:
        summary.withheld = int(job.budget.withheld.sum())
    if (detail := result.detail) is not None:
        if name := _DETAILS.get(detail.DESCRIPTOR.full_name):
            getattr(summary, name).CopyFrom(detail)
        else:
            summary.plugin = detail.SerializeToString()
    if summary.estimate.bytes:
        _add_link(summary.estimate, job.plan.spec.link)
    return summary


def _add_link(estimate: Estimate, link: LinkSpeed) -> None:
    """Add the time that the job waits for the link. An exchange is half a round trip."""
    facts = []
    if link.round_trip_ms:
        estimate.seconds += estimate.rounds * link.round_trip_ms / 2000
        facts.append(f"has a round trip of {link.round_trip_ms:,g} ms")
    if link.megabits_per_second:
        estimate.seconds += estimate.busiest_link_bytes * 8e-6 / link.megabits_per_second
        facts.append(f"carries {link.megabits_per_second:,g} Mbit/s each way")
    assumed = f"The link between each pair of nodes {' and '.join(facts) or 'is fast'}."
    estimate.assumptions = f"{estimate.assumptions} {assumed}".lstrip()


def _disclosed(job: Job) -> list[Disclosure]:
    leader, *participants = (ref.holder for ref in job.plan.spec.data)
    arbiters = [card.name for card in job.home.trust.list("arbiter")]
    names = {
        "business": [leader],
        "participant": participants,
        "arbiter": arbiters if len(arbiters) == 1 else ["arbiter"],
    }
    return [
        Disclosure(party=name, role=role, learned=learned)
        for role, learned in job.declarations.by_role().items()
        for name in names[role]
    ]
