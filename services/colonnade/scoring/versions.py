"""Tells, without reading them, whether the inputs that a holder keeps in memory have changed."""

import os
import time
from pathlib import Path

from colonnade.home import Home
from colonnade.home.identity import DAY
from colonnade.tables import DatabaseUrl, Location

DATABASE_SECONDS = 60  # A server shows no change, so its rows are read again this often.

_Version = tuple[int, ...] | None


class Versions:
    """Make it before anything is read, so that no change can fall between the two."""

    def __init__(self, home: Home) -> None:
        self._home = home
        folders = (home.path / name for name in ("datasets", "models", "trust"))
        self._at_start = {file: _version(file) for folder in folders for file in folder.iterdir()}
        self._watched: dict[Path, _Version] = {}
        self._expiry = time.monotonic() + DAY  # No approval, and no certificate, lasts for ever.

    def watch_stored(self, model_id: str, datasets: list[str]) -> None:
        """Watch a model's part, the data sets' entries with their policies, and the pins."""
        for file, version in self._at_start.items():
            kind = file.parent.name
            if file.suffix == ".pin" or file.stem in (
                datasets if kind == "datasets" else [model_id]
            ):
                self._watched[file] = version
        named = {file.stem for file in self._watched}
        if not named >= {model_id, *datasets}:  # It came after the start.
            self._expiry = 0

    def watch_table(self, location: Location) -> None:
        if isinstance(location, DatabaseUrl):
            self._expiry = min(self._expiry, time.monotonic() + DATABASE_SECONDS)
            return
        # A folder's version changes when a part is added to it.
        parts = location.rglob("*") if location.is_dir() else [Path(f"{location}-wal")]
        self._watched |= {path: _version(path) for path in (location, *parts)}

    def changed(self) -> bool:
        watched = self._watched.items()
        return time.monotonic() > self._expiry or any(_version(p) != was for p, was in watched)


def _version(path: Path) -> _Version:
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not status.st_size and path.name.endswith("-wal"):  # Reading SQLite can leave an empty log.
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
