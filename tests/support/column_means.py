"""A whole task outside the package: the mean of all holders' min-max scaled columns."""

import numpy as np
from google.protobuf.wrappers_pb2 import UInt32Value

from colonnade.jobs.options import SCALING, Option
from colonnade.jobs.protocols import SHARES
from colonnade.jobs.task import Result, Runner, Task
from colonnade.jobs.values import Whole
from colonnade_core.disclosure import BUSINESS, EVERYONE, Disclosure
from colonnade_core.sharing import start_engine

MEAN = Disclosure("the mean of all columns", BUSINESS, "all rows")


class MeansRunner(Runner):
    def run(self):
        job, levels = self.job, self.job.options["value"]
        matched = job.align()
        job.declare(mean := MEAN.sized(levels + 1))
        job.fit(matched)
        columns = job.encode(matched)
        own = levels * columns.own.sum() / (columns.rows * columns.width)
        opened = start_engine(job.link).reveal(np.array([own]).astype(np.uint64), mean)
        return Result(None if opened is None else UInt32Value(value=int(opened[0])))


class Means(Task):
    name = title = "means"
    message_type = UInt32Value
    options = (Option("value", "--levels", Whole(1, 1000), "", told=EVERYONE, default=100), SCALING)
    runners = {SHARES: f"{__name__}:MeansRunner"}  # noqa: RUF012


TASK = Means()
