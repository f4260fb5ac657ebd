"""The type checker refuses what would be wrong on shares, and right only in the clear."""

import re

from mypy import api

RIGHT = ["x + y", "x - y[0]", "3 * x", "public * x", "public @ x", "snp.stack([x, y])", "b ^ b"]
WRONG = [
    "x + 1",
    "1 + x",
    "x + public",
    "public - x",
    "x + np.uint64(1)",
    "x * y",
    "x >> 1",
    "x < y",
]
WRONG += ["snp.stack([x, public])", "snp.addend(public)", "x + b", "b ^ flags", "~b", "b & b"]


def test_mypy_tells_shares_from_public_arrays(request, monkeypatch):
    head = [
        "import numpy as np",
        "from colonnade_core.linalg.arrays import Flags, Words",
        "import colonnade_core.sharing.secret_numpy as snp",
        "x: snp.Shares; y: snp.Shares; b: snp.Bits; public: Words; flags: Flags",
    ]
    lines = [*head, *RIGHT, *WRONG]
    cache = request.config.cache.mkdir("mypy")  # Kept, as reading numpy's types is slow.
    options = ["--config-file=", f"--cache-dir={cache}", "--follow-imports=silent"]
    monkeypatch.setenv("MYPYPATH", str(request.config.rootpath / "common"))
    report, _, _ = api.run([*options, "-c", "\n".join(lines)])
    refused = {lines[int(number) - 1] for number in re.findall(r"<string>:(\d+): error", report)}
    assert refused == set(WRONG), report
