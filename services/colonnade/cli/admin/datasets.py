"""`dataset add`, `list`, `update` and `remove`."""

import argparse
from dataclasses import replace

from colonnade import tables
from colonnade.cli.admin.grants import PolicyChange
from colonnade.cli.common import open_home, record_change, tell
from colonnade.cli.parsing import reading_settings
from colonnade.home import DataSet, Grant, Home, Policy, check_name
from colonnade.home.policy.access import own_grant
from colonnade.home.policy.grants import MEANINGS, OUTSIDE_BUDGET, PUBLISHED_PROTOCOLS
from colonnade.jobs.roles.catalogue import allowance
from colonnade.report.text import printable
from colonnade.tables import ReadOptions, Schema
from colonnade.tables.locations import Location, absolute, locate
from colonnade.tables.schema import Bounds
from colonnade_core.errors import InputError

MAX_DESCRIPTION = 2_000


def add(args: argparse.Namespace) -> None:
    home = _open_holder(args)
    check_name(args.name, "data set")
    change = PolicyChange.parse(args)
    policy = _apply(home, change, Policy())
    options = ReadOptions(**reading_settings(vars(args)))
    path, description = locate(args.file), _description(args, "")
    schema, bounds, fingerprint = _read(home, path, options)
    fields = {"schema": schema, "policy": policy, "bounds": bounds, "description": description}
    dataset = home.datasets.add(args.name, path, options, replace=args.replace, **fields)
    _report(home, "dataset.added", dataset, change, data=fingerprint)


def update(args: argparse.Namespace) -> None:
    home = _open_holder(args)
    change = PolicyChange.parse(args)
    before, settings = home.datasets.get(args.name), reading_settings(vars(args))
    reread, details, description = None, {}, _description(args, before.description)
    if args.file or settings:
        path = absolute(locate(args.file or before.path))
        options = replace(before.options, **settings)
        schema, bounds, details["data"] = _read(home, path, options)
        reread = replace(before, path=path, options=options, schema=schema, bounds=bounds)
    elif not (change.allow or change.deny or change.changes_terms or args.description is not None):
        raise InputError("Nothing to change. See: colonnade dataset update --help")
    dataset = home.datasets.update(
        args.name,
        lambda now: replace(
            reread or now, policy=_apply(home, change, now.policy), description=description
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


def _apply(home: Home, change: PolicyChange, policy: Policy) -> Policy:
    if home.config.role == "business":
        return change.for_own_use(policy, home.config.name)
    return change.for_partners(policy)


def _read(home: Home, path: Location, options: ReadOptions) -> tuple[Schema, Bounds, str]:
    from colonnade.tables.encoding.bounds import column_bounds

    table = tables.read_table(path, options, joined=home.config.role == "participant")
    tell(f"Read {table.rows:,} rows.", *(f"  {note}" for note in table.notes))
    return table.schema, column_bounds(table), table.fingerprint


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
    if dataset.schema:
        lines.append(f"  columns: {dataset.schema.summary()}")
    if home.config.role == "business":
        named = {consent for grant in dataset.policy.grants.values() for consent in grant.consents}
        protocols = ", ".join(["shares", *sorted(named & PUBLISHED_PROTOCOLS)])
        own = own_grant(dataset, home.config.name)
        lines.append(f"  allowed: every pinned client, with protocols {protocols}")
        return "\n".join([*lines, f"  limits: min-rows={own.min_rows} max-ratio={own.max_ratio}"])
    for partner, grant in dataset.policy.grants.items():
        spent = home.budgets.spent(dataset.name, partner)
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
            *_describe_use(home, dataset.name, partner, grant),
        ]
    if not dataset.policy.grants:
        lines.append("  allowed: nobody (see --allow)")
    return "\n".join(lines)


def _describe_use(home: Home, dataset: str, partner: str, grant: Grant) -> list[str]:
    """The ledger counts over all data sets, so what is used is the same under each."""
    account, (people, most) = home.ledger.account(partner), home.ledger.people(partner)
    left = allowance(home, dataset, partner, grant, (people, most))
    lines = [
        f"    bits per person: up to {most:.3g} used for each of {people:,} people, "
        f"at least {left.least_bits_left:.3g} left",
        f"    summary bits: {account.summary_bits:,.1f} used, {left.summary_bits_left:,.1f} left",
    ]
    if account.rho:
        lines.append(f"    profiles: {1 - left.profiles_left:.0%} of the privacy budget used")
    return lines
