"""A whole job on a large table, and how its work divides between each node and its workers."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from support.namespaces import Network
from support.ray_sites import ROLES, Sites

pytestmark = [pytest.mark.ray, pytest.mark.slow]

ROWS, COLUMNS = 10**7, 10  # Of each holder.
JOB = "kmeans bank:all telco:all -k 8 --seed 1"


def test_the_workers_carry_a_whole_job():
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder)) as network:
        sites, random = Sites(network), np.random.default_rng(0)
        groups = random.integers(8, size=ROWS)
        for name in ("bank", "telco"):
            values = random.uniform(-1, 1, (8, COLUMNS))[groups]
            frame = pl.DataFrame(values + random.normal(size=values.shape)).with_row_index("id")
            sites[name].add("all", frame.sample(fraction=1, shuffle=True, seed=0), files=64)
        sites.serve()
        expected, _ = sites.job(JOB)
        alone = {name: site.cpu_seconds(name) for name, site in sites.items()}

        for site in sites.values():
            site.start_cluster(workers=2, store_mebibytes=2000)
        sites.serve(*ROLES)
        before = {}
        for name, site in sites.items():
            site.count_bytes()
            before[name] = site.cpu_seconds(name), site.cpu_seconds(site.workers_host)
        assert sites.job(JOB)[0].equals(expected)
        for name, site in sites.items():
            hosts = name, site.workers_host
            head, spread = np.subtract([*map(site.cpu_seconds, hosts)], before[name])
            node, workers = map(site.counted_bytes, hosts)
            print(
                f"{name}: {alone[name]:.0f} CPU s without Ray; with it, {head:.0f} at the node and "
                f"{spread:.0f} at the workers, which carry {workers / (node + workers):.1%}"
            )
            assert node < 0.1 * (node + workers)
