"""The job is its alignment."""

from colonnade.jobs.task import Result, Runner
from colonnade.v1.jobs_pb2 import Estimate


class AlignRunner(Runner):
    def run(self) -> Result:
        matched = self.job.align()
        if matched.ids is None:
            return Result(Estimate(assumptions="The job ends with the alignment."))
        return Result(rows=matched.ids.to_frame("ids"))
