"""Segment customers and predict churn under FATE-Flow. docs/fate.md gives the set-up."""

from pathlib import Path

from fate_client.pipeline import FateFlowPipeline
from fate_client.pipeline.components.fate import Reader

from colonnade.fate.pipeline import ColonnadeKMeans, ColonnadeKNN

PARTIES = {"guest": "9999", "host": "10000", "arbiter": "10001"}


def upload(name, **meta):
    FateFlowPipeline().set_parties(local="0").transform_local_file_to_dataframe(
        str(Path(f"{name}.csv").resolve()),
        head=True,
        namespace="demo",
        name=name,
        meta={"match_id_name": "id", "dtype": "float64", **meta},
        partitions=1,
    )


def read(guest_table, host_table):
    reader = Reader("reader", runtime_parties={"guest": "9999", "host": "10000"})
    reader.guest.task_parameters(namespace="demo", name=guest_table)
    reader.hosts[0].task_parameters(namespace="demo", name=host_table)
    return reader


upload("bank", label_name="churned")
for name in ("telco", "bank_new", "telco_new"):
    upload(name)

known = read("bank", "telco")
rows = known.outputs["output_data"]
segments = ColonnadeKMeans("segments", train_data=rows, n_clusters=4, random_state=0)
churn = ColonnadeKNN("churn", train_data=rows, n_neighbors=5)
for task in (segments, churn):
    task.guest.task_parameters(dataset="customers")
    task.hosts[0].task_parameters(dataset="usage")
training = FateFlowPipeline().set_parties(**PARTIES)
training.add_tasks([known, segments, churn]).compile().fit()
output = training.get_task_info(segments).get_output_data()["train_output_data"]
output.to_csv("segments.csv", index=False)

training.deploy([churn])
deployed = training.get_deployed_pipeline()
new = read("bank_new", "telco_new")
deployed.churn.test_data = new.outputs["output_data"]
prediction = FateFlowPipeline().add_tasks([new, deployed]).compile().predict()
output = prediction.get_task_info(churn).get_output_data()["test_output_data"]
output.to_csv("churn.csv", index=False)
