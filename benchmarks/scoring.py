"""Live scoring, with a million people at a partner that keeps a ledger and an audit log."""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.harness import HOLDERS, LABEL, Figure, blobs, split
from colonnade import KMeans, KNeighborsClassifier, Scorer
from colonnade.client.connection import Connection
from colonnade.home import Grant, Policy
from colonnade.local import LocalFederation
from colonnade.scoring.columns import to_columns
from colonnade.tables import ReadOptions
from colonnade.v1.jobs_pb2 import DataRef, ScoreRequest

PEOPLE, TRAINING_ROWS, COLUMNS, K, CLASSES = 1_000_000, 100_000, 20, 8, 4
CLIENTS, CALLS = 8, 10_000


def run() -> Iterator[Figure]:
    points, labels = blobs(PEOPLE, COLUMNS, CLASSES)
    frames = split(points, 2, labels)
    # Each call is for a person who has not been scored yet, so the default policy allows them all.
    people = frames["bank"].slice(TRAINING_ROWS).drop(LABEL).iter_slices(1)
    frames["bank"] = frames["bank"].head(TRAINING_ROWS)
    with LocalFederation(HOLDERS[:2], open_policy=False) as nodes, ExitStack() as stack:
        for holder, frame in frames.items():
            frame.write_parquet(path := nodes.folder / f"{holder}.parquet")
            options = ReadOptions(label=LABEL if holder == "bank" else None)
            nodes.homes[holder].datasets.add(
                "data", path, options, policy=Policy({"bank": Grant()})
            )
        card = nodes.homes["bank"].card
        client, *_ = clients = [
            stack.enter_context(Connection(nodes.client, card, nodes.address, "polars", False))
            for _ in range(CLIENTS)
        ]
        data = client.join("bank:data", "telco:data")
        KMeans(K, random_state=0).fit(data, save_as="segments")
        KNeighborsClassifier(5).fit(data, LABEL, save_as="risk")

        def seconds(scorer: Scorer, calls: int) -> list[float]:
            return [_timed(scorer, next(people)) for _ in range(calls)]

        segments = [each.scorer("segments", "telco:data") for each in clients]
        yield Figure("the first call, which starts the session", *seconds(segments[0], 1), "s")
        yield Figure("one segment", 1e3 * median(seconds(segments[0], 300)), "ms")
        partner = DataRef(holder="telco", dataset="data")
        request = ScoreRequest(model="segments", data=[partner], columns=to_columns(next(people)))
        yield Figure("its exchanges", client.score(request).rounds)

        def per_second(calls: int) -> float:
            shares = [[next(people) for _ in range(calls // CLIENTS)] for _ in segments]
            start = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(lambda s, rows: [_timed(s, row) for row in rows], segments, shares))
            return calls / (time.perf_counter() - start)

        per_second(CALLS // 10)
        before = _resident_mebibytes(nodes)
        yield Figure(f"{CLIENTS} clients at once", per_second(CALLS), "segments/s")
        growth = max(now - was for now, was in zip(_resident_mebibytes(nodes), before, strict=True))
        yield Figure(f"most that a node grows in {CALLS:,} calls", growth, "MiB")

        taken = seconds(client.scorer("risk", "telco:data"), 101)[1:]
        yield Figure(f"one class, {TRAINING_ROWS:,} training rows", 1e3 * median(taken), "ms")


def _timed(scorer: Scorer, row: pl.DataFrame) -> float:
    start = time.perf_counter()
    status = scorer.predict(row)["status"].item()
    assert status == "answered", status
    return time.perf_counter() - start


def _resident_mebibytes(nodes: LocalFederation) -> list[float]:
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in nodes.pids.values())
    return [int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024 for status in statuses]
