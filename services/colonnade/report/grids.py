"""A summary's tables as rows of text, the heading first, for the terminal and the report."""

from colonnade.report.wording import figure
from colonnade.v1.jobs_pb2 import ClusterSummary, CountTable, Validation

Grid = list[list[str]]


def cluster_scores(found: ClusterSummary) -> Grid:
    columns = {
        "k": [str(scores.k) for scores in found.scores],
        "iterations": [str(scores.iterations) for scores in found.scores],
        "variance explained": [f"{scores.variance_explained:.0%}" for scores in found.scores],
    }
    for name, heading, write in (
        ("silhouette", "sample silhouette", "{:z.2f}".format),
        ("davies_bouldin", "Davies-Bouldin", "{:.2f}".format),
        ("inertia", "inertia", figure),
    ):
        if any(scores.HasField(name) for scores in found.scores):  # type: ignore[arg-type]
            columns[heading] = [
                write(getattr(scores, name)) if scores.HasField(name) else "-"  # type: ignore[arg-type]
                for scores in found.scores
            ]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def clusters(found: ClusterSummary) -> Grid:
    total = sum(found.sizes) or 1
    heading = ["cluster", "rows", "share"] + ["medoid"] * bool(found.medoid_ids)
    return [heading] + [
        [str(cluster), f"{rows:,}", f"{rows / total:.1%}", *found.medoid_ids[cluster : cluster + 1]]
        for cluster, rows in enumerate(found.sizes)
    ]


def profiles(found: ClusterSummary) -> Grid:
    return [["mean in cluster", *map(str, range(found.k))]] + [
        [f"{profile.holder}: {profile.column}", *map(figure, profile.means)]
        for profile in found.profiles
    ]


def counts(table: CountTable, corner: str) -> Grid:
    width = len(table.columns)
    return [[corner, *table.columns]] + [
        [name, *(f"{count:,}" for count in table.counts[row * width : (row + 1) * width])]
        for row, name in enumerate(table.rows)
    ]


def errors(validation: Validation) -> Grid:
    return [["k", "training error", "held-out error"]] + [
        [str(at.k), f"{at.training_error:.1%}", f"{at.holdout_error:.1%}"]
        for at in validation.errors
    ]


def classes(validation: Validation) -> Grid:
    return [["class", "precision", "recall", "held-out rows"]] + [
        [scores.label, f"{scores.precision:.1%}", f"{scores.recall:.1%}", f"{scores.support:,}"]
        for scores in validation.classes
    ]
