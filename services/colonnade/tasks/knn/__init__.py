"""kNN, on shares or by the published permuted protocol."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from colonnade.jobs.options import (
    BANDS,
    FEATURE_WEIGHTS,
    FIT_BITS,
    LABEL,
    LABELS_FROM,
    NEIGHBOURS,
    PRIVACY,
    PROBABILITIES,
    QUERY,
    SCALING,
    SCORES_ONLY,
    SEED,
    Option,
    Options,
    check_bands,
    protocol_option,
)
from colonnade.jobs.protocols import PERMUTED, SHARES
from colonnade.jobs.task import Task
from colonnade.jobs.values import Choice, Counts, Number, Share, Switch, Text, Whole, require
from colonnade_core.disclosure import BUSINESS, EVERYONE

if TYPE_CHECKING:
    from colonnade.v1.jobs_pb2 import JobSpec
    from colonnade_core.algorithms.inputs import ModelPart
    from colonnade_core.linalg.arrays import Ints

MAX_RULES = 1_000
MAX_P = 100
MEASURES = "balanced-accuracy", "accuracy", "auc"


class Rules(Text):
    action = "append"

    def parse(self, name: str, text: list[str]) -> list[dict[str, str]]:
        rules = []
        for rule in text:
            label, _, condition = (part.strip() for part in rule.partition(":"))
            fault = f"{rule!r} is not CLASS:CONDITION, such as 'rich: balance > 1000'"
            require(label and condition, fault)
            rules.append({"label": label, "condition": condition})
        return rules

    def check(self, name: str, value: Any) -> Any:
        require(len(value) <= MAX_RULES, f"There may be {MAX_RULES:,} rules, not {len(value):,}.")
        return value


class Knn(Task):
    name, title = "knn", "kNN"
    summary = "classify by the nearest neighbours"
    usage = "DATA... --label COLUMN [--query DATA]... [--holdout SHARE]"
    field = "classify"
    options = (
        LABEL,
        Option(
            "rules",
            "--rule",
            Rules(),
            "take classes from rules such as 'rich: balance > 1000'; the first that is met counts",
            told=BUSINESS,
            metavar="CLASS:CONDITION",
        ),
        LABELS_FROM,
        Option(
            "k",
            "-k",
            Counts(),
            "neighbours; of several, such as 1..15, the holdout picks one",
            told=EVERYONE,
            default=[5],
            parameter="n_neighbors",
        ),
        QUERY,
        Option(
            "holdout",
            "--holdout",
            Share(),
            "validate on this share of the matched rows",
            told=EVERYONE,
            parameter="holdout",
            metavar="SHARE",
        ),
        Option(
            "measure",
            "--measure",
            Choice({name: f"MEASURE_{name.upper().replace('-', '_')}" for name in MEASURES}),
            "by which the holdout picks k",
            told=EVERYONE,
            default=MEASURES[0],
            parameter="measure",
        ),
        SCORES_ONLY,
        Option(
            "partner_worth",
            "--partner-worth",
            Switch(),
            "also validate on the business node's columns alone, and compare",
            told=BUSINESS,
            default=False,
            parameter="partner_worth",
            adds=True,
        ),
        Option(
            "fit_rows",
            "--fit-rows",
            Whole(),
            "fit on a random sample of this many training rows",
            told=EVERYONE,
            parameter="fit_rows",
            metavar="N",
        ),
        Option(
            "p", "-p", Number(1, MAX_P), "the Lp distance", told=EVERYONE, default=2, parameter="p"
        ),
        Option(
            "distance_weights",
            "--weights",
            Choice({"uniform": False, "distance": True}),
            "how neighbours' votes count",
            told=EVERYONE,
            default="uniform",
            parameter="weights",
        ),
        Option(
            "balanced",
            "--class-weight",
            Choice({"balanced": True}),
            "make up for rare classes",
            told=EVERYONE,
            parameter="class_weight",
        ),
        PROBABILITIES,
        BANDS,
        NEIGHBOURS,
        SCALING,
        FEATURE_WEIGHTS,
        PRIVACY,
        FIT_BITS,
        SEED,
        protocol_option(
            PERMUTED,
            help="shares opens only the result; permuted is quadratic and discloses rankings and "
            "distances",
        ),
    )
    runners = {  # noqa: RUF012
        SHARES: f"{__name__}.runner:KnnRunner",
        PERMUTED: f"{__name__}.permuted:PermutedRunner",
    }
    report = __name__
    has_page = True
    saves_model = keeps_people = True

    def check(self, options: Options) -> None:
        check_bands(options)
        several = len(options["k"]) > 1
        require(options["holdout"] or not several, "Choosing among several k needs --holdout.")
        if options["scores_only"]:
            require(options["holdout"], "--scores-only needs --holdout, to have rows to score.")
            require(
                not any(options[name] for name in ("query", "probabilities", "neighbours")),
                "--scores-only classifies no row, so it takes no --query, --proba or --neighbours.",
            )
            require(not options["bands"], "--scores-only classifies no row, so it has no --bands.")
        require(
            options["protocol"] != PERMUTED.name or options["distance_weights"] == "uniform",
            "--protocol permuted opens no distances, so it cannot do --weights distance.",
        )

    def check_whole(self, options: Options, spec: JobSpec) -> None:
        require(
            sum(bool(options[name]) for name in ("label", "rules", "labels_from_job")) <= 1,
            "kNN needs one source of classes: give one of --label --rule --labels-from.",
        )
        require(
            options["query"] or options["holdout"] or spec.save_as,
            "kNN has nothing to do: give --query to classify new rows, --holdout to validate, "
            "or --save.",
        )
        require(
            not options["partner_worth"] or (options["holdout"] and len(spec.data) > 1),
            "--partner-worth needs --holdout, and a partner's data.",
        )

    def amend_command(self, args: Namespace, values: dict[str, Any]) -> None:
        require(
            values["query"] or values["holdout"] or not args.out,
            "--out needs rows to classify: give --query once for each holder",
        )
        require(not (values["scores_only"] and args.out), "--scores-only gives no rows for --out")

    def extra_columns(self, spec: JobSpec) -> set[str]:
        from colonnade.tasks.knn.rules import columns

        return {name for rule in spec.classify.rules for name in columns(rule.condition)}

    def erase(self, arrays: ModelPart, rows: Ints) -> ModelPart:
        """The rows stay as blanks that are never neighbours, so the partners' parts still fit."""
        import numpy as np

        blanked = {name: arrays[name].copy() for name in ("training", "labels") if name in arrays}
        for values in blanked.values():
            values[rows] = 0
        excluded = np.union1d(arrays.get("excluded", rows), rows).astype(np.int64)
        return arrays | blanked | {"excluded": excluded}

    def needs_exact(self, options: Options) -> bool:
        return bool(options["p"] != 2 or options["neighbours"] or options["scaling"] == "none")

    def draws(self, options: Options) -> bool:
        return bool(options["holdout"] or options["fit_rows"])

    def prints_rows(self, options: Options) -> bool:
        return bool(options["query"])


TASK = Knn()
