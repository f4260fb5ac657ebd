"""All that one party is told of a job. It does not change once the parties have agreed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from colonnade.home import Config, ModelInfo
from colonnade.jobs.description import Task
from colonnade.jobs.options import Options
from colonnade.jobs.protocols import Protocol
from colonnade.jobs.registry import task_named
from colonnade.jobs.spec import check_settings, protocol_of
from colonnade.v1.jobs_pb2 import JobSpec
from colonnade.v1.session_pb2 import Invitation, Plan
from colonnade_core.algorithms.inputs import Scaling
from colonnade_core.errors import open_input_error
from colonnade_core.link import ARBITER, LEADER, Link

UNROUNDED = "unrounded"  # An extra that only an open policy gives: figures that are not rounded.


@dataclass(frozen=True, repr=False)
class JobPlan:
    id: str
    party: int
    holders: int
    live: bool
    spec: JobSpec  # This party's view, with its own data sets first.
    task: Task
    options: Options
    protocol: Protocol
    algorithm: Task  # In a prediction, the task that trained the model.
    runner: Any  # That task's subclass of `Runner`.
    model_k: int
    terms: Plan = field(default_factory=Plan)  # Empty until every holder has accepted.

    @classmethod
    def of(
        cls,
        link: Link,
        config: Config,
        job_id: str,
        invitation: Invitation,
        model: ModelInfo | None = None,
        *,
        live: bool = False,
    ) -> JobPlan:
        """Check an invitation. The arbiter has no model, so it is told the algorithm and k."""
        spec, told = invitation.spec, model or invitation
        task, options = check_settings(spec)
        options.update(dict.fromkeys(invitation.hidden_options, True))
        config.check_size(k=max([told.k, *options.get("k", ())]))
        protocol, predicts = protocol_of(spec), spec.HasField("predict")
        if live and (not predicts or spec.dry_run or spec.save_as or protocol.published):
            raise open_input_error(
                "Live scoring needs a saved model that was trained with --protocol shares."
            )
        algorithm = task_named(told.algorithm) if predicts else task
        settings = spec, task, options, protocol, algorithm, algorithm.runner(protocol), told.k
        return cls(job_id, link.party, link.holders, live, *settings)

    def agreed(self, terms: Plan, config: Config) -> JobPlan:
        config.check_size(columns=sum(terms.widths))
        return replace(self, terms=terms)

    @property
    def leads(self) -> bool:
        return self.party == LEADER

    @property
    def holds(self) -> bool:
        return self.party != ARBITER

    @property
    def has_arbiter(self) -> bool:
        return self.protocol.has_arbiter(self.holders)

    @property
    def predicts(self) -> bool:
        return self.spec.HasField("predict")

    @property
    def scaling(self) -> Scaling:
        scaling: Scaling = self.options.get("scaling", "standard")
        return scaling

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(self.terms.widths)

    @property
    def unrounded(self) -> bool:
        """Whether no policy asks for figures to be rounded, as in a one-machine run."""
        return self.all_consent(UNROUNDED)

    @property
    def withholds(self) -> bool:
        """Whether some answers may be withheld.

        A published protocol gives the leader more than the answers, so it can withhold none.
        """
        return self.live or not (self.unrounded or self.protocol.published)

    def consenting(self, extra: str) -> tuple[int, ...]:
        """Return the participants that consent to one of the task's extras."""
        given = enumerate(self.terms.extras, start=1)
        return tuple(party for party, extras in given if extra in extras.consents)

    def all_consent(self, extra: str) -> bool:
        return len(self.consenting(extra)) == self.holders - 1
