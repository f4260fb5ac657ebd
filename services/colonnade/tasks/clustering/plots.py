"""The plots of a clustering's report."""

from matplotlib.figure import Figure

from colonnade.report.plots import by_whole_number, image, lines
from colonnade.v1.jobs_pb2 import ClusterSummary


@image
def scores_by_k(found: ClusterSummary) -> Figure:
    canvas, axes = by_whole_number("k", "")
    explained = {scores.k: scores.variance_explained for scores in found.scores}
    silhouettes = {at.k: at.silhouette for at in found.scores if at.HasField("silhouette")}
    lines(axes, {"variance explained": explained, "sample silhouette": silhouettes}, found.k)
    return canvas
