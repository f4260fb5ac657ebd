"""Whatever single thing the business node alters, the others run one program and charge for it."""

import random
from collections import Counter
from contextlib import contextmanager

import pytest

from colonnade.home import Consent
from colonnade_core.errors import ColonnadeError
from support.altered import Steps, alterations, ending_deadlocks
from support.clusters import cut_into, with_workers
from support.homes import customers
from support.parties import recording
from support.scoring import in_session

ROWS = 24
# It allows nearly anything, so that an altered setting is not simply refused.
GRANT = {
    "consents": frozenset(map(Consent, ["align", "probabilities", "unscaled", "init-ids", "drop"])),
    **dict.fromkeys(["min_rows", "rows_per_k", "min_class_rows"], 1),
    **dict.fromkeys(["jobs_per_day", "queries_per_day", "predictions_per_id"], 10**6),
    **dict.fromkeys(["bits_per_person", "summary_bits"], 10**6),
}
BANK = customers("bank", range(ROWS)).sort("id")
CLUSTER = {"k": [3], "max_iter": 2}


def job(**fields):
    return lambda homes: lambda **options: homes.run(**fields, **options)


def knn(homes):
    homes.add("bank", BANK.with_columns(y=BANK["bank_0"] > 4), **GRANT)
    homes.add("bank", BANK[:3], "asked", **GRANT)
    query = [homes.refs("asked")[0], *homes.refs()[1:]]
    return job(label="y", classify={"k": [1, 3], "holdout": 0.25, "query": query})(homes)


def predict(homes):
    homes.run(cluster=CLUSTER, save_as="m")
    return job(predict={"model": "m"})(homes)


def predict_knn(homes):
    homes.add("bank", BANK.with_columns(y=BANK["bank_0"] > 4), **GRANT)
    homes.run(label="y", classify={"k": [3]}, save_as="m")
    return job(predict={"model": "m"})(homes)


def repeat(homes):
    homes.run(cluster=CLUSTER)
    return job(cluster=CLUSTER)(homes)


def added_scores(homes):
    homes.run(cluster=CLUSTER)
    return job(cluster={**CLUSTER, "all_scores": True})(homes)


def added_save(homes):
    homes.run(cluster=CLUSTER)
    return job(cluster=CLUSTER, save_as="m")(homes)


def live(homes):
    def work(session):
        return [session.score([session.read(rows)]) for rows in (BANK[:3], BANK[2:6])]

    homes.run(cluster=CLUSTER, save_as="m")
    return lambda **options: in_session(homes, "m", work, **options)


# Each prepares the homes, and returns what runs the job.
JOBS = {
    "k-means": job(cluster={"k": [2, 3], "max_iter": 2}, save_as="m"),
    "k-medoids": job(cluster={"method": "METHOD_KMEDOIDS", **CLUSTER}),
    "given starts": job(cluster={**CLUSTER, "init_ids": [*BANK["id"][:3]]}, scaling="SCALING_NONE"),
    "kNN": knn,
    "predict": predict,
    "predict by kNN": predict_knn,
    "align": job(align={}),
    "repeat": repeat,
    "repeat with scores": added_scores,
    "repeat with a save": added_save,
    "three holders": job(cluster=CLUSTER),
    "workers": job(cluster={"k": [2], "max_iter": 1}),
    "live": live,
}


@pytest.fixture(params=JOBS)
def case(request, make_homes, monkeypatch, tmp_path):
    homes = make_homes(3 if request.param == "three holders" else 2)
    homes.add_customers(range(ROWS), **GRANT)
    if request.param == "workers":
        cut_into(monkeypatch, 80, tmp_path)
        with_workers(homes, 2, [])
    return homes, JOBS[request.param](homes)


@contextmanager
def forgotten(homes):
    """Undo what a job stores, other than its charge, so that the next one starts alike."""
    folders = [homes[name].path / kind for name in homes.holders for kind in ("models", "kept")]
    files = {file: file.read_bytes() for each in folders for file in _files(each)}
    stored = {each.id for each in homes["bank"].jobs.list(-1)}
    yield
    for each in homes["bank"].jobs.list(-1):
        if each.id not in stored:
            homes["bank"].jobs.delete(each.id)
    for file in {file for each in folders for file in _files(each)} - {*files}:
        file.unlink()
    for file, content in files.items():
        file.write_bytes(content)
    for workers in homes.workers.values():
        workers.passes.clear()


def _files(folder):
    return (path for path in folder.rglob("*") if path.is_file())


def run_and_check(homes, run, **options):
    """Return the error that stopped the job, or None."""
    ledgers = [homes[name].ledger for name in homes.holders[1:]]
    before, stopped = [ledger.charges() for ledger in ledgers], None
    with forgotten(homes), Steps().recorded() as steps, ending_deadlocks():
        try:
            run(**options)
        except ColonnadeError as error:
            stopped = error
    for party, (ledger, earlier) in enumerate(zip(ledgers, before, strict=True), start=1):
        charges = [each for job, each in ledger.charges().items() if job not in earlier]
        people = sum(each.people * each.bits_per_person for each in charges)
        summary = sum(each.summary_bits for each in charges)
        steps.check_one_program(party, finished=not stopped)
        steps.check_charged(party, people, summary, finished=not stopped)
    return stopped


def check_altered(homes, run, choose):
    record = recording()
    assert run_and_check(homes, run, record=record) is None
    endings, faults = Counter(), []
    for each in choose(alterations(record)):
        tamper, altered = each.tamper()
        try:
            stopped = run_and_check(homes, run, tamper=tamper)
            assert altered, "the message was not sent"
            endings[not stopped] += 1
        except Exception as error:
            faults.append(f"{each.place} {each.what}: {error!r}")
    print(f"{endings[True]} finished and {endings[False]} stopped")
    assert not faults, "\n".join(faults)
    return endings


def test_a_sample_of_alterations(case):
    check_altered(*case, lambda every: random.Random(0).sample(every, 8))


@pytest.mark.slow
def test_every_alteration(case):
    endings = check_altered(*case, lambda every: every)
    assert endings[True] and endings[False]
