"""Clustering on the engine, from holders' columns to the leader's result."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from colonnade_core.algorithms import kmeans, starts
from colonnade_core.algorithms.assignment import Assignment, assign_points, reveal_labels
from colonnade_core.algorithms.clustering_types import Clustering, ClusterSettings, Scores
from colonnade_core.algorithms.inputs import Columns, ModelPart, Scaling
from colonnade_core.algorithms.points import Points, fit_grid, mask_points
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.linalg.fixed_point import Bounds, Grid, training_bounds
from colonnade_core.linalg.products import matmul
from colonnade_core.progress import Progress, no_progress
from colonnade_core.sharing import Engine, Shares, selection
from colonnade_core.sharing.rehearsal import Cost, rehearse


def cluster(
    engine: Engine,
    columns: Columns,
    settings: ClusterSettings,
    progress: Progress = no_progress,
    originals: Floats | None = None,
) -> Clustering:
    [k] = settings.ks
    grid, moments = fit_grid(engine, columns)
    bounds = training_bounds(columns.rows, columns.width)
    mask = partial(mask_points, engine, widths=columns.widths, grid=grid, bounds=bounds, k=k)
    points = sample = mask(columns.own)
    if settings.fit_rows is not None and settings.fit_rows < columns.rows:
        rows = np.random.default_rng(settings.seed).choice(columns.rows, settings.fit_rows, False)
        sample = mask(columns.own[np.sort(rows)])
    tolerance = kmeans.scaled_tolerance(settings.tol, moments, grid.scale, columns.width, bounds)

    random = np.random.RandomState(settings.seed)
    runs, iterations = [], 0
    for _ in range(1 if settings.init == "given" else settings.n_init):
        start = _start(engine, points, sample, k, settings, random, progress)
        centres, count = kmeans.lloyd(
            engine,
            sample,
            start,
            settings.max_iter,
            tolerance,
            lambda done: progress("clustering", done, settings.max_iter),
        )
        runs.append(centres)
        iterations += count
    centres = _best(engine, sample, runs)
    kmeans.check_resolution(engine, centres, grid.blurs(columns.own))

    assignments = assign_points(engine, points, centres)
    labels = reveal_labels(engine, assignments)
    inertia = _inertia(assignments)
    total = np.sum([block.norms.sum(keepdims=True) for block in points.blocks], axis=0)
    explained = _percent(engine, total - inertia, total)
    exact = engine.reveal(inertia) if settings.exact_inertia else None
    model = {
        "centres": engine.settle(centres),
        "origins": grid.origins,
        "offsets": grid.offsets,
        "scale": np.array(grid.scale),
        "reach": np.array(grid.reach, np.float64),
    }
    if explained is None:
        return Clustering(k, iterations, model)
    scores = Scores(
        k, iterations, explained, None if exact is None else exact.item() / grid.scale**2
    )
    return Clustering(k, iterations, model, labels, (scores,))


def assign(
    engine: Engine, columns: Columns, model: ModelPart, k: int, progress: Progress = no_progress
) -> Ints | None:
    """Return the leader the nearest saved centre of each new row. The arbiter has no model."""
    if engine.is_arbiter:
        grid, centres = (
            Grid(np.empty(0), np.empty(0), 1, 0),
            np.zeros((k, columns.width), np.uint64),
        )
    else:
        grid = Grid(
            model["origins"], model["offsets"], model["scale"].item(), model["reach"].item()
        )
        centres = model["centres"]
    grid.check(columns.own)
    anything = (1 << 63) - 1
    bounds = Bounds(anything, anything, anything)
    points = mask_points(engine, columns.own, columns.widths, grid, bounds, k)
    return reveal_labels(engine, assign_points(engine, points, centres))


def estimate(rows: int, widths: Sequence[int], scaling: Scaling, settings: ClusterSettings) -> Cost:
    """Return the cost of a clustering that runs all of `settings.max_iter` iterations."""
    columns = Columns(np.broadcast_to(0.0, (rows, widths[0])), tuple(widths), scaling)
    return rehearse(lambda engine: cluster(engine, columns, settings), len(widths))


def _start(
    engine: Engine,
    points: Points,
    sample: Points,
    k: int,
    settings: ClusterSettings,
    random: np.random.RandomState,
    progress: Progress,
) -> Shares:
    if settings.init == "given":
        return points.at(settings.start_rows or [0] * k)
    if settings.init == "random":
        return sample.at(starts.random_rows(random, sample.rows, k))
    return starts.kmeans_plus_plus(engine, sample, k, random, progress)


def _best(engine: Engine, points: Points, runs: list[Shares]) -> Shares:
    """Return the centres with the least inertia, without opening which they are."""
    if len(runs) == 1:
        return runs[0]
    inertias = np.hstack([_inertia(assign_points(engine, points, centres)) for centres in runs])
    best = engine.to_ring(selection.argmin(engine, inertias))
    flat = np.stack(runs).reshape(len(runs), -1)
    return engine.multiply(best[None], flat, matmul).reshape(runs[0].shape)


def _inertia(assignments: list[Assignment]) -> Shares:
    total: Shares = np.sum([part.distances.sum(keepdims=True) for part in assignments], axis=0)
    return total


def _percent(engine: Engine, part: Shares, whole: Shares) -> float | None:
    part, whole = engine.truncate(np.stack([part, whole]), 8)
    passed = engine.is_negative(np.arange(1, 200, 2, dtype=np.uint64) * whole - 200 * part)
    count = engine.reveal(engine.to_ring(passed).sum(keepdims=True))
    return None if count is None else count.item() / 100
