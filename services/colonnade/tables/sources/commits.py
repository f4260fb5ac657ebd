"""Refuses files whose rows a table's log has deleted, or has never committed."""

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from colonnade.tables.cells import damage_errors
from colonnade_core.errors import InputError

_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/[v0-9]*.metadata.json*": "an Iceberg table",
}


def check_committed(files: Iterable[Path]) -> None:
    """Look for a log in every folder above each file, and above the file that it links to."""
    below = defaultdict(set)
    for file in files:
        for path in {Path(os.path.abspath(file)), Path(os.path.realpath(file))}:
            for folder in path.parents:
                below[folder].add(path)
    for folder, paths in below.items():
        for log, kind in _LOGS.items():
            if glob.glob(log, root_dir=folder):
                raise InputError(
                    f"{folder} is {kind}, whose files include deleted rows. "
                    "Export it as Parquet to another folder."
                )
        with damage_errors(str(folder), "a table from Spark", ValueError, LookupError, TypeError):
            stale = _uncommitted_by_spark(folder, paths) | _uncommitted_by_databricks(folder, paths)
        if stale:
            raise InputError(
                f"{min(stale)} is a part that Spark has not committed, or has since removed. "
                "Wait for its job to finish, or export the table to another folder."
            )


def _uncommitted_by_spark(folder: Path, paths: set[Path]) -> set[Path]:
    """A batch job writes in a staging folder. A streaming job lists its finished files in a log."""
    if folder.name == "_temporary" or folder.name.startswith(".spark-staging-"):
        return paths
    if not os.path.isdir(log := folder / "_spark_metadata"):
        return set()
    lines = (line for batch in log.glob("[0-9]*") for line in batch.read_bytes().splitlines()[1:])
    added = {Path(json.loads(line)["path"]).name for line in lines}
    return {path for path in paths if path.name not in added}


def _uncommitted_by_databricks(folder: Path, paths: set[Path]) -> set[Path]:
    """A part's name holds its transaction, whose markers lie beside it until they are vacuumed."""
    transactions = {
        path: found[1]
        for path in paths
        if path.parent == folder and (found := re.search(r"-tid-(\d+)-", path.name))
    }
    if not transactions:
        return set()
    commits = [json.loads(marker.read_bytes()) for marker in folder.glob("_committed_*")]
    added, removed = ({n for each in commits for n in each[key]} for key in ("added", "removed"))
    marked = {m.name.split("_")[-1] for s in ("_started_*", "_committed_*") for m in folder.glob(s)}
    return {
        path
        for path, transaction in transactions.items()
        if path.name in removed or (transaction in marked and path.name not in added)
    }
