"""From the policy options of `dataset add` and `dataset update` to a policy."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from colonnade.home import Consent, Grant, Policy, check_name
from colonnade.home.policy import LIMITS, MAX_LIMIT, PUBLISHED_PROTOCOLS, SCALINGS
from colonnade_core.errors import InputError


@dataclass(frozen=True)
class PolicyChange:
    allow: list[str]
    deny: list[str]
    consents: frozenset[Consent]
    withdrawn: frozenset[Consent]
    scalings: frozenset[str]
    limits: dict[str, int]

    @classmethod
    def parse(
        cls,
        allow: Sequence[str],
        consent: Sequence[str],
        scale: Sequence[str],
        limit: Sequence[str],
        deny: Sequence[str] = (),
        withdraw: Sequence[str] = (),
    ) -> "PolicyChange":
        change = cls(
            [check_name(name, "node") for name in _words(allow)],
            _words(deny),
            frozenset(map(Consent, _chosen(consent, "consent", Consent))),
            frozenset(map(Consent, _chosen(withdraw, "consent", Consent))),
            frozenset(_chosen(scale, "scaling", sorted(SCALINGS))),
            dict(map(_parse_limit, limit)),
        )
        if both := (set(change.allow) & set(change.deny)) | (change.consents & change.withdrawn):
            raise InputError(f"{min(both)} is both given and taken away.")
        return change

    @property
    def changes_terms(self) -> bool:
        return bool(self.consents or self.withdrawn or self.scalings or self.limits)

    def for_partners(self, policy: Policy) -> Policy:
        grants = dict(policy.grants)
        for partner in self.deny:
            if grants.pop(partner, None) is None:
                raise InputError(f"{partner!r} is not allowed this data set in the first place.")
        for partner in self._partners(list(grants)):
            grants[partner] = self._amend(grants.get(partner, Grant()))
        return Policy(grants)

    def for_own_use(self, policy: Policy, owner: str) -> Policy:
        """Amend a business node's policy, which guards against its partners alone."""
        other_limits = self.limits.keys() - {"max_ratio"}
        if self.deny or other_limits or self.scalings or self.withdrawn - PUBLISHED_PROTOCOLS:
            raise InputError(
                "A business node's data serves its own pinned clients, who may run any job. "
                "Its policy takes only --limit max-ratio, and --consent or --withdraw of paillier "
                "or permuted."
            )
        return Policy({owner: self._amend(policy.grants.get(owner, Grant()))})

    def _partners(self, allowed: list[str]) -> list[str]:
        if self.allow or not self.changes_terms:
            return self.allow
        if self.withdrawn and not (self.consents or self.scalings or self.limits):
            return allowed  # Taking back from everyone is safe; giving to everyone is not.
        if len(allowed) != 1:
            raise InputError("Say which partner this is for, with --allow PARTNER.")
        return allowed

    def _amend(self, grant: Grant) -> Grant:
        return replace(
            grant,
            consents=(grant.consents | self.consents) - self.withdrawn,
            scalings=self.scalings or grant.scalings,
            **self.limits,
        )


def _words(values: Sequence[str]) -> list[str]:
    return [word.strip() for value in values for word in value.split(",")]


def _chosen(values: Sequence[str], kind: str, known: Iterable[str]) -> list[str]:
    words, choices = [word.lower().replace("_", "-") for word in _words(values)], list(known)
    for word in words:
        if word not in choices:
            raise InputError(f"There is no {kind} {word!r}. Choose from: {', '.join(choices)}.")
    return words


def _parse_limit(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"([\w-]+)=([0-9]{1,30})", text)
    if match is None:
        raise InputError(f"Write a limit with a whole number, such as min-rows=50, not {text!r}.")
    (name,) = _chosen([match[1]], "limit", (name.replace("_", "-") for name in LIMITS))
    return name.replace("-", "_"), min(int(match[2]), MAX_LIMIT)
