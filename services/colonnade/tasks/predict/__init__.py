"""Applying a saved model. The task that trained the model does the work."""

from dataclasses import replace

from colonnade.jobs.options import (
    ANY_PROTOCOL,
    BANDS,
    NEIGHBOURS,
    PRIVACY,
    PROBABILITIES,
    SCALING,
    Option,
    Options,
    check_bands,
)
from colonnade.jobs.protocols import PROTOCOLS
from colonnade.jobs.task import Task
from colonnade.jobs.values import Text
from colonnade_core.disclosure import HOLDERS


class Predict(Task):
    name = title = field = "predict"
    summary = "apply a saved model to new rows"
    usage = "MODEL DATA..."
    options = (
        # Participants are told its ID in place of its name.
        Option("model", "model", Text(), "the name given to --save", told=HOLDERS, metavar="MODEL"),
        PROBABILITIES,
        BANDS,
        NEIGHBOURS,
        # These three are the model's, whatever is asked.
        replace(ANY_PROTOCOL, flag=""),
        replace(SCALING, flag=""),
        replace(PRIVACY, flag="", parameter=""),
    )
    runners = dict.fromkeys(PROTOCOLS.values(), "")
    report = __name__

    def check(self, options: Options) -> None:
        check_bands(options)

    def needs_exact(self, options: Options) -> bool:
        return bool(options["neighbours"])


TASK = Predict()
