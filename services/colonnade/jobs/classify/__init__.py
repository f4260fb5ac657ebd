"""The kNN tasks. Only the leader loads what handles labels, so the arbiter needs no polars."""

from colonnade.jobs.classify.task import predict, prepare, run

__all__ = ["predict", "prepare", "run"]
