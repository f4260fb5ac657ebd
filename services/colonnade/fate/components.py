"""The three components. Their parameters are those of the Python estimators."""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from fate.arch.dataframe import PandasReader
from fate.components.core import ARBITER, GUEST, HOST, cpn

from colonnade.client.estimator import Clusterer, Estimator, KMeans, KMedoids, KNeighborsClassifier
from colonnade.client.result import Result, summary_dict
from colonnade.fate.job import FateJob, Rows, run_party
from colonnade.jobs.options import NEIGHBOURS, PROBABILITIES
from colonnade.node.transport.version import own_version
from colonnade.tables import read_table, save_frame
from colonnade.v1.jobs_pb2 import JobSpec, PredictTask
from colonnade_core.errors import InputError

MODEL_FORMAT = 1

_Parameters = dict[str, tuple[Any, Any, str]]  # By name: type, default and description.
_COMMON = {
    "dataset": (str, None, "this party's registered data set, whose policy applies"),
    "purpose": (str, "", "the guest's reason for the job, which the hosts' owners see"),
}
_LABEL = {"label": (str, None, "the guest's label column; for kNN, the dataframe's by default")}


class DataFrameInput:
    """A dataframe whose match ID is the ID."""

    def __init__(self, dataframe: Any) -> None:
        schema = dataframe.schema
        if schema.weight_name:
            raise InputError("Colonnade does not weigh rows. Give it a dataframe without weights.")
        if not schema.match_id_name:
            raise InputError("The dataframe has no match ID, by which to join its rows.")
        self.label: str | None = schema.label_name
        self._sample_id, self._match_id = schema.sample_id_name, schema.match_id_name
        self._frame = dataframe.as_pd_df()

    def save(self, path: Path, id_column: str) -> None:
        frame = self._frame.drop(columns=self._sample_id)
        save_frame(frame.rename(columns={self._match_id: id_column}), path)

    def output(self, ctx: Any, rows: pl.DataFrame) -> Any:
        """Return a job's rows as a dataframe, under their own sample and match IDs."""
        ids, values = rows.to_series(), rows[:, 1:]
        frame = self._frame[[self._sample_id, self._match_id]].iloc[self._positions(ids)].copy()
        types = {}
        for column in map(_as_label, values):
            frame[column.name] = column.to_numpy()
            types[column.name] = frame[column.name].dtype.name
        reader = PandasReader(self._sample_id, match_id_name=self._match_id, dtype=types)
        return reader.to_frame(ctx, frame)

    def _positions(self, ids: pl.Series) -> list[int]:
        """Find IDs in the input, whose spelling the reader may have normalised."""
        numbered = self._frame[[self._match_id]].set_axis(["id"], axis=1)
        with TemporaryDirectory() as folder:
            path = Path(folder, "ids.parquet")
            table = read_table(path, save_frame(numbered.assign(row=range(len(numbered))), path))
        return table.tiles["row"].filter(table.ids.is_in(ids.implode())).cast(pl.Int64).to_list()


def _as_label(column: pl.Series) -> pl.Series:
    """Give whole-number classes back as numbers, which FATE's labels are."""
    if column.name != "prediction":
        return column
    numbers = column.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).equals(column) else column


def _component(name: str, estimator: type[Estimator]) -> Any:
    clusters = issubclass(estimator, Clusterer)
    extras = [each for each in (PROBABILITIES, NEIGHBOURS) if each in estimator.task.options]

    defaults = estimator().get_params()
    parameters = {
        option.parameter: (option.kind.annotation, defaults[option.parameter], option.help)
        for option in estimator.task.options
        if option.parameter
    }

    def train(ctx: Any, role: Any, **given: Any) -> None:
        def make_spec(job: FateJob, rows: Rows) -> JobSpec:
            settings = {key: given[key] for key in defaults}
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
        _COMMON | _LABEL | parameters,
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
