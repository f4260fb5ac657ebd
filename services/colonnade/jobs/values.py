"""The kinds of value that options take: how each is typed, checked and kept in a message."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Union

from colonnade_core.errors import InputError, open_input_error

if TYPE_CHECKING:
    from google.protobuf.message import Message

MAX_WHOLE = 2**32 - 1
MAX_K = 1_000
MAX_K_VALUES = 100
MAX_CUT_OFFS = 7  # Eight bands cost 3 bits. More would come near to a probability.


def require(holds: object, message: str) -> None:
    if not holds:
        raise open_input_error(message)


class Text:
    """Any text, and the base of the other kinds. None always stands for a value not given."""

    annotation: ClassVar[Any] = str  # For FATE, which cannot parse a union written with a bar.
    action: ClassVar[str] = "store"  # argparse's.

    def parse(self, name: str, text: Any) -> Any:
        """Return what was typed on the command line as a Python value."""
        return text

    def check(self, name: str, value: Any) -> Any:
        """Return the value in its plain form, or raise an error that calls it `name`."""
        return value

    def store(self, message: Message, field: str, value: Any) -> None:
        message.MergeFrom(type(message)(**{field: value}))

    def load(self, message: Message, field: str) -> Any:
        given = {described.name: value for described, value in message.ListFields()}
        return given.get(field)

    def told_to(self, party: int, value: Any, holders: Sequence[str]) -> Any:
        return value


class Switch(Text):
    annotation, action = bool, "store_true"

    def check(self, name: str, value: Any) -> bool:
        return bool(value)


@dataclass(frozen=True)
class Whole(Text):
    low: int = 1
    high: int = MAX_WHOLE
    annotation = int

    def parse(self, name: str, text: str) -> Any:
        with suppress(ValueError):
            return int(text)
        return text

    def check(self, name: str, value: Any) -> int:
        whole = isinstance(value, Integral) and not isinstance(value, bool)
        require(whole, f"{name} must be a whole number, not {value!r}.")
        limits = f"from {self.low} to {self.high:,}"
        require(self.low <= value <= self.high, f"{name} must be {limits}, not {value:,}.")
        return int(value)


@dataclass(frozen=True)
class Number(Text):
    low: float = 0
    high: float = math.inf
    annotation = float

    def parse(self, name: str, text: str) -> Any:
        with suppress(ValueError):
            return float(text)
        return text

    def check(self, name: str, value: Any) -> float:
        finite = isinstance(value, Real) and math.isfinite(value)
        limits = f"from {self.low:g}"
        if math.isfinite(self.high):
            limits += f" to {self.high:g}"
        valid = finite and self.low <= value <= self.high
        require(valid, f"{name} must be a finite number {limits}, not {value!r}.")
        return float(value)


class Share(Number):
    def check(self, name: str, value: Any) -> float:
        valid = isinstance(value, Real) and 0 < float(value) < 1
        require(valid, f"{name} must be a share between 0 and 1, such as 0.2, not {value!r}.")
        return float(value)


@dataclass(frozen=True)
class Choice(Text):
    stored: Mapping[Any, Any]  # By choice: what the field holds, or the name of its enum value.

    def parse(self, name: str, text: str) -> Any:
        return next(choice for choice in self.stored if str(choice) == text)

    def check(self, name: str, value: Any) -> Any:
        choices = ", ".join(map(repr, self.stored))
        known = isinstance(value, str | Integral) and value in self.stored
        require(known, f"{name} is one of {choices}, not {value!r}.")
        return value

    def store(self, message: Message, field: str, value: Any) -> None:
        super().store(message, field, self.stored[value])

    def load(self, message: Message, field: str) -> Any:
        value = super().load(message, field)
        if value and (enum := message.DESCRIPTOR.fields_by_name[field].enum_type):
            known = value in enum.values_by_number
            require(known, f"This version knows no {field} number {value}.")
            value = enum.values_by_number[value].name
        return next((choice for choice, held in self.stored.items() if held == value), value)


class Counts(Text):
    """One value of k or several, typed as 4, 2..8 or 3,5,9."""

    annotation = Union[int, list[int]]  # noqa: UP007

    def parse(self, name: str, text: str) -> Any:
        first, dots, last = text.partition("..")
        with suppress(ValueError):
            found = range(int(first), int(last) + 1) if dots else set(map(int, text.split(",")))
            if found and len(list(islice(found, MAX_K_VALUES + 1))) <= MAX_K_VALUES:
                return sorted(found)
        raise InputError(
            f"{name}: {text!r} is not a number (4), a rising range (2..8) or a list (3,5,9) "
            f"of at most {MAX_K_VALUES} values"
        )

    def check(self, name: str, value: Any) -> list[int]:
        several = isinstance(value, Iterable) and not isinstance(value, str)
        given = islice(value, MAX_K_VALUES + 1) if several else [value]
        found = [Whole(1, MAX_K).check(name, each) for each in given]
        require(0 < len(found) <= MAX_K_VALUES, f"Give from 1 to {MAX_K_VALUES} values of {name}.")
        require(len(set(found)) == len(found), f"{name} names one value twice.")
        return found

    def load(self, message: Message, field: str) -> list[int]:
        return list(getattr(message, field))


class CutOffs(Text):
    """Rising probabilities, typed as 0.1,0.3,0.6."""

    def parse(self, name: str, text: str) -> Any:
        return [Share().parse(name, each) for each in text.split(",")]

    def check(self, name: str, value: Any) -> list[float]:
        several = isinstance(value, Iterable) and not isinstance(value, str)
        given = islice(value, MAX_CUT_OFFS + 1) if several else [value]
        found = [Share().check(f"Each cut-off of {name}", each) for each in given]
        require(0 < len(found) <= MAX_CUT_OFFS, f"{name} takes from 1 to {MAX_CUT_OFFS} cut-offs.")
        require(found == sorted(set(found)), f"The cut-offs of {name} must rise, unlike {found}.")
        return found


class DataSets(Text):
    """A data set for each holder. A party is told its own alone."""

    action = "append"

    def told_to(self, party: int, value: Any, holders: Sequence[str]) -> Any:
        return [value[party] if party >= 0 else {}]
