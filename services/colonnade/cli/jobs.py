"""`jobs` and `catalogue`: what a business node runs, or what partners ask of a participant."""

import argparse
from collections.abc import Iterator
from typing import Any

from google.protobuf.text_format import MessageToString

from colonnade.cli.commands import home_path
from colonnade.cli.common import (
    is_participant,
    local_time,
    open_home,
    print_list,
    record_change,
    tell,
)
from colonnade.cli.outputs import Outputs
from colonnade.client.connection import Connection, connect
from colonnade.home import Consent, Home
from colonnade.home.policy.grants import MEANINGS, OUTSIDE_BUDGET
from colonnade.home.policy.ledger import Charge
from colonnade.jobs.description import task_of
from colonnade.jobs.values import Whole
from colonnade.node.probes import has_crashed
from colonnade.report.text import table
from colonnade.v1.jobs_pb2 import Job
from colonnade_core.errors import InputError, NodeError

_PartnerJob = dict[str, Any]


def list_jobs(args: argparse.Namespace) -> None:
    Whole().check("--limit", args.limit)
    if is_participant(args):
        _list_partner_jobs(args)
        return
    with _connect(args) as federation:
        jobs = [_facts(job) for job in federation.jobs(args.limit)]
    columns = ("id", "state", "task", "data", "client", "submitted")
    print_list([columns, *([job[column] for column in columns] for job in jobs)], "No jobs yet.")


def show_job(args: argparse.Namespace) -> None:
    if is_participant(args):
        _show_partner_job(args)
        return
    with _connect(args) as federation:
        job = federation.job(args.job)
    settings = MessageToString(job.spec, as_one_line=True, as_utf8=True)
    facts = _facts(job) | {"failure": job.failure.message, "settings": settings}
    print(_fact_table([*facts.items()]))


def watch_job(args: argparse.Namespace) -> None:
    with _connect(args) as federation:
        federation.wait(args.job)
    tell(f"Succeeded. `colonnade jobs result {args.job}` fetches it.")


def fetch_result(args: argparse.Namespace) -> None:
    outputs = Outputs.checked(args)
    with _connect(args) as federation:
        if outputs.report and not task_of(federation.job(args.job).spec).has_page:
            raise InputError("--report is for clustering and kNN jobs")
        result = federation.result(args.job)
    outputs.deliver(result)


def cancel_job(args: argparse.Namespace) -> None:
    if is_participant(args):
        _cancel_partner_job(args)
        return
    with _connect(args) as federation:
        job = federation.cancel(args.job)
    if job.state in (Job.STATE_SUCCEEDED, Job.STATE_FAILED):
        tell(f"Job {job.id} had already {_facts(job)['state']}.")
    else:
        tell(f"Cancelled job {job.id}.")


def delete_job(args: argparse.Namespace) -> None:
    with _connect(args) as federation:
        federation.delete_job(args.job)
    tell(f"Deleted job {args.job}.")


def show_catalogue(args: argparse.Namespace) -> None:
    with _connect(args) as federation:
        catalogue = federation.catalogue(*args.holders)
    print(catalogue)
    if catalogue.unreachable:
        raise NodeError(f"The list lacks the data sets of {', '.join(catalogue.unreachable)}.")


def _connect(args: argparse.Namespace) -> Connection:
    return connect(args.connect, home=home_path(args))


def _facts(job: Job) -> dict[str, str]:
    progress = job.progress
    steps = f" {progress.done}/{progress.total}" if progress.total else ""
    return {
        "id": job.id,
        "state": Job.State.Name(job.state).removeprefix("STATE_").lower(),
        "progress": progress.stage + steps if job.state == Job.STATE_RUNNING else "",
        "task": task_of(job.spec).title,
        "data": " ".join(f"{ref.holder}:{ref.dataset}" for ref in job.spec.data),
        "client": job.client,
        "submitted": local_time(job.create_time.seconds),
        "ended": local_time(job.end_time.seconds) if job.HasField("end_time") else "",
    }


def _list_partner_jobs(args: argparse.Namespace) -> None:
    jobs = [*_partner_jobs(open_home(args)).values()][::-1][: args.limit]
    columns = ("id", "asked", "by", "task", "state", "their inputs", "bits", "purpose")
    rows = [
        columns,
        *([facts[column] for column in columns] for facts in map(_partner_facts, jobs)),
    ]
    print_list(rows, "No partner has asked for a job yet.")
    for job in (job for job in jobs if job["state"] == "waiting"):
        facts = _partner_facts(job)
        request = [(name, facts[name]) for name in ("id", "by", "task", "data", "purpose")]
        tell("", _fact_table([*request, *_quote_facts(job)]))


def _show_partner_job(args: argparse.Namespace) -> None:
    job = _find(open_home(args), args.job)
    lists, learned = job.get("lists", {}), job.get("disclosed", {}).get("business", ())
    facts = [
        *_partner_facts(job).items(),
        *(_quote_facts(job) if job["state"] == "waiting" else ()),
        ("reason", job.get("reason", "")),
        *(
            (f"holder {each['name']}", f"{each['columns']} columns, inputs {each['inputs']}")
            for each in job.get("holders", ())
        ),
        (f"IDs of {job['asked_by']}", ", ".join(f"{size:,}" for size in lists.get("business", ()))),
        ("own IDs", ", ".join(f"{size:,}" for size in lists.get("own", ()))),
        ("matched", f"{job['rows']:,}" if "rows" in job else ""),
        ("settings", ", ".join(_settings(job.get("spec", {})))),
        *((f"{job['asked_by']} learned", what) for what in learned),
    ]
    print(_fact_table(facts))


def _fact_table(facts: list[tuple[str, str]]) -> str:
    return table([fact for fact in facts if fact[1]], indent="", numbers=False)


def _settings(spec: dict[str, Any]) -> Iterator[str]:
    for name, value in spec.items():
        values = value if isinstance(value, list) else [value]
        if name in ("purpose", "holder", "dataset"):  # Other lines show these.
            continue
        if all(isinstance(each, dict) for each in values):
            yield from (setting for each in values for setting in _settings(each))
        else:  # The choice INIT_RANDOM of `init` reads "init random".
            words = (str(each).removeprefix(f"{name.upper()}_") for each in values)
            words = (word.lower() if word.isupper() else word for word in words)
            yield name.replace("_", "-") + ("" if value is True else f" {' '.join(words)}")


def _quote_facts(job: _PartnerJob) -> Iterator[tuple[str, str]]:
    """Say what a waiting job will disclose, and the most that it can cost."""
    most, cost = Charge(**job.get("most", {})), "costs at most"
    if job.get("spec", {}).get("dry_run"):
        yield cost, "nothing: a dry run tells only the sizes of the lists and of their overlap"
        return
    bits, people = _bits(most.bits_per_person), f"up to {most.people:,} people"
    if job.get("task") == "live scoring":
        yield cost, f"{bits} an answer, about anyone in the data set (now {most.people:,} people)"
        yield "lasts", "up to a day, with as many calls as the policy's limits allow"
    elif most.people:
        yield cost, f"{bits} a person for answers, about {people}"
    if most.sampled:
        sample = f"a sample of up to {most.sampled:,} people"
        yield cost, f"{_bits(most.fit_bits)} a person for a noisy fit, on {sample}"
    if most.summary_bits:
        yield cost, f"{_bits(most.summary_bits)} of summaries"
    for consent in map(Consent, job.get("consents", ())):
        outside = " (no budget of bits covers it)" if consent in OUTSIDE_BUDGET else ""
        yield "uses consent", f"{consent}: {MEANINGS[consent]}{outside}"
    yield from (("will disclose", what) for what in job.get("discloses", ()))


def _bits(bits: float) -> str:
    return f"{bits:,g} {'bit' if bits == 1 else 'bits'}"


def decide(args: argparse.Namespace) -> None:
    home = open_home(args)
    job_id, verdict = _find(home, args.job)["job"], "approved" if args.approve else "rejected"
    home.approvals.decide(job_id, approved=args.approve)
    record_change(home, f"approval.{verdict}", job=job_id)
    tell(f"Job {job_id} is {verdict}.")


def _cancel_partner_job(args: argparse.Namespace) -> None:
    home = open_home(args)
    job = _find(home, args.job)
    if job["state"] not in ("running", "waiting"):
        raise InputError(
            f"Job {job['job']} is not running or waiting: its state is {job['state']}."
        )
    home.approvals.cancel(job["job"])
    record_change(home, "job.cancel_requested", job=job["job"])
    tell(f"Asked the node to stop job {job['job']}. See that it has with: colonnade jobs list")


def _partner_jobs(home: Home) -> dict[str, _PartnerJob]:
    """Put each job together from the audit log and the ledger, oldest first."""
    jobs: dict[str, _PartnerJob] = {}
    for entry in home.audit.entries():
        if entry["event"].startswith("job."):
            job = jobs.setdefault(entry["details"]["job"], {"asked": entry["time"]})
            job.update(entry["details"])
            event = entry["event"].removeprefix("job.")
            if event not in ("scored", "reread", "cancel_requested"):
                job["state"] = event
    charges, waiting = home.ledger.charges(), home.approvals.waiting()
    crashed = has_crashed(home)
    seen: dict[tuple[str, str], set[str]] = {}  # By partner and task: its inputs so far.
    for job_id, job in jobs.items():
        job["charge"] = charges.get(job_id, Charge())
        if job["state"] in ("accepted", "waiting"):  # No end is recorded.
            alive = "waiting" if job_id in waiting else "running"
            job["state"] = "unfinished" if crashed else alive
        if holders := job.get("holders"):
            earlier = seen.setdefault((job["asked_by"], job["task"]), set())
            job["inputs"] = _compare_inputs(holders[0]["inputs"], earlier)
            earlier.add(holders[0]["inputs"])
    return jobs


def _compare_inputs(inputs: str, earlier: set[str]) -> str:
    if inputs in earlier:
        return f"{inputs[:8]} same"
    return f"{inputs[:8]} changed ({len(earlier) + 1})" if earlier else inputs[:8]


def _find(home: Home, start: str) -> _PartnerJob:
    found = [job for job_id, job in _partner_jobs(home).items() if job_id.startswith(start)]
    if len(found) != 1:
        raise InputError(f"No one job has the ID {start[:80]!r}. See: colonnade jobs list")
    return found[0]


def _partner_facts(job: _PartnerJob) -> dict[str, str]:
    spec, charge = job.get("spec", {}), job["charge"]
    bits = []
    if charge.people:
        bits.append(f"{charge.bits_per_person:.3g} x {charge.people:,} people")
    if charge.sampled:
        bits.append(f"{charge.fit_bits:.3g} x {charge.sampled:,} sampled")
    if charge.summary_bits:
        bits.append(f"{charge.summary_bits:,.1f} summary")
    return {
        "id": job["job"],
        "asked": job["asked"][:19].replace("T", " "),
        "by": job["asked_by"],
        "task": job.get("task", "") + (" (dry run)" if spec.get("dry_run") else ""),
        "state": job["state"],
        "their inputs": job.get("inputs", ""),
        "bits": ", ".join(bits) or ("none yet" if job["state"] == "waiting" else "0"),
        "data": ", ".join(
            job.get("fingerprints") or (d.get("dataset", "") for d in spec.get("data", ()))
        ),
        "purpose": " ".join(spec.get("purpose", "").split()),
    }
