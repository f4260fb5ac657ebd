"""From the policy options of `dataset add` and `dataset update` to a policy."""

import argparse
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from colonnade.home import Consent, Grant, Policy, check_name
from colonnade.home.policy.grants import LIMITS, MAX_LIMIT, PUBLISHED_PROTOCOLS, SCALINGS
from colonnade.jobs.registry import task_named
from colonnade_core.errors import InputError


@dataclass(frozen=True)
class PolicyChange:
    allow: list[str]
    deny: list[str]
    consents: frozenset[Consent]
    withdrawn: frozenset[Consent]
    terms: dict[str, Any]  # The other fields of a grant that are given.
    renew: bool

    @classmethod
    def parse(cls, args: argparse.Namespace) -> "PolicyChange":
        terms: dict[str, Any] = dict(map(_parse_limit, args.limit))
        if "bits_per_month" in terms:
            terms["monthly_since"] = time.time()
        if args.scale:
            terms["scalings"] = frozenset(_chosen(args.scale, "scaling", sorted(SCALINGS)))
        if args.algorithm:
            names = _words(args.algorithm)
            terms["algorithms"] = None if names == ["all"] else frozenset(map(_algorithm, names))
        if args.until:
            terms["until"] = None if args.until == "never" else _parse_date(args.until)
        if args.approval:
            terms["approval"] = args.approval == "required"
        change = cls(
            [check_name(name, "node") for name in _words(args.allow)],
            _words(args.deny),
            frozenset(map(Consent, _chosen(args.consent, "consent", Consent))),
            frozenset(map(Consent, _chosen(args.withdraw, "consent", Consent))),
            terms,
            args.renew,
        )
        if both := (set(change.allow) & set(change.deny)) | (change.consents & change.withdrawn):
            raise InputError(f"{min(both)} is both given and taken away.")
        return change

    @property
    def changes_terms(self) -> bool:
        return bool(self.consents or self.withdrawn or self.terms or self.renew)

    def for_partners(self, policy: Policy) -> Policy:
        grants = dict(policy.grants)
        for partner in self.deny:
            if grants.pop(partner, None) is None:
                raise InputError(f"{partner!r} is not allowed this data set in the first place.")
        for partner in self.partners(list(grants)):
            grants[partner] = self._amend(grants.get(partner, Grant()))
        return Policy(grants)

    def for_own_use(self, policy: Policy, owner: str) -> Policy:
        """Amend a business node's policy, which guards against its partners alone."""
        other_terms = self.terms.keys() - {"min_rows", "max_ratio"}
        if self.deny or self.renew or other_terms or self.withdrawn - PUBLISHED_PROTOCOLS:
            raise InputError(
                "A business node's data serves its own pinned clients, who may run any job. "
                "Its policy takes only --limit min-rows and max-ratio, and --consent or --withdraw "
                "of paillier or permuted."
            )
        return Policy({owner: self._amend(policy.grants.get(owner, Grant()))})

    def partners(self, allowed: list[str]) -> list[str]:
        if self.allow or not self.changes_terms:
            return self.allow
        if self.withdrawn and not (self.consents or self.terms or self.renew):
            return allowed  # Taking back from everyone is safe; giving to everyone is not.
        if len(allowed) != 1:
            raise InputError("Say which partner this is for, with --allow PARTNER.")
        return allowed

    def _amend(self, grant: Grant) -> Grant:
        consents = (grant.consents | self.consents) - self.withdrawn
        return replace(grant, consents=consents, **self.terms)


def _words(values: Sequence[str]) -> list[str]:
    return [word.strip() for value in values for word in value.split(",")]


def _chosen(values: Sequence[str], kind: str, known: Iterable[str]) -> list[str]:
    words, choices = [word.lower().replace("_", "-") for word in _words(values)], list(known)
    for word in words:
        if word not in choices:
            raise InputError(f"There is no {kind} {word!r}. Choose from: {', '.join(choices)}.")
    return words


def _algorithm(name: str) -> str:
    return task_named(name.lower().replace("-", "")).name


def _parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError(f"--until takes a date, as 2030-12-31, or never; not {text!r}.") from None


def _parse_limit(text: str) -> tuple[str, float]:
    if match := re.fullmatch(r"epsilon=([0-9]{1,4}\.[0-9]{1,9})", text):
        return "epsilon", float(match[1])
    match = re.fullmatch(r"([\w-]+)=([0-9]{1,30})", text)
    if match is None:
        raise InputError(f"Write a limit with a whole number, such as min-rows=50, not {text!r}.")
    (name,) = _chosen([match[1]], "limit", (name.replace("_", "-") for name in LIMITS))
    return name.replace("-", "_"), min(int(match[2]), MAX_LIMIT)
