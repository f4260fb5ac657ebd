"""What k-means and k-medoids share: most options, their checks, the runner and the report."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Union

from colonnade.jobs.options import (
    FEATURE_WEIGHTS,
    FIT_BITS,
    LABEL,
    PRIVACY,
    SCALING,
    SCORES_ONLY,
    SEED,
    Option,
    Options,
)
from colonnade.jobs.protocols import SHARES
from colonnade.jobs.task import Task
from colonnade.jobs.values import Choice, Counts, Switch, Text, Whole, require
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.disclosure import BUSINESS, EVERYONE
from colonnade_core.errors import InputError

if TYPE_CHECKING:
    from colonnade.v1.jobs_pb2 import JobSpec, Summary


class Ids(Text):
    def parse(self, name: str, text: str) -> list[str]:
        return [part.strip() for part in text.split(",")]


class Init(Choice):
    annotation = Union[str, list[str]]  # noqa: UP007  Estimators take the starting IDs here too.


class CountsOrNone(Counts):
    def check(self, name: str, value: Any) -> list[int]:
        """A starting model has its own k."""
        return [] if isinstance(value, list) and not value else super().check(name, value)


class RowsOrAll(Whole):
    annotation = Union[int, str]  # noqa: UP007

    def check(self, name: str, value: Any) -> int:
        """The word "all" is stored as a count that is larger than any table."""
        if isinstance(value, str):
            require(value == "all", f"{name} must be a whole number or all, not {value!r}.")
            return self.high
        return super().check(name, value)


def method_option(name: str) -> Option:
    kind = Choice({name: f"METHOD_{name.upper()}"})
    return Option("method", "", kind, "", told=EVERYONE, default=name)


def init_option(help: str, default: str | None = None) -> Option:
    kind = Init({"k-means++": "INIT_KMEANS_PLUS_PLUS", "random": "INIT_RANDOM"})
    return Option("init", "--init", kind, help, told=EVERYONE, default=default, parameter="init")


OPTIONS = (
    Option(
        "k",
        "-k",
        CountsOrNone(),
        "clusters; of several, such as 2..8, each is tried",
        told=EVERYONE,
        parameter="n_clusters",
    ),
    Option(
        "choose",
        "--choose",
        Choice({"silhouette": "CHOOSE_SILHOUETTE", "elbow": "CHOOSE_ELBOW"}),
        "how k is picked from several",
        told=EVERYONE,
        default=ClusterSettings.choose,
        parameter="choose",
    ),
    Option(
        "init_ids",
        "--init-ids",
        Ids(),
        "cluster j starts at the j-th ID",
        told=BUSINESS,
        metavar="A,B,C",
        consent="init-ids",
    ),
    Option(
        "n_init",
        "--n-init",
        Whole(1, 100),
        "starts to try",
        told=EVERYONE,
        default=ClusterSettings.n_init,
        parameter="n_init",
        metavar="N",
    ),
    Option(
        "max_iter",
        "--max-iter",
        Whole(1, 10_000),
        "iterations at most",
        told=EVERYONE,
        default=ClusterSettings.max_iter,
        parameter="max_iter",
        metavar="N",
    ),
    Option(
        "fit_rows",
        "--fit-rows",
        RowsOrAll(),
        "fit on all rows, or on a random sample of this many (default: a weighted sample of a "
        "large table); every row is then assigned",
        told=EVERYONE,
        parameter="fit_rows",
        metavar="N|all",
    ),
    Option(
        "all_scores",
        "--scores",
        Switch(),
        "add the silhouette and the Davies-Bouldin score for a single k",
        told=EVERYONE,
        default=False,
        parameter="all_scores",
        adds=True,
    ),
    SCORES_ONLY,
    Option(
        "partner_profiles",
        "--profiles",
        Switch(),
        "show each cluster's means, partners' by consent",
        told=EVERYONE,
        default=False,
        parameter="partner_profiles",
        adds=True,
    ),
    LABEL,
    SCALING,
    FEATURE_WEIGHTS,
    PRIVACY,
    FIT_BITS,
    SEED,
)


class ClusteringTask(Task):
    usage = "DATA... -k K"
    field = "cluster"
    report = __name__
    has_page = True
    saves_model = True

    def check(self, options: Options) -> None:
        require(
            options["k"] or options.get("start_from"), "The number of clusters is required: -k."
        )
        rows, k = options["fit_rows"], max(options["k"], default=1)
        require(rows is None or rows >= k, f"--fit-rows {rows} is too few for {k} clusters.")
        require(
            not (options["scores_only"] and options["partner_profiles"]),
            "--scores-only gives no profiles, so leave out --profiles.",
        )

    def check_whole(self, options: Options, spec: JobSpec) -> None:
        require(
            options.get("start_from") or not spec.cluster.start_from,
            "--start-from is for k-means. Give k-medoids its medoids' IDs as --init-ids.",
        )
        if not (ids := options["init_ids"]):
            return
        [(commonest, times)] = Counter[str](ids).most_common(1)
        if times > 1:
            raise InputError(
                f"The starting rows name the ID {commonest[:80]!r} more than once. Give "
                "--init-ids, or init= in Python, a different ID for each cluster."
            )
        require(
            options["k"] == [len(ids)],
            f"--init-ids names {len(ids)} rows, one for each cluster, so -k must be {len(ids)}.",
        )
        require(options["n_init"] == 1, "--init-ids gives one start, so --n-init must be 1.")

    def check_prediction(self, options: Options, model: str) -> None:
        require(
            not (options["probabilities"] or options["neighbours"]),
            f"--proba and --neighbours are for kNN models, and '{model}' is not.",
        )
        require(not options["bands"], f"--bands is for kNN models, and '{model}' is not.")

    def amend_command(self, args: Namespace, values: dict[str, Any]) -> None:
        require(not (values["init"] and values["init_ids"]), "give --init or --init-ids, not both")
        require(not (values["scores_only"] and args.out), "--scores-only gives no rows for --out")
        if args.report and not values["scores_only"]:
            values.update(all_scores=True, partner_profiles=True)

    def prints_rows(self, options: Options) -> bool:
        return not options["scores_only"]

    def details(self, spec: JobSpec, summary: Summary) -> Iterator[str]:
        from colonnade.report.text import table
        from colonnade.tasks.clustering.report import profiles

        if spec.cluster.partner_profiles and summary.cluster.profiles:
            yield table(profiles(summary.cluster))

    def extras(self, options: Options) -> Iterable[str]:
        if options["scores_only"] or not options["partner_profiles"]:
            return ["inertia"]
        if options["protocol"] != SHARES.name:  # The leader has every value, so noise is no help.
            return ["inertia", "exact-profiles"]
        return ["inertia", "exact-profiles", "profiles"]

    def draws(self, options: Options) -> bool:
        return options["fit_rows"] not in (None, RowsOrAll.high) or not options["init_ids"]
