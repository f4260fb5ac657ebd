"""How messages and notes quote, count and list things, and how names are matched."""

import difflib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from colonnade_core.errors import InputError

LONGEST_QUOTED = 40


def quoted(text: object) -> str:
    """Return a cell or a name, shortened, with control characters made harmless."""
    text = str(text)
    return repr(text if len(text) <= LONGEST_QUOTED else text[: LONGEST_QUOTED - 3] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(texts: Iterable[object], most: int = 6) -> str:
    items = list(texts)
    shown = ", ".join(map(quoted, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def normalize_name(name: str) -> str:
    """Return a column's name without the spacing and accent forms that nobody can see."""
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))  # To polars.
    return f"[{name}]" if is_pattern else name


def match_name(name: str, names: Sequence[str]) -> str | None:
    """Return the name as spelled in `names`; letter case matters only to tell two apart."""
    name = normalize_name(name)
    if name in names:
        return name
    matches = {other for other in names if other.casefold() == name.casefold()}
    return matches.pop() if len(matches) == 1 else None


def find_name(name: str, names: Sequence[str], file: str, purpose: str = "") -> str:
    if found := match_name(name, names):
        return found
    close = difflib.get_close_matches(name, names, n=1)
    hint = (
        f"Did you mean {quoted(close[0])}?"
        if close
        else f"Its columns are {listed(filter(None, names), 12)}."
    )
    raise InputError(f"{file} has no column {quoted(name)}{purpose}. {hint}")


def unseen_notes(counts: Mapping[str, int]) -> list[str]:
    """Word the result of `Table.count_unseen`."""
    note = "{} has {} of an unseen category, which set no indicator."
    return [note.format(quoted(name), counted(counts[name], "cell")) for name in sorted(counts)]
