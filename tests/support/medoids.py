"""The published medoid method in floats, step by step, and a way to run ours beside it."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.link import ARBITER, LEADER
from support.engines import cluster, own_columns
from support.parties import run_parties

NOISE = 1e-12  # Floats that differ by less than this share are a tie.


def components_and_weights(data, components=None):
    """Steps 1 and 2: min-max normalised principal components, and their shares of the variance."""
    centred = data - data.mean(axis=0)
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    shares = singular**2 / (singular**2).sum()
    if isinstance(components, float):
        components = np.searchsorted(shares.cumsum(), components, side="right") + 1
    kept = np.flatnonzero(shares > 1e-10)[:components]
    projected = centred @ axes[kept].T
    normalised = (projected - projected.min(axis=0)) / np.ptp(projected, axis=0)
    return normalised, shares[kept] / shares[kept].sum()


def weighted_points(data, components=None):
    normalised, weights = components_and_weights(data, components)
    return normalised * np.sqrt(weights)


def literal_medoids(data, starts, components=None, max_iter=300):
    """Steps 3 to 5 on the table of all distances. Returns the medoids, labels and iterations."""
    normalised, weights = components_and_weights(data, components)
    costs = cdist(normalised, normalised, "sqeuclidean", w=weights)

    def join(medoids):
        distances = np.sqrt(costs[:, medoids])
        return (distances <= distances.min(axis=1, keepdims=True) + NOISE).argmax(axis=1)

    medoids, iterations, before = list(starts), 0, None
    while medoids != before and iterations < max_iter:
        labels, before, iterations = join(medoids), list(medoids), iterations + 1
        for number in range(len(medoids)):
            members = np.flatnonzero(labels == number)
            least = costs[medoids[number], members].sum()
            for candidate in members:
                if (cost := costs[candidate, members].sum()) < least * (1 - NOISE) - NOISE**2:
                    medoids[number], least = candidate, cost
    return medoids, join(medoids), iterations


def play(link, data, settings, scaling="standard", originals=None, **inputs):
    """Play one party's part. The arbiter is told neither the seed nor the starts."""
    if link.party == ARBITER:
        settings = replace(settings, seed=99, start_rows=())
    columns = own_columns(link.party, link.holders, data, scaling)
    if originals is not None:
        originals = own_columns(link.party, link.holders, originals).own
    return cluster(link, columns, settings, originals=originals, **inputs)


def fit_all(data, ks, holders=2, scaling="standard", originals=None, **options):
    if "start_rows" in options:
        options["init"] = "given"
    settings = ClusterSettings((ks,) if isinstance(ks, int) else tuple(ks), **options)
    return run_parties(lambda link: play(link, data, settings, scaling, originals), holders)


def fit(*arguments, **options):
    return fit_all(*arguments, **options)[LEADER]
