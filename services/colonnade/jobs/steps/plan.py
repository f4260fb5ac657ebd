"""What each party is told of a job: its invitation, and the plan that all then agree on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from colonnade.home import Config, Consent, ModelInfo
from colonnade.home.names import is_id, is_name
from colonnade.jobs.description import Task, task_named, task_of
from colonnade.jobs.options import Options
from colonnade.jobs.protocols import Protocol
from colonnade.jobs.spec import MAX_SPEC_BYTES, check_settings, protocol_of
from colonnade.jobs.values import DataSets
from colonnade.jobs.weights import is_valid_part
from colonnade.v1.jobs_pb2 import DataRef, JobSpec
from colonnade.v1.session_pb2 import Invitation, Plan
from colonnade_core.algorithms.inputs import Scaling
from colonnade_core.disclosure import Role
from colonnade_core.errors import open_input_error
from colonnade_core.link import ARBITER, LEADER, Link, expect

UNROUNDED = "unrounded"  # An extra that only an open policy gives: figures that are not rounded.
MAX_SPREAD = 1e9  # Far above that of the widest table, once scaled.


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
        spec = invitation.spec
        told = model if model and spec.HasField("predict") else invitation
        task, options = check_settings(spec)
        options.update(dict.fromkeys(invitation.hidden_options, True))
        config.check_size(k=max([told.k, *options.get("k", ())]))
        protocol, predicts = protocol_of(spec), spec.HasField("predict")
        if live and (not predicts or spec.dry_run or spec.save_as or protocol.published):
            raise open_input_error(
                "Live scoring needs a saved model that was trained with --protocol shares."
            )
        algorithm = task_named(told.algorithm) if predicts else task
        expect(bool(algorithm.runners.get(protocol)), LEADER, invitation)
        settings = spec, task, options, protocol, algorithm, algorithm.runner(protocol), told.k
        return cls(job_id, link.party, link.holders, live, *settings)

    def agreed(self, terms: Plan, config: Config) -> JobPlan:
        config.check_size(columns=sum(terms.widths))
        expect(not (self.live and (terms.repeats or terms.follows or terms.kept)), LEADER, terms)
        plan = replace(self, terms=terms)
        if plan.noisy and not plan.predicts:
            valid = all(0 <= spread <= MAX_SPREAD for spread in terms.spreads)
            expect(valid and len(terms.spreads) == self.holders, LEADER, terms)
        return plan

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
    def may_be_noisy(self) -> bool:
        """Whether it is noisy unless all consent to more. This is known before they accept."""
        if privacy := self.options.get("privacy"):
            return bool(privacy == "noisy")
        return not (self.protocol.published or self.task.needs_exact(self.options))

    @property
    def noisy(self) -> bool:
        """Whether the model is differentially private, and so holds no one's row."""
        insists = self.options.get("privacy") == "noisy"
        return self.may_be_noisy and (insists or not self.all_consent(Consent.EXACT))

    @property
    def spreads(self) -> tuple[float, ...]:
        """Return each holder's mean squared norm of a row, by its registered scales."""
        return tuple(self.terms.spreads)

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

    def common_view(self) -> list[object]:
        """Return all that steers the program which the participants and the arbiter both run."""
        options: dict[str, object] = {}
        for option in self.task.options:
            value = self.options[option.name]
            if "arbiter" in option.told and not isinstance(option.kind, DataSets):
                options[option.name] = value
            elif "arbiter" in option.told or option.consent:  # It is told only that it is given.
                options[option.name] = bool(value)
        kind = self.task.name, self.algorithm.name, self.protocol.name, self.model_k
        modes = self.live, self.spec.dry_run, bool(self.spec.save_as)
        reuse = self.terms.repeats, self.terms.kept
        extras = [list(each.consents) for each in self.terms.extras]
        columns = self.widths, self.spreads
        return [self.id, self.holders, kind, modes, reuse, options, columns, extras]

    def consenting(self, extra: str) -> tuple[int, ...]:
        """Return the participants that consent to one of the task's extras."""
        given = enumerate(self.terms.extras, start=1)
        return tuple(party for party, extras in given if extra in extras.consents)

    def all_consent(self, extra: str) -> bool:
        return len(self.consenting(extra)) == self.holders - 1


def role_of(party: int) -> Role:
    return "business" if party == LEADER else "arbiter" if party == ARBITER else "participant"


def invitation_for(
    party: int, spec: JobSpec, model_id: str, applied: ModelInfo | None
) -> Invitation:
    """Return what `party` may know. The job saves or applies the model `model_id`, if any."""
    task, holds = task_of(spec), party != ARBITER
    options, told, invitation = task.read(spec), {}, Invitation()
    holders = [ref.holder for ref in spec.data]
    for option in task.options:
        value = options[option.name]
        if role_of(party) in option.told and option.name not in protocol_of(spec).hides:
            told[option.name] = option.kind.told_to(party, value, holders) if value else value
        elif option.consent_for(value):
            invitation.hidden_options.append(option.name)
    view = invitation.spec
    view.CopyFrom(task.job_spec(told))
    view.dry_run, view.purpose = spec.dry_run, spec.purpose if holds else ""
    view.data.append(spec.data[party] if holds else DataRef())
    if spec.save_as:
        view.save_as = model_id if holds else "unnamed"
    if spec.HasField("predict") and holds:
        view.predict.model = model_id
    elif applied and spec.HasField("predict"):
        invitation.algorithm, invitation.k = applied.algorithm, applied.k
    return invitation


def receive_invitation(link: Link) -> Invitation:
    invitation = link.receive_message(LEADER, Invitation, 2 * MAX_SPEC_BYTES)
    if link.party == ARBITER or not (invitation.deleting or invitation.listing):
        spec = invitation.spec
        expect(len(spec.data) == 1, LEADER, invitation)
        task = task_of(spec)
        options = task.read(spec)
        # A label, say, would take one of this node's columns out of the job without its consent.
        not_told = {each.name for each in task.options if role_of(link.party) not in each.told}
        need_consent = {each.name for each in task.options if each.consent}
        expect(
            not any(options[name] for name in not_told)
            and set(invitation.hidden_options) <= not_told & need_consent
            and len(options.get("query", ())) <= 1
            and is_valid_part(options.get("feature_weights") or {}, spec.data[0].holder),
            LEADER,
            invitation,
        )
    return invitation


def receive_plan(link: Link) -> Plan:
    plan = link.receive_message(LEADER, Plan)
    told = 0 if link.party == ARBITER else link.holders
    expect(
        len(plan.widths) == len(plan.extras) + 1 == link.holders
        and len(plan.names) == len(plan.fingerprints) == told
        and len(plan.leaders_lists) <= 2
        and all(map(is_name, plan.names))
        and all(map(is_id, plan.fingerprints))
        and (is_id(plan.kept) or not plan.kept),
        LEADER,
        plan,
    )
    return plan
