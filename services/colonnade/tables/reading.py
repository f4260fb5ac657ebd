"""From a file to a checked, typed table in the order of its IDs."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain

import polars as pl

from colonnade.tables.cells import RowOrigins, memory_size, to_text
from colonnade.tables.ids import ordering as id_rules
from colonnade.tables.ids.keys import id_columns, join_key
from colonnade.tables.limits import check_memory, check_shape
from colonnade.tables.locations import Location, locate
from colonnade.tables.parsing.columns import (
    ZERO_FRACTION,
    ColumnParser,
    complete_column,
    counts_rows,
    shown_mark,
)
from colonnade.tables.parsing.numbers import is_constant
from colonnade.tables.parsing.summary_rows import check_footnote, check_totals
from colonnade.tables.schema import Column, Kind, ReadOptions, Schema
from colonnade.tables.sources.opening import open_source
from colonnade.tables.sources.source import Source, check_repeated_header
from colonnade.tables.storage.shards import collect_column, map_shards, numbered, shards_of
from colonnade.tables.storage.tiles import Tiles
from colonnade.tables.table import Table
from colonnade.tables.wording import counted, find_name, listed, match_name, quoted
from colonnade_core import spill
from colonnade_core.errors import InputError
from colonnade_core.pool import IN_PROCESS, Pool

_DEFAULTS = ReadOptions()
_MOST_FAULTS = 20
_STATED_KINDS: dict[str, Kind] = {
    "numeric": "number",
    "log": "number",
    "robust": "number",
    "categorical": "category",
}


def column_names(path: Location | str, options: ReadOptions = _DEFAULTS) -> list[str]:
    """Return the names in the header."""
    with open_source(locate(path), options) as source:
        return [name for name in source.names if name]


def read_ids(
    path: Location | str,
    options: ReadOptions = _DEFAULTS,
    *,
    joined: bool = False,
    pool: Pool = IN_PROCESS,
) -> Table:
    """Read the IDs alone."""
    options = replace(options, label=None)
    return read_table(path, options, schema=Schema(()), joined=joined, pool=pool)


def original_ids(rows: pl.DataFrame, path: Location, options: ReadOptions) -> pl.DataFrame:
    """Return a result with its IDs in the type and spelling that they have in a saved frame."""
    with open_source(path, options) as source:
        key = _id_columns(source, options, str(path), joined=False)
        if not key or (len(key) > 1 and rows.columns[: len(key)] != key):
            return rows
        frame, origins = source.read(key, key)
    known, order = id_rules.sorted_ids([frame[name] for name in key], origins, options)
    parts = rows.get_columns()[: len(key)]
    places = join_key(parts).replace_strict(known, order)
    return rows.with_columns(
        frame[name].gather(places).alias(part.name) for name, part in zip(key, parts, strict=True)
    )


def read_table(
    path: Location | str,
    options: ReadOptions = _DEFAULTS,
    *,
    schema: Schema | None = None,
    joined: bool = False,
    pool: Pool = IN_PROCESS,
    lenient: bool = False,
    extra: Collection[str] = (),
) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file, a folder of parts, or a database's table or query.

    With a `schema`, its columns are read as it says and the others are ignored; without, it is
    inferred. A table that is `joined` with another holder's must have an ID column. If a `pool`'s
    workers read it, all but its IDs and labels stay with them. A `lenient` reading, which takes no
    pool, reads an unreadable number or date as missing, and lists the rows that have one.
    Dropped columns that `extra` names are in the frame but not the schema, so they are no features.
    """
    file = str(location := locate(path))
    opening = options
    if schema and not options.decimal and any(c.decimal == "," for c in schema.columns):
        opening = replace(options, decimal=",")  # Or the source would take 5.300 for 5.3.
    with open_source(location, opening, pool) as source:
        key = _id_columns(source, options, file, joined)
        label = options.label and find_name(options.label, source.names, file, " for --label")
        if label in key:
            raise InputError(f"{file}: {quoted(label)} cannot be both the ID and the label.")
        special = [name for name in (*key, label) if name]
        if schema is None:
            known, stated = {}, _stated_options(source.names, options, special, file)
            kinds = {name: _STATED_KINDS.get(option) for name, option in stated.items()}
        else:
            known, stated = _known_columns(source.names, options, schema, special, file), {}
            kinds = {name: column.kind for name, column in known.items()}
        aside = _extra_columns(source.names, options, schema, extra, special)
        kinds |= aside
        as_text = [*special, *(name for name, kind in kinds.items() if kind == "category")]
        frame, origins = _read(source, [*special, *kinds], as_text, file)
        notes, decimal, fingerprint = list(source.notes), source.decimal, source.fingerprint
        if schema is None and (unnamed := source.names.count("")):
            notes.append(f"Left out {counted(unnamed, 'unnamed column')}.")
        for marker in options.na if schema is None else ():
            if "=" in marker and not match_name(marker.partition("=")[0], source.names):
                notes.append(f"--na {quoted(marker)} names no column of this table.")
    del source  # It may hold the whole file.

    last_row, keys = frame.last_row(), [] if key else id_rules.suggest_ids(frame)
    key_cells = [frame.pop(name) for name in key]
    names = next(iter(key_cells or frame), pl.Series())
    if checks_totals := schema is None and options.totals != "none":
        check_footnote(last_row, names, origins)
    faults: list[str] = []
    order = numbered(len(origins.numbers))
    if key:
        with _collecting(faults):
            ids, order = id_rules.sorted_ids(key_cells, origins, options, pool)
    else:
        ids = map_shards(lambda rows: (rows + 1).cast(pl.String), order).alias("row")
        likely = [name for name in keys if id_rules.is_key_like(name)]
        hint = f" If {quoted(likely[0])} is the ID, name it with --id." if likely else ""
        notes.append(f"There is no ID column, so rows are numbered from 1.{hint}")

    if lenient:
        origins = replace(origins, unreadable=[])
    labels = frame.pop(label) if label else None
    if schema is None:
        decimal = decimal or shown_mark(frame)
    elif decimal != ".":  # Among other rows, a cell such as 1.234 must not become a thousand.
        decimal = None
    parser = ColumnParser(origins, options, decimal)
    reader = _ColumnReader(parser, order, file, kinds, known, stated, keys)
    labels = None if labels is None else reader.in_order(parser.labels(reader.whole(labels)))
    frame, found = frame.convert_columns(reader.feature)
    if checks_totals:
        with _collecting(faults):
            check_totals(names, frame, order, origins)
    faults += chain(*(each.faults for each in found))
    if len(faults) > _MOST_FAULTS:
        faults[_MOST_FAULTS:] = [f"And {counted(len(faults) - _MOST_FAULTS, 'more fault')}."]
    if faults:
        raise InputError("\n".join(faults))

    notes += chain(*(each.notes for each in found))
    schema = Schema(tuple(each.column for each in found if each.column))
    check_shape(f"{file}, with an indicator column for each category,", len(ids), schema.width)
    bad = frozenset(chain(*(ids.filter(rows.gather(order)) for rows in origins.unreadable or ())))
    return Table(file, ids, not key, frame, labels, schema, tuple(notes), fingerprint, options, bad)


@contextmanager
def _collecting(faults: list[str]) -> Iterator[None]:
    """Note a fault and go on, so that one run reports them all."""
    try:
        yield
    except InputError as error:
        faults.append(str(error))


@dataclass
class _Findings:
    column: Column | None = None  # None if it is no feature.
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


@dataclass
class _ColumnReader:
    """Types whole columns, and puts them in the order of the IDs."""

    parser: ColumnParser
    order: pl.Series
    file: str
    kinds: dict[str, Kind | None]
    known: dict[str, Column]  # The columns of a given schema.
    stated: dict[str, str]  # The features to infer, each with its option.
    keys: Sequence[str]
    collection: spill.Collection = field(default_factory=spill.Collection)

    def feature(self, cells: pl.Series) -> tuple[pl.Series, _Findings]:
        name, found, before = cells.name, _Findings(), len(self.parser.notes)
        cells, values = self.whole(cells), None
        with _collecting(found.faults):
            if column := self.known.get(name):
                values, found.column = self.parser.read(cells, column).alias(column.name), column
            else:
                values, column = self.parser.infer(cells, self.kinds[name])
            values = self.in_order(values)
            found.notes += self.parser.notes[before:]
            if self.stated.get(name) == "" and counts_rows(values):
                found.notes.append(
                    f"Left out {quoted(name)}, which numbers the rows. Keep it with --numeric."
                )
            elif name in self.stated:
                found.column = self._completed(column, values)
            if found.column:
                found.notes += _notes(found.column, values)
        if values is None:
            values = pl.Series(name, dtype=pl.Float64).clear(len(cells))
        return values, found

    def _completed(self, column: Column, values: pl.Series) -> Column:
        option = self.stated[column.name]
        column = complete_column(column, values, self.file, stated=bool(option), keys=self.keys)
        if column.kind == "number" and option in ("log", "robust"):
            return replace(column, transform="log" if option == "log" else "robust")
        return column

    def whole(self, cells: pl.Series) -> pl.Series:
        check_memory(f"{self.file}: column {quoted(cells.name)}", memory_size(cells.to_frame()))
        return cells

    def in_order(self, values: pl.Series) -> pl.Series:
        return collect_column(map(values.rechunk().gather, shards_of(self.order)), self.collection)


def read_rows(frame: pl.DataFrame, name: str, options: ReadOptions, schema: Schema) -> Table:
    """Read a few rows that came in a call, and keep their order."""
    key = id_columns(options, frame.columns, name, " for the ID")
    known = _known_columns(frame.columns, replace(options, drop=()), schema, key, name)
    used = {given: column for given, column in known.items() if column.kind != "unused"}
    origins = RowOrigins.counting(name, frame.height)
    ids = id_rules.unsorted_ids([frame[each] for each in key], origins, options)
    parser = ColumnParser(origins, options, None)
    typed = pl.DataFrame(
        [parser.read(_spelt_as_known(frame.get_column(n), c), c) for n, c in used.items()]
    )
    typed.columns = [column.name for column in used.values()]
    return Table(name, ids, False, Tiles.of(typed), None, schema, (), "", options)


def _spelt_as_known(cells: pl.Series, column: Column) -> pl.Series:
    """Spell a call's dates and decimals as the categories that they equal."""
    if column.kind != "category" or cells.dtype not in (pl.Float64, pl.Datetime):
        return cells
    known = pl.Series(column.categories, dtype=pl.String).drop_nulls()
    if cells.dtype == pl.Float64:
        values = known.cast(pl.Float64, strict=False)
    else:
        values = known.str.to_datetime("%F", time_unit="us", strict=False)
    single = values.is_not_null() & values.is_unique()
    spelt = cells.replace_strict(values.filter(single), known.filter(single), default=None)
    return spelt.cast(pl.String).fill_null(to_text(cells, column.name))


def _id_columns(source: Source, options: ReadOptions, file: str, joined: bool) -> list[str]:
    if options.id is not None:
        return id_columns(options, source.names, file, " for --id")
    if name := match_name("id", source.names):
        return [name]
    if not joined:
        return []
    names = [name for name, count in Counter(source.names).items() if name and count == 1]
    hint = "No column has a different value in every row, so name several, as in --id A,B."
    if candidates := id_rules.suggest_ids(source.read(names, ())[0]):
        hint = f"These have a different value in every row: {listed(candidates)}."
    raise InputError(
        f"{file} has no column 'id', and rows are never joined by position. "
        f"Name the ID column with --id. {hint}"
    )


def _stated_options(
    names: Sequence[str], options: ReadOptions, special: Sequence[str], file: str
) -> dict[str, str]:
    """Return the feature columns, each with the option that says what it is, if any does."""
    stated: dict[str, str] = {}
    for option in _STATED_KINDS:
        for given in getattr(options, option):
            name = find_name(given, names, file, f" for --{option}")
            earlier = stated.get(name, option)
            if earlier != option and (earlier != "numeric" or option == "categorical"):
                raise InputError(
                    f"{file}: {quoted(name)} cannot be both --{earlier} and --{option}."
                )
            stated[name] = option
    dropped = {find_name(name, names, file, " for --drop") for name in options.drop}
    left_out = {"", *dropped, *special}
    return {name: stated.get(name, "") for name in names if name not in left_out}


def _extra_columns(
    names: Sequence[str],
    options: ReadOptions,
    schema: Schema | None,
    extra: Collection[str],
    special: Sequence[str],
) -> dict[str, Kind | None]:
    """Return the dropped columns that are wanted all the same, each with its kind if known."""
    kinds = {
        match_name(given, names): kind
        for option, kind in _STATED_KINDS.items()
        for given in getattr(options, option)
    }
    if schema and extra:
        kinds |= {match_name(c.name, names): c.kind for c in schema.columns if c.kind != "unused"}
    dropped = {match_name(given, names) for given in options.drop}
    wanted = dropped & {match_name(given, names) for given in extra}
    return {name: kinds.get(name) for name in names if name in wanted and name not in special}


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
) -> tuple[Tiles, RowOrigins]:
    counts = Counter(source.names)
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise InputError(f"{file} has several columns named {listed(repeated)}. Rename them.")
    frame, origins = source.read(wanted, set(as_text))
    if origins.numbers.is_empty():
        raise InputError(f"{file} has a header and no rows.")
    check_repeated_header(frame, origins)
    return frame, origins


def _notes(column: Column, values: pl.Series) -> Iterator[str]:
    name, missing = quoted(column.name), values.null_count()
    if column.kind == "unused":
        state = "empty" if missing == len(values) else "constant"
        if not is_constant(values.min(), values.max()):
            state = "not constant now, but was when first read"
        yield f"{name} is {state}, and adds nothing to training."
    elif column.kind != "category":
        if missing:
            yield f"{name} has {counted(missing, 'missing cell')}, read as the training mean."
    else:
        if missing and None in column.categories:
            yield f"{name} has {counted(missing, 'missing cell')}, read as a category."
        folded = {value: value.casefold().rstrip(".") for value in column.categories if value}
        counts = Counter(folded.values())
        if alike := [value for value, key in folded.items() if counts[key] > 1]:
            yield f"{name} has categories that differ only in case or a period: {listed(alike)}."
        if zeros := [value for value in folded if re.fullmatch(ZERO_FRACTION, value)]:
            yield f"{name} has categories that only zeros tell from another: {listed(zeros)}."
