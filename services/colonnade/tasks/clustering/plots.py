"""The plots of a clustering's report."""

import numpy as np
from matplotlib.figure import Figure

from colonnade.report.plots import (
    BLUE,
    GREY,
    MAX_CELLS_A_SIDE,
    MAX_WRITTEN_COLUMNS,
    by_whole_number,
    heat_map,
    image,
    lines,
    new_canvas,
)
from colonnade.v1.jobs_pb2 import ClusterSummary


@image
def sizes(found: ClusterSummary) -> Figure:
    canvas, axes = by_whole_number("cluster", "rows")
    bars = axes.bar(range(found.k), list(found.sizes), color=BLUE, width=0.7)
    if found.k <= MAX_WRITTEN_COLUMNS:
        axes.bar_label(bars, [f"{rows:,}" for rows in found.sizes], padding=2, color=GREY)
    return canvas


@image
def scores_by_k(found: ClusterSummary) -> Figure:
    canvas, axes = by_whole_number("k", "")
    explained = {scores.k: scores.variance_explained for scores in found.scores}
    silhouettes = {at.k: at.silhouette for at in found.scores if at.HasField("silhouette")}
    lines(axes, {"variance explained": explained, "sample silhouette": silhouettes}, found.k)
    return canvas


@image
def profiles(found: ClusterSummary) -> Figure:
    """Colour each mean by its distance from the overall mean, showing the most telling columns."""
    means = np.array([list(profile.means) for profile in found.profiles])
    weights = np.where(np.isnan(means), 0, np.array(found.sizes, float))
    overall = np.nansum(means * weights, 1) / np.maximum(weights.sum(1), 1)
    deviations = np.nan_to_num(means - overall[:, None])
    # A column whose means differ by a small part of their size stays pale.
    spans = np.maximum(np.abs(deviations).max(1), np.abs(overall) / 2)
    shades = deviations / np.where(spans > 0, spans, 1)[:, None]
    rows = np.sort(np.argsort(-np.abs(shades).max(1), kind="stable")[:MAX_CELLS_A_SIDE])
    names = [f"{found.profiles[row].holder}: {found.profiles[row].column}" for row in rows]
    canvas, axes = new_canvas(9.4, 0.7 + 0.27 * len(rows))
    heat_map(axes, means[rows], shades[rows], names, [*map(str, range(found.k))], "RdBu_r")
    axes.set_xlabel("cluster")
    return canvas
