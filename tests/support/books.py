"""Checks that what the nodes have stored agrees with what their client has been told."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pytest

from colonnade.v1.jobs_pb2 import Job

ROWS = 120
SCORED = 3  # Each live call asks for the first few people.
_BITS = 2  # Of a label, which is one of three.
_ENDINGS = ("job.finished", "job.failed", "job.cancelled", "job.refused", "job.unfinished")


@dataclass
class Books:
    homes: dict
    jobs: dict = field(default_factory=dict)  # By ID, each as it was first seen to have ended.
    models: dict = field(default_factory=dict)  # IDs, by name.
    deleted: set = field(default_factory=set)
    calls: int = 0  # Live calls that were answered.
    spare_calls: int = 0  # Tries that a fault may have broken off after their charge.
    _counted: Counter = field(default_factory=Counter)

    def check(self):
        logs = {name: _by_job(home) for name, home in self.homes.items()}
        self._check_models()
        self._check_results()
        self._check_ledger(logs["telco"])
        self._check_audit(logs)
        assert not [path for home in self.homes.values() for path in home.path.rglob("*.tmp")]

    def close_calls(self):
        """Take the live calls as counted, so that the next fault has no slack from this one."""
        self._counted = self._count_calls({n: _by_job(home) for n, home in self.homes.items()})
        self.calls = self.spare_calls = 0

    def _succeeded(self):
        return {job.id for job in self.jobs.values() if job.state == Job.STATE_SUCCEEDED}

    def _check_models(self):
        for holder in ("bank", "telco"):
            files = {path.name for path in (self.homes[holder].path / "models").iterdir()}
            assert files == {f"{each}.model" for each in self.models.values()}, holder
        assert {each.name: each.id for each in self.homes["bank"].models.list()} == self.models

    def _check_results(self):
        bank = self.homes["bank"]
        stored = {job.id: job.state for job in bank.jobs.list(-1)}
        assert stored == {job.id: job.state for job in self.jobs.values()}
        files = {path.name for path in (bank.path / "results").iterdir()}
        assert files == {f"{each}.parquet" for each in self._succeeded()}

    def _check_ledger(self, log):
        telco = self.homes["telco"]
        with telco.transaction():
            charges, account = telco.ledger.charges(), telco.ledger.account("bank")
            people = telco.ledger.people("bank")
        assert all(log[job]["job.accepted"] for job in charges)
        answers = sum(
            each.people // SCORED for job, each in charges.items() if job not in self.jobs
        )
        for job in self.jobs.values():
            due = 0 if job.spec.HasField("align") else ROWS
            charged = charges[job.id].people if job.id in charges else 0
            assert charged == due or (charged == 0 and job.state != Job.STATE_SUCCEEDED), job
            answers += charged // ROWS
        assert people == (ROWS, answers * _BITS)
        assert account.summary_bits == pytest.approx(sum(c.summary_bits for c in charges.values()))

    def _check_audit(self, logs):
        succeeded = self._succeeded()
        sessions = [job for job, events in logs["bank"].items() if events["job.accepted"]]
        running = [job for job in sessions if job not in self.jobs][-1:]
        running = [job for job in running if not any(logs["bank"][job][e] for e in _ENDINGS)]
        for name, log in logs.items():
            self.homes[name].audit.verify()
            for job, events in log.items():
                endings = sum(events[each] for each in _ENDINGS)
                assert events["job.accepted"] <= 1 and endings <= 1, (name, job, events)
                assert endings or job in running or not events["job.accepted"], (name, job, events)
            for job in succeeded:
                assert log[job]["job.accepted"] and log[job]["job.finished"], (name, job, log[job])

        saved = {job for job in succeeded if self.jobs[job].spec.save_as}
        # At the business node, the entry of a save stands for the model that it replaces too.
        for name, gone in (("bank", self.deleted), ("telco", saved - {*self.models.values()})):
            saves, deletions = (
                Counter({model: events[event] for model, events in logs[name].items()})
                for event in ("model.saved", "model.deleted")
            )
            assert +saves == Counter(saved), name
            assert {each for each in saved if deletions[each]} == gone, name
            assert max(deletions.values()) <= 1, name

        for what, count in self._count_calls(logs).items():
            assert 0 <= count - self._counted[what] - self.calls <= self.spare_calls, what

    def _count_calls(self, logs):
        charges = self.homes["telco"].ledger.charges()
        people = sum(charge.people for job, charge in charges.items() if job not in self.jobs)
        return {"charged": people / SCORED} | {
            f"audited at {name}": sum(events["job.scored"] for events in logs[name].values())
            for name in ("bank", "telco")
        }


def _by_job(home):
    """Count a node's audit entries. A model's count under its ID, which is that of its job."""
    events = defaultdict(Counter)
    for entry in home.audit.entries():
        details = entry["details"]
        if job := details.get("model", details.get("job")):
            events[job][entry["event"]] += 1
    return events
