"""A clustering's summary for people to read."""

import math
from collections.abc import Iterator
from itertools import zip_longest

from colonnade.jobs.registry import task_of
from colonnade.report.text import MAX_CLASSES_SHOWN, Grid, count_grid, printable, table, wrapped
from colonnade.report.wording import counted, figure, score
from colonnade.v1.jobs_pb2 import ClusterSummary, JobSpec, Profile, Summary

_MAX_CLUSTERS_SHOWN = 20


def describe(spec: JobSpec, summary: Summary) -> Iterator[str]:
    found, task = summary.cluster, task_of(spec)
    options = task.read(spec)
    space = f" on {counted(found.components, 'principal component')}" if found.components else ""
    yield (
        f"{task.title} found {counted(found.k, 'cluster')}{space} "
        f"in {counted(found.iterations, 'iteration')}."
    )
    if found.iterations >= options["max_iter"] > 1:
        yield "It stopped at --max-iter, so the clusters may not have settled."
    if found.sizes:
        yield describe_sizes(found)
    if len(found.scores) > 1:
        yield f"\nk = {found.k} was chosen by the {options['choose']}:"
    else:
        yield ""
    yield table(cluster_scores(found))
    if found.HasField("adjusted_rand"):
        yield (
            f"\nAgreement with {printable(spec.label)}: "
            f"adjusted Rand {score(found.adjusted_rand)}, "
            f"Fowlkes-Mallows {found.fowlkes_mallows:.2f}"
        )
        if 0 < len(found.contingency.rows) <= MAX_CLASSES_SHOWN >= found.k:
            yield table(count_grid(found.contingency, "in cluster"))


def describe_sizes(found: ClusterSummary) -> str:
    if found.k <= _MAX_CLUSTERS_SHOWN:
        return table(clusters(found))
    return wrapped(f"Rows in each cluster: {', '.join(map(str, found.sizes))}")


def describe_profiles(found: ClusterSummary) -> str:
    return table(profiles(found))


def cluster_scores(found: ClusterSummary) -> Grid:
    columns = {
        "k": [str(scores.k) for scores in found.scores],
        "iterations": [str(scores.iterations) for scores in found.scores],
        "variance explained": [f"{scores.variance_explained:.0%}" for scores in found.scores],
    }
    for name, heading, write in (
        ("silhouette", "sample silhouette", score),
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
        [f"{profile.holder}: {profile.column}", *_with_margins(profile)]
        for profile in found.profiles
    ]


def _with_margins(profile: Profile) -> Iterator[str]:
    for mean, margin in zip_longest(profile.means, profile.margins, fillvalue=math.nan):
        yield figure(mean) + f" ± {figure(float(f'{margin:.2g}'))}" * (not math.isnan(margin))
