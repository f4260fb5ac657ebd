"""Tells, without reading them, whether a session's model, policies or pins have changed."""

import os
import time
from pathlib import Path

from colonnade.home import Home
from colonnade.home.identity.keys import DAY
from colonnade.jobs.steps.own_data import OwnData

_Version = tuple[int, ...] | None


class Versions:
    """Make it before anything is read, so that no change can fall between the two."""

    def __init__(self, home: Home) -> None:
        self._home = home
        folders = (home.path / name for name in ("datasets", "models", "trust"))
        self._at_start = {file: _version(file) for folder in folders for file in folder.iterdir()}
        self._watched: dict[Path, _Version] = {}
        self._expiry = 0.0

    def watch(self, own: OwnData) -> None:
        """Watch a model's part, the data sets' entries with their policies, and the pins."""
        assert own.model is not None
        model_id = own.model.info.id
        datasets = [each.dataset.name for each in own.permissions.accesses]
        for file, version in self._at_start.items():
            kind = file.parent.name
            if file.suffix == ".pin" or file.stem in (
                datasets if kind == "datasets" else [model_id]
            ):
                self._watched[file] = version
        named = {file.stem for file in self._watched}
        existed = named >= {model_id, *datasets}  # Or it came after the start.
        # No approval, and no certificate, lasts for ever.
        self._expiry = time.monotonic() + DAY if existed else 0.0

    def changed(self) -> bool:
        watched = self._watched.items()
        return time.monotonic() > self._expiry or any(_version(p) != was for p, was in watched)


def _version(path: Path) -> _Version:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
