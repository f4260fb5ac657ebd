"""Every subcommand and option for running jobs."""

import argparse
from pathlib import Path
from typing import Any

from colonnade.cli import admin, values
from colonnade.cli.parsing import Commands, Parser, add_command, add_home, add_reading

_EXAMPLES = """examples:
  colonnade demo
  colonnade kmeans bank.csv telco.csv -k 4 --out segments.csv
  colonnade knn bank.csv telco.csv --label y -k 1..15 --holdout 0.2 --save risk
  colonnade predict risk bank_new.csv telco_new.csv --out classes.csv
  colonnade kmeans bank:customers telco:usage -k 4 --connect bank.example:7400"""


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # Too slow to load for every command.

        print("colonnade", version("colonnade"))
        parser.exit()


def build_parser() -> Parser:
    parser = Parser(
        prog="colonnade",
        description="Cluster and classify on several organisations' columns, each keeping its own.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_demo, _kmeans, _kmedoids, _knn, _predict, _align, _inspect, _jobs, _models):
        add(commands)
    admin.register(commands)
    return parser


def _demo(commands: Commands) -> None:
    summary = "see what a made-up bank and telco gain together"
    parser = add_command(commands, "demo", summary, "colonnade.cli.demo:demo")
    parser.add_argument("--write", metavar="DIR", type=Path, help="only write the demo's files")


def _kmeans(commands: Commands) -> None:
    parser = add_command(commands, "kmeans", "cluster by k-means", "colonnade.cli.tasks:kmeans")
    group = _add_clustering(parser, init="k-means++")
    group.add_argument(
        "--tol",
        type=values.number,
        default=1e-4,
        help="stop when centres move less, as in scikit-learn (default: %(default)s)",
    )
    _add_protocol(group, "paillier", "needs no arbiter but shows the first holder all values")
    group.add_argument(
        "--key-bits", type=int, choices=(2048, 3072), help="Paillier's key size (default: 2048)"
    )
    _add_common(parser, "DATA... -k K", trains=True)


def _kmedoids(commands: Commands) -> None:
    summary = "cluster by weighted k-medoids on principal components"
    parser = add_command(commands, "kmedoids", summary, "colonnade.cli.tasks:kmedoids")
    group = _add_clustering(parser, init="random, or k-means++ for a range of k")
    group.add_argument(
        "--components",
        metavar="N",
        type=values.count_or_share,
        help="principal components to keep: a count, or a share of the variance (default: all)",
    )
    group.add_argument("--protocol", choices=("shares",), help="k-medoids has only this one")
    _add_common(parser, "DATA... -k K", trains=True)


def _knn(commands: Commands) -> None:
    summary = "classify by the nearest neighbours"
    parser = add_command(commands, "knn", summary, "colonnade.cli.tasks:knn")
    labels = parser.add_argument_group("classes (one of)").add_mutually_exclusive_group(
        required=True
    )
    labels.add_argument("--label", metavar="COLUMN", help="a column of the first holder's")
    labels.add_argument(
        "--rule",
        metavar="CLASS:CONDITION",
        type=values.rule,
        action="append",
        help="such as 'rich: balance > 1000'; repeats, and the first that a row meets counts",
    )
    labels.add_argument(
        "--labels-from",
        metavar="RESULT",
        help="a clustering: the file that it wrote or, with --connect, its job's ID",
    )
    group = parser.add_argument_group("classifying")
    group.add_argument(
        "-k",
        type=values.counts,
        default=[5],
        help="neighbours (default: 5); a range such as 1..15 picks by held-out error",
    )
    group.add_argument(
        "--query",
        metavar="DATA",
        action="append",
        default=[],
        help="rows to classify: once for each holder, in the same order",
    )
    group.add_argument(
        "--holdout", metavar="SHARE", type=values.share, help="validate on this share of the rows"
    )
    group.add_argument("-p", type=values.number, default=2, help="the Lp distance (default: 2)")
    group.add_argument(
        "--weights",
        choices=("uniform", "distance"),
        default="uniform",
        help="how neighbours' votes count (default: %(default)s)",
    )
    group.add_argument("--class-weight", choices=("balanced",), help="make up for rare classes")
    _add_class_details(group)
    _add_fitting(group)
    _add_protocol(group, "permuted", "is quadratic and discloses rankings and distances")
    _add_common(parser, "DATA... --label COLUMN [--query DATA]... [--holdout SHARE]", trains=True)


def _predict(commands: Commands) -> None:
    summary = "apply a saved model to new rows"
    parser = add_command(commands, "predict", summary, "colonnade.cli.tasks:predict")
    parser.add_argument("model", metavar="MODEL", help="the name given to --save")
    _add_class_details(parser.add_argument_group("kNN models"))
    _add_common(parser, "MODEL DATA...", trains=False)


def _align(commands: Commands) -> None:
    summary = "find the IDs that every holder has"
    parser = add_command(commands, "align", summary, "colonnade.cli.tasks:align")
    _add_protocol(parser, "paillier", "matches by Diffie-Hellman, with no arbiter")
    _add_common(parser, "DATA DATA...", trains=False)


def _inspect(commands: Commands) -> None:
    summary = "show how a file is read, column by column"
    parser = add_command(commands, "inspect", summary, "colonnade.cli.inspection:inspect")
    parser.add_argument("file", metavar="FILE", help="a CSV, TSV, Parquet or xlsx file")
    parser.add_argument("--label", metavar="COLUMN", help="the label column")
    add_reading(parser)


def _jobs(commands: Commands) -> None:
    parser = add_command(commands, "jobs", "follow a business node's jobs", None)
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, function, summary in (
        ("list", "list_jobs", "list jobs, newest first"),
        ("show", "show_job", "show a job's settings and state"),
        ("watch", "watch_job", "follow a job until it ends; Ctrl-C leaves it running"),
        ("result", "fetch_result", "wait for a job and write its result"),
        ("cancel", "cancel_job", "stop a job on every node"),
        ("delete", "delete_job", "delete a job that has ended, with its result"),
    ):
        action = add_command(actions, name, summary, f"colonnade.cli.jobs:{function}")
        if name == "list":
            action.add_argument(
                "--limit", metavar="N", type=values.count, default=100, help="at most this many"
            )
        else:
            action.add_argument("job", metavar="JOB", help="the job's ID")
        if name == "result":
            _add_report(_add_outputs(action))
        _add_connection(action)


def _models(commands: Commands) -> None:
    parser = add_command(commands, "models", "list and delete saved models", None)
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    listing = add_command(actions, "list", "list saved models", "colonnade.cli.models:list_models")
    summary = "delete every holder's part of a model"
    delete = add_command(actions, "delete", summary, "colonnade.cli.models:delete_model")
    delete.add_argument("model", metavar="MODEL", help="the name given to --save")
    for action in (listing, delete):
        _add_connection(action).add_argument(
            "--local",
            action="store_true",
            help="those saved from files; the default, unless the home is a client's",
        )


def _add_clustering(parser: argparse.ArgumentParser, init: str) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("clustering")
    add = group.add_argument
    add("-k", type=values.counts, required=True, help="clusters; a range such as 2..8 tries each")
    add(
        "--choose",
        choices=("silhouette", "elbow"),
        default="silhouette",
        help="how k is picked from a range (default: %(default)s)",
    )
    start = group.add_mutually_exclusive_group()
    start.add_argument(
        "--init",
        choices=("k-means++", "random"),
        help=f"how to start (default: {init})",
    )
    start.add_argument(
        "--init-ids", metavar="A,B,C", type=values.ids, help="cluster j starts at the j-th ID"
    )
    add("--n-init", metavar="N", type=values.count, default=1, help="starts to try (default: 1)")
    add("--max-iter", metavar="N", type=values.count, default=300, help="at most (default: 300)")
    add("--fit-rows", metavar="N", type=values.count, help="fit on a sample, then assign every row")
    add("--label", metavar="COLUMN", help="no feature, but a truth to score the clusters against")
    add("--scores", action="store_true", help="add silhouette and Davies-Bouldin for a single k")
    add("--profiles", action="store_true", help="show each cluster's means, partners' by consent")
    _add_fitting(group)
    return group


def _add_fitting(group: "argparse._ArgumentGroup") -> None:
    group.add_argument(
        "--scale",
        choices=("standard", "minmax", "none"),
        default="standard",
        help="how columns are scaled (default: %(default)s)",
    )
    group.add_argument(
        "--seed", metavar="N", type=values.whole_from(0), help="the same seed, the same result"
    )


def _add_protocol(group: "argparse._ActionsContainer", published: str, effect: str) -> None:
    group.add_argument(
        "--protocol",
        choices=("shares", published),
        default="shares",
        help=f"shares (the default) opens only the result; {published} {effect}",
    )


def _add_class_details(group: "argparse._ArgumentGroup") -> None:
    group.add_argument("--proba", action="store_true", help="add each class's probability")
    group.add_argument(
        "--neighbours", "--neighbors", action="store_true", help="add the neighbours' IDs"
    )


def _add_common(parser: argparse.ArgumentParser, usage: str, *, trains: bool) -> None:
    parser.usage = f"%(prog)s {usage} [options]"
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        help="a file for each holder, the business node's first; with --connect, HOLDER:DATASET",
    )
    group = _add_outputs(parser)
    if trains:
        _add_report(group)
        group.add_argument("--save", metavar="NAME", help="keep the model, for `predict`")
    else:
        parser.set_defaults(report=None, save=None)
    group.add_argument(
        "--dry-run", action="store_true", help="check files and policies, and estimate the cost"
    )
    add_reading(
        parser,
        "Each repeats, and may be meant for one holder, named after its file: --id telco:msisdn.",
    )
    _add_connection(parser).add_argument(
        "--detach", action="store_true", help="print the job's ID and leave it running"
    )


def _add_outputs(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out", metavar="FILE", type=Path, help="CSV or Parquet (default: CSV on standard output)"
    )
    group.add_argument(
        "--summary", metavar="FILE", type=Path, help="figures and disclosures, as JSON"
    )
    return group


def _add_report(group: "argparse._ActionsContainer") -> None:
    group.add_argument("--report", metavar="FILE.html", type=Path, help="a page with plots")


def _add_connection(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("across organisations")
    group.add_argument("--connect", metavar="HOST:PORT", help="the business node")
    add_home(group)
    return group
