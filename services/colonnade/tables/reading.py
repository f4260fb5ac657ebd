"""From a file to a checked, typed table in the order of its IDs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from colonnade.tables import ids as id_rules
from colonnade.tables.cells import Places, Source
from colonnade.tables.columns import Typist, infer_column
from colonnade.tables.files import open_input
from colonnade.tables.limits import check_shape
from colonnade.tables.schema import Column, Kind, ReadOptions, Schema
from colonnade.tables.sources import open_source
from colonnade.tables.table import Table
from colonnade.tables.wording import counted, find_name, listed, match_name, quoted
from colonnade_core.errors import InputError

_DEFAULTS = ReadOptions()


def column_names(path: Path | str, options: ReadOptions = _DEFAULTS) -> list[str]:
    """Return the names in the header."""
    with open_input(Path(path)) as opened:
        return [name for name in open_source(opened, options).names if name]


def read_ids(path: Path | str, options: ReadOptions = _DEFAULTS, *, joined: bool = False) -> Table:
    """Read the IDs alone."""
    return read_table(path, replace(options, label=None), schema=Schema(()), joined=joined)


def read_table(
    path: Path | str,
    options: ReadOptions = _DEFAULTS,
    *,
    schema: Schema | None = None,
    joined: bool = False,
) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file.

    With a `schema`, its columns are read as it says and the others are ignored; without, it is
    inferred. A table that is `joined` with another holder's must have an ID column.
    """
    file = str(path)
    with open_input(Path(path)) as opened:
        source = open_source(opened, options)
        id_column = _id_column(source, options, file, joined)
        label = options.label and find_name(options.label, source.names, file, " for --label")
        if label and label == id_column:
            raise InputError(f"{file}: {quoted(label)} cannot be both the ID and the label.")
        special = [name for name in (id_column, label) if name]
        if schema is None:
            known, kinds = {}, _inferred_columns(source.names, options, special, file)
        else:
            known = _known_columns(source.names, options, schema, special, file)
            kinds = {name: None if c.kind == "unused" else c.kind for name, c in known.items()}
        as_text = [*special, *(name for name, kind in kinds.items() if kind == "category")]
        frame, places = _read(source, [*special, *kinds], as_text, file)

    notes = list(source.notes)
    keys = [] if id_column else id_rules.suggest_ids(frame)
    if frame.width:
        id_rules.check_last_row(frame, places)
    if id_column:
        ids, order = id_rules.sorted_ids(frame[id_column], places)
    else:
        order = pl.int_range(len(places.numbers), eager=True)
        ids = (order + 1).cast(pl.String).alias("row")
        likely = [name for name in keys if id_rules.is_key_like(name)]
        hint = f" If {quoted(likely[0])} is the ID, name it with --id." if likely else ""
        notes.append(f"There is no ID column, so rows are numbered from 1.{hint}")
    if schema is None and (unnamed := source.names.count("")):
        notes.append(f"Left out {counted(unnamed, 'unnamed column')}.")

    typist = Typist(
        frame.select(pl.nth(range(len(special), frame.width))), places, options, source.decimal
    )
    labels = typist.categories(frame[label]).gather(order) if label else None
    columns, typed = [], []
    for name, kind in kinds.items():
        # Each column is let go as its sorted copy is made, so the table is never held twice.
        values = typist.typed(frame.drop_in_place(name), kind).rechunk().gather(order)
        column = known.get(name) or infer_column(
            values, file, categorical=kind == "category", keys=keys
        )
        columns.append(column)
        typed.append(values.alias(column.name))
        notes.extend(_notes(column, values))
    schema = Schema(tuple(columns))
    check_shape(f"{file}, with an indicator column for each category,", len(ids), schema.width)
    frame = pl.DataFrame(typed)
    return Table(file, ids, not id_column, frame, labels, schema, tuple(notes), opened.fingerprint)


def _id_column(source: Source, options: ReadOptions, file: str, joined: bool) -> str | None:
    if options.id is not None:
        return find_name(options.id, source.names, file, " for --id")
    name = match_name("id", source.names)
    if name is None and joined:
        names = [name for name, count in Counter(source.names).items() if name and count == 1]
        raise id_rules.no_id_error(file, id_rules.suggest_ids(source.read(names, ())[0]))
    return name


def _inferred_columns(
    names: Sequence[str], options: ReadOptions, special: Sequence[str], file: str
) -> dict[str, Kind | None]:
    """Return the feature columns, with the kind of those whose kind the user gave."""
    dropped = {find_name(name, names, file, " for --drop") for name in options.drop}
    coded = {find_name(name, names, file, " for --categorical") for name in options.categorical}
    left_out = {"", *dropped, *special}
    return {name: "category" if name in coded else None for name in names if name not in left_out}


def _known_columns(
    names: Sequence[str], options: ReadOptions, schema: Schema, special: Sequence[str], file: str
) -> dict[str, Column]:
    """Return the schema's columns by their names in this file."""
    expected = [column.name for column in schema.columns]
    dropped = {match_name(name, expected) for name in options.drop}
    known, missing = {}, []
    for column in schema.columns:
        name = match_name(column.name, names)
        if column.name in dropped or name in special:
            continue
        if name is not None and (name == column.name or name not in expected):
            known[name] = column
        elif column.kind != "unused":
            missing.append(column.name)
    if missing:
        raise InputError(
            f"{file} lacks {counted(len(missing), 'column')} that the model or the registered "
            f"data set has: {listed(missing)}. Add what is missing; columns are matched by name."
        )
    return known


def _read(
    source: Source, wanted: list[str], as_text: list[str], file: str
) -> tuple[pl.DataFrame, Places]:
    counts = Counter(source.names)
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise InputError(f"{file} has several columns named {listed(repeated)}. Rename them.")
    frame, places = source.read(wanted, set(as_text))
    if places.numbers.is_empty():
        raise InputError(f"{file} has a header and no rows.")
    return frame, places


def _notes(column: Column, values: pl.Series) -> Iterator[str]:
    name, missing = quoted(column.name), values.null_count()
    if column.kind == "unused":
        state = "empty" if missing == len(values) else "constant"
        if values.min() != values.max():
            state = "not constant now, but was when first read"
        yield f"{name} is {state}, and adds nothing to training."
    elif column.kind != "category":
        if missing:
            yield f"{name} has {counted(missing, 'missing cell')}, read as the training mean."
    else:
        if missing and None in column.categories:
            yield f"{name} has {counted(missing, 'missing cell')}, read as a category."
        if unseen := len(values) - values.is_in(column.categories, nulls_equal=True).sum():
            cells = counted(int(unseen), "cell")
            yield f"{name} has {cells} of an unseen category, which set no indicator."
        spellings = Counter(value.casefold() for value in column.categories if value)
        if alike := [v for v in column.categories if v and spellings[v.casefold()] > 1]:
            yield f"{name} has categories that differ only in letter case: {listed(alike)}."
