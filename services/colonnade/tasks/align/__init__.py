"""Finding the IDs that every holder has, with no further job."""

from argparse import Namespace
from typing import Any

from colonnade.jobs.options import protocol_option
from colonnade.jobs.protocols import PAILLIER, SHARES
from colonnade.jobs.task import Task
from colonnade.jobs.values import require


class Align(Task):
    name = title = field = "align"
    summary = "find the IDs that every holder has"
    usage = "DATA DATA..."
    options = (protocol_option(PAILLIER, help="paillier uses Diffie-Hellman, with no arbiter"),)
    runners = dict.fromkeys((SHARES, PAILLIER), f"{__name__}.runner:AlignRunner")
    consents = ("align",)
    reads_columns = False

    def amend_command(self, args: Namespace, values: dict[str, Any]) -> None:
        require(
            len(args.data) > 1,
            "align matches holders' IDs, so give it at least two files or data sets",
        )


TASK = Align()
