"""The Paillier k-means beside `phe` value by value: 5,000 x (10 + 10), k = 4, 5 iterations."""

import time
from collections.abc import Iterator

import numpy as np
import phe
import psutil
from sklearn.cluster import KMeans as PooledKMeans

from benchmarks.harness import Bench, Figure, blobs, federation, row_ids
from colonnade import KMeans

ROWS, COLUMNS, K, ITERATIONS = 5_000, 10, 4, 5
TIMED_VALUES = 200


def phe_seconds() -> tuple[float, float]:
    """Return the CPU time that `phe` takes to encrypt one value, and to decrypt one."""
    public, private = phe.generate_paillier_keypair(n_length=2048)
    values = np.random.default_rng(0).uniform(size=TIMED_VALUES).tolist()
    start = time.thread_time()
    ciphertexts = list(map(public.encrypt, values))
    encrypted = time.thread_time()
    list(map(private.decrypt, ciphertexts))
    return (encrypted - start) / TIMED_VALUES, (time.thread_time() - encrypted) / TIMED_VALUES


def cpu_seconds(bench: Bench) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in bench.nodes.pids.values())


def run() -> Iterator[Figure]:
    points, _ = blobs(ROWS, 2 * COLUMNS, K)
    starts = row_ids(K).to_list()
    model = KMeans(K, init=starts, max_iter=ITERATIONS, tol=0, protocol="paillier")
    with federation(arbiter=False) as bench:
        data = bench.add(points)
        predicted = bench.run(model, data, dry_run=True).summary.estimate  # Also loads the code.
        start = cpu_seconds(bench)
        bench.run(model, data, dry_run=True)  # Reads and aligns, which phe's figure leaves out.
        aligned = cpu_seconds(bench)
        result = bench.run(model, data)
        whole = cpu_seconds(bench) - aligned
        cpu = whole - (aligned - start)
    encrypt, decrypt = phe_seconds()
    theirs = ROWS * K * ITERATIONS * encrypt + ROWS * COLUMNS * decrypt
    ours = result.summary
    assert ours.cluster.iterations == ITERATIONS
    pooled = PooledKMeans(K, init=points[:K], n_init=1, max_iter=ITERATIONS, tol=0).fit(points)
    agreement = float(np.mean(result.rows["cluster"].to_numpy() == pooled.labels_))

    yield Figure("phe, to encrypt a value", 1000 * encrypt, "ms")
    yield Figure("phe, to decrypt a value", 1000 * decrypt, "ms")
    yield Figure("phe value by value", theirs, "s")
    yield Figure("Colonnade", ours.seconds, "s")
    yield Figure("Colonnade's speed over phe's", theirs / ours.seconds, "x")
    yield Figure("CPU time of both nodes, alignment included", whole, "s")
    yield Figure("the same after alignment", cpu, "s")
    yield Figure("phe's CPU time over that", theirs / cpu, "x")
    yield Figure("Diffie-Hellman alignment", ours.align_seconds, "s")
    yield Figure("labels equal to scikit-learn's", 100 * agreement, "%")
    yield Figure("traffic", ours.bytes / 1e6, "MB")
    error = 100 * abs(predicted.bytes / ours.bytes - 1)
    yield Figure("error in the bytes that `--dry-run` predicts", error, "%")
    yield Figure("the time that `--dry-run` predicts", predicted.seconds, "s")
