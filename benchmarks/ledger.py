"""What a participant's ledger adds to a whole k-means call on a million people."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import REPEATS, Bench, Figure, blobs, federation
from colonnade import KMeans
from colonnade.client.federation import Joined

PEOPLE, COLUMNS, K = 1_000_000, 20, 8


def run() -> Iterator[Figure]:
    points, _ = blobs(PEOPLE, COLUMNS, K)
    with federation() as plain, federation(open_policy=False) as counted:
        data = {bench: bench.add(points) for bench in (plain, counted)}
        costs = []
        for repeat in range(1 + REPEATS):  # The first warms the nodes.
            counted.nodes.homes["telco"].ledger.renew("bank")
            # Another limit on iterations does the same work, but is no free rerun.
            jobs = enumerate((plain, counted, counted), start=100 + 3 * repeat)
            costs.append([_cost(bench, data[bench], max_iter) for max_iter, bench in jobs])
    without, *with_ledger = np.median(costs[1:], axis=0)
    yield Figure(f"{PEOPLE:,} x {COLUMNS}, k = {K}, with no ledger", without[0], "s")
    for job, cost in zip(("a first job", "a later job"), with_ledger, strict=True):
        seconds, processor = 100 * (cost / without - 1)
        yield Figure(f"time that the ledger adds to {job}", seconds, "%")
        yield Figure("processor time that it adds, over all nodes", processor, "%")


def _cost(bench: Bench, data: Joined, max_iter: int) -> tuple[float, float]:
    """Return the seconds of a whole call, and of the nodes' processors."""
    start, before = time.perf_counter(), _processor_seconds(bench)
    model = KMeans(K, max_iter=max_iter, random_state=0, privacy="noisy")
    summary = bench.run(model, data).summary
    assert not summary.withheld and not summary.holders[1].charge.repeated
    return time.perf_counter() - start, _processor_seconds(bench) - before


def _processor_seconds(bench: Bench) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text() for pid in bench.nodes.pids.values())
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")
