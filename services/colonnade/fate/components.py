"""The three components. Their parameters are those of the Python estimators."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, Union

from fate.components.core import ARBITER, GUEST, HOST, cpn

from colonnade.client.classifier import KNeighborsClassifier
from colonnade.client.clusterers import Clusterer, KMeans, KMedoids
from colonnade.client.estimator import Estimator
from colonnade.client.result import Result, summary_dict
from colonnade.fate.frames import DataFrameInput
from colonnade.fate.job import FateJob
from colonnade.fate.site import Rows, run_party
from colonnade.node.version import own_version
from colonnade.v1.jobs_pb2 import JobSpec, PredictTask
from colonnade_core.errors import InputError

MODEL_FORMAT = 1

# FATE cannot parse a union that is written with a bar.
_COUNTS, _TEXTS = Union[int, list[int]], Union[str, list[str]]  # noqa: UP007
_SETTINGS: dict[str, tuple[Any, str]] = {
    "n_clusters": (_COUNTS, "The number of clusters, or several to choose among."),
    "n_components": (float, "Principal components to keep: a count, or a share of the variance."),
    "n_neighbors": (_COUNTS, "The number of neighbours, or several for the holdout."),
    "init": (_TEXTS, "k-means++, random, or the IDs of the starting rows."),
    "n_init": (int, "Starts to try."),
    "max_iter": (int, "Iterations at most."),
    "tol": (float, "The shift of the centres at which to stop, as in scikit-learn."),
    "choose": (str, "How to choose among several n_clusters: silhouette or elbow."),
    "fit_rows": (int, "Fit on a sample of this many rows, then assign every row."),
    "all_scores": (bool, "Give the silhouette and the Davies-Bouldin score too."),
    "partner_profiles": (bool, "Ask for the cluster profiles of hosts that consent."),
    "key_bits": (int, "The Paillier modulus: 2048 or 3072."),
    "weights": (str, "The vote: uniform or distance."),
    "p": (float, "The Lp distance."),
    "class_weight": (str, "balanced, for votes that make up for rare classes."),
    "holdout": (float, "The share of matched rows to hold out for validation."),
    "random_state": (int, "Steers starts, samples and the holdout; never a key or a mask."),
    "scale": (str, "standard, minmax or none."),
    "protocol": (str, "shares, or a published protocol that every holder's policy names."),
    "dataset": (str, "This party's registered data set, whose columns and policy apply."),
    "label": (str, "The guest's label column; for kNN, the dataframe's label by default."),
    "probabilities": (bool, "Add class probabilities, if the hosts consent."),
    "neighbours": (bool, "Add the neighbours' IDs, if the hosts consent."),
}


def _component(name: str, estimator: type[Estimator]) -> Any:
    clusters = issubclass(estimator, Clusterer)

    def train(ctx: Any, role: Any, **given: Any) -> None:
        def make_spec(job: FateJob, rows: Rows) -> JobSpec:
            settings = {key: given[key] for key in estimator().get_params()}
            if (count := settings.get("n_components")) and count.is_integer():
                settings["n_components"] = int(count)
            label = given["label"] or (None if clusters else rows.label)
            spec = estimator(**settings).job_spec(job.data, label)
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
            return JobSpec(data=job.data, predict=task)

        _run(ctx, given["dataset"], given["test_data"], given["test_output_data"], make_spec)

    _declare(
        train,
        {"dataset": None, "label": None, **estimator().get_params()},
        train_data=cpn.dataframe_input(roles=[GUEST, HOST]),
        output_model=cpn.json_model_output(roles=[GUEST]),
        **({"train_output_data": cpn.dataframe_output(roles=[GUEST])} if clusters else {}),
    )
    _declare(
        predict,
        {"dataset": None} | ({} if clusters else {"probabilities": False, "neighbours": False}),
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


def _declare(stage: Callable[..., None], defaults: dict[str, Any], **artifacts: Any) -> None:
    """Give a stage the signature from which FATE reads its artifacts and parameters."""
    parameters = {
        name: cpn.parameter(type=_SETTINGS[name][0], default=default, desc=_SETTINGS[name][1])
        for name, default in defaults.items()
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
        if output is not None:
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
