"""A classification's summary for people to read."""

from collections.abc import Iterator, Sequence

from colonnade.report.text import MAX_CLASSES_SHOWN, Grid, count_grid, table
from colonnade.report.wording import counted, score
from colonnade.v1.jobs_pb2 import ClassifySummary, JobSpec, Summary, Validation

ROUNDED_COUNTS = "These counts come from each true class's shares, rounded to 1%."


def describe(spec: JobSpec, summary: Summary) -> Iterator[str]:
    found = summary.classify
    yield (
        f"kNN with k = {found.k} on {counted(found.training_rows, 'training row')} "
        f"in {counted(len(found.classes), 'class', 'classes')}."
    )
    if found.cells:
        yield noisy_vote(found)
    if spec.classify.bands:
        yield describe_bands(spec.classify.bands, found)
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
            yield f"k = {found.k} has the best held-out {measure_name(validation.measure)}:"
        yield table(errors(validation))
    auc = f", AUC {fraction(validation, validation.auc)}" if validation.HasField("auc") else ""
    yield (
        f"\nOn {counted(validation.rows, 'held-out row')}: "
        f"accuracy {percent(validation, validation.accuracy)} "
        f"(majority baseline {percent(validation, validation.majority_baseline)}){auc}"
    )
    if validation.classes:
        yield table(classes(validation))
    if 0 < len(validation.confusion.rows) <= MAX_CLASSES_SHOWN:
        yield "\n" + table(count_grid(validation.confusion, "true \\ predicted"))
        if validation.rounded:
            yield ROUNDED_COUNTS
    if validation.gains:
        yield f"\nGains by the probability of {found.classes[1]!r}, to choose --bands by:"
        yield table(gains(validation))
    if validation.partner_worth:
        yield "\nWhat the partners' columns add, on the same rows and split:"
        yield table(partner_worth(validation))


def describe_bands(cut_offs: Sequence[float], found: ClassifySummary) -> str:
    starts = ", ".join(f"{band} above {cut:g}" for band, cut in enumerate(cut_offs, start=1))
    return f"Bands by the probability of {found.classes[1]!r}: 0 up to {cut_offs[0]:g}, {starts}."


def noisy_vote(found: ClassifySummary) -> str:
    return (
        f"{found.cells:,} noisy cells stand for the training rows, and the nearer ones vote. "
        "k only sets the vote's width: narrow below 5, and wide from 25."
    )


def measure_name(measure: str) -> str:
    return "AUC" if measure == "auc" else measure.replace("-", " ")


def percent(validation: Validation, value: float) -> str:
    return f"{value:.0%}" if validation.rounded else f"{value:.1%}"


def fraction(validation: Validation, value: float) -> str:
    return f"{value:.2f}" if validation.rounded else f"{value:.3f}"


def errors(validation: Validation) -> Grid:
    measure = measure_name(validation.measure)
    grid = [["k", "training error", "held-out error", measure]]
    for at in validation.errors:
        shown = (percent(validation, error) for error in (at.training_error, at.holdout_error))
        grid.append([str(at.k), *shown, fraction(validation, at.score)])
    if not validation.training_error_rows:
        grid = [[k, *rest] for k, _, *rest in grid]
    return [row[:-1] for row in grid] if measure == "accuracy" else grid


def classes(validation: Validation) -> Grid:
    grid = [["class", "precision", "recall", "held-out rows"]]
    for each in validation.classes:
        shown = (percent(validation, score) for score in (each.precision, each.recall))
        grid.append([each.label, *shown, f"{each.support:,}"])
    return grid


def gains(validation: Validation) -> Grid:
    grid = [["cut-off", "people above it", "positives caught", "lift"]]
    for each in validation.gains:
        shown = (percent(validation, share) for share in (each.share, each.caught))
        lift = f"{each.lift:.1f}" if each.HasField("lift") else "-"
        grid.append([f"{each.cut_off:g}", *shown, lift])
    return grid


def partner_worth(validation: Validation) -> Grid:
    grid = [["measure", "alone", "jointly", "gain", "95% interval"]]
    for each in validation.partner_worth:
        scores = (fraction(validation, value) for value in (each.alone, each.joint))
        gain, low, high = (
            score(value, "+") for value in (each.joint - each.alone, each.low, each.high)
        )
        grid.append([measure_name(each.measure), *scores, gain, f"{low} to {high}"])
    return grid
