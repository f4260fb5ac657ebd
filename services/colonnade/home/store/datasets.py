"""The registered data sets, one file each: where it is, how it is read, and who may use it."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from colonnade.home.names import check_name, is_name
from colonnade.home.policy.grants import Policy
from colonnade.home.store.files import locked, opened_document, write_document
from colonnade.home.store.migrations import DATA_SET
from colonnade.tables import ReadOptions, Scales, Schema
from colonnade.tables.locations import Location, absolute, locate, stored_form
from colonnade_core.errors import InputError


@dataclass(frozen=True)
class DataSet:
    name: str
    path: Location
    options: ReadOptions
    schema: Schema | None = None  # Kinds and vocabularies; None leaves them to each job.
    policy: Policy = field(default_factory=Policy)
    description: str = ""  # Written by the owner, and shown to all who may use it.
    scales: Scales | None = None  # None until a job needs them.


class DataSets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(
        self,
        name: str,
        path: Location,
        options: ReadOptions | None = None,
        *,
        replace: bool = False,
        **fields: Any,
    ) -> DataSet:
        """Register a file. `fields` are the other fields of `DataSet`."""
        check_name(name, "data set")
        dataset = DataSet(name, absolute(locate(path)), options or ReadOptions(), **fields)
        with locked(self._folder):
            if not replace and self._file(name).exists():
                raise InputError(
                    f"There is already a data set named {name}. Change it with "
                    "`colonnade dataset update`, or add --replace to start afresh."
                )
            self._save(dataset)
        return dataset

    def update(self, name: str, change: Callable[[DataSet], DataSet]) -> DataSet:
        """Apply a change, losing none that another process makes meanwhile."""
        with locked(self._folder):
            dataset = change(self.get(name))
            self._save(dataset)
        return dataset

    def keep_scales(self, measured: DataSet, scales: Scales) -> None:
        """Store a job's scales, unless the entry has changed since that job read it."""

        def with_scales(now: DataSet) -> DataSet:
            is_same = replace(now, policy=measured.policy) == measured
            return replace(now, scales=scales) if is_same else now

        self.update(measured.name, with_scales)

    def find(self, name: str) -> DataSet | None:
        if is_name(name):
            entry = opened_document(self._file(name), DATA_SET, "a data set's entry")
            with suppress(FileNotFoundError), entry as document:
                schema = document["schema"]
                return DataSet(
                    name,
                    locate(document["path"]),
                    ReadOptions.from_json(json.dumps(document["options"])),
                    None if schema is None else Schema.from_json(json.dumps(schema)),
                    Policy.from_document(document["policy"]),
                    msgspec.convert(document["description"], str),
                    msgspec.convert(document.get("scales"), Scales | None),
                )
        return None

    def version(self, name: str) -> tuple[int, int] | None:
        """Return a value that changes whenever the entry does, without reading the entry."""
        with suppress(FileNotFoundError):
            status = self._file(check_name(name, "data set")).stat()
            return status.st_ino, status.st_ctime_ns
        return None

    def get(self, name: str) -> DataSet:
        if dataset := self.find(name):
            return dataset
        raise _unknown(name)

    def remove(self, name: str) -> None:
        with locked(self._folder):
            if not (is_name(name) and self._file(name).exists()):
                raise _unknown(name)
            self._file(name).unlink()

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.json"

    def _save(self, dataset: DataSet) -> None:
        document = {
            "path": stored_form(dataset.path),
            "policy": dataset.policy.to_document(),
            "description": dataset.description,
            "options": json.loads(dataset.options.to_json()),
            "schema": None if dataset.schema is None else json.loads(dataset.schema.to_json()),
            "scales": msgspec.to_builtins(dataset.scales),
        }
        write_document(self._file(dataset.name), DATA_SET, document)

    def list(self) -> list[DataSet]:
        found = (self.find(file.stem) for file in sorted(self._folder.glob("*.json")))
        return [dataset for dataset in found if dataset]


def _unknown(name: str) -> InputError:
    return InputError(f"There is no data set named {name[:80]!r}. See: colonnade dataset list")
