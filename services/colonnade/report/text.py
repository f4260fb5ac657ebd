"""A job's summary for a terminal."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

from colonnade.jobs.description import task_of
from colonnade.jobs.spec import protocol_of
from colonnade.report.wording import counted, duration, size
from colonnade.v1.jobs_pb2 import PRIVACY_EXACT, PRIVACY_NOISY, Charge, CountTable, JobSpec, Summary

Grid = list[list[str]]  # A table's rows, the heading first.
MAX_CLASSES_SHOWN = 12  # A wider table of counts is left to the report and the JSON summary.


def describe(spec: JobSpec, summary: Summary) -> str:
    """Say what was read, what was found and who learned what."""
    found = _estimate(summary) if spec.dry_run else task_of(spec).describe(spec, summary)
    sections = [_holders(spec, summary), found]
    heading = "What each party learns:" if spec.dry_run else "What each party learned:"
    sections += [disclosures(summary, heading), budget(spec, summary), _closing(spec, summary)]
    return "\n\n".join(filter(None, ("\n".join(section) for section in sections)))


def disclosures(summary: Summary, heading: str) -> Iterator[str]:
    if len(summary.holders) < 2:
        return
    yield heading
    parties = summary.disclosed
    common = [item for item in parties[0].learned if all(item in one.learned for one in parties)]
    if common:
        yield wrapped(f"all: {_sentence(common)}")
    for party in parties:
        role = "" if party.party == party.role else f" ({party.role})"
        own = [item for item in party.learned if item not in common]
        yield wrapped(f"{party.party}{role}: {_sentence(own) or 'nothing more'}")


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


def count_grid(table: CountTable, corner: str) -> Grid:
    width = len(table.columns)
    return [[corner, *table.columns]] + [
        [name, *(f"{count:,}" for count in table.counts[row * width : (row + 1) * width])]
        for row, name in enumerate(table.rows)
    ]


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


def wrapped(text: str) -> str:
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
        if task_of(spec).reads_columns:
            facts.append(counted(holder.columns, "encoded column"))
        if facts:
            yield f"{printable(holder.name)}: {', '.join(facts)}"
        yield from map(wrapped, holder.notes)
    if joined:
        yield f"Matched {counted(summary.rows, 'row')} by ID."


def _estimate(summary: Summary) -> Iterator[str]:
    estimate = summary.estimate
    if any(holder.charge.remedy for holder in summary.holders):
        yield "Dry run: the files can be read, but some people's budgets are too low for this job."
    else:
        yield "Dry run: the files can be read and every policy allows this job."
    if estimate.bytes:
        yield (
            f"After alignment, expect about {size(estimate.bytes)} "
            f"in {counted(estimate.rounds, 'round')}, and {duration(estimate.seconds)}."
        )
    elif estimate.seconds:
        yield f"Expect about {duration(estimate.seconds)}."
    if estimate.assumptions:
        yield wrapped(estimate.assumptions)


def privacy(spec: JobSpec, summary: Summary) -> Iterator[str]:
    subject = "The model" if spec.HasField("predict") else "The fit"
    if summary.privacy == PRIVACY_NOISY:
        sample = f" of {counted(summary.fitted_rows, 'person', 'people')}"
        yield (
            f"{subject} is noisy: it rests on a differentially private summary"
            f"{sample if summary.fitted_rows else ''}, and holds no one's row."
        )
    elif summary.privacy == PRIVACY_EXACT:
        why = ", by every partner's consent" if _is_charged(summary) else ""
        yield f"{subject} is exact{why}."


def budget(spec: JobSpec, summary: Summary) -> Iterator[str]:
    """Say what the job costs in bits, and whom that left without an answer."""
    yield from privacy(spec, summary)
    charged = [holder for holder in summary.holders if holder.HasField("charge")]
    noisy = summary.privacy == PRIVACY_NOISY
    if len(summary.holders) > 1 and (spec.dry_run or not charged):
        more = f", and {summary.summary_bits:,.1f} summary bits"
        if noisy:
            # Held-out people pay the most, which is also the most that a fit costs by default.
            fit_bits = (0 if spec.classify.holdout else summary.fit_bits) or spec.fit_bits or 1
            more = "" if spec.HasField("predict") else f", and {fit_bits:.3g} more if sampled"
        most = f"{summary.bits_per_person:.3g} bits a person"
        yield f"It costs each partner's budget up to {most}{more}."
    for holder in charged:
        if said := ", and ".join(_charges(holder.charge, noisy=noisy, dry_run=spec.dry_run)):
            yield f"{holder.name} {said}."
        yield from map(printable, holder.charge.remedy.splitlines())
    if any(holder.charge.repeated for holder in charged):
        yield "This job repeats an earlier one, whose stored answers cost nothing."
    if summary.withheld:
        people = counted(summary.withheld, "person", "people")
        yield f"No answer for {people}: their rows in the result are empty."


def _is_charged(summary: Summary) -> bool:
    return any(holder.HasField("charge") for holder in summary.holders)


def _charges(charge: Charge, *, noisy: bool, dry_run: bool) -> Iterator[str]:
    if charge.sampled:
        bits = "1 bit" if charge.fit_bits == 1 else f"{charge.fit_bits:.3g} bits"
        yield f"charged up to {bits} each for the {charge.sampled:,} people sampled"
    if not dry_run and (charge.people or not charge.sampled):
        people = counted(charge.people, "person", "people")
        yield f"charged {charge.bits_per_person:.3g} bits each for {people}"
    if not (noisy or dry_run):
        yield f"{charge.summary_bits:,.1f} summary bits"
    if not noisy:
        yield f"has {charge.summary_bits_left:,.0f} summary bits left"


def _closing(spec: JobSpec, summary: Summary) -> Iterator[str]:
    if summary.HasField("estimate"):
        return
    task = task_of(spec)
    parts = [f"Took {duration(summary.align_seconds + summary.seconds)}"]
    if summary.bytes and task.reads_columns:
        parts.append(
            f"protocol {protocol_of(summary).name} sent {size(summary.bytes)} "
            f"in {counted(summary.rounds, 'round')}"
        )
    # No seed reaches the noise, so a noisy job repeats only as a stored result.
    repeatable = summary.privacy != PRIVACY_NOISY or _is_charged(summary)
    if repeatable and task.draws(task.read(spec)) and not spec.HasField("seed"):
        parts.append(f"--seed {summary.seed} repeats it")
    yield "; ".join(parts) + "."
    if spec.save_as:
        yield f"Saved the model as {spec.save_as}."
