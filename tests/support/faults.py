"""Nodes that are killed, frozen, cut off or out of disk space at a seeded moment of their work."""

import itertools
import random
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import grpc
import polars as pl

from colonnade import connect
from colonnade.node.transport.network import open_channel
from colonnade.node.transport.timeouts import Timeouts
from colonnade.v1 import jobs_pb2 as pb
from colonnade_core.errors import ColonnadeError, InputError
from support.books import ROWS, SCORED, Books
from support.cables import Cables
from support.file_changes import FileChanges
from support.homes import customers
from support.nodes import Nodes, assert_planted_groups, eventually

SHORT = Timeouts(join=6, silence=2, resume=4)
NODES = ("bank", "telco", "arbiter")
MOMENTS = ("job", "save", "charge", "delete", "score")
CUTS = ("cut", "reset")  # A reset is a cut that also hangs up.
ENDING_SECONDS = 60
_CALLS = 3  # In a row, for the moment `score`.


class Fault(NamedTuple):
    kind: str  # kill, freeze, full, or one of CUTS.
    node: str
    moment: str
    seconds: float | None = None  # Until it is mended. By default, that follows the work's end.
    seed: int = 0

    def __str__(self):
        return "-".join(map(str, self))


class Rig(Nodes):
    """The model `kept` is for live scoring, and `churn` is saved and deleted."""

    def __init__(self, timeouts=SHORT):
        self.cables = Cables()
        super().__init__(route=self.cables.route, timeouts=timeouts)
        self.enter_context(closing(self.cables))
        self._pool = self.enter_context(ThreadPoolExecutor(1))
        impatient = partial(open_channel, timeouts=timeouts)
        with patch("colonnade.client.connection.open_channel", impatient):
            client = connect(self.local.address, home=self.local.client.path, progress=False)
        self.client = self.enter_context(client)
        self.client.resume_seconds = timeouts.resume
        parts = ("", "models", "results", "audit")
        folders = [home.path / part for home in self.homes.values() for part in parts]
        self._changes = self.enter_context(closing(FileChanges(folders)))
        self._limits = itertools.count(100)
        self._lengths, self._proven = {}, set()
        self.add("small", ROWS)
        self._people = customers("bank", range(ROWS)).sort("id").head(SCORED)
        self.books = Books(self.homes)
        self._labels = self._fit("kept")["cluster"].head(SCORED).to_list()

    def survive(self, fault):
        """Strike, mend and check. Return the client's error, if any, and the seconds to its end."""
        draw = random.Random(str(fault))
        work = self._reach(fault.moment, draw)
        self._strike(fault, draw)
        struck = time.monotonic()
        try:
            if fault.seconds is None:
                wait([work], ENDING_SECONDS)
            else:
                time.sleep(fault.seconds)
        finally:
            self._mend(fault)
        error, ended = work.result(ENDING_SECONDS)
        assert ended - struck < ENDING_SECONDS
        named = fault.node in error.replace("The business node", "bank")
        assert not error or (named and fault.kind not in CUTS), error
        if fault.moment == "score" and fault.kind not in CUTS:
            self.books.spare_calls = 2 if error else 1
        self._settle(fault, error)
        return error, max(ended - struck, 0)

    # The work.

    def _run(self, **fields):
        job_id = self.client.submit(self.spec("small", **fields))
        rows = self.client.result(job_id).rows
        self._note(self.client.job(job_id))
        assert rows.height == ROWS
        if "align" not in fields:
            assert_planted_groups(rows.rename({"id": "ids", "cluster": "clusters"}), ROWS)
        return rows

    def _fit(self, name="churn"):
        # A limit that is never reached, but keeps the job from being a free rerun.
        task = pb.ClusterTask(k=[3], n_init=1, max_iter=next(self._limits))
        return self._run(cluster=task, save_as=name)

    def _delete(self):
        self.client.delete_model("churn")
        self.books.deleted.add(self.books.models.pop("churn"))

    def score(self):
        scorer = self.client.scorer("kept", "telco:small")
        for _ in range(_CALLS):
            # New values each time, so that no answer comes from the session's memory.
            self._people = self._people.with_columns(pl.col("bank_0") + 1e-9)
            assert scorer.predict(self._people)["cluster"].to_list() == self._labels
            self.books.calls += 1

    def _note(self, job):
        self.books.jobs[job.id] = job
        if job.state == pb.Job.STATE_SUCCEEDED and job.spec.save_as:
            self.books.models[job.spec.save_as] = job.id

    def _attempt(self, moment):
        try:
            {"delete": self._delete, "score": self.score}.get(moment, self._fit)()
        except ColonnadeError as error:
            return str(error), time.monotonic()
        return "", time.monotonic()

    # The fault.

    def _reach(self, moment, draw):
        """Start some work, and return it at a random step. A run that ends sooner measures it."""
        share = draw.random()
        while True:
            if moment == "delete" and "churn" not in self.books.models:
                self._fit()
            self._changes.read(0)
            pieces, paths = self.cables.pieces, []
            work = self._pool.submit(self._attempt, moment)
            while not work.done():
                paths += self._changes.read(0.001)
                steps = self._steps(moment, self.cables.pieces - pieces, paths)
                if steps > share * self._lengths.get(moment, 1e9) and not work.done():
                    return work
            assert not work.result()[0]
            self._lengths[moment] = self._steps(moment, self.cables.pieces - pieces, paths)
            share *= 0.9

    def _steps(self, moment, pieces, paths):
        """Measure work by its traffic and writes, which a busy machine does not stretch."""
        if moment == "charge":
            telco = self.homes["telco"].path
            return sum(path.parent == telco and "sqlite" in path.name for path in paths)
        if moment == "save":
            return len([*itertools.dropwhile(lambda path: path.parent.name != "models", paths)])
        return pieces if moment == "job" else pieces + len(paths)

    def _strike(self, fault, draw):
        if fault.kind in CUTS:
            self.cables.cut(fault.node)
            if fault.kind == "reset":
                self.cables.reset(fault.node)
        elif fault.kind == "full":
            # No write fits; or small files do; or all but the end of the next audit entry.
            log = self.homes[fault.node].path / "audit" / "log.jsonl"
            self._limit_files(fault.node, draw.choice([0, 1000, log.stat().st_size + 100]))
        else:
            self.signal(fault.node, signal.SIGKILL if fault.kind == "kill" else signal.SIGSTOP)

    def _mend(self, fault):
        if fault.kind in CUTS:
            self.cables.reconnect()
        elif fault.kind == "full":
            self._limit_files(fault.node, resource.RLIM_INFINITY)
        elif fault.kind == "kill":
            self.local.restart(fault.node)
        else:
            self.signal(fault.node, signal.SIGCONT)

    def _limit_files(self, node, size):
        limits = (size, resource.RLIM_INFINITY)
        resource.prlimit(self.local.pids[node], resource.RLIMIT_FSIZE, limits)

    # What follows.

    def _settle(self, fault, error):
        books, retry_delete = self.books, error and fault.moment == "delete"
        unseen = [job for job in eventually(self._ended_jobs) if job.id not in books.jobs]
        assert len(unseen) <= bool(error)
        for job in unseen:  # It failed, or the client lost sight of it.
            self._note(job)
            if job.state == pb.Job.STATE_SUCCEEDED:
                assert fault.node == "bank"
                assert_planted_groups(self.rows(job.id), ROWS)
        if retry_delete:
            with suppress(InputError):  # The first call has deleted it, or does so meanwhile.
                self.client.delete_model("churn")
            books.deleted.add(books.models.pop("churn"))
        if error and fault[:3] == ("freeze", "bank", "score"):
            self.score()  # Once thawed, it ends the abandoned call's round first, and that counts.
        # Partners catch up at their next job, and may still be ending the last one.
        deadline = time.monotonic() + ENDING_SECONDS
        while True:
            self._run_next_job()
            try:
                books.check()
                break
            except AssertionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)
        books.close_calls()

    def _ended_jobs(self):
        try:
            self.client.models()  # The client's own connection may have been a casualty.
            jobs = self.jobs.ListJobs(pb.ListJobsRequest(), timeout=ENDING_SECONDS).jobs
        except (ColonnadeError, grpc.RpcError):
            return []
        return all(job.state > pb.Job.STATE_RUNNING for job in jobs) and jobs

    def _run_next_job(self):
        if (model := self.books.models.get("churn")) and model not in self._proven:
            self._proven.add(model)
            self._run(predict=pb.PredictTask(model="churn"))
        else:
            self._run(align=pb.AlignTask())
