"""`dataset add`, `list`, `update` and `remove`."""

import argparse
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from colonnade import tables
from colonnade.cli.commands import reading_settings
from colonnade.cli.common import open_home, record_change, tell
from colonnade.home import Consent, DataSet, Grant, Home, Policy, check_name
from colonnade.home.policy.access import own_grant
from colonnade.home.policy.grants import (
    LIMITS,
    MAX_LIMIT,
    MEANINGS,
    OUTSIDE_BUDGET,
    PUBLISHED_PROTOCOLS,
    SCALINGS,
)
from colonnade.home.store.files import show_time
from colonnade.jobs.description import task_named
from colonnade.jobs.roles.catalogue import allowance
from colonnade.report.text import printable
from colonnade.tables import ReadOptions, Scales, Schema
from colonnade.tables.locations import Location, absolute, locate
from colonnade.tables.wording import listed
from colonnade_core.errors import InputError

MAX_DESCRIPTION = 2_000


@dataclass(frozen=True)
class PolicyChange:
    """The policy options of `dataset add` and `dataset update`."""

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
            tasks = (task_named(name.lower().replace("-", "")).name for name in names)
            terms["algorithms"] = None if names == ["all"] else frozenset(tasks)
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

    def apply(self, home: Home, policy: Policy) -> Policy:
        if home.config.role == "business":
            return self._for_own_use(policy, home.config.name)
        grants = dict(policy.grants)
        for partner in self.deny:
            if grants.pop(partner, None) is None:
                raise InputError(f"{partner!r} is not allowed this data set in the first place.")
        for partner in self.partners(list(grants)):
            grants[partner] = self._amend(grant := grants.get(partner, Grant()))
            if "bits_per_month" in self.terms:
                allowed = grant.bits_allowed(home.ledger.account(partner).renewed)
                top_ups = float(allowed - grant.bits_per_person)
                grants[partner] = replace(grants[partner], earlier_top_ups=top_ups)
        return Policy(grants)

    def _for_own_use(self, policy: Policy, owner: str) -> Policy:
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


def add(args: argparse.Namespace) -> None:
    home = _open_holder(args)
    check_name(args.name, "data set")
    change = PolicyChange.parse(args)
    policy = change.apply(home, Policy())
    options = ReadOptions(**_settings(args))
    path, description = locate(args.file), _description(args, "")
    schema, scales = _read(home, path, options)
    fields = {"schema": schema, "scales": scales, "policy": policy, "description": description}
    dataset = home.datasets.add(args.name, path, options, replace=args.replace, **fields)
    _report(home, "dataset.added", dataset, change, data=scales.source)


def update(args: argparse.Namespace) -> None:
    home = _open_holder(args)
    change = PolicyChange.parse(args)
    before, settings = home.datasets.get(args.name), _settings(args)
    reread, details, description = None, {}, _description(args, before.description)
    if args.file or settings:
        path = absolute(locate(args.file or before.path))
        options = replace(before.options, **settings)
        schema, scales = _read(home, path, options)
        reread = replace(before, path=path, options=options, schema=schema, scales=scales)
        details["data"] = scales.source
    elif not (change.allow or change.deny or change.changes_terms or args.description is not None):
        raise InputError("Nothing to change. See: colonnade dataset update --help")
    dataset = home.datasets.update(
        args.name,
        lambda now: replace(
            reread or now, policy=change.apply(home, now.policy), description=description
        ),
    )
    for partner in change.partners([*dataset.policy.grants]) if change.renew else ():
        record_change(home, "ledger.renewed", partner=partner)
        home.ledger.renew(partner)
        tell(f"Renewed the budgets of {partner}, on every data set of {home.config.name}.")
    _report(home, "dataset.updated", dataset, change, **details)


def remove(args: argparse.Namespace) -> None:
    home = _open_holder(args)
    home.datasets.remove(args.name)
    record_change(home, "dataset.removed", name=args.name)
    tell(f"Removed {args.name}. Its file is untouched.")


def show(args: argparse.Namespace) -> None:
    home = _open_holder(args)
    datasets = home.datasets.list()
    if not datasets:
        tell("No data set is registered. Add one with: colonnade dataset add NAME FILE")
    for dataset in datasets:
        print(_describe(home, dataset))


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    label = {} if args.label is None else {"label": args.label or None}
    return reading_settings(vars(args)) | label


def _description(args: argparse.Namespace, default: str) -> str:
    text: str = default if args.description is None else args.description
    if len(text) > MAX_DESCRIPTION:
        raise InputError(f"--description may have {MAX_DESCRIPTION:,} characters.")
    return text.encode(errors="replace").decode()  # An argument can hold bytes that are no text.


def _open_holder(args: argparse.Namespace) -> Home:
    home = open_home(args)
    if home.config.role not in ("business", "participant"):
        raise InputError(
            f"{home.config.name} has the role {home.config.role}. Only a business node or a "
            "participant holds data."
        )
    return home


def _read(home: Home, path: Location, options: ReadOptions) -> tuple[Schema, Scales]:
    table = tables.read_table(path, options, joined=home.config.role == "participant")
    tell(f"Read {table.rows:,} rows.", *(f"  {note}" for note in table.notes))
    scales = tables.measure(table)
    if flat := [name for name, own in scales.columns.items() if not any(f.deviation for f in own)]:
        tell(f"  Noisy jobs ignore columns in which only a few rows differ: {listed(flat)}.")
    return table.schema, scales


def _report(home: Home, event: str, dataset: DataSet, change: PolicyChange, **details: str) -> None:
    policy = dataset.policy.to_document()
    record_change(home, event, name=dataset.name, path=dataset.path, policy=policy, **details)
    tell(_describe(home, dataset))
    if home.config.role == "business":
        if change.allow:
            tell("On a business node --allow changes nothing: `colonnade trust` admits clients.")
        return
    for consent in sorted(change.consents & OUTSIDE_BUDGET):
        tell(f"You have consented to {MEANINGS[consent]}. No budget of bits covers that.")
    for partner in change.allow:
        if home.trust.find(partner) is None:
            tell(f"{partner} is not pinned yet. Pin it with: colonnade trust {partner}.card")


def _describe(home: Home, dataset: DataSet) -> str:
    lines = [f"{dataset.name}: {dataset.path}"]
    if dataset.description:
        lines.append(f"  description: {printable(dataset.description)}")
    if dataset.options.label:
        lines.append(f"  label: {printable(dataset.options.label)}")
    if dataset.schema:
        lines.append(f"  columns: {dataset.schema.summary()}")
    fixed = f"fixed {show_time(dataset.scales.fixed)}" if dataset.scales else "not fixed yet"
    refresh = f"colonnade dataset update {dataset.name} FILE"
    lines.append(f"  scales for noisy jobs: {fixed}; refresh them with: {refresh}")
    if home.config.role == "business":
        named = {consent for grant in dataset.policy.grants.values() for consent in grant.consents}
        protocols = ", ".join(["shares", *sorted(named & PUBLISHED_PROTOCOLS)])
        own = own_grant(dataset, home.config.name)
        lines.append(f"  allowed: every pinned client, with protocols {protocols}")
        return "\n".join([*lines, f"  limits: min-rows={own.min_rows} max-ratio={own.max_ratio}"])
    for partner, grant in dataset.policy.grants.items():
        spent = home.budgets.spent(dataset.name, partner)
        # The ledger counts over all data sets, so what is used is the same under each.
        account, (people, most) = home.ledger.account(partner), home.ledger.people(partner)
        left = allowance(home, dataset.name, partner, grant, (people, most))
        limits = (f"{name.replace('_', '-')}={value}" for name, value in grant.limits().items())
        lines += [
            f"  allowed: {partner}",
            f"    consents: {', '.join(sorted(grant.consents)) or 'none'}",
            f"    scalings: {', '.join(sorted(grant.scalings))}",
            f"    algorithms: {', '.join(sorted(grant.algorithms or ['all']))}",
            f"    until: {grant.until or 'no end date'}",
            f"    approval: {'required' if grant.approval else 'none'}",
            f"    limits: {' '.join(limits)}",
            f"    today: {spent.jobs} jobs, {spent.dry_runs} dry runs, {spent.queries} queries",
            f"    bits per person: up to {most:.3g} used for each of {people:,} people, "
            f"at least {left.least_bits_left:.3g} left",
            f"    summary bits: {account.summary_bits:,.1f} used, "
            f"{left.summary_bits_left:,.1f} left",
        ]
        if account.rho:
            lines.append(f"    profiles: {1 - left.profiles_left:.0%} of the privacy budget used")
    if not dataset.policy.grants:
        lines.append("  allowed: nobody (see --allow)")
    return "\n".join(lines)
