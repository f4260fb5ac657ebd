"""How long the command line takes when there is little to do."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness import LABEL, REPEATS, Figure, blobs, command_seconds, split


def run() -> Iterator[Figure]:
    def seconds(*arguments: object) -> float:
        command_seconds(*arguments)  # Caches the kernels.
        return median(command_seconds(*arguments) for _ in range(REPEATS))

    yield Figure("colonnade --help", seconds("--help"), "s")
    points, labels = blobs(1000, 20, 4)
    with TemporaryDirectory() as folder:
        files = []
        for holder, frame in split(points, 2, labels).items():
            files.append(Path(folder) / f"{holder}.csv")
            frame.write_csv(files[-1])
        for task, *options in [
            ("kmeans", "-k", 4, "--seed", 0),
            ("kmedoids", "-k", 4, "--seed", 0),
            ("knn", "-k", 5, "--holdout", 0.2),
        ]:
            taken = seconds(task, *files, "--label", LABEL, *options)
            yield Figure(f"{task}, 1,000 x 20, with starting the nodes", taken, "s")
