"""The plots of a classification's report."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from colonnade.report.plots import by_whole_number, image, lines
from colonnade.v1.jobs_pb2 import Validation


@image
def errors_by_k(validation: Validation, chosen: int) -> Figure:
    canvas, axes = by_whole_number("k", "error")
    held_out = {at.k: at.holdout_error for at in validation.errors}
    training = {at.k: at.training_error for at in validation.errors}
    if not validation.training_error_rows:
        training = {}
    lines(axes, {"held-out": held_out, "training": training}, chosen)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return canvas
