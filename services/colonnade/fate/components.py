"""The three components. Their parameters are those of the Python estimators."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from fate.components.core import ARBITER, GUEST, HOST, cpn

from colonnade.client.classifier import KNeighborsClassifier
from colonnade.client.clusterers import Clusterer, KMeans, KMedoids
from colonnade.client.estimator import Estimator
from colonnade.client.result import Result, summary_dict
from colonnade.fate.frames import DataFrameInput
from colonnade.fate.job import FateJob
from colonnade.fate.site import Rows, run_party
from colonnade.jobs.options import NEIGHBOURS, PROBABILITIES
from colonnade.node.transport.version import own_version
from colonnade.v1.jobs_pb2 import JobSpec, PredictTask
from colonnade_core.errors import InputError

MODEL_FORMAT = 1

_Parameters = dict[str, tuple[Any, Any, str]]  # By name: type, default and description.
_COMMON = {
    "dataset": (str, None, "this party's registered data set, whose policy applies"),
    "purpose": (str, "", "the guest's reason for the job, which the hosts' owners see"),
}
_LABEL = {"label": (str, None, "the guest's label column; for kNN, the dataframe's by default")}


def _parameters(estimator: type[Estimator]) -> _Parameters:
    defaults = estimator().get_params()
    return {
        option.parameter: (option.kind.annotation, defaults[option.parameter], option.help)
        for option in estimator.task.options
        if option.parameter
    }


def _component(name: str, estimator: type[Estimator]) -> Any:
    clusters = issubclass(estimator, Clusterer)
    extras = [each for each in (PROBABILITIES, NEIGHBOURS) if each in estimator.task.options]

    def train(ctx: Any, role: Any, **given: Any) -> None:
        def make_spec(job: FateJob, rows: Rows) -> JobSpec:
            settings = {key: given[key] for key in estimator().get_params()}
            if (count := settings.get("n_components")) and count.is_integer():
                settings["n_components"] = int(count)
            label = given["label"] or (None if clusters else rows.label)
            spec = estimator(**settings).job_spec(job.data, label)
            spec.purpose = given["purpose"]
            spec.save_as = f"fate-{job.id}"
            return spec

        data, output = given["train_data"], given.get("train_output_data")
        if result := _run(ctx, given["dataset"], data, output, make_spec):
            given["output_model"].write({"format": MODEL_FORMAT, "model": result.spec.save_as})

    def predict(ctx: Any, role: Any, **given: Any) -> None:
        def make_spec(job: FateJob, rows: Rows) -> JobSpec:
            task = PredictTask(
                model=_model_name(given["input_model"].read()),
                probabilities=given.get("probabilities", False),
                neighbours=given.get("neighbours", False),
            )
            return JobSpec(data=job.data, predict=task, purpose=given["purpose"])

        _run(ctx, given["dataset"], given["test_data"], given["test_output_data"], make_spec)

    _declare(
        train,
        _COMMON | _LABEL | _parameters(estimator),
        train_data=cpn.dataframe_input(roles=[GUEST, HOST]),
        output_model=cpn.json_model_output(roles=[GUEST]),
        **({"train_output_data": cpn.dataframe_output(roles=[GUEST])} if clusters else {}),
    )
    _declare(
        predict,
        _COMMON | {option.name: (bool, False, option.help) for option in extras},
        test_data=cpn.dataframe_input(roles=[GUEST, HOST]),
        input_model=cpn.json_model_input(roles=[GUEST]),
        test_output_data=cpn.dataframe_output(roles=[GUEST]),
    )
    description = str(estimator.__doc__).partition("\n")[0]
    declare = cpn.component([GUEST, HOST, ARBITER], name, "colonnade", own_version(), description)
    component = declare(lambda ctx, role: None)  # It has no default stage.
    component.train()(train)
    component.predict()(predict)
    return component


def _declare(stage: Callable[..., None], declared: _Parameters, **artifacts: Any) -> None:
    """Give a stage the signature from which FATE reads its artifacts and parameters."""
    parameters = {
        name: cpn.parameter(type=kind, default=default, desc=description)
        for name, (kind, default, description) in declared.items()
    }
    annotations = {"ctx": Any, "role": Any, **artifacts, **parameters}
    vars(stage)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
            for name, annotation in annotations.items()
        ]
    )


def _run(
    ctx: Any,
    dataset: str | None,
    data: Any,
    output: Any,
    make_spec: Callable[[FateJob, Rows], JobSpec],
) -> Result | None:
    read_input = cache(lambda: DataFrameInput(data.read()))
    if result := run_party(ctx.federation, dataset, read_input, make_spec):
        ctx.metrics.log_metrics(summary_dict(result), name="summary", type="colonnade_summary")
        if output is not None and len(result.rows):
            output.write(read_input().output(ctx, result.rows))
    return result


def _model_name(stored: Any) -> str:
    """Return the name under which each holder stores its part of the model."""
    match stored:
        case {"format": int(version)} if version > MODEL_FORMAT:
            raise InputError(f"The input model has the newer format {version}. Upgrade Colonnade.")
        case {"format": int(), "model": str(name)}:
            return name
    raise InputError("The input model was not made by a Colonnade component.")


colonnade_kmeans = _component("colonnade_kmeans", KMeans)
colonnade_kmedoids = _component("colonnade_kmedoids", KMedoids)
colonnade_knn = _component("colonnade_knn", KNeighborsClassifier)
