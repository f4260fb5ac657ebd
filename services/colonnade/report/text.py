"""A job's summary for a terminal."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

from colonnade.report import grids
from colonnade.report.wording import counted, duration, protocol_name, size, task_name
from colonnade.v1.jobs_pb2 import ClassifySummary, ClusterSummary, JobSpec, Summary

_MAX_CLASSES_SHOWN = 12  # A wider table of counts is left to the report and the JSON summary.
_MAX_CLUSTERS_SHOWN = 20


def describe(spec: JobSpec, summary: Summary) -> str:
    """Say what was read, what was found and who learned what."""
    sections = [_holders(spec, summary)]
    if summary.HasField("estimate"):
        sections.append(_estimate(summary))
    elif spec.HasField("cluster"):
        sections.append(_clustering(spec, summary.cluster))
    elif spec.HasField("classify"):
        sections.append(_classifying(summary.classify))
    elif spec.HasField("predict"):
        sections.append(_predicting(spec, summary))
    heading = "What each party learns:" if spec.dry_run else "What each party learned:"
    sections += [disclosures(summary, heading), _closing(spec, summary)]
    return "\n\n".join(filter(None, ("\n".join(section) for section in sections)))


def disclosures(summary: Summary, heading: str) -> Iterator[str]:
    if len(summary.holders) < 2:
        return
    yield heading
    parties = summary.disclosed
    common = [item for item in parties[0].learned if all(item in one.learned for one in parties)]
    if common:
        yield _wrapped(f"all: {_sentence(common)}")
    for party in parties:
        role = "" if party.party == party.role else f" ({party.role})"
        own = [item for item in party.learned if item not in common]
        yield _wrapped(f"{party.party}{role}: {_sentence(own) or 'nothing more'}")


def table(rows: Sequence[Sequence[str]], *, indent: str = "  ", numbers: bool = True) -> str:
    """Lay out rows in columns; with `numbers`, all but the first are set to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if numbers and place else str.ljust for place in range(len(widths))]
    return "\n".join(
        indent
        + "  ".join(
            pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def printable(text: str) -> str:
    """Keep a name from a file or a partner from steering the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _sentence(phrases: Sequence[str]) -> str:
    """Join phrases, giving once a lead-in that several share, as those of a dry run do."""
    groups: dict[str, list[str]] = {"": []}
    for phrase in phrases:
        lead_in, colon, rest = phrase.rpartition(": ")
        groups.setdefault(lead_in + colon, []).append(rest)
    return "; ".join(lead_in + "; ".join(rests) for lead_in, rests in groups.items() if rests)


def _wrapped(text: str) -> str:
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    return textwrap.fill(
        printable(text),
        width,
        initial_indent="  ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _holders(spec: JobSpec, summary: Summary) -> Iterator[str]:
    joined = len(summary.holders) > 1
    for holder in summary.holders:
        facts = []
        if holder.HasField("rows_read"):
            facts.append(f"{counted(holder.rows_read, 'row')} read")
            if joined:
                facts.append(f"{holder.rows_read - summary.rows:,} unmatched")
        if not spec.HasField("align"):
            facts.append(counted(holder.columns, "encoded column"))
        if facts:
            yield f"{printable(holder.name)}: {', '.join(facts)}"
        yield from map(_wrapped, holder.notes)
    if joined:
        yield f"Matched {counted(summary.rows, 'row')} by ID."


def _estimate(summary: Summary) -> Iterator[str]:
    estimate = summary.estimate
    yield "Dry run: the files can be read and every policy allows this job."
    if estimate.bytes:
        yield (
            f"After alignment, expect about {size(estimate.bytes)} "
            f"in {counted(estimate.rounds, 'round')}, and {duration(estimate.seconds)}."
        )
    elif estimate.seconds:
        yield f"Expect about {duration(estimate.seconds)}."
    if estimate.assumptions:
        yield _wrapped(estimate.assumptions)


def _clustering(spec: JobSpec, found: ClusterSummary) -> Iterator[str]:
    space = f" on {counted(found.components, 'principal component')}" if found.components else ""
    yield (
        f"{task_name(spec)} found {counted(found.k, 'cluster')}{space} "
        f"in {counted(found.iterations, 'iteration')}."
    )
    if spec.cluster.HasField("max_iter") and found.iterations >= spec.cluster.max_iter > 1:
        yield "It stopped at --max-iter, so the clusters may not have settled."
    yield _sizes(found)
    if len(found.scores) > 1:
        by = "elbow" if spec.cluster.choose == spec.cluster.CHOOSE_ELBOW else "silhouette"
        yield f"\nk = {found.k} was chosen by the {by}:"
    else:
        yield ""
    yield table(grids.cluster_scores(found))
    if found.HasField("adjusted_rand"):
        yield (
            f"\nAgreement with {printable(spec.label)}: adjusted Rand {found.adjusted_rand:z.2f}, "
            f"Fowlkes-Mallows {found.fowlkes_mallows:.2f}"
        )
        if 0 < len(found.contingency.rows) <= _MAX_CLASSES_SHOWN >= found.k:
            yield table(grids.counts(found.contingency, "in cluster"))


def _classifying(found: ClassifySummary) -> Iterator[str]:
    yield (
        f"kNN with k = {found.k} on {counted(found.training_rows, 'training row')} "
        f"in {counted(len(found.classes), 'class', 'classes')}."
    )
    if found.unlabelled_rows:
        yield f"Left out of training for want of a label: {counted(found.unlabelled_rows, 'row')}."
    if found.queries or found.unmatched_queries:
        yield f"Classified {counted(found.queries, 'query', 'queries')}."
    if found.unmatched_queries:
        lacking = counted(found.unmatched_queries, "query", "queries")
        yield f"Not classified: {lacking} that some holder lacks."
    if not found.HasField("validation"):
        return
    validation = found.validation
    if validation.errors:
        yield ""
        if len(validation.errors) > 1:
            yield f"k = {found.k} has the least held-out error:"
        yield table(grids.errors(validation))
    auc = f", AUC {validation.auc:.3f}" if validation.HasField("auc") else ""
    yield (
        f"\nOn {counted(validation.rows, 'held-out row')}: accuracy {validation.accuracy:.1%} "
        f"(majority baseline {validation.majority_baseline:.1%}){auc}"
    )
    yield table(grids.classes(validation))
    if len(found.classes) <= _MAX_CLASSES_SHOWN:
        yield "\n" + table(grids.counts(validation.confusion, "true \\ predicted"))


def _predicting(spec: JobSpec, summary: Summary) -> Iterator[str]:
    yield f"Applied the model {spec.predict.model} to {counted(summary.rows, 'row')}."
    if summary.HasField("cluster"):
        yield _sizes(summary.cluster)


def _sizes(found: ClusterSummary) -> str:
    if found.k <= _MAX_CLUSTERS_SHOWN:
        return table(grids.clusters(found))
    return _wrapped(f"Rows in each cluster: {', '.join(map(str, found.sizes))}")


def _closing(spec: JobSpec, summary: Summary) -> Iterator[str]:
    if summary.HasField("estimate"):
        return
    parts = [f"Took {duration(summary.align_seconds + summary.seconds)}"]
    if summary.bytes and not spec.HasField("align"):
        parts.append(
            f"protocol {protocol_name(summary.protocol)} sent {size(summary.bytes)} "
            f"in {counted(summary.rounds, 'round')}"
        )
    drawn = (
        spec.classify.holdout
        or spec.cluster.fit_rows
        or (spec.cluster.k and not spec.cluster.init_ids)
    )
    if drawn and not spec.HasField("seed"):
        parts.append(f"--seed {summary.seed} repeats it")
    yield "; ".join(parts) + "."
    if spec.save_as:
        yield f"Saved the model as {spec.save_as}."
