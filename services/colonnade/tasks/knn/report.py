"""A classification's summary for people to read."""

from collections.abc import Iterator

from colonnade.report.text import MAX_CLASSES_SHOWN, Grid, count_grid, table
from colonnade.report.wording import counted
from colonnade.v1.jobs_pb2 import JobSpec, Summary, Validation


def describe(spec: JobSpec, summary: Summary) -> Iterator[str]:
    found = summary.classify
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
        yield table(errors(validation))
    auc = f", AUC {validation.auc:.3f}" if validation.HasField("auc") else ""
    yield (
        f"\nOn {counted(validation.rows, 'held-out row')}: accuracy {validation.accuracy:.1%} "
        f"(majority baseline {validation.majority_baseline:.1%}){auc}"
    )
    yield table(classes(validation))
    if len(found.classes) <= MAX_CLASSES_SHOWN:
        yield "\n" + table(count_grid(validation.confusion, "true \\ predicted"))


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
