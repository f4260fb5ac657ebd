"""A clustering's summary for people to read."""

import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from colonnade.jobs.description import task_of
from colonnade.report.text import MAX_CLASSES_SHOWN, Grid, count_grid, printable, table, wrapped
from colonnade.report.wording import counted, figure, percent, score
from colonnade.tasks.clustering.segments import Contrasts, segments, title, written
from colonnade.v1.jobs_pb2 import (
    PRIVACY_NOISY,
    ClusterSummary,
    Feature,
    JobSpec,
    Profile,
    Segment,
    Summary,
)

_MAX_CLUSTERS_SHOWN = 20
_MOST_TELLING = 16  # Rows of the shaded table.


class ShadedRow(NamedTuple):
    holder: str
    title: str
    overall: str
    cells: list[tuple[str, float]]  # A mean, and how far it is from the overall one: -1 to 1.


def describe(spec: JobSpec, summary: Summary) -> Iterator[str]:
    found, task = summary.cluster, task_of(spec)
    options = task.read(spec)
    space = f" on {counted(found.components, 'principal component')}" if found.components else ""
    noisy = summary.privacy == PRIVACY_NOISY  # Its iterations are fixed in advance.
    how = "on a noisy coreset" if noisy else f"in {counted(found.iterations, 'iteration')}"
    if start := spec.cluster.start_from:
        how = f"from the model {printable(start)}, {'in one noisy pass' if noisy else how}"
    yield f"{task.title} found {counted(found.k, 'cluster')}{space} {how}."
    if not noisy and found.iterations >= options["max_iter"] > 1:
        yield "It stopped at --max-iter, so the clusters may not have settled."
    if found.sizes:
        yield describe_segments(spec, found)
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
    if found.unlabelled_rows:
        yield f"Rows with no label, left out of the agreement: {found.unlabelled_rows:,}."


def describe_segments(spec: JobSpec, found: ClusterSummary) -> str:
    lines = [describe_sizes(found)]
    for segment in found.segments if found.k <= _MAX_CLUSTERS_SHOWN else ():
        facts, outcome = list(segment.traits), segment.outcome
        if segment.HasField("outcome"):
            rates = f"{percent(outcome.rate)} against {percent(outcome.overall)} overall"
            facts.insert(0, f"{spec.label} is {outcome.label}: {rates}")
        if facts:
            lines += [f"\nCluster {segment.cluster}", *map(wrapped, facts)]
    return "\n".join(lines)


def cards(found: ClusterSummary) -> list[Segment]:
    """Return the segments; where all have one outcome, those with most of it first."""
    listed = segments(found)
    if len(found.contingency.rows) == 2:
        listed.sort(key=lambda segment: -segment.outcome.rate)
    return listed


def missing_profiles(spec: JobSpec, summary: Summary) -> Iterator[str]:
    profiled = {profile.holder for profile in summary.cluster.profiles}
    why = "this job did not ask for its profiles (--profiles, or partner_profiles=True)"
    if spec.cluster.partner_profiles:
        why = "it has not consented to profiles, its epsilon is spent, or the rows are too few"
    for holder in summary.holders:
        if holder.columns and holder.name not in profiled:
            yield f"The columns of {holder.name} shaped the segments but are not described: {why}."


def most_telling(found: ClusterSummary) -> list[ShadedRow]:
    contrasts, rows = Contrasts(found), []
    for row in contrasts.most_telling(_MOST_TELLING):
        profile, shades = contrasts.profiles[row], (contrasts.effects[row] / 1.5).clip(-1, 1)
        cells = list(zip((written(profile, mean) for mean in profile.means), shades, strict=True))
        overall = written(profile, contrasts.overall[row])
        rows.append(ShadedRow(profile.holder, title(profile), overall, cells))
    return rows


def describe_sizes(found: ClusterSummary) -> str:
    if found.k <= _MAX_CLUSTERS_SHOWN:
        return table(clusters(found))
    return wrapped(f"Rows in each cluster: {', '.join(map(str, found.sizes))}")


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
    heading = ["cluster", "rows", "share"]
    if found.medoid_ids:
        heading.append("medoid")
    return [heading] + [
        [str(cluster), f"{rows:,}", f"{rows / total:.1%}", *found.medoid_ids[cluster : cluster + 1]]
        for cluster, rows in enumerate(found.sizes)
    ]


def profiles(found: ClusterSummary) -> Grid:
    shown = (found.profiles[row] for row in Contrasts(found).unimplied())
    return [["mean in cluster", *map(str, range(found.k))]] + [
        [f"{profile.holder}: {title(profile)}", *_with_margins(profile)] for profile in shown
    ]


def _with_margins(profile: Profile) -> Iterator[str]:
    for mean, margin in zip_longest(profile.means, profile.margins, fillvalue=math.nan):
        rounded = float(f"{margin:.2g}")
        within = percent(margin) if profile.kind == Feature.KIND_CATEGORY else figure(rounded)
        days = " days" if profile.kind == Feature.KIND_DATE else ""
        yield written(profile, mean) + ("" if math.isnan(margin) else f" ± {within}{days}")
