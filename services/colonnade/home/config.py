"""A node's settings: config.toml, which people edit and a node reads when it starts."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args

import tomli
import tomli_w

from colonnade.home.names import check_name, split_address
from colonnade.home.stored import PRIVATE_FILE, check_format
from colonnade.tables import atomic_file
from colonnade_core.errors import InputError, open_input_error

FORMAT = 1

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

    def __post_init__(self) -> None:
        check_name(self.name, "node")
        if self.role not in ROLES:
            raise InputError(f"The role must be one of {', '.join(ROLES)}, not {self.role!r}.")
        for address in filter(None, (self.address, self.listen, self.metrics)):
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
        settings = {"format": FORMAT, **asdict(self)}
        if not self.open_policy:
            del settings["open_policy"]  # No deployed node should be one edit of a word from it.
        with atomic_file(path, mode=PRIVATE_FILE) as file:
            tomli_w.dump(settings, file)

    @classmethod
    def load(cls, path: Path) -> "Config":
        try:
            settings = tomli.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML: {error}") from error
        version, limits = settings.pop("format", None), settings.pop("limits", {})
        if not isinstance(version, int):
            raise InputError(f"{path} lacks its first line, format = {FORMAT}.")
        check_format(version, FORMAT, path)
        try:
            _check_types(settings, cls("example", "client"), required=("name", "role"))
            if not isinstance(limits, dict):
                raise InputError("limits must be a table.")
            _check_types(limits, Limits())
            return cls(**settings, limits=Limits(**limits))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def _check_types(
    settings: dict[str, Any], example: Config | Limits, required: tuple[str, ...] = ()
) -> None:
    known = {setting.name: type(getattr(example, setting.name)) for setting in fields(example)}
    kinds = {str: "text in quotes", int: "a whole number", bool: "true or false"}
    for name, value in settings.items():
        if name not in known:
            raise InputError(f"{name!r} is no setting here. There are: {', '.join(known)}.")
        if type(value) is not known[name]:
            raise InputError(f"{name} must be {kinds[known[name]]}.")
    for name in required:
        if name not in settings:
            raise InputError(f"{name} is missing.")
