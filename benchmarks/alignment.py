"""A million IDs a side, 80% in common, file to file, beside SPU's RR22 PSI."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.harness import REPEATS, Figure, command_seconds, peer

IDS, COMMON = 1_000_000, 800_000


def run() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    numbers = 10**17 + rng.choice(8 * 10**17, 2 * IDS - COMMON, replace=False)
    with TemporaryDirectory() as folder:
        bank, telco, out = (Path(folder) / name for name in ("bank.csv", "telco.csv", "out.csv"))
        for path, own in [(bank, numbers[:IDS]), (telco, numbers[-IDS:])]:
            pl.DataFrame({"id": rng.permutation(own)}).write_csv(path)
        theirs, ours = [], []
        for _ in range(REPEATS):
            report = peer("spu_psi.py", bank, telco)
            assert report["matched"] == COMMON
            theirs.append(report["seconds"])
            ours.append(command_seconds("align", bank, telco, "--out", out))
        assert np.array_equal(pl.read_csv(out)["id"], np.sort(numbers[IDS - COMMON : IDS]))
    yield Figure("SPU's RR22, without its start-up", median(theirs), "s")
    yield Figure("colonnade align, with starting the nodes", median(ours), "s")
    yield Figure("Colonnade's time over SPU's", median(ours) / median(theirs), "x")
