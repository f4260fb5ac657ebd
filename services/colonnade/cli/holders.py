"""From the files on a command line to named holders, each with its own reading options."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from colonnade.cli.commands import LISTED_READING, SINGLE_READING, flag, reading_settings
from colonnade.client.source import Source
from colonnade.tables import ReadOptions, locate
from colonnade_core.errors import InputError

_READING = (*SINGLE_READING, *LISTED_READING)
_NAME_BYTES = 56  # Leaves room for a number within the longest name that a node may have.


def inspect(args: argparse.Namespace) -> None:
    """`colonnade inspect`: read one file as a job with these options would."""
    from colonnade.tables import describe, read_table

    args.data = [args.file]
    (source,) = holder_sources(args, holder_names(args.data), training=True).values()
    options = replace(ReadOptions(**source.reading), label=args.label)
    print(describe(read_table(args.file, options)))


def holder_names(files: Sequence[str]) -> list[str]:
    """Name holders after their files or, where files have one name, after their folders."""
    paths = [Path(str(locate(file))).absolute() for file in files]
    stems = [_node_name(_stem(path)) for path in paths]
    names: list[str] = []
    for path, stem in zip(paths, stems, strict=True):
        rivals = [other for other, same in zip(paths, stems, strict=True) if same == stem]
        by_folder = len(rivals) > 1 and len({rival.parent for rival in rivals}) == len(rivals)
        name = base = _node_name(path.parent.name) if by_folder else stem
        number = 1
        while name.casefold() in (taken.casefold() for taken in names):
            number += 1
            name = f"{base}-{number}"
        names.append(name)
    return names


def holder_sources(
    args: argparse.Namespace, names: Sequence[str], *, training: bool
) -> dict[str, Source]:
    """Return each holder's file with its options: in training, only for the columns that it has."""
    given = _by_holder(args, names)
    for option in ("drop", "categorical", "numeric", "log", "robust"):
        if training and len(names) > 1 and (unaddressed := _unaddressed(args, option, names)):
            _keep_where_present(option, unaddressed, args.data, given)
    return {
        name: Source(file, **reading_settings(options))
        for name, file, options in zip(names, args.data, given, strict=True)
    }


def drops_by_holder(args: argparse.Namespace, names: Sequence[str]) -> list[list[str]]:
    """Return --drop for registered data sets, which take no other reading option."""
    for option in _READING:
        if option != "drop" and getattr(args, option):
            raise InputError(
                f"{flag(option)} is for files. A data set is read as its owner registered it: "
                "see `colonnade dataset update`."
            )
    drops: list[list[str]] = [[] for _ in names]
    for text in args.drop:
        places, column = _addressed(text, names, names)
        drops[places[0] if places else 0].append(column)
    return drops


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _node_name(text: str) -> str:
    name = re.sub(r"[^\w.-]+", "_", text).strip("._-")
    return name.encode()[:_NAME_BYTES].decode(errors="ignore") or "table"


def _addressed(text: str, names: Sequence[str], files: Sequence[str]) -> tuple[list[int], str]:
    """Split HOLDER:VALUE into the places meant and the value. Other colons are the value's own."""
    prefix, colon, value = text.partition(":")
    prefix = prefix.casefold()
    places = [place for place, name in enumerate(names) if name.casefold() == prefix] or [
        place
        for place, file in enumerate(files)
        if prefix in (file.casefold(), Path(file).name.casefold(), _stem(Path(file)).casefold())
    ]
    return (places, value) if colon and places else ([], text)


def _unaddressed(args: argparse.Namespace, option: str, names: Sequence[str]) -> list[str]:
    return [text for text in getattr(args, option) if not _addressed(text, names, args.data)[0]]


def _by_holder(args: argparse.Namespace, names: Sequence[str]) -> list[dict[str, list[str]]]:
    """Give each holder the values meant for all, and then its own, which take precedence."""
    given: list[dict[str, list[str]]] = [{} for _ in names]
    for option in _READING:
        for_all = _unaddressed(args, option, names)
        if option in SINGLE_READING and len(set(for_all)) > 1:
            key = f" For a key of several columns, write --id {','.join(for_all)}"
            raise InputError(
                f"{flag(option)} is given more than once, so say whose each is, as in "
                f"{flag(option)} {names[-1]}:{for_all[-1]}. The holders are {', '.join(names)}."
                f"{key if option == 'id' else ''}"
            )
        for marker in for_all if option == "na" else ():
            # Unlike a mistyped column, a marker that is in no file would go unnoticed.
            if mistyped := re.match(r"([^\W\d][\w.-]*):", marker):
                raise InputError(
                    f"--na {marker}: the holders are {', '.join(names)}, not {mistyped[1]}. "
                    f"For a marker with a colon in it, write --na {names[0]}:{marker}"
                )
        addressed = [_addressed(text, names, args.data) for text in getattr(args, option)]
        for place, options in enumerate(given):
            options[option] = for_all + [value for places, value in addressed if place in places]
    return given


def _keep_where_present(
    option: str, columns: list[str], files: Sequence[str], given: list[dict[str, list[str]]]
) -> None:
    """Keep each of `columns` only for the holders whose file has it. They start every list."""
    from colonnade.tables import column_names

    nowhere = set(columns)
    for file, options in zip(files, given, strict=True):
        header = column_names(file, ReadOptions(**reading_settings(options)))
        names = {name.casefold() for name in header}
        present = [column for column in columns if column.strip().casefold() in names]
        options[option] = present + options[option][len(columns) :]
        nowhere -= set(present)
    if nowhere:
        files = [str(locate(file)) for file in files]  # Without any password.
        raise InputError(
            f"{flag(option)} {min(nowhere)}: none of {', '.join(files)} has such a column. "
            "`colonnade inspect FILE` lists them."
        )
