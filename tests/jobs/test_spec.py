"""What a job may ask for, and what each party is told of it."""

import math
import subprocess
import sys

import pytest

from colonnade.jobs.spec import check_spec
from colonnade.jobs.steps.plan import invitation_for
from colonnade.v1 import jobs_pb2
from colonnade.v1.jobs_pb2 import DataRef, JobSpec
from colonnade_core.errors import InputError
from colonnade_core.link import ARBITER

DATA = [{"holder": "bank", "dataset": "customers"}, {"holder": "telco", "dataset": "usage"}]
PAILLIER, PERMUTED = jobs_pb2.PROTOCOL_PAILLIER, jobs_pb2.PROTOCOL_PERMUTED


def cluster(**task):
    return {"cluster": {"k": [2], **task}}


def classify(**task):
    return {"label": "y", "classify": {"k": [3], "query": DATA, **task}}


@pytest.mark.parametrize(
    "fields",
    [
        {"align": {}, "protocol": PAILLIER},
        cluster(k=[1]),
        cluster(k=[1000], n_init=100, max_iter=10_000, tol=0, fit_rows=1000),
        cluster(method="METHOD_KMEDOIDS", variance_share=0.9),
        cluster(init_ids=["a", "b"], n_init=1),
        cluster(key_bits=3072) | {"protocol": PAILLIER},
        classify(k=[1, 2], holdout=0.2, p=1),
        classify(query=[]) | {"save_as": "risk"},
        {"predict": {"model": "risk"}},
    ],
)
def test_a_spec_within_the_limits_passes(fields):
    assert "protocol" in check_spec(JobSpec(data=DATA, **fields))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "no task"),
        (cluster() | {"data": []}, "data sets.* from 1 to 16, not 0"),
        (cluster() | {"data": [{"holder": f"h{i}", "dataset": "d"} for i in range(17)]}, "not 17"),
        (cluster() | {"data": DATA * 2}, "'bank' is named twice"),
        (cluster() | {"data": [{"holder": "bank"}]}, "a holder and a name"),
        (cluster() | {"protocol": 9}, "no protocol number 9"),
        (cluster() | {"protocol": PERMUTED}, "for kNN alone"),
        (cluster() | {"label": "x" * 2_000_000}, "1,048,576 bytes"),
        (cluster() | {"link": {"round_trip_ms": 40}}, "for --dry-run"),
        (cluster() | {"dry_run": True, "link": {"round_trip_ms": math.nan}}, "--round-trip must"),
        (cluster() | {"dry_run": True, "link": {"megabits_per_second": 0}}, "--bandwidth must"),
        (cluster(method=7), "no method number 7"),
        (cluster(k=[]), "required: -k"),
        (cluster(k=range(1, 102)), "values of -k"),
        (cluster(k=[0]), "-k must be from 1 to 1,000"),
        (cluster(k=[1001]), "-k must be from 1 to 1,000"),
        (cluster(k=[2, 2]), "one value twice"),
        (cluster(n_init=0), "--n-init"),
        (cluster(max_iter=0), "--max-iter"),
        (cluster(tol=-1), "--tol"),
        (cluster(tol=math.nan), "--tol"),
        (cluster(fit_rows=1), "--fit-rows 1 is too few"),
        (cluster(component_count=2), "k-medoids alone"),
        (cluster(method="METHOD_KMEDOIDS", component_count=0), "--components"),
        (cluster(method="METHOD_KMEDOIDS", variance_share=1), "--components"),
        (cluster(method="METHOD_KMEDOIDS") | {"protocol": PAILLIER}, "not k-medoids"),
        (cluster(key_bits=1024), "not 1024"),
        (cluster(init_ids=["a"]), "-k must be 1"),
        (cluster(init_ids=["a", "a"]), "ID 'a' more than once"),
        (cluster(init_ids=["a", "b"], n_init=2), "--n-init"),
        (classify() | {"protocol": PAILLIER}, "not kNN"),
        (classify(distance_weights=True) | {"protocol": PERMUTED}, "--weights distance"),
        (classify(labels_from_job="job"), "one source of classes"),
        (classify(p=0.5), "-p must be"),
        (classify(p=math.nan), "-p must be"),
        (classify(holdout=1), "--holdout"),
        (classify(k=[1, 2]), "needs --holdout"),
        (classify(query=[]), "nothing to do"),
        (classify(query=DATA[::-1]), "one --query for each holder"),
        ({"predict": {}}, "Name the model"),
        ({"align": {}, "save_as": "m"}, "--save does not apply"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        check_spec(JobSpec(**{"data": DATA, **fields}))


def test_checking_a_spec_loads_nothing_heavy():
    code = "import sys, colonnade.jobs.spec; print({'numpy', 'polars', 'grpc'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_arbiter_loads_no_table_library():
    modules = "colonnade.jobs.roles.arbiter, colonnade.tasks.clustering.runner"
    code = f"import sys, {modules}; print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    "task",
    [
        {"cluster": {"k": [1], "init_ids": ["secret-id"], "tol": 0}},
        {
            "classify": {
                "k": [3],
                "query": [DataRef(holder=name, dataset=name) for name in ("secret", "own")],
                "rules": [{"label": "secret", "condition": "secret > 1"}],
                "labels_from_job": "secret",
            }
        },
        {"predict": {"model": "secret"}},
    ],
)
def test_an_invitation_names_only_its_receivers_own(task):
    data = [DataRef(holder=name, dataset=name, drop=[name]) for name in ("secret", "own", "secret")]
    spec = JobSpec(data=data, label="secret", save_as="secret", seed=77, **task)
    participant, arbiter = (invitation_for(party, spec, "own-id", None) for party in (1, ARBITER))
    assert "secret" not in str(participant) + str(arbiter)
    assert "own" not in str(arbiter)
    assert list(participant.spec.data) == [data[1]]
    assert not arbiter.spec.HasField("seed")
    assert participant.spec.HasField("seed") == ("predict" not in task)
    assert arbiter.spec.WhichOneof("task") == next(iter(task))
    assert arbiter.spec.cluster.HasField("tol") == ("cluster" in task)
