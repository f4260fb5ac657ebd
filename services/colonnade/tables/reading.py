"""From a file to a checked, typed table in the order of its IDs."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import polars as pl

from colonnade.tables import ids as id_rules
from colonnade.tables.cells import RowOrigins, Source, memory_size, to_text
from colonnade.tables.columns import ColumnParser, infer_column
from colonnade.tables.limits import check_memory, check_shape
from colonnade.tables.locations import Location, locate
from colonnade.tables.schema import Column, Kind, ReadOptions, Schema
from colonnade.tables.shards import collect_column, map_shards, numbered, shards_of
from colonnade.tables.sources import open_source
from colonnade.tables.summary_rows import check_footnote, check_totals
from colonnade.tables.table import Table
from colonnade.tables.tiles import Cells, convert_columns, map_columns
from colonnade.tables.wording import counted, find_name, listed, match_name, quoted
from colonnade_core import spill
from colonnade_core.errors import InputError
from colonnade_core.pool import IN_PROCESS, Pool

_DEFAULTS = ReadOptions()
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


def original_ids(ids: pl.Series, path: Location, options: ReadOptions) -> pl.Series:
    """Return a result's IDs in the type and spelling that they have in a saved frame."""
    with open_source(path, options) as source:
        if (name := _id_column(source, options, str(path), joined=False)) is None:
            return ids
        frame, origins = source.read([name], [name])
    known, order = id_rules.sorted_ids(frame[name], origins, options)
    return frame[name].gather(ids.replace_strict(known, order)).alias(ids.name)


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
    pool, lists the rows that have an unreadable number or date, and does not stop at them.
    Dropped columns that `extra` names are in the frame but not the schema, so they are no features.
    """
    file = str(location := locate(path))
    with open_source(location, options, pool) as source:
        id_column = _id_column(source, options, file, joined)
        label = options.label and find_name(options.label, source.names, file, " for --label")
        if label and label == id_column:
            raise InputError(f"{file}: {quoted(label)} cannot be both the ID and the label.")
        special = [name for name in (id_column, label) if name]
        if schema is None:
            known, stated = {}, _stated_options(source.names, options, special, file)
            kinds = {name: _STATED_KINDS.get(option) for name, option in stated.items()}
        else:
            known, stated = _known_columns(source.names, options, schema, special, file), {}
            kinds = {name: None if c.kind == "unused" else c.kind for name, c in known.items()}
        aside = _extra_columns(source.names, options, schema, extra, special)
        kinds |= aside
        as_text = [*special, *(name for name, kind in kinds.items() if kind == "category")]
        frame, origins = _read(source, [*special, *kinds], as_text, file)
        notes, decimal, fingerprint = list(source.notes), source.decimal, source.fingerprint
        if schema is None and (unnamed := source.names.count("")):
            notes.append(f"Left out {counted(unnamed, 'unnamed column')}.")
    del source  # It may hold the whole file.

    last_row, keys = frame.tail(1), [] if id_column else id_rules.suggest_ids(frame)
    names = frame.drop_in_place(id_column) if id_column else next(iter(frame), pl.Series())
    check_footnote(last_row, names, origins)
    if id_column:
        ids, order = id_rules.sorted_ids(names, origins, options, pool)
    else:
        order = numbered(len(origins.numbers))
        ids = map_shards(lambda rows: (rows + 1).cast(pl.String), order).alias("row")
        likely = [name for name in keys if id_rules.is_key_like(name)]
        hint = f" If {quoted(likely[0])} is the ID, name it with --id." if likely else ""
        notes.append(f"There is no ID column, so rows are numbered from 1.{hint}")

    if lenient:
        origins = replace(origins, unreadable=[])
    labels = frame.drop_in_place(label) if label else None
    parser = _SortingParser(ColumnParser(frame, origins, options, decimal), order, file)
    labels = None if labels is None else parser.labels(labels)
    frame, remarks = convert_columns(partial(parser.feature, kinds, known), frame)
    check_totals(names, frame, order, origins)

    def described(values: pl.Series) -> tuple[Column, list[str]]:
        column = by_name.get(values.name) or _infer(values, stated[values.name], file, keys)
        return column, [*_notes(column, values)]

    by_name = {column.name: column for column in known.values()}
    columns = map_columns(described, frame, [name for name in frame.columns if name not in aside])
    notes += chain(*remarks, *(own for _, own in columns))
    schema = Schema(tuple(column for column, _ in columns))
    check_shape(f"{file}, with an indicator column for each category,", len(ids), schema.width)
    bad = frozenset(chain(*(ids.filter(rows.gather(order)) for rows in origins.unreadable or ())))
    return Table(
        file, ids, not id_column, frame, labels, schema, tuple(notes), fingerprint, options, bad
    )


class _SortingParser:
    """Types whole columns, and puts them in the order of the IDs."""

    def __init__(self, parser: ColumnParser, order: pl.Series, file: str) -> None:
        self._parser, self._order, self._file = parser, order, file
        self._collection = spill.Collection()

    def labels(self, cells: pl.Series) -> pl.Series:
        return self._in_order(self._parser.categories(self._whole(cells), labels=True))

    def feature(
        self, kinds: Mapping[str, Kind | None], known: Mapping[str, Column], cells: pl.Series
    ) -> tuple[pl.Series, list[str]]:
        """Also return the notes on it."""
        name, parser, column = cells.name, self._parser, known.get(cells.name)
        before = len(parser.notes)
        cells = parser.parse(self._whole(cells), kinds[name], column.categories if column else ())
        return self._in_order(cells).alias(column.name if column else name), parser.notes[before:]

    def _whole(self, cells: pl.Series) -> pl.Series:
        check_memory(f"{self._file}: column {quoted(cells.name)}", memory_size(cells.to_frame()))
        return cells

    def _in_order(self, values: pl.Series) -> pl.Series:
        return collect_column(
            map(values.rechunk().gather, shards_of(self._order)), self._collection
        )


def read_rows(frame: pl.DataFrame, name: str, options: ReadOptions, schema: Schema) -> Table:
    """Read a few rows that came in a call, and keep their order."""
    id_column = find_name(options.id or "id", frame.columns, name, " for the ID")
    known = _known_columns(frame.columns, replace(options, drop=()), schema, [id_column], name)
    used = {given: column for given, column in known.items() if column.kind != "unused"}
    origins = RowOrigins.counting(name, frame.height)
    ids = id_rules.unsorted_ids(frame[id_column], origins, options)
    parser = ColumnParser(
        pl.DataFrame({name: frame[name] for name in used}), origins, options, None
    )
    typed = pl.DataFrame(
        [
            parser.parse(_spelt_as_known(frame[given], c), c.kind, c.categories).alias(c.name)
            for given, c in used.items()
        ]
    )
    return Table(name, ids, False, typed, None, schema, (), "", options)


def _spelt_as_known(cells: pl.Series, column: Column) -> pl.Series:
    """A call brings dates and decimals as plain values, and a category is known by its text."""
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


def _id_column(source: Source, options: ReadOptions, file: str, joined: bool) -> str | None:
    if options.id is not None:
        return find_name(options.id, source.names, file, " for --id")
    name = match_name("id", source.names)
    if name is None and joined:
        names = [name for name, count in Counter(source.names).items() if name and count == 1]
        raise id_rules.no_id_error(file, id_rules.suggest_ids(source.read(names, ())[0]))
    return name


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


def _infer(values: pl.Series, option: str, file: str, keys: Sequence[str]) -> Column:
    column = infer_column(values, file, stated=bool(option), keys=keys)
    if column.kind == "number" and option in ("log", "robust"):
        return replace(column, transform="log" if option == "log" else "robust")
    return column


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
) -> tuple[Cells, RowOrigins]:
    counts = Counter(source.names)
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise InputError(f"{file} has several columns named {listed(repeated)}. Rename them.")
    frame, origins = source.read(wanted, set(as_text))
    if origins.numbers.is_empty():
        raise InputError(f"{file} has a header and no rows.")
    return frame, origins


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
        folded = {value: value.casefold().rstrip(".") for value in column.categories if value}
        counts = Counter(folded.values())
        if alike := [value for value, key in folded.items() if counts[key] > 1]:
            yield f"{name} has categories that differ only in case or a period: {listed(alike)}."
