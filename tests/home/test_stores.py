"""The config, the job store and the model store."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from colonnade.home import Home, Model, ModelInfo, new_id
from colonnade.v1.jobs_pb2 import Failure, Job, Summary
from colonnade_core.errors import InputError


def model(name="risk", leader="bank", **arrays):
    info = ModelInfo(new_id(), name, leader, "kmeans", "shares", ("bank", "telco"), 2)
    return Model(info, {"scaling": "standard"}, arrays or {"centres": np.arange(4, dtype="u8")})


def save(home, saved):
    home.models.stage(saved)
    return home.models.commit(saved.info.id)


def test_a_model_comes_back_exactly(bank):
    arrays = {
        "shares": np.array([[0, 2**64 - 1]], dtype="u8"),
        "file": np.arange(6.0).reshape(2, 3).T,
        "scalar": np.array(7),
        "empty": np.empty((0, 3), dtype="i1"),
    }
    save(bank, saved := model("风险", **arrays))
    loaded = bank.models.load(bank.models.find("风险", "bank").id, "bank")
    assert (loaded.info, loaded.details) == (saved.info, saved.details)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded.arrays[name], array, strict=True)


def test_an_earlier_model_stays_until_its_successor_is_committed(bank):
    save(bank, first := model())
    with pytest.raises(ValueError, match="allow_pickle"):
        bank.models.stage(model(objects=np.array([object()])))
    bank.models.stage(second := model())
    assert bank.models.list() == [first.info]
    assert bank.models.commit(second.info.id) == [first.info.id]
    assert [file.stem for file in (bank.path / "models").iterdir()] == [second.info.id]


def test_two_saves_of_one_name_agree_in_whatever_order_a_participant_commits(bank, telco):
    both = [model(), model()]
    for saved in both:
        telco.models.stage(saved)
    commits = [(saved.info.id, save(bank, saved)) for saved in both]
    for model_id, replaced in reversed(commits):
        telco.models.commit(model_id, replaced)
    assert telco.models.list() == bank.models.list() == [both[1].info]


def test_another_leader_can_neither_use_replace_nor_delete_a_model(telco):
    save(telco, banks := model())
    save(telco, insurers := model(leader="insurer"))
    telco.models.commit(insurers.info.id, [banks.info.id])
    telco.models.delete(banks.info.id, "insurer")
    with pytest.raises(InputError, match="holds no part"):
        telco.models.load(banks.info.id, "insurer")
    with pytest.raises(InputError, match="needs a new ID"):
        telco.models.stage(banks)
    assert telco.models.find("risk", "bank") == banks.info


@pytest.mark.parametrize("text", ["../keys", "/tmp/x", "", "a" * 400, "a\0"])
def test_no_name_or_id_leaves_its_folder(bank, text):
    unsafe = Model(ModelInfo(text, "risk", "bank", "knn", "shares", (), 1), {}, {})
    for attempt in (
        lambda: bank.models.stage(unsafe),
        lambda: bank.models.stage(model(text)),
        lambda: bank.models.load(text, "bank"),
        lambda: bank.jobs.rows(text),
        lambda: bank.trust.remove(text),
        lambda: bank.datasets.remove(text),
        lambda: bank.datasets.add(text, "usage.csv"),
    ):
        with pytest.raises(InputError):
            attempt()


def test_a_flipped_bit_in_a_model_is_an_error_and_not_a_wrong_answer(bank):
    save(bank, saved := model(centres=np.full(10_000, 0x41, dtype="u1")))
    (path,) = (bank.path / "models").iterdir()
    path.write_bytes(path.read_bytes().replace(b"AAAA", b"AAAC", 1))
    with pytest.raises(InputError, match="damaged"):
        bank.models.load(saved.info.id, "bank")


def test_a_restart_fails_unfinished_jobs_and_keeps_results(bank):
    rows, summary = pl.DataFrame({"ids": ["007", "8"], "clusters": [1, 0]}), Summary(rows=2)
    states = (Job.STATE_SUCCEEDED, Job.STATE_RUNNING, Job.STATE_QUEUED)
    done, running, queued = (Job(id=new_id(), state=state) for state in states)
    bank.jobs.put_result(done, summary, rows)
    bank.jobs.put(running)
    bank.jobs.put(queued)
    save(bank, kept := model())
    bank.models.stage(model())
    bank.close()

    again = Home(bank.path)
    with again.serving():
        *failed, first = again.jobs.list()
        assert [job.id for job in failed] == [queued.id, running.id] and first == done
        assert {(job.state, job.failure.kind) for job in failed} == {
            (Job.STATE_FAILED, Failure.KIND_NODE)
        }
        assert again.jobs.summary(done.id) == summary and again.jobs.rows(done.id).equals(rows)
        assert again.jobs.summary(running.id) is None and again.jobs.get(new_id()) is None
        assert again.models.list() == [kept.info] and again.models.staged("bank") == []


def test_jobs_are_listed_by_client_before_the_limit_applies(bank):
    for number, client in enumerate("aabb"):
        bank.jobs.put(Job(id=str(number), client=client))
    assert [job.id for job in bank.jobs.list(1, "a")] == ["1"]


def test_one_node_serves_from_a_home(bank):
    with bank.serving(), pytest.raises(InputError, match="already serving"):
        Home(bank.path).serving().__enter__()


def test_all_but_the_card_is_private(bank, telco):
    save(bank, model())
    bank.trust.add(telco.card)
    bank.datasets.add("customers", "customers.csv")
    bank.jobs.put_result(Job(id=new_id()), Summary(), pl.DataFrame({"ids": ["1"]}))
    readable = [path for path in [bank.path, *bank.path.rglob("*")] if path.stat().st_mode & 0o077]
    assert readable == [bank.card_path]


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("metrics", "metric", "'metric' is no setting"),
        ("k = 1000", 'k = "9"', "k must be a whole number"),
        ("k = 1000", "k = 0", "limits.k must be at least 1"),
        ("[limits]", 'open_policy = "false"\n[limits]', "true or false"),
        (":7400", "", "not an address"),
        ('"business"', '"boss"', "role must be one of"),
        ('name = "bank"', "", "name is missing"),
        ('"bank"', "bank", "not valid TOML.*line 2"),
    ],
)
def test_a_mistake_in_the_config_is_named(bank, old, new, told):
    config = bank.path / "config.toml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"config\.toml.*{told}"):
        Home(bank.path)


def test_a_job_over_a_stated_limit_is_refused_by_name(bank):
    bank.config.check_size(rows=10_000_000, columns=20, k=1000)
    bank.config.check_size(rows=1_000_000, columns=500)
    with pytest.raises(InputError, match="bank, whose limit on k is 1,000"):
        bank.config.check_size(k=1001)


def test_opening_a_home_loads_nothing_heavy(bank):
    script = (
        "import sys; from colonnade.home import Home; home = Home(sys.argv[1]);"
        "home.trust.roots(); home.models.list(); home.datasets.list();"
        "print({'numpy', 'numba', 'polars', 'cryptography', 'grpc'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, bank.path]) == b"set()\n"


def test_a_charge_that_was_undone_never_overwrites_another_jobs(telco):
    first, second = (telco.ledger.entry("bank", job) for job in "ab")
    with pytest.raises(OSError, match="No space"), telco.transaction():
        first.pay(100, summary_bits=1)
        raise OSError("No space left on device")
    second.pay(100, summary_bits=5)
    first.pay(100, summary_bits=1)
    assert telco.ledger.charges()["b"].summary_bits == 5


def test_a_commit_syncs_the_folder_from_which_it_deletes_the_journal(tmp_path):
    home = Home.create(tmp_path / "telco", "telco", "participant")
    with home.transaction() as connection:
        assert connection.execute("PRAGMA synchronous").fetchone() == (3,), "SQLite's EXTRA"
    home.close()
