"""Conditions over a table's columns, parsed into polars expressions. Nothing is ever evaluated.

    condition  = "otherwise" | either
    either     = both {"or" both}
    both       = single {"and" single}
    single     = "not" single | "(" either ")" | test
    test       = operand comparison operand {comparison operand}
               | column ["not"] "in" "(" value {"," value} ")"
               | column "is" ["not"] "missing"

As in SQL, a test of a missing cell is neither true nor false, and nor is its opposite.
"""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl

from colonnade.tables import Table
from colonnade.tables.wording import match_name, quoted
from colonnade_core.errors import InputError

MAX_CHARACTERS = 10_000
MAX_NESTING = 32

_COMPARISONS: dict[str, Callable[[Any, Any], pl.Expr]] = {
    **dict.fromkeys(("==", "="), operator.eq),
    **dict.fromkeys(("!=", "<>"), operator.ne),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_KEYWORDS = {"and", "or", "not", "in", "is", "missing", "otherwise"}
_TOKEN = re.compile(
    r"""(?P<number> [-+]? (?:[0-9]+ (?:\.[0-9]*)? | \.[0-9]+) (?:[eE][-+]?[0-9]+)? ) (?![\w.])
      | (?P<text>   "(?:[^"]|"")*"(?!") | '(?:[^']|'')*'(?!') )
      | (?P<name>   `(?:[^`]|``)*`(?!`) | \w[\w.]* )
      | (?P<symbol> [=!<>]= | <> | \S )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class _Token:
    kind: str  # "number", "text", "name" or, for keywords too, "symbol".
    text: str


def parse(condition: str, table: Table) -> pl.Expr:
    """Return the condition as an expression over `table.tiles`, or raise InputError."""
    if len(condition) > MAX_CHARACTERS:
        raise InputError(f"A condition may have {MAX_CHARACTERS:,} characters.")
    return _Parser(condition, table).condition()


def columns(condition: str) -> set[str]:
    """Return the names in a condition, before there is a table to check them against."""
    tokens = map(_token, _TOKEN.finditer(condition[:MAX_CHARACTERS]))
    return {token.text for token in tokens if token.kind == "name"}


def _token(match: re.Match[str]) -> _Token:
    kind, text = str(match.lastgroup), match[0]
    if kind != "symbol" and text[0] in "\"'`":
        return _Token(kind, text[1:-1].replace(2 * text[0], text[0]))
    return _Token("symbol", text.lower()) if text.lower() in _KEYWORDS else _Token(kind, text)


class _Parser:
    def __init__(self, condition: str, table: Table) -> None:
        self._table, self._names = table, table.tiles.columns
        self._tokens = [_token(match) for match in _TOKEN.finditer(condition)][::-1]

    def condition(self) -> pl.Expr:
        expression = pl.lit(True) if self._take("otherwise") else self._either(0)
        if self._tokens:
            raise self._unexpected("'and', 'or' or the end")
        return expression

    def _either(self, depth: int) -> pl.Expr:
        return pl.any_horizontal(self._several("or", lambda: self._both(depth)))

    def _both(self, depth: int) -> pl.Expr:
        return pl.all_horizontal(self._several("and", lambda: self._single(depth)))

    def _single(self, depth: int) -> pl.Expr:
        if depth > MAX_NESTING:
            raise InputError(f"Brackets and 'not' may be nested {MAX_NESTING} deep.")
        if self._take("not"):
            return ~self._single(depth + 1)
        if not self._take("("):
            return self._test()
        inside = self._either(depth + 1)
        self._require(")")
        return inside

    def _test(self) -> pl.Expr:
        left = self._operand()
        if self._take("is"):
            negated = self._take("not")
            self._require("missing")
            return self._column(left).is_null() ^ negated
        if (negated := self._take("not")) or self._take("in"):
            if negated:
                self._require("in")
            self._require("(")
            column = self._column(left)
            values = self._several(",", lambda: self._value(self._operand(), left))
            self._require(")")
            return column.is_in(values) ^ negated
        tests = []
        while symbol := next(filter(self._take, _COMPARISONS), None):
            right = self._operand()
            tests.append(self._compare(left, symbol, right))
            left = right
        if not tests:
            raise self._unexpected("a comparison such as > or ==, 'in' or 'is missing'")
        return pl.all_horizontal(tests)

    def _compare(self, left: _Token, symbol: str, right: _Token) -> pl.Expr:
        compare = _COMPARISONS[symbol]
        column = left if left.kind == "name" else right
        kind = self._kind(column)
        if kind == "text" and compare not in (operator.eq, operator.ne):
            raise InputError(f"{quoted(column.text)} holds text, which has no order for {symbol}.")
        if kind == "text" and right.kind == "name" and not match_name(right.text, self._names):
            raise InputError(f"{quoted(right.text)} is no column: put quotes around text.")

        def side(operand: _Token) -> pl.Expr:
            if operand.kind != "name":
                return pl.lit(self._value(operand, column))
            if self._kind(operand) != kind:
                raise InputError(f"{quoted(operand.text)} does not hold {kind}.")
            return self._column(operand)

        return compare(side(left), side(right))

    def _value(self, value: _Token, column: _Token) -> float | str | datetime:
        """Return a value as the kind that the column holds."""
        kind = self._kind(column)
        if value.kind == "name":
            raise InputError(f"Put quotes around the value {quoted(value.text)}.")
        if kind == "text":
            return value.text
        if kind == "numbers" and value.kind == "number":
            return float(value.text)
        if kind == "dates":
            with suppress(ValueError):
                if not (date := datetime.fromisoformat(value.text)).tzinfo:
                    return date
        example = ', written as "2024-01-31"' if kind == "dates" else ""
        raise InputError(
            f"{quoted(column.text)} holds {kind}{example}, and the {value.kind} "
            f"{quoted(value.text)} is not one."
        )

    def _column(self, operand: _Token) -> pl.Expr:
        # By place, as polars would read some names as patterns.
        column = pl.nth(self._names.index(self._name(operand)))
        return column.cast(pl.String) if self._kind(operand) == "text" else column

    def _kind(self, operand: _Token) -> str:
        held = self._table.tiles.schema[self._name(operand)]
        return "numbers" if held.is_numeric() else "dates" if held.is_temporal() else "text"

    def _name(self, operand: _Token) -> str:
        if operand.kind != "name":
            raise InputError(
                f"A test needs a column, and {quoted(operand.text)} is a value. "
                "Put backticks around a column's name if it is not one word."
            )
        return self._table.find(operand.text)

    def _operand(self) -> _Token:
        if not self._tokens or self._tokens[-1].kind == "symbol":
            raise self._unexpected("a column, a number or quoted text")
        return self._tokens.pop()

    def _several(self, separator: str, one: Callable[[], Any]) -> list[Any]:
        items = [one()]
        while self._take(separator):
            items.append(one())
        return items

    def _take(self, symbol: str) -> bool:
        if found := self._tokens[-1:] == [_Token("symbol", symbol)]:
            self._tokens.pop()
        return found

    def _require(self, symbol: str) -> None:
        if not self._take(symbol):
            raise self._unexpected(quoted(symbol))

    def _unexpected(self, wanted: str) -> InputError:
        found = quoted(self._tokens[-1].text) if self._tokens else "the end"
        return InputError(f"Expected {wanted}, but found {found}.")
