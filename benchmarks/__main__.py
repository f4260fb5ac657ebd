"""Run the topics named, or all, and print their figures as Markdown tables."""

import argparse
import importlib
import os
import platform

TOPICS = [
    "kmeans",
    "whole_jobs",
    "quality",
    "knn",
    "kmedoids",
    "paillier",
    "alignment",
    "scoring",
    "startup",
    "slow_link",
    "scaling",
]
ON_REQUEST = ["shapes", "interfaces"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS + ON_REQUEST))
    topics = parser.parse_args().topics or TOPICS
    if unknown := set(topics) - {*TOPICS, *ON_REQUEST}:
        parser.error(f"no such topic: {', '.join(sorted(unknown))}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for topic in topics:
        print(f"\n## {topic}\n\n| Figure | Measured | Target |\n|---|---|---|", flush=True)
        for figure in importlib.import_module(f"benchmarks.{topic}").run():
            print(figure, flush=True)


if __name__ == "__main__":
    main()
