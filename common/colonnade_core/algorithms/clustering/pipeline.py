"""Clustering on the engine, from holders' columns to the leader's result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from colonnade_core.algorithms.clustering import scores
from colonnade_core.algorithms.clustering.assignment import CLUSTERS, reveal_labels, sum_rows
from colonnade_core.algorithms.clustering.fitting import FELL_EMPTY, Fit, Fitter, lanes_for
from colonnade_core.algorithms.clustering.kmeans import KMeans
from colonnade_core.algorithms.clustering.kmedoids import pca
from colonnade_core.algorithms.clustering.kmedoids.method import (
    COMPONENTS,
    MEDOIDS,
    SAVED_MEDOIDS,
    KMedoids,
)
from colonnade_core.algorithms.clustering.method import ITERATIONS, TOO_CLOSE, Method
from colonnade_core.algorithms.clustering.profiles import step as profiles
from colonnade_core.algorithms.clustering.profiles.sums import Members
from colonnade_core.algorithms.clustering.sampling import SampleSize, draw_rows
from colonnade_core.algorithms.clustering.types import Clustering, ClusterSettings, Scores
from colonnade_core.algorithms.inputs import Columns, Scaling, scaling_disclosures
from colonnade_core.disclosure import BUSINESS, PARTICIPANTS, Disclosure
from colonnade_core.errors import open_input_error
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Bits, Engine, Shares, selection, snp
from colonnade_core.sharing.cost import Cost, estimate_cost

_MOST_KEPT_BITS = 1 << 30  # Of the assignments for all k, until one is chosen.

START_ROWS = Disclosure("which matched rows the clusters start at", PARTICIPANTS)
FITTED_ROWS = Disclosure(
    "which matched rows are drawn at random to fit the clusters on", PARTICIPANTS
)
INERTIA = Disclosure(
    "the exact inertia, by every holder's consent", BUSINESS, "all rows", 2**64, consent="inertia"
)
# By the field of `Scores`: the disclosure, and the least value in hundredths.
SCORES = {
    "variance_explained": (
        Disclosure("the variance explained, rounded to 0.01", BUSINESS, "all rows", 101),
        0,
    ),
    "silhouette": (Disclosure("the silhouette, rounded to 0.01", BUSINESS, "all rows", 201), -100),
    "davies_bouldin": (
        Disclosure(
            "the Davies-Bouldin score, rounded to 0.01",
            BUSINESS,
            "all rows",
            100 * scores.WORST_OVERLAP + 1,
        ),
        0,
    ),
}


def disclosures(
    settings: ClusterSettings, rows: int, widths: Sequence[int], scaling: Scaling
) -> list[Disclosure]:
    """Return all that `cluster` and the profiles after it show."""
    ks, k, width = settings.ks, max(settings.ks), sum(widths)
    fits = len(ks) * (1 if settings.init == "given" else settings.n_init)
    shown = [
        *scaling_disclosures("none" if settings.init == "saved" else scaling, len(widths)),
        ITERATIONS.sized(settings.max_iter, fits + len(ks)),
        FELL_EMPTY.sized(2, 2 * sum(ks)),
        TOO_CLOSE,
        *score_disclosures(settings),
    ]
    if settings.init == "given":
        shown.append(START_ROWS)
    if SampleSize.of(settings, rows, widths).uniform < rows:
        shown.append(FITTED_ROWS)
    if settings.method == "kmedoids":
        shown.append(pca.EIGENVALUES.sized(2**64, width**2))
    if settings.exact_inertia:
        shown.append(INERTIA.sized(2**64, len(ks)))
    if settings.scores_only:
        return shown
    shown.append(CLUSTERS.sized(k))
    if settings.method == "kmedoids":
        medoids = SAVED_MEDOIDS if settings.saved else MEDOIDS
        shown += [medoids.sized(rows, k), COMPONENTS.sized(width + 1)]
    return shown + profiles.disclosures(settings, rows, widths)


def score_disclosures(settings: ClusterSettings) -> list[Disclosure]:
    """Return what `choose` and `reveal_scores` show."""
    ks, shown = settings.ks, []
    rivals = sum(k > 1 for k in ks)
    scored = _scored_ks(settings)
    for (score, _), count in zip(SCORES.values(), (len(ks), scored, scored), strict=True):
        if count > 0:
            shown.append(score.sized(score.values, count))
    if rivals > 1:
        shown.append(scores.CHOSEN_K.sized(rivals))
    return shown


@dataclass(frozen=True, repr=False)
class Trial:
    """The scores of one k, which are still secret."""

    k: int
    hundredths: dict[str, Shares]  # Above the least value, by the field of `Scores`.
    merit: Shares  # By which k is chosen: the silhouette, or the unexplained sum of squares.


@dataclass(frozen=True, repr=False)
class _Trial(Trial):
    fit: Fit
    too_close: Bits


def cluster(
    engine: Engine,
    columns: Columns,
    settings: ClusterSettings,
    progress: Progress = no_progress,
    *,
    method: Method | None = None,
) -> Clustering:
    """Fit each k, choose one, and open its labels and the rounded scores of all to the leader.

    Another protocol may give a `method` of its own.
    """
    if method is None:
        method = (
            KMedoids(engine, columns, settings, progress)
            if settings.method == "kmedoids"
            else KMeans(engine, columns, settings)
        )
    fitter = Fitter(method, method.sample(engine, columns, settings), settings, progress)
    trials, total = _try_each_k(engine, fitter)
    close = snp.concatenate([trial.too_close for trial in trials])
    if engine.announce(selection.any_of(engine, close), TOO_CLOSE):  # Only the refusal is opened.
        raise open_input_error(
            "Some clusters lie too close together, beside the data's full range, to be told apart "
            "exactly. An extreme outlier or, without scaling, one very large column does this: "
            "correct the outlier, scale the columns or lower k."
        )
    chosen = trials[choose(engine, trials, total, settings)]

    solution, model = chosen.fit.solution, method.model(engine, chosen.fit.solution)
    scored = reveal_scores(engine, trials, [trial.fit.iterations for trial in trials])
    if settings.exact_inertia:
        scored = _with_inertia(engine, method, trials, scored)
    found = Clustering(chosen.k, chosen.fit.iterations, model, scores=scored)
    if settings.scores_only:
        return found
    assignments = chosen.fit.assignments or method.assign(engine, method.points, solution)
    found = replace(found, labels=reveal_labels(engine, assignments))
    if isinstance(method, KMedoids):
        medoid_rows, components = method.reveal(engine, solution)
        found = replace(found, medoid_rows=medoid_rows, components=components)
    return found


def _try_each_k(engine: Engine, fitter: Fitter) -> tuple[list[_Trial], Shares]:
    """Fit and score every k, and also return the total sum of squares.

    All starts run side by side, as far as memory allows, and so do the steps after them.
    """
    method, settings, points = fitter.method, fitter.settings, fitter.method.points
    ks = sorted(settings.ks)

    def prepare_scores(engine: Engine) -> tuple[Shares, scores.Silhouette | None]:
        total = sum_rows(engine, points, [None] * len(points.blocks), method.sum_shift)
        if not _scored_ks(settings):
            return total, None
        rows = draw_rows(points.rows, scores.SILHOUETTE_ROWS, settings.seed)
        return total, scores.Silhouette(engine, points, rows)

    def finish(engine: Engine, k: int) -> _Trial:
        fitter.progress("scoring", 0, 1)
        fit = fitter.finish(engine, [run for run in runs if len(run.solution) == k])
        trial = _score(engine, fitter, fit, total, silhouette if k > 1 else None)
        if len(ks) > 1 and points.rows * (sum(ks) + 64 * len(ks)) > _MOST_KEPT_BITS:
            return replace(trial, fit=replace(fit, assignments=[]))  # To save memory, assign again.
        return trial

    runs, prepared = engine.schedule.side_by_side(fitter.run_all, prepare_scores)
    total, silhouette = prepared
    return engine.schedule.map_side_by_side(finish, ks, lanes_for(points.rows * ks[-1])), total


def _score(
    engine: Engine, fitter: Fitter, fit: Fit, total: Shares, silhouette: scores.Silhouette | None
) -> _Trial:
    method, sample = fitter.method, fitter.sample

    def explain(engine: Engine) -> _Trial:
        within, too_close = engine.schedule.side_by_side(
            lambda e: method.within(e, fit.solution, fit.assignments, fit.inertia),
            lambda e: method.too_close(e, fit.solution),
        )
        rounded = {"variance_explained": scores.percent_explained(engine, within, total)}
        return _Trial(len(fit.solution), rounded, within, fit, too_close)

    if silhouette is None:
        return explain(engine)

    def separate(engine: Engine) -> _Trial:
        trial, summed = engine.schedule.side_by_side(
            explain, lambda e: silhouette.total(e, fit.assignments)
        )
        trial.hundredths["silhouette"] = silhouette.hundredths(engine, summed)
        return trial if fitter.settings.choose == "elbow" else replace(trial, merit=summed)

    def overlap(engine: Engine) -> Shares:
        if sample.points.rows == len(sample.uniform):  # The sample has no weights.
            return scores.davies_bouldin(engine, method.points, fit.assignments)
        assignments = method.assign(engine, sample.points, fit.solution)
        return scores.davies_bouldin(engine, sample.points, assignments)

    trial, davies_bouldin = engine.schedule.side_by_side(separate, overlap)
    trial.hundredths["davies_bouldin"] = davies_bouldin
    return trial


def _scored_ks(settings: ClusterSettings) -> int:
    """Return how many values of k get a silhouette and a Davies-Bouldin score."""
    return sum(k > 1 for k in settings.ks) if settings.all_scores or len(settings.ks) > 1 else 0


def estimate(
    rows: int,
    widths: Sequence[int],
    scaling: Scaling,
    settings: ClusterSettings,
    method: Callable[[Engine, Columns], Clustering] | None = None,
) -> Cost:
    """Return the cost of a clustering that runs all of `settings.max_iter` iterations."""
    columns = Columns(np.broadcast_to(0.0, (rows, widths[0])), tuple(widths), scaling)

    def run(engine: Engine) -> None:
        found = method(engine, columns) if method else cluster(engine, columns, settings)
        if found.labels is not None:
            profiles.reveal(engine, settings, widths, Members.of(found.labels, rows, found.k))

    return estimate_cost(run, len(widths))


def choose(
    engine: Engine, trials: Sequence[Trial], total: Shares, settings: ClusterSettings
) -> int:
    """Return the best trial's place, by unrounded scores. A single cluster is never chosen."""
    rivals = [trial for trial in trials if trial.k > 1] or trials
    if len(rivals) == 1:
        return len(trials) - 1
    merits = snp.concatenate([trial.merit for trial in rivals])
    if settings.choose == "elbow":
        merits = scores.elbow_sharpness(engine, [trial.k for trial in rivals], merits, total)
    digits = selection.index_bits(selection.argmin(engine, -merits[:, None]))
    best = engine.reveal(digits, scores.CHOSEN_K.sized(len(merits)))
    assert best is not None
    return len(trials) - len(rivals) + int(best.item())  # The trials ascend by k.


def reveal_scores(
    engine: Engine, trials: Sequence[Trial], iterations: Sequence[int]
) -> tuple[Scores, ...]:
    found: list[dict[str, float]] = [{} for _ in trials]
    for name, (disclosure, least) in SCORES.items():
        if scored := [place for place, trial in enumerate(trials) if name in trial.hundredths]:
            rounded = snp.concatenate([trials[place].hundredths[name] for place in scored])
            if (opened := engine.reveal(rounded, disclosure)) is not None:
                for place, value in zip(scored, opened.tolist(), strict=True):
                    found[place][name] = (value + least) / 100
    return tuple(
        Scores(trial.k, count, **values)
        for trial, count, values in zip(trials, iterations, found, strict=True)
        if values
    )


def _with_inertia(
    engine: Engine, method: Method, trials: list[_Trial], scored: tuple[Scores, ...]
) -> tuple[Scores, ...]:
    exact = engine.reveal(snp.concatenate([trial.fit.inertia for trial in trials]), INERTIA)
    return tuple(
        replace(each, inertia=value * 2.0**method.sum_shift / method.scale / method.scale)
        for each, value in zip(scored, [] if exact is None else exact.tolist(), strict=True)
    )
