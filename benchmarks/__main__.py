"""Run the topics named, or all, and print their figures as Markdown tables."""

import argparse
import importlib
import os
import platform
import re
import time
from pathlib import Path

from benchmarks.harness import table_heading

TOPICS = [
    "whole_jobs",
    "slow_link",
    "exact_jobs",
    "quality",
    "noisy_quality",
    "noisy_knn_quality",
    "scaling",
    "scoring",
    "ledger",
    "kmeans",
    "knn",
    "kmedoids",
    "paillier",
    "alignment",
    "startup",
]
ON_REQUEST = ["large_tables", "shapes", "interfaces"]
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
HEADING = table_heading("Figure", "Measured")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS + ON_REQUEST))
    parser.add_argument("--write", action="store_true", help=f"put the tables in {PAGE.name}")
    args = parser.parse_args()
    if unknown := set(args.topics) - {*TOPICS, *ON_REQUEST}:
        parser.error(f"no such topic: {', '.join(sorted(unknown))}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for topic in args.topics or TOPICS:
        module = importlib.import_module(f"benchmarks.{topic}")
        start, table = time.perf_counter(), getattr(module, "HEADING", HEADING)
        print(f"\n## {topic}\n\n{table}", end="", flush=True)
        for row in module.run():
            print(row, flush=True)
            table += f"{row}\n"
        print(f"\nThat took {time.perf_counter() - start:.0f} s.")
        if args.write:
            _write(topic, table)


def _write(topic: str, table: str) -> None:
    """Replace the first table under the heading that names the topic."""
    page = PAGE.read_text()
    found = re.search(rf"^## .*\(`{topic}`\)\n(?:(?!## |\|).*\n)*((?:\|.*\n)+)", page, re.MULTILINE)
    if not found:
        raise SystemExit(f"{PAGE} has no table under a heading that ends in (`{topic}`).")
    PAGE.write_text(page[: found.start(1)] + table + page[found.end(1) :])


if __name__ == "__main__":
    main()
