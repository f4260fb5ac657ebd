"""Weights of holders and of their columns, keyed by HOLDER or HOLDER:COLUMN.

A column of weight 2 counts in a distance as two copies of it would. The engine needs variances of
at most 1, so all weights are divided by the largest.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from colonnade.jobs.values import Number, Text, require
from colonnade.tables.wording import match_name, quoted
from colonnade_core.errors import InputError

if TYPE_CHECKING:
    from colonnade.tables import Schema

Weights = Mapping[str, float]

MAX_RATIO = 100  # Of the largest weight to the least. Beyond it a weight is as good as a drop.
_ROUNDING = 1 + 1e-9


class FeatureWeights(Text):
    annotation, action = dict[str, float], "append"

    def parse(self, name: str, text: list[str]) -> dict[str, Any]:
        weights: dict[str, Any] = {}
        for given in text:
            key, _, number = given.rpartition("=")
            require(key, f"{name} takes HOLDER=W or HOLDER:COLUMN=W, not {quoted(given)}.")
            require(key not in weights, f"{name} names {quoted(key)} twice.")
            weights[key] = number
            with suppress(ValueError):
                weights[key] = float(number)
        return weights

    def check(self, name: str, value: Any) -> dict[str, float]:
        require(
            isinstance(value, Mapping) and all(isinstance(key, str) for key in value),
            f'{name} maps "HOLDER" or "HOLDER:COLUMN" to a number.',
        )
        return {
            key: Number(1e-6, 1e6).check(f"{name} of {quoted(key)}", value[key])
            for key in sorted(value)
        }

    def told_to(self, party: int, value: Any, holders: Sequence[str]) -> Any:
        return of_holder(value, holders, holders[party])


def check_weights(weights: Weights, holders: Sequence[str]) -> None:
    """Check a whole job's weights."""
    for key in weights:
        if key.partition(":")[0] not in holders:
            raise InputError(
                f"The weight of {quoted(key)} names no holder. Write HOLDER or HOLDER:COLUMN; "
                f"the holders are {', '.join(holders)}."
            )
    effective = _effective(weights, holders)
    if (ratio := max(effective) / min(effective)) > MAX_RATIO * _ROUNDING:
        raise InputError(
            f"The largest weight is {ratio:,.4g} times the least, and may be {MAX_RATIO} times at "
            "most. A column has its own weight times its holder's, and either is 1 if not given. "
            "To leave a column out, use --drop."
        )


def of_holder(weights: Weights, holders: Sequence[str], holder: str) -> dict[str, float]:
    """Return one holder's part of a job's weights, of which the largest is then 1."""
    own = {key: weight for key, weight in weights.items() if key.startswith(f"{holder}:")}
    return own | {holder: weights.get(holder, 1) / max(_effective(weights, holders))}


def is_valid_part(weights: Weights, holder: str) -> bool:
    """Return whether `of_holder` can have given these, which a participant checks for itself."""
    return all(key.partition(":")[0] == holder for key in weights) and all(
        1 / MAX_RATIO / _ROUNDING**2 <= weight <= _ROUNDING
        for weight in _effective(weights, [holder])
    )


def by_column(weights: Weights, holder: str, schema: Schema) -> dict[str, float]:
    """Return the weight of each of a holder's columns. An error names none of the real ones."""
    offered, named = [column.name for column in schema.columns], {}
    for key in weights.keys() - {holder}:
        asked = key.partition(":")[2]
        name = match_name(asked, offered)
        require(name, f"{holder} offers this job no column {quoted(asked)} to weight.")
        require(name not in named, f"The column {quoted(asked)} of {holder} has two weights.")
        named[name] = weights[key]
    return {name: min(weights.get(holder, 1) * named.get(name, 1), 1) for name in offered}


def _effective(weights: Weights, holders: Sequence[str]) -> list[float]:
    return [weights.get(holder, 1) for holder in holders] + [
        weights.get(key.partition(":")[0], 1) * weight
        for key, weight in weights.items()
        if ":" in key
    ]
