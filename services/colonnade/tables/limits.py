"""The largest table that a node reads."""

from colonnade_core.errors import InputError

MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000  # In the file, and again once encoded.
MAX_CELLS = 2_000_000_000  # Likewise.
MAX_CATEGORIES = 1_000  # In one column.
MAX_LINE = 1 << 20  # Characters.
MAX_BYTES = 32 << 30  # Of text, once decompressed.
MAX_WORKBOOK_BYTES = 2 << 30  # Once decompressed. A workbook is read whole.


def check_limit(file: object, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{file} is past the limit of {limit:,} {what}. Use a smaller table.")


def check_shape(file: object, rows: int, columns: int) -> None:
    check_limit(file, rows, MAX_ROWS, "rows")
    check_limit(file, columns, MAX_COLUMNS, "columns")
    check_limit(file, rows * columns, MAX_CELLS, "cells")
