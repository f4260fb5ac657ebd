"""SQLite in WAL mode, beside an application in another process."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from colonnade.tables import ReadOptions, read_table
from colonnade.tables.cancellation import cancellable
from colonnade.tables.sources.databases import read_only
from colonnade_core import spill
from colonnade_core.errors import CancelledError

APPLICATION = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.executescript(sys.argv[2])
print(flush=True)
sys.stdin.read()
database.close()
"""
CREATE = "PRAGMA journal_mode = WAL; CREATE TABLE t (id); INSERT INTO t VALUES (1), (2);"
STATES = ["closed", "open", "crashed", "copied without -shm"]


@contextmanager
def application(path, script):
    command = [sys.executable, "-c", APPLICATION, path, script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


@pytest.fixture(params=STATES)
def path(request, tmp_path):
    """Unless it is closed, the database's rows are all in its -wal file."""
    with application(path := tmp_path / "a.db", CREATE) as process:
        if request.param == "closed":
            process.communicate()
        elif request.param != "open":
            process.kill()
            process.wait()
        if request.param == "copied without -shm":
            Path(f"{path}-shm").unlink()
        yield path


def test_all_rows_are_read_and_no_file_is_made_or_changed(path):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert read_table(path).ids.to_list() == ["1", "2"]
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


@pytest.mark.slow
def test_a_read_only_mount_is_read(path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this user cannot make a mount")
    script = 'mount --bind -o ro "$0" "$0" && ! touch "$0/probe" && exec "$@"'
    read = "import sys, colonnade.tables as t; print(*t.read_table(sys.argv[1]).ids)"
    command = ["unshare", "-rm", "sh", "-c", script, path.parent, sys.executable, "-c", read, path]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "1 2\n"


@pytest.mark.parametrize("path", ["closed"], indirect=True)
def test_a_read_starts_again_if_the_application_writes_meanwhile(path):
    counts = []

    def read(connection):
        counts.append(connection.execute("SELECT count(*) FROM t").fetchone()[0])
        if len(counts) == 1:
            with application(path, "INSERT INTO t VALUES (3); PRAGMA wal_checkpoint;"):
                pass
        return counts[-1]

    assert read_only(path, read) == 3
    with application(path, "INSERT INTO t VALUES (4)"):
        pass
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at /proc")
@pytest.mark.parametrize("path", ["closed"], indirect=True)
def test_a_large_sort_spills_in_the_home_until_it_is_cancelled(path, tmp_path):
    (home := tmp_path / "home").mkdir()
    endless = "WITH RECURSIVE n (id) AS (SELECT 1 UNION SELECT id + 1 FROM n) SELECT max(id) FROM n"
    spilled, children = [], Path(f"/proc/self/task/{os.getpid()}/children")

    def cancel_once_spilled():
        for child in children.read_text().split():
            with suppress(OSError):
                files = map(os.readlink, Path(f"/proc/{child}/fd").iterdir())
                spilled.extend(name for name in files if name.endswith(" (deleted)"))
        if spilled:
            raise CancelledError("Cancelled.")

    before = children.read_text()
    with (
        spill.job_space(str(home)),
        pytest.raises(CancelledError),
        cancellable(cancel_once_spilled),
    ):
        read_table(path, ReadOptions(sql=endless))
    assert all(name.startswith(str(home)) for name in spilled)
    assert children.read_text() == before and not list(home.iterdir())
