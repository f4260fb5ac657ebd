"""The models of one-machine runs, which outlive the throw-away nodes that fitted them."""

import builtins
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from colonnade.home import Home, ModelInfo
from colonnade.home.store.models import Models
from colonnade.jobs.spec import describe_model
from colonnade.tables import ReadOptions
from colonnade.v1.jobs_pb2 import Model
from colonnade_core.errors import InputError


class LocalModelStore:
    """One store for each position in a job. Holders' names follow file names, so they vary."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "local-models"

    def list(self) -> Sequence[ModelInfo]:
        return self._store(0).list() if self.folder.exists() else []

    def describe(self) -> builtins.list[Model]:
        return [describe_model(info) for info in self.list()]

    def find(self, name: str) -> ModelInfo:
        saved = {info.name: info for info in self.list()}
        if name not in saved:
            others = f"There are: {', '.join(saved)}." if saved else "Save one with --save NAME."
            raise InputError(f"no model named {name!r} is saved in {self.folder}. {others}")
        return saved[name]

    def prepare(self) -> None:
        """Make the folder, so that one that cannot be written fails before the job runs."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    @contextmanager
    def keeping(
        self, name: str, homes: Sequence[Home], reading: Mapping[str, ReadOptions]
    ) -> Iterator[None]:
        """Copy each holder's part with how its file was read, and commit if the block succeeds."""
        info = homes[0].models.find(name, homes[0].config.name)
        replaced = [old for old in self.list() if old.name == name]
        try:
            # The first holder's part comes last, as the model's name is looked up there.
            for place, home in reversed(list(enumerate(homes))):
                part = home.models.load(info.id, info.leader)
                details = {"part": part.details, "reading": reading[home.config.name].to_json()}
                self._store(place).stage(replace(part, details=details))
            yield
            self._store(0).commit(info.id)
        except BaseException:
            if info not in self.list():
                self.delete(info)
            raise
        for old in replaced:
            self.delete(old)

    def restore(self, info: ModelInfo, homes: Sequence[Home]) -> dict[str, ReadOptions]:
        """Copy each holder's part into its home, and return how each one's file was read."""
        reading = {}
        for place, home in enumerate(homes):
            part = self._store(place).load(info.id, info.leader)
            reading[home.config.name] = ReadOptions.from_json(part.details["reading"])
            if info.id not in (present.id for present in home.models.list()):
                home.models.stage(replace(part, details=part.details["part"]))
                home.models.commit(info.id)
        return reading

    def stores(self) -> builtins.list[Models]:
        places = (folder.name for folder in self.folder.glob("*") if folder.is_dir())
        return [self._store(int(place)) for place in places]

    def readings(self, store: Models) -> dict[str, ReadOptions]:
        """Return, by model ID, how the file behind each part in one of the `stores` was read."""
        return {
            info.id: ReadOptions.from_json(store.load(info.id, info.leader).details["reading"])
            for info in store.staged() + store.list()
        }

    def delete(self, info: ModelInfo) -> None:
        for place in range(len(info.holders)):
            self._store(place).delete(info.id, info.leader)

    def _store(self, place: int) -> Models:
        folder = self.folder / str(place)
        folder.mkdir(mode=0o700, exist_ok=True)
        return Models(folder, str(folder))
