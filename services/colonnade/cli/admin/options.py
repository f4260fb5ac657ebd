"""The administrative commands' parsers. This runs for `--help`, so it loads nothing heavy."""

import argparse

from colonnade.cli.parsing import Commands, add_command, add_home, add_reading
from colonnade.home.policy.grants import LIMITS, Consent


def register(commands: Commands) -> None:
    _add_init(commands)
    _add_trust(commands)
    _add_dataset(commands)
    _add(commands, "serve", "run this node until it is stopped", "node:serve")
    _add_key(commands)
    _add_audit(commands)
    _add_erase(commands)
    _add(commands, "doctor", "test the set-up and each path to a partner", "doctor:run")
    _add(commands, "health", "exit 0 if this home's node is serving", "node:health")


def _add(commands: Commands, name: str, summary: str, target: str) -> argparse.ArgumentParser:
    parser = add_command(commands, name, summary, f"{__package__}.{target}")
    add_home(parser)
    return parser


def _add_group(commands: Commands, name: str, summary: str) -> Commands:
    group = add_command(commands, name, summary, None)
    return group.add_subparsers(required=True, metavar="ACTION")


def _add_init(commands: Commands) -> None:
    parser = _add(commands, "init", "make a node's or client's key, config and card", "node:init")
    parser.add_argument(
        "--role", required=True, choices=("business", "participant", "arbiter", "client")
    )
    parser.add_argument("--name", required=True, help="what partners will call this node")
    for option, summary in {
        "--address": "where partners reach a business node or an arbiter",
        "--listen": "what to bind (default: every interface, at the port of --address)",
        "--metrics": "serve Prometheus metrics here (default: nowhere)",
    }.items():
        parser.add_argument(option, metavar="HOST:PORT", default="", help=summary)


def _add_trust(commands: Commands) -> None:
    parser = _add(commands, "trust", "pin, list or remove partners' cards", "trust:run")
    parser.usage = (
        "%(prog)s [add] CARD... [--address HOST:PORT] [--replace]\n"
        "       %(prog)s list\n"
        "       %(prog)s remove NAME..."
    )
    parser.add_argument("words", nargs="+", metavar="CARD", help="a partner's NAME.card")
    parser.add_argument(
        "--address", metavar="HOST:PORT", default="", help="dial this, not the card's address"
    )
    parser.add_argument(
        "--replace", action="store_true", help="take a card that the pinned key has not signed"
    )


def _add_dataset(commands: Commands) -> None:
    actions = _add_group(commands, "dataset", "register data sets and say who may use them")
    add = _add(actions, "add", "register a file", "datasets:add")
    add.add_argument("name", metavar="NAME")
    add.add_argument("file", metavar="FILE", help="a file, a folder or a postgresql:// URL")
    add.add_argument("--replace", action="store_true", help="discard any entry of this name")
    add.set_defaults(deny=[], withdraw=[], renew=False)
    _add_description(add)
    _add_policy(add)
    add_reading(add)

    _add(actions, "list", "show each data set, its policy and the budgets used", "datasets:show")

    update = _add(actions, "update", "change a data set's file or policy", "datasets:update")
    update.add_argument("name", metavar="NAME")
    update.add_argument(
        "file", metavar="FILE", nargs="?", help="register this file's columns afresh"
    )
    _add_description(update)
    policy = _add_policy(update)
    _add_repeated(policy, "--deny", "PARTNER", "take away all that a partner was allowed")
    _add_repeated(policy, "--withdraw", "CONSENT", "take back a consent")
    policy.add_argument("--renew", action="store_true", help="give a partner its budgets afresh")
    add_reading(update, "An option that is given replaces its registered value.")

    remove = _add(actions, "remove", "forget a data set; its file stays", "datasets:remove")
    remove.add_argument("name", metavar="NAME")


def _add_description(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--description", metavar="TEXT", help="shown to all who may use it")


def _add_policy(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group(
        "policy", "Each option repeats. Consents and limits go to the partners named by --allow."
    )
    _add_repeated(group, "--allow", "PARTNER", "a business node that may run `shares` jobs on it")
    _add_repeated(group, "--consent", "CONSENT", f"allow more: {', '.join(Consent)}")
    limits = ", ".join(name.replace("_", "-") for name in LIMITS)
    _add_repeated(group, "--limit", "LIMIT=N", f"set one of {limits}")
    _add_repeated(group, "--algorithm", "NAME", "allow only these, such as kmeans,knn; or all")
    group.add_argument("--until", metavar="DATE", help="the grant's last day, or never")
    group.add_argument(
        "--approval", choices=("required", "none"), help="whether each job waits for `jobs approve`"
    )
    _add_repeated(group, "--scale", "SCALING", "allow only standard or minmax (default: both)")
    return group


def _add_repeated(group: "argparse._ArgumentGroup", name: str, metavar: str, summary: str) -> None:
    group.add_argument(name, metavar=metavar, action="append", default=[], help=summary)


def _add_key(commands: Commands) -> None:
    actions = _add_group(commands, "key", "change this node's key, or print its card")
    rotate = _add(actions, "rotate", "make a new key and card, with no outage", "keys:rotate")
    when = rotate.add_mutually_exclusive_group()
    when.add_argument(
        "--overlap",
        metavar="DAYS",
        type=float,
        default=30,
        help="how long partners have to pin the new card (default: 30); 0 for a stolen key",
    )
    when.add_argument("--finish", action="store_true", help="end the overlap now")
    _add(actions, "card", "write NAME.card afresh from the config, and print it", "keys:card")


def _add_audit(commands: Commands) -> None:
    parser = _add(commands, "audit", "verify the audit log, and export it", "audit:run")
    parser.add_argument(
        "--export",
        metavar="FILE",
        nargs="?",
        const="-",
        help="copy the log, as JSON lines, to FILE or to standard output",
    )
    parser.add_argument(
        "--anchor", metavar="HASH", help="a hash from an earlier run, which the log must contain"
    )


def _add_erase(commands: Commands) -> None:
    parser = _add(commands, "erase", "remove people from stored models and results", "erase:run")
    parser.add_argument("ids", metavar="ID", nargs="*")
    parser.add_argument("--from", dest="file", metavar="FILE", help="a table of IDs")
    parser.add_argument("--id", metavar="COLUMN", help="its ID column, or A,B (default: id)")
    summary = "also match as this kind of ID does, such as number or hash"
    parser.add_argument("--id-kind", metavar="KIND", help=summary)
    parser.add_argument("--region", metavar="COUNTRY", help="for phone numbers, such as GB")
