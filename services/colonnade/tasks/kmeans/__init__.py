"""k-means, on shares or by the published Paillier protocol."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from colonnade.jobs.options import Option, Options, protocol_option
from colonnade.jobs.protocols import PAILLIER, SHARES
from colonnade.jobs.values import Choice, Number, Text, require
from colonnade.tasks.clustering import OPTIONS, ClusteringTask, init_option, method_option
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.disclosure import EVERYONE

if TYPE_CHECKING:
    from colonnade.v1.jobs_pb2 import JobSpec


class KeyBits(Choice):
    annotation = int


class KMeans(ClusteringTask):
    name, title = "kmeans", "k-means"
    summary = "cluster by k-means"
    options = (
        *OPTIONS,
        method_option(name),
        init_option("how to start", ClusterSettings.init),
        Option(
            "start_from",
            "--start-from",
            Text(),
            "refit from a saved model's centres and encoding, so that clusters keep their numbers",
            told=EVERYONE,
            parameter="start_from",
            metavar="MODEL",
        ),
        Option(
            "tol",
            "--tol",
            Number(),
            "stop when centres move less, as in scikit-learn",
            told=EVERYONE,
            default=ClusterSettings.tol,
            parameter="tol",
        ),
        protocol_option(
            PAILLIER,
            help="shares opens only the result; paillier needs no arbiter but shows the first "
            "holder all values",
        ),
        Option(
            "key_bits",
            "--key-bits",
            KeyBits({2048: 2048, 3072: 3072}),
            "Paillier's key size",
            told=EVERYONE,
            default=2048,
            parameter="key_bits",
        ),
    )
    runners = {  # noqa: RUF012
        SHARES: "colonnade.tasks.clustering.runner:ClusterRunner",
        PAILLIER: f"{__name__}.paillier:PaillierRunner",
    }

    def takes(self, spec: JobSpec) -> bool:
        return super().takes(spec) and spec.cluster.method != spec.cluster.METHOD_KMEDOIDS

    def needs_exact(self, options: Options) -> bool:
        """A start row would steer the centres, and unscaled values have no public radius."""
        return bool(options["init_ids"]) or options["scaling"] == "none"

    def check(self, options: Options) -> None:
        super().check(options)
        if options["start_from"]:
            require(
                not (options["init_ids"] or options["feature_weights"]) and options["n_init"] == 1,
                "--start-from takes the model's centres and weights, so leave out --init-ids, "
                "--n-init and --feature-weight.",
            )
            require(options["protocol"] == SHARES.name, "--start-from needs --protocol shares.")

    def check_whole(self, options: Options, spec: JobSpec) -> None:
        super().check_whole(options, spec)
        require(not spec.cluster.HasField("components"), "--components applies to k-medoids alone.")

    def amend_command(self, args: Namespace, values: dict[str, Any]) -> None:
        super().amend_command(args, values)
        paillier = values["protocol"] == PAILLIER.name
        require(paillier or not values["key_bits"], "--key-bits is for --protocol paillier")


TASK = KMeans()
