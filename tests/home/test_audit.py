import hashlib
import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from colonnade.home.store.audit import AuditError


@pytest.fixture
def log(telco):
    for number in range(4):
        telco.audit.record("job.asked", job=number, note="two\nlines")
    return telco.path / "audit" / "log.jsonl"


def test_an_export_can_be_checked_with_sha256_alone(telco, log):
    telco.audit.export(exported := io.BytesIO())
    previous, lines = "0" * 64, exported.getvalue().splitlines(keepends=True)
    for line in lines:
        assert json.loads(line)["previous"] == previous
        previous = hashlib.sha256(line).hexdigest()
    assert len(lines) == 5 and telco.audit.verify().hash == previous


@pytest.mark.parametrize(
    "tamper",
    [
        lambda lines: lines[:-1],
        lambda lines: [],
        lambda lines: lines[1:],
        lambda lines: lines[:2] + lines[3:],
        lambda lines: [lines[0], lines[2], lines[1], *lines[3:]],
        lambda lines: [lines[0], lines[1].replace(b"asked", b"ended"), *lines[2:]],
        lambda lines: [*lines[:-1], lines[-1].replace(b"asked", b"ended")],
        lambda lines: [*lines[:-1], lines[-1][:-9]],
        lambda lines: [*lines, b"nonsense\n"],
    ],
)
def test_tampering_is_found_and_later_entries_do_not_hide_it(telco, log, tamper):
    log.write_bytes(b"".join(tamper(log.read_bytes().splitlines(keepends=True))))
    for _ in range(3):
        with pytest.raises(AuditError, match=r"altered|cut short"):
            telco.audit.verify()
        telco.audit.record("job.asked")


def test_removing_the_head_does_not_hide_a_cut(telco, log):
    log.with_name("head.json").unlink()
    for _ in range(2):
        with pytest.raises(AuditError):
            telco.audit.verify()
        telco.audit.record("job.asked")


def test_an_anchor_exposes_a_rollback_of_both_files(telco, log):
    earlier = {file: file.read_bytes() for file in log.parent.iterdir()}
    telco.audit.record("job.refused")
    anchor = telco.audit.verify().hash
    telco.audit.record("job.asked")
    assert telco.audit.verify(anchor).entries == 7
    for file, content in earlier.items():
        file.write_bytes(content)
    with pytest.raises(AuditError, match="rewritten"):
        telco.audit.verify(anchor)


def test_a_crash_in_the_middle_of_an_entry_is_no_tampering(telco, log):
    head = log.with_name("head.json").read_bytes()
    telco.audit.record("written.before.the.head")
    log.with_name("head.json").write_bytes(head)
    log.write_bytes(log.read_bytes() + b'{"format": 1, "num')
    assert telco.audit.verify().entries == 6
    telco.audit.record("next")
    assert telco.audit.verify().entries == 7


def test_threads_and_processes_write_one_chain(telco):
    script = (
        "import sys; from colonnade.home import Home\n"
        "for n in range(20): Home(sys.argv[1]).audit.record('process', n=n)"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script, telco.path]) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: telco.audit.record("thread", n=n), range(40)))
    assert [process.wait() for process in processes] == [0, 0]
    assert telco.audit.verify().entries == 81


def events(home):
    return [entry["event"] for entry in home.audit.entries()]


@pytest.mark.parametrize("step", ["write", "fsync"])
def test_an_ending_that_meets_a_full_disk_is_recorded_once_there_is_room(telco, monkeypatch, step):
    def full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, step, full)
        with pytest.raises(OSError, match="No space"):
            telco.audit.record("job.finished", job="a")
        telco.audit.record_soon("job.failed", job="a")
    telco.audit.record("job.accepted", job="b")
    telco.audit.record("job.finished", job="b")
    assert events(telco) == ["node.created", "job.failed", "job.accepted", "job.finished"]
    assert telco.audit.verify().entries == 4


def test_a_restart_ends_each_job_that_a_crash_left_open_once(telco):
    for job in "ab":
        telco.audit.record("job.accepted", job=job, asked_by="bank")
    telco.audit.record("job.finished", job="a", asked_by="bank")
    (draft := telco.path / "audit" / ".colonnade-0.tmp").touch()
    for _ in range(2):
        with telco.serving():
            pass
    *_, finished, last = telco.audit.entries()
    assert (finished["event"], last["event"]) == ("job.finished", "job.unfinished")
    assert last["details"]["job"] == "b" and not draft.exists()
