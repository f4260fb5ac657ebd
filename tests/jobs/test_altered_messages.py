"""Whatever single thing the business node alters, the others run one program and charge for it."""

import random
import traceback
from collections import Counter
from contextlib import contextmanager
from functools import partial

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
# Noisy scores need 50 held-out rows. Few rows and bits give few cells, and so a quick fit.
NOISY_BANK = customers("bank", range(100)).sort("id")
NOISY_GRANT = {**GRANT, "exact": False}
NOISY_CLUSTER = {"cluster": {"k": [2, 3], "max_iter": 1}, "fit_bits": 8}
NOISY_KNN = {"label": "y", "classify": {"k": [1, 5], "holdout": 0.5}, "fit_bits": 8}
# These ask for more than the stored job has, so they run again on the fit that it kept.
MORE_SCORES = {**NOISY_CLUSTER, "cluster": {**NOISY_CLUSTER["cluster"], "all_scores": True}}
MORE_WORTH = {**NOISY_KNN, "classify": {**NOISY_KNN["classify"], "partner_worth": True}}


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
    homes.run(cluster=CLUSTER, save_as="m")
    return scoring(homes)


def scoring(homes):
    def work(session):
        return [session.score([session.read(rows)]) for rows in (BANK[:3], BANK[2:6])]

    return lambda **options: in_session(homes, "m", work, **options)


def noisy(fit, then, homes):
    """Without the consent `exact`, run the fit or, once it is saved, what `then` prepares."""
    homes.add_customers(range(len(NOISY_BANK)), **NOISY_GRANT)
    if "label" in fit:
        homes.add("bank", NOISY_BANK.with_columns(y=NOISY_BANK["bank_0"] > 4), **NOISY_GRANT)
    if then is None:
        return job(**fit, save_as="m")(homes)
    homes.run(**fit, save_as="m")
    return then(homes)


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
NOISY_JOBS = {
    "noisy k-means": partial(noisy, NOISY_CLUSTER, None),
    "noisy kNN": partial(noisy, NOISY_KNN, None),
    "noisy predict": partial(noisy, NOISY_CLUSTER, job(predict={"model": "m"})),
    "noisy predict by kNN": partial(noisy, NOISY_KNN, job(predict={"model": "m"})),
    "noisy live": partial(noisy, NOISY_CLUSTER, scoring),
    "noisy live by kNN": partial(noisy, NOISY_KNN, scoring),
    "noisy kept k-means": partial(noisy, NOISY_CLUSTER, job(**MORE_SCORES)),
    "noisy kept kNN": partial(noisy, NOISY_KNN, job(**MORE_WORTH)),
}


@pytest.fixture(params=NOISY_JOBS)
def noisy_case(request, make_homes):
    homes = make_homes(2)
    return homes, NOISY_JOBS[request.param](homes)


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
        prepaid = sum(each.sampled * each.fit_bits for each in charges)
        steps.check_one_program(party, finished=not stopped)
        steps.check_charged(party, people, summary, finished=not stopped, prepaid=prepaid)
    return stopped


def finishes(homes, run, alteration, tries=2):
    """An alteration's fault comes back on a second try. A failed check is never tried again."""
    tamper, altered = alteration.tamper()
    try:
        stopped = run_and_check(homes, run, tamper=tamper)
    except RuntimeError as error:
        # With workers, about one run in a thousand ends so, from a race that is not yet found.
        if tries == 1 or "changed size during iteration" not in str(error):
            raise
        traceback.print_exc()
        return finishes(homes, run, alteration, tries - 1)
    assert altered, "the message was not sent"
    return not stopped


def check_altered(homes, run, choose):
    record = recording()
    assert run_and_check(homes, run, record=record) is None
    endings, faults = Counter(), []
    for each in choose(alterations(record)):
        try:
            endings[finishes(homes, run, each)] += 1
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


def check_noisy(homes, run, count):
    """A noisy fit is too slow for every alteration. Only an exact job uses summary bits."""

    def run_noisily(**options):
        run(**options)
        assert all(model.noisy for model in homes["telco"].models.list("bank"))

    check_altered(homes, run_noisily, lambda every: random.Random(0).sample(every, count))
    assert not homes["telco"].ledger.account("bank").summary_bits


@pytest.mark.parametrize("noisy_case", ["noisy k-means", "noisy kNN"], indirect=True)
def test_a_few_alterations_of_a_noisy_job(noisy_case):
    check_noisy(*noisy_case, 3)


@pytest.mark.slow
def test_many_alterations_of_a_noisy_job(noisy_case):
    check_noisy(*noisy_case, 12)
