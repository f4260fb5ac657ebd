"""Clustering on the engine, from holders' columns to the leader's result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from colonnade_core.algorithms import kmeans, pca, profiles, scores
from colonnade_core.algorithms.assignment import CLUSTERS, reveal_labels
from colonnade_core.algorithms.clustering_types import Clustering, ClusterSettings, Scores
from colonnade_core.algorithms.fitting import FELL_EMPTY, draw_rows, fit, sample_rows
from colonnade_core.algorithms.inputs import Columns, Scaling, scaling_disclosures
from colonnade_core.algorithms.kmedoids import COMPONENTS, MEDOIDS, SAVED_MEDOIDS, KMedoids
from colonnade_core.algorithms.method import ITERATIONS, TOO_CLOSE, Method
from colonnade_core.algorithms.noisy_profiles import NOISY_PROFILES, NoisyColumns, reveal_noisy_sums
from colonnade_core.algorithms.partition import sum_rows
from colonnade_core.disclosure import BUSINESS, PARTICIPANTS, Disclosure
from colonnade_core.linalg.arrays import Floats
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Engine, Shares, snp
from colonnade_core.sharing.cost import Cost, estimate_cost

START_ROWS = Disclosure("which matched rows the clusters start at", PARTICIPANTS)
FITTED_ROWS = Disclosure("which matched rows the clusters are fitted on", PARTICIPANTS)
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
    """Return all that `cluster` shows."""
    ks, k, width = settings.ks, max(settings.ks), sum(widths)
    fits = len(ks) * (1 if settings.init == "given" else settings.n_init)
    rivals = sum(k > 1 for k in ks)
    shown = [
        *scaling_disclosures(scaling, len(widths)),
        ITERATIONS.sized(settings.max_iter, 2 * fits),
        FELL_EMPTY.sized(2, 3 * fits * k),
        TOO_CLOSE.sized(2, len(ks)),
    ]
    scored = rivals if settings.all_scores or len(ks) > 1 else 0
    for (score, _), count in zip(SCORES.values(), (len(ks), scored, scored), strict=True):
        shown += [score.sized(score.values, count)] * (count > 0)
    if rivals > 1:
        shown.append(scores.CHOSEN_K.sized(rivals))
    if settings.init == "given":
        shown.append(START_ROWS)
    if settings.fit_rows:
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
    if exact := settings.profiled:
        shown.append(profiles.disclosure(rows, k, sum(_only(exact, widths))))
    if noisy := settings.noisily_profiled:
        shown.append(NOISY_PROFILES.sized(2**64, k * sum(_only(noisy, widths))))
    return shown


@dataclass(frozen=True, repr=False)
class _Trial:
    """The solution for one k, and its scores, which are still secret."""

    k: int
    iterations: int
    solution: Shares
    inertia: Shares
    within: Shares
    hundredths: dict[str, Shares]  # By the field of `Scores`.
    silhouette: Shares  # Not rounded. Empty if it was not asked for.


def cluster(
    engine: Engine,
    columns: Columns,
    settings: ClusterSettings,
    progress: Progress = no_progress,
    originals: Floats | None = None,
    *,
    noisy: NoisyColumns | None = None,
    secret: bytes | None = None,
    lloyd: kmeans.Lloyd = kmeans.lloyd,
) -> Clustering:
    """Fit each k, choose one, and open its labels and the rounded scores of all to the leader.

    `originals` are the own columns in original units, of a participant in `settings.profiled`,
    and `noisy` is given by one in `settings.noisily_profiled`. The leader's `secret` goes to PCA.
    """
    sample = sample_rows(columns.rows, settings)
    part = sample if len(sample) < columns.rows else None
    method = (
        KMedoids(engine, columns, settings, part, progress, secret)
        if settings.method == "kmedoids"
        else kmeans.KMeans(engine, columns, settings, part, lloyd)
    )
    points = method.points
    total = sum_rows(engine, [block.norms for block in points.blocks], method.sum_shift)
    silhouette = None
    if (settings.all_scores or len(settings.ks) > 1) and max(settings.ks) > 1:
        progress("preparing scores", 0, 1)
        rows = draw_rows(columns.rows, scores.SILHOUETTE_ROWS, settings.seed)
        silhouette = scores.Silhouette(engine, points, rows)

    trials = []
    for k in sorted(settings.ks):
        solution, assignments, iterations = fit(engine, method, sample, k, settings, progress)
        inertia = method.inertia(engine, assignments)
        within = method.within(engine, solution, assignments, inertia)
        rounded = {"variance_explained": scores.percent_explained(engine, within, total)}
        exact = snp.zeros(0)
        if silhouette is not None and k > 1:
            progress(f"scoring k = {k}", 0, 1)
            exact = silhouette.score(engine, assignments)
            overlap = scores.davies_bouldin(engine, points, assignments)
            both = scores.hundredths(engine, snp.stack([exact, overlap]))
            rounded["silhouette"], rounded["davies_bouldin"] = both
        trials.append(_Trial(k, iterations, solution, inertia, within, rounded, exact))
    chosen = _choose(engine, trials, total, settings)
    model, scored = (
        method.model(engine, chosen.solution),
        _reveal_scores(engine, method, trials, settings),
    )
    found = Clustering(chosen.k, chosen.iterations, model, scores=scored)
    if settings.scores_only:
        return found
    if chosen is not trials[-1]:  # One more pass, so that memory does not grow with the range.
        assignments = method.assign(engine, points, chosen.solution)
    labels, answered = reveal_labels(engine, assignments)
    found = replace(found, labels=labels)
    if isinstance(method, KMedoids):
        medoid_rows, components = method.reveal(engine, chosen.solution)
        found = replace(found, medoid_rows=medoid_rows, components=components)
    if parties := settings.profiled:
        widths, own = _only(parties, columns.widths), originals if engine.party in parties else None
        means = profiles.reveal_profiles(engine, assignments, answered, widths, own)
        found.profiles.update((party, means[party]) for party in means if party in parties)
    if parties := settings.noisily_profiled:
        sums = reveal_noisy_sums(
            engine, assignments, answered, _only(parties, columns.widths), noisy
        )
        found.noisy_sums.update((party, sums[party]) for party in sums if party in parties)
    return found


def _only(parties: Sequence[int], widths: Sequence[int]) -> list[int]:
    """Return the widths, with zero for all other holders."""
    return [width * (party in parties) for party, width in enumerate(widths)]


def estimate(rows: int, widths: Sequence[int], scaling: Scaling, settings: ClusterSettings) -> Cost:
    """Return the cost of a clustering that runs all of `settings.max_iter` iterations."""
    columns = Columns(np.broadcast_to(0.0, (rows, widths[0])), tuple(widths), scaling)
    return estimate_cost(lambda engine: cluster(engine, columns, settings), len(widths))


def _choose(
    engine: Engine, trials: list[_Trial], total: Shares, settings: ClusterSettings
) -> _Trial:
    """Return the best trial, by scores that are not rounded. A single cluster is never chosen."""
    rivals = [trial for trial in trials if trial.k > 1] or trials
    if len(rivals) == 1:
        return rivals[0]
    if settings.choose == "elbow":
        within = snp.concatenate([trial.within for trial in rivals])
        merits = scores.elbow_sharpness(engine, [trial.k for trial in rivals], within, total)
    else:
        merits = snp.concatenate([trial.silhouette for trial in rivals])
    return rivals[scores.announce_best(engine, merits)]


def _reveal_scores(
    engine: Engine, method: Method, trials: list[_Trial], settings: ClusterSettings
) -> tuple[Scores, ...]:
    found: list[dict[str, float]] = [{} for _ in trials]
    for name, (disclosure, least) in SCORES.items():
        if scored := [place for place, trial in enumerate(trials) if name in trial.hundredths]:
            rounded = snp.concatenate([trials[place].hundredths[name] for place in scored])
            opened = engine.reveal(rounded - engine.constant(least), disclosure)
            for place, value in zip(
                scored, [] if opened is None else opened.tolist(), strict=False
            ):
                found[place][name] = (value + least) / 100
    if settings.exact_inertia:
        exact = engine.reveal(snp.concatenate([trial.inertia for trial in trials]), INERTIA)
        for values, value in zip(found, [] if exact is None else exact.tolist(), strict=False):
            values["inertia"] = value * 2.0**method.sum_shift / method.scale / method.scale
    return tuple(
        Scores(t.k, t.iterations, **values)
        for t, values in zip(trials, found, strict=True)
        if values
    )
