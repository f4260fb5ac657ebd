"""This holder's part of each saved model: a zip of JSON and numeric arrays, with no pickle.

A part is first staged under its model's unique ID, where it displaces nothing. The leader commits
once every holder has staged, and only then does an earlier model of that name go.
"""

from __future__ import annotations

import builtins
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile

import msgspec

from colonnade.home.names import check_name, is_id
from colonnade.home.policy.grants import Facts
from colonnade.home.store.files import PRIVATE_FILE, locked, parsing, sync_folder
from colonnade.home.store.migrations import MODEL
from colonnade.tables import atomic_file
from colonnade_core.errors import InputError, open_input_error

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray

    from colonnade_core.algorithms.inputs import ModelPart

_STAGED, _COMMITTED = ".staged", ".model"


@dataclass(frozen=True)
class ModelInfo:
    id: str
    name: str
    leader: str  # The only node that may use or delete it.
    algorithm: str
    protocol: str
    holders: tuple[str, ...]
    k: int
    dataset: str = ""  # This holder's training data, whose policy governs predictions too.
    created: float = field(default_factory=time.time)
    noisy: bool = False  # Whether it was fitted on a noisy coreset, and so holds no one's row.


@dataclass(frozen=True, repr=False)
class ModelSetup:
    """What a prediction needs of the training job, whatever its task."""

    party: int
    widths: tuple[int, ...]
    scaling: str
    encoder: str
    facts: Facts


@dataclass(frozen=True, repr=False)
class Model:
    info: ModelInfo
    details: dict[str, Any]  # The fields of `ModelSetup`, and the task's own.
    arrays: ModelPart

    @cached_property
    def setup(self) -> ModelSetup:
        return msgspec.convert(self.details, ModelSetup)

    @cached_property
    def ids(self) -> pl.Series | None:
        """The IDs of the people whose values it holds, if stored. An erased person's is empty."""
        if "ids" not in self.arrays:
            return None
        import polars as pl

        return pl.read_ipc_stream(self.arrays["ids"].tobytes()).to_series()


def pack_ids(ids: pl.Series) -> NDArray[np.uint8]:
    import numpy as np
    import polars as pl

    # The oldest layout has no string views, whose buffers could keep an ID that was erased.
    oldest = pl.CompatLevel.oldest()
    stream = ids.to_frame("ids").write_ipc_stream(None, compression="zstd", compat_level=oldest)
    return np.frombuffer(stream.getvalue(), np.uint8)


class Models:
    def __init__(self, folder: Path, own_name: str) -> None:
        self._folder = folder
        self._own_name = own_name

    def stage(self, model: Model) -> None:
        """Store a part durably. It can be loaded by its ID, but is not yet found by its name."""
        info = model.info
        check_name(info.name)
        if not is_id(info.id) or self._existing(info.id):
            raise open_input_error("A new model needs a new ID of 32 hexadecimal digits.")
        _write(self._folder / (info.id + _STAGED), model)

    def rewrite_all(self, change: Callable[[Model], Model | None]) -> None:
        """Replace each part, staged ones too, by what `change` makes of it. None deletes it."""
        with locked(self._folder):
            for path in [*self._folder.glob(f"*{_STAGED}"), *self._folder.glob(f"*{_COMMITTED}")]:
                if (changed := change(model := _read(path))) is None:
                    path.unlink()
                elif changed is not model:
                    _write(path, changed)

    def commit(self, model_id: str, replaces: Sequence[str] | None = None) -> builtins.list[str]:
        """Make a staged part the model of its name, and return the IDs of those that it replaces.

        By default those are the models that have the name so far.
        """
        with locked(self._folder):
            path = self._existing(model_id)
            if path is None:
                return []  # A later model has replaced it already.
            info = _read_info(path)
            path.rename(path.with_suffix(_COMMITTED))
            sync_folder(self._folder)  # The old model must not go before the new one is there.
            if replaces is None:
                replaces = [old.id for old in self.list(info.leader) if old.name == info.name]
            replaced = [old for old in replaces if old != model_id]
            for old in replaced:
                self._unlink(old, info.leader)
        return replaced

    def load(self, model_id: str, leader: str) -> Model:
        with locked(self._folder):
            path = self._existing(model_id)
            if path is None or _read_info(path).leader != leader:
                raise open_input_error(
                    f"{self._own_name} holds no part of this model: its owner may have deleted "
                    "or retired it, or restored an older backup. Train and save the model again."
                )
            return _read(path)

    def find(self, name: str, leader: str) -> ModelInfo:
        with locked(self._folder):
            for info in reversed(self.list(leader)):
                if info.name == name:
                    return info
        raise open_input_error(f"There is no model named {name[:80]!r}. See: colonnade models list")

    def delete(self, model_id: str, leader: str) -> None:
        with locked(self._folder):
            self._unlink(model_id, leader)

    def staged_ids(self) -> set[str]:
        return {path.stem for path in self._folder.glob(f"*{_STAGED}")}

    def is_staged(self, model_id: str) -> bool:
        return (self._folder / (model_id + _STAGED)).exists()

    def staged(self, leader: str | None = None) -> builtins.list[ModelInfo]:
        return self._scan(_STAGED, leader)

    def list(self, leader: str | None = None) -> builtins.list[ModelInfo]:
        """Return the committed models, oldest first."""
        return self._scan(_COMMITTED, leader)

    def recover(self) -> None:
        """Undo or finish the saves that this node was leading when it crashed."""
        with locked(self._folder):
            own = self.list(self._own_name)
            newest = {info.name: info for info in own}
            replaced = [info for info in own if newest[info.name] is not info]
            for info in replaced + self.staged(self._own_name):
                self._unlink(info.id, self._own_name)

    def _existing(self, model_id: str) -> Path | None:
        if not is_id(model_id):
            return None
        paths = (self._folder / (model_id + suffix) for suffix in (_STAGED, _COMMITTED))
        return next((path for path in paths if path.exists()), None)

    def _unlink(self, model_id: str, leader: str) -> None:
        path = self._existing(model_id)
        if path and _read_info(path).leader == leader:
            path.unlink()

    def _scan(self, suffix: str, leader: str | None) -> builtins.list[ModelInfo]:
        found = []
        for path in self._folder.glob(f"*{suffix}"):
            with suppress(FileNotFoundError):
                found.append(_read_info(path))
        found.sort(key=lambda info: info.created)
        return [info for info in found if leader in (None, info.leader)]


def _write(path: Path, model: Model) -> None:
    from numpy.lib.format import write_array

    with atomic_file(path, mode=PRIVATE_FILE) as file, ZipFile(file, "w") as archive:
        archive.writestr("info.json", json.dumps({"format": MODEL.version, **asdict(model.info)}))
        archive.writestr("details.json", json.dumps(model.details))
        for name, array in model.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array, allow_pickle=False)


def _read(path: Path) -> Model:
    from numpy.lib.format import read_array

    info = _read_info(path)
    with _opened(path) as archive:
        arrays = {
            name.removesuffix(".npy"): read_array(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        details = json.loads(archive.read("details.json"))
        found = json.loads(archive.read("info.json"))["format"]
        # A one-machine run keeps a node's details under "part".
        MODEL.upgrade(found, path, details.get("part", details), arrays)
    return Model(info, details, arrays)


@contextmanager
def _opened(path: Path) -> Iterator[ZipFile]:
    try:
        with parsing(path, "a model"), ZipFile(path) as archive:
            yield archive
    except BadZipFile as error:
        raise InputError(f"{path} is damaged. Restore it from a backup, or remove it.") from error


def _read_info(path: Path) -> ModelInfo:
    with _opened(path) as archive:
        info = json.loads(archive.read("info.json"))
        MODEL.check(info.pop("format"), path)
        return msgspec.convert(info, ModelInfo)
