"""Which function does a job's work. Heavy modules load here, for the jobs that need them."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from colonnade.jobs.session import Result, Session
from colonnade.jobs.spec import protocol_of
from colonnade.v1.jobs_pb2 import Estimate, JobSpec

ALGORITHMS = ("kmeans", "kmedoids", "knn")


@dataclass(frozen=True)
class Task:
    run: Callable[[Session], Result]  # At every party.
    prepare: Callable[[Session], None] = lambda session: None  # At the leader, before any cost.


def task_for(spec: JobSpec, algorithm: str) -> Task:
    """Return the job's task. `algorithm` is that of the model, in a prediction."""
    if spec.HasField("align"):
        return Task(_align)
    if spec.HasField("classify") or algorithm == "knn":
        from colonnade.jobs import classify

        if spec.HasField("predict"):
            return Task(classify.predict)
        return Task(classify.run, classify.prepare)
    from colonnade.jobs import cluster

    if protocol_of(spec) == "paillier":  # Now, so that no party waits for it in mid-protocol.
        import_module("colonnade_core.algorithms.paillier_kmeans")
    return Task(cluster.predict) if spec.HasField("predict") else Task(cluster.run, cluster.prepare)


def warm_up(role: str) -> None:
    """Load what every job of this role needs."""
    import_module(f"colonnade.jobs.{'leader' if role == 'business' else role}")
    if role != "arbiter":
        import_module("colonnade.tables.encoder")


def _align(session: Session) -> Result:
    matched = session.align()
    if not session.leads:
        return Result()
    if matched.table is None:
        return Result(Estimate(assumptions="The job ends with the alignment."))
    return Result(rows=matched.table.ids.to_frame("ids"))
