"""The commands that run a job, on files or on a business node."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from colonnade.cli import holders
from colonnade.cli.outputs import Outputs
from colonnade.cli.parsing import home_path
from colonnade.client.classifier import KNeighborsClassifier
from colonnade.client.clusterers import KMeans, KMedoids
from colonnade.client.one_machine import OneMachine
from colonnade.client.shelf import Shelf
from colonnade.client.source import Source
from colonnade.home import check_name
from colonnade.jobs.spec import PROTOCOLS, check_spec
from colonnade.v1 import jobs_pb2 as api
from colonnade_core.errors import InputError


def kmeans(args: argparse.Namespace) -> None:
    if args.key_bits and args.protocol != "paillier":
        raise InputError("--key-bits is for --protocol paillier")
    estimator = KMeans(
        **_clustering(args), tol=args.tol, protocol=args.protocol, key_bits=args.key_bits
    )
    _run(args, estimator.job_spec((), args.label))


def kmedoids(args: argparse.Namespace) -> None:
    estimator = KMedoids(**_clustering(args), n_components=args.components)
    _run(args, estimator.job_spec((), args.label))


def knn(args: argparse.Namespace) -> None:
    if args.query and len(args.query) != len(args.data):
        raise InputError(
            f"give --query once for each of the {len(args.data)} holders, in the same order"
        )
    if not (args.query or args.holdout or args.save):
        raise InputError(
            "nothing to do: give --query to classify new rows, --holdout to validate, or --save"
        )
    if args.out and not (args.query or args.holdout):
        raise InputError("--out needs rows to classify: give --query once for each holder")
    spec = KNeighborsClassifier(
        args.k,
        weights=args.weights,
        p=args.p,
        class_weight=args.class_weight,
        holdout=args.holdout,
        random_state=args.seed,
        scale=args.scale,
        protocol=args.protocol,
    ).job_spec((), args.label)
    task = spec.classify
    task.probabilities, task.neighbours = args.proba, args.neighbours
    task.labels_from_job = args.labels_from or ""
    for label, condition in args.rule or ():
        task.rules.add(label=label, condition=condition)
    _run(args, spec, args.query)


def predict(args: argparse.Namespace) -> None:
    task = api.PredictTask(model=args.model, probabilities=args.proba, neighbours=args.neighbours)
    _run(args, api.JobSpec(predict=task))


def align(args: argparse.Namespace) -> None:
    if len(args.data) < 2:
        raise InputError("align matches holders' IDs, so give it at least two files or data sets")
    _run(args, api.JobSpec(align=api.AlignTask(), protocol=PROTOCOLS[args.protocol]))


def _clustering(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "n_clusters": args.k,
        "init": args.init_ids or args.init,
        "n_init": args.n_init,
        "max_iter": args.max_iter,
        "random_state": args.seed,
        "scale": args.scale,
        "choose": args.choose,
        "fit_rows": args.fit_rows,
        "all_scores": args.scores or bool(args.report),
        "partner_profiles": args.profiles or bool(args.report),
    }


def _run(args: argparse.Namespace, spec: api.JobSpec, queries: Sequence[str] = ()) -> None:
    spec.dry_run = args.dry_run
    if args.save is not None:
        spec.save_as = check_name(args.save, "model")
    if args.connect or all(map(_names_data_set, args.data)):
        _run_connected(args, spec, queries)
    else:
        _run_on_files(args, spec, queries)


def _names_data_set(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+:[\w.-]+", text)) and not Path(text).exists()


def _run_connected(args: argparse.Namespace, spec: api.JobSpec, queries: Sequence[str]) -> None:
    from colonnade.client.connection import connect

    outputs = Outputs.checked(args)
    if args.detach and outputs != Outputs():
        raise InputError("--detach writes no files: name them later, to `colonnade jobs result`")
    with connect(args.connect, home=home_path(args)) as federation:
        spec.data.extend(federation.join(*args.data).refs)
        drops = holders.drops_by_holder(args, [ref.holder for ref in spec.data])
        for ref, columns in zip(spec.data, drops, strict=True):
            ref.drop.extend(columns)
        if queries:
            spec.classify.query.extend(federation.join(*queries).refs)
        if args.detach:
            print(job_id := federation.submit(spec))
            print(f"Submitted. `colonnade jobs result {job_id}` fetches it.", file=sys.stderr)
            return
        result = federation.run(spec)
    outputs.deliver(result)


def _run_on_files(args: argparse.Namespace, spec: api.JobSpec, queries: Sequence[str]) -> None:
    if args.detach:
        raise InputError("--detach needs --connect: a job on files ends with this command")
    clustering = spec.classify.labels_from_job
    inputs = [*args.data, *queries, *filter(None, [clustering])]
    for file in inputs:
        Source(file)  # A missing file fails now, before any node starts.
    outputs = Outputs.checked(args, inputs)

    names, arbiter = holders.holder_names(args.data), spec.protocol != api.PROTOCOL_PAILLIER
    if spec.HasField("predict"):
        model = Shelf(home_path(args)).find(spec.predict.model)
        if len(model.holders) != len(names):
            raise InputError(
                f"model {model.name!r} needs a file from each of {', '.join(model.holders)}, "
                f"in that order, but has been given {len(names)}"
            )
        names, arbiter = list(model.holders), model.protocol != "paillier"
        sources = holders.new_row_sources(args, names, args.data)
    else:
        sources = holders.training_sources(args, names)

    _check_before_starting(spec, names, bool(queries))
    with OneMachine(sources, home_path(args), arbiter=arbiter) as federation:
        spec.data.extend(federation.join(*names).refs)
        if queries:
            spec.classify.query.extend(
                federation.add(**dict(zip(names, queries, strict=True))).refs
            )
        if clustering:
            spec.classify.labels_from_job = federation.add_clustering(Path(clustering).expanduser())
        with federation.running(spec) as result:
            outputs.write(result)
    outputs.describe(result)


def _check_before_starting(spec: api.JobSpec, names: Sequence[str], has_queries: bool) -> None:
    whole = api.JobSpec(data=[api.DataRef(holder=name, dataset="file") for name in names])
    whole.MergeFrom(spec)
    if has_queries:
        whole.classify.query.extend(whole.data)
    check_spec(whole)
