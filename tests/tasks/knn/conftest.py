"""Fixtures that the kNN jobs' tests share."""

from support.knn_jobs import setting  # noqa: F401
