"""Homes on other file systems, and on Windows."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from colonnade.home import Home
from colonnade_core.errors import InputError


def test_a_home_works_where_locks_need_write_access_as_on_nfs(tmp_path, telco, monkeypatch):
    def flock(descriptor, operation, real=fcntl.flock):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        real(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    home = Home.create(tmp_path / "bank", "bank", "business", address="bank.example:7400")
    home.trust.add(telco.card)
    with home.serving(), pytest.raises(InputError, match="already serving"), home.serving():
        pass
    assert home.audit.verify().entries == 1


def test_the_audit_log_of_a_read_only_backup_can_be_verified(bank, monkeypatch):
    def read_only(path, flags, *mode, real=os.open):
        if flags & os.O_ACCMODE != os.O_RDONLY:
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, flags, *mode)

    monkeypatch.setattr(os, "open", read_only)
    assert bank.audit.verify().entries == 1


@pytest.mark.parametrize("command", ["init --role client --name me", "kmeans a.csv b.csv -k 2"])
def test_a_system_without_fcntl_is_told_to_use_wsl(command, tmp_path):
    script = "import sys; sys.modules['fcntl'] = None; from colonnade.cli import main; exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", script, *command.split()],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert done.returncode == 1
    assert done.stderr.startswith("error: ") and "WSL" in done.stderr
