"""FATE's own runner on its stand-alone backend: a process for each party."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager

PARTIES = {"guest": "9999", "host": "10000", "arbiter": "10001"}


class Runner:
    """`homes` holds a home for each role, under the role's name."""

    def __init__(self, folder, homes):
        self.folder, self.homes = folder, homes

    def upload(self, role, frame, label=None):
        """Store a pandas frame with an `id` column, and return it as an input artifact."""
        from fate.arch import URI, dataframe

        uri, schema = _new_uri(), {}
        with self._context(role) as ctx:
            reader = dataframe.PandasReader(
                "sid", match_id_name="id", label_name=label, dtype="float64", partition=2
            )
            stored = reader.to_frame(ctx, frame.assign(sid="sample-" + frame["id"]))
            dataframe.serialize(ctx, stored).save(uri=URI.from_string(uri), schema=schema)
        return {"uri": uri, "type_name": "dataframe", "metadata": {"metadata": {"schema": schema}}}

    def download(self, artifact):
        """Return one of the guest's output dataframes as a pandas frame."""
        from fate.arch import URI, dataframe

        with self._context("guest") as ctx:
            schema = artifact["metadata"]["metadata"]["schema"]
            table = ctx.computing.load(uri=URI.from_string(artifact["uri"]), schema=schema)
            return dataframe.deserialize(ctx, table).as_pd_df()

    def run(self, component, stage, parameters, inputs):
        """Run one task, with `inputs` by role, and return each role's final report."""
        task = uuid.uuid4().hex
        processes = {}
        try:
            for role in PARTIES:
                config = self._config(task, role, component, stage, parameters, inputs.get(role))
                (path := self.folder / f"{task}-{role}.yaml").write_text(json.dumps(config))
                processes[role] = subprocess.Popen(
                    [
                        *(sys.executable, "-m", "fate.components", "component", "execute"),
                        *("--config", path),
                        *("--execution-final-meta-path", path.with_suffix(".json")),
                    ],
                    env=os.environ | {"COLONNADE_HOME": str(self.homes / role)},
                )
            for process in processes.values():
                process.wait()
        finally:
            for process in processes.values():
                process.kill()
        return {
            role: json.loads((self.folder / f"{task}-{role}.json").read_text()) for role in PARTIES
        }

    def _config(self, task, role, component, stage, parameters, inputs):
        name = f"{task}_{role}"
        outputs = {
            "metric": {"uri": f"file://{self.folder / name}.metric", "type_name": "json_metric"},
            "output_model": {
                "uri": f"file://{self.folder / name}.model",
                "type_name": "json_model",
            },
            "train_output_data": {"uri": _new_uri(), "type_name": "dataframe"},
            "test_output_data": {"uri": _new_uri(), "type_name": "dataframe"},
        }
        return {
            "task_id": task,
            "party_task_id": name,
            "task_name": task,
            "component": component,
            "role": role,
            "party_id": PARTIES[role],
            "stage": stage,
            "parameters": parameters,
            "input_artifacts": inputs or {},
            "output_artifacts": outputs,
            "conf": {
                "device": {"type": "CPU"},
                "logger": {"config": {"version": 1, "disable_existing_loggers": False}},
                "computing": self._computing(name),
                "federation": _federation(task, role),
            },
        }

    def _computing(self, name):
        options = {"data_dir": str(self.folder / "store"), "task_cores": 1}
        return {"type": "standalone", "metadata": {"computing_id": name, "options": options}}

    @contextmanager
    def _context(self, role):
        from fate.arch import Context
        from fate.components.core import load_computing, load_federation
        from fate.components.core.spec.computing import StandaloneComputingSpec
        from fate.components.core.spec.federation import StandaloneFederationSpec

        name = uuid.uuid4().hex
        computing = load_computing(StandaloneComputingSpec(**self._computing(name)))
        federation = load_federation(StandaloneFederationSpec(**_federation(name, role)), computing)
        try:
            yield Context(computing=computing, federation=federation)
        finally:
            computing.stop()


def _new_uri():
    return f"standalone:///tests/{uuid.uuid4().hex}"


def _federation(task, role):
    parties = {name: {"role": name, "partyid": number} for name, number in PARTIES.items()}
    everyone = {"local": parties[role], "parties": list(parties.values())}
    return {"type": "standalone", "metadata": {"federation_id": task, "parties": everyone}}
