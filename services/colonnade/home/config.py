"""A node's settings: config.toml, which people edit and a node reads when it starts."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, get_args

import msgspec
import tomli
import tomli_w

from colonnade.home.names import check_name, split_address
from colonnade.home.store.files import PRIVATE_FILE
from colonnade.home.store.migrations import CONFIG
from colonnade.tables import atomic_file
from colonnade_core.errors import InputError, open_input_error

Role = Literal["business", "participant", "arbiter", "client"]
ROLES: tuple[Role, ...] = get_args(Role)
LISTENING_ROLES: tuple[Role, ...] = ("business", "arbiter")


@dataclass(frozen=True)
class Limits:
    """The most that this node takes on, whoever asks."""

    rows: int = 100_000_000
    columns: int = 10_000  # Encoded, of all holders together.
    cells: int = 1_000_000_000  # Rows times columns.
    k: int = 1_000
    concurrent_jobs: int = 8
    queued_jobs: int = 100

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 1:
                raise InputError(f"limits.{name} must be at least 1.")


@dataclass(frozen=True)
class Config:
    name: str
    role: Role
    address: str = ""  # What partners dial. It goes on the card.
    listen: str = ""  # What to bind, if not every interface at the port of `address`.
    metrics: str = ""  # Where to serve Prometheus metrics, if anywhere.
    open_policy: bool = False  # Allows everything: for a federation whose files one person holds.
    limits: Limits = field(default_factory=Limits)
    ray: str = ""  # HOST:PORT of the head of this organisation's own Ray cluster, if any.

    def __post_init__(self) -> None:
        check_name(self.name, "node")
        if self.role not in ROLES:
            raise InputError(f"The role must be one of {', '.join(ROLES)}, not {self.role!r}.")
        for address in filter(None, (self.address, self.listen, self.metrics, self.ray)):
            split_address(address)

    @property
    def bind(self) -> str:
        if self.listen or not self.address:
            return self.listen
        return f"[::]:{split_address(self.address)[1]}"

    def check_size(self, *, rows: int = 0, columns: int = 0, k: int = 0) -> None:
        sizes = {"rows": rows, "columns": columns, "cells": rows * columns, "k": k}
        for name, value in sizes.items():
            if value > (most := getattr(self.limits, name)):
                raise open_input_error(
                    f"The job is too large for {self.name}, whose limit on {name} is {most:,} "
                    f"(limits.{name} in its config.toml)."
                )

    def save(self, path: Path) -> None:
        settings = {"format": CONFIG.version, **asdict(self)}
        if not self.open_policy:
            del settings["open_policy"]  # Left out, so that nobody switches it on by mistake.
        with atomic_file(path, mode=PRIVATE_FILE) as file:
            tomli_w.dump(settings, file)

    @classmethod
    def load(cls, path: Path) -> "Config":
        try:
            settings = tomli.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML: {error}") from error
        if not isinstance(version := settings.pop("format", None), int):
            raise InputError(f"{path} lacks its first line, format = {CONFIG.version}.")
        CONFIG.upgrade(version, path, settings)
        try:
            config = msgspec.convert(settings, cls)
        except msgspec.ValidationError as error:
            text = str(error)
            for pattern, words in _PLAIN_WORDS.items():
                text = re.sub(pattern, words, text)
            raise InputError(f"{path}: {text}") from error
        for given, known in ((settings, config), (settings.get("limits", {}), config.limits)):
            for name in given.keys() - vars(known).keys():
                there_are = ", ".join(vars(known))
                raise InputError(f"{path}: {name!r} is no setting here. There are: {there_are}.")
        return config


_PLAIN_WORDS = {
    r"Expected `str`.*`\$\.(.+)`": r"\1 must be text in quotes.",
    r"Expected `int`.*`\$\.(.+)`": r"\1 must be a whole number.",
    r"Expected `bool`.*`\$\.(.+)`": r"\1 must be true or false.",
    r"Invalid enum value (.+) - at `\$\.role`": rf"The role must be one of {ROLES}, not \1.",
    r"Object missing required field `(.+)`": r"\1 is missing.",
}
