"""The commands that run a job, on files or on a business node."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from colonnade.cli import holders
from colonnade.cli.commands import home_path
from colonnade.cli.common import tell
from colonnade.cli.outputs import Outputs
from colonnade.client.local_models import LocalModelStore
from colonnade.client.one_machine import OneMachine
from colonnade.client.source import Source
from colonnade.home import check_name
from colonnade.jobs.protocols import PROTOCOLS
from colonnade.jobs.spec import check_spec, model_named, protocol_of
from colonnade.jobs.task import Task
from colonnade.v1.jobs_pb2 import DataRef, JobSpec
from colonnade_core.errors import InputError


def run(args: argparse.Namespace) -> None:
    task: Task = args.task
    values: dict[str, Any] = {}
    for option in task.options:
        text = getattr(args, option.name, None)
        values[option.name] = None if text is None else option.kind.parse(option.label, text)
    task.amend_command(args, values)
    queries = values.get("query") or []
    if queries and len(queries) != len(args.data):
        raise InputError(
            f"give --query once for each of the {len(args.data)} holders, in the same order"
        )
    if args.connect or all(map(_names_data_set, args.data)):
        _run_connected(args, values, queries)
    else:
        _run_on_files(args, values, queries)


def _job_spec(
    args: argparse.Namespace,
    values: dict[str, Any],
    data: Sequence[DataRef],
    queries: Sequence[DataRef],
) -> JobSpec:
    spec: JobSpec = args.task.job_spec(values | {"query": queries})
    spec.data.extend(data)
    spec.dry_run, spec.purpose = args.dry_run, args.purpose
    if args.round_trip is not None:
        spec.link.round_trip_ms = args.round_trip
    if args.bandwidth is not None:
        spec.link.megabits_per_second = args.bandwidth
    if args.save is not None:
        spec.save_as = check_name(args.save, "model")
    check_spec(spec)
    return spec


def _names_data_set(text: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+:[\w.-]+", text)) and not Path(text).exists()


def _run_connected(args: argparse.Namespace, values: dict[str, Any], queries: list[str]) -> None:
    from colonnade.client.connection import connect

    outputs = Outputs.checked(args)
    if args.detach and outputs != Outputs():
        raise InputError("--detach writes no files: name them later, to `colonnade jobs result`")
    with connect(args.connect, home=home_path(args)) as federation:
        data = federation.join(*args.data).refs
        drops = holders.drops_by_holder(args, [ref.holder for ref in data])
        for ref, columns in zip(data, drops, strict=True):
            ref.drop.extend(columns)
        spec = _job_spec(args, values, data, federation.join(*queries).refs if queries else ())
        if args.detach:
            print(job_id := federation.submit(spec))
            tell(f"Submitted. `colonnade jobs result {job_id}` fetches it.")
            return
        result = federation.run(spec)
    outputs.deliver(result)


def _run_on_files(args: argparse.Namespace, values: dict[str, Any], queries: list[str]) -> None:
    if args.detach:
        raise InputError("--detach needs --connect: a job on files ends with this command")
    names = holders.holder_names(args.data)
    # Whatever can be refused is refused now, before any node starts.
    stand_ins = [DataRef(holder=name, dataset="file") for name in names]
    spec = _job_spec(args, values, stand_ins, stand_ins[: len(queries)])
    clustering = values.get("labels_from_job")
    if spec.HasField("classify") and not (spec.label or spec.classify.rules or clustering):
        raise InputError("kNN on files needs classes: give one of --label --rule --labels-from.")
    inputs = [*args.data, *queries, *filter(None, [clustering])]
    for file in inputs:
        Source(file)
    outputs = Outputs.checked(args, inputs)

    if model_named(spec):
        model = LocalModelStore(home_path(args)).find(model_named(spec))
        if len(model.holders) != len(names):
            raise InputError(
                f"model {model.name!r} needs a file from each of {', '.join(model.holders)}, "
                f"in that order, but has been given {len(names)}"
            )
        names, protocol = list(model.holders), PROTOCOLS[model.protocol]
    else:
        protocol = protocol_of(spec)
    sources = holders.holder_sources(args, names, training=not spec.HasField("predict"))

    with OneMachine(sources, home_path(args), arbiter=protocol.needs_arbiter) as federation:
        new_rows = federation.add(**dict(zip(names, queries, strict=False))).refs
        if clustering:
            values["labels_from_job"] = federation.add_clustering(Path(clustering).expanduser())
        spec = _job_spec(args, values, federation.join(*names).refs, new_rows)
        with federation.running(spec) as result:
            heard = outputs.write(result)
    if heard:
        outputs.describe(result)
