"""Reading, encoding and writing tables.

Names load on first use, so that a node which only stores options never imports polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from colonnade.tables.files import atomic_file, check_output
from colonnade.tables.limits import MAX_COLUMNS, MAX_ROWS
from colonnade.tables.locations import Location, locate
from colonnade.tables.schema import Column, ReadOptions, Schema

if TYPE_CHECKING:
    from colonnade.tables.description import describe
    from colonnade.tables.encoding.encoder import Encoder
    from colonnade.tables.ids.ordering import id_order
    from colonnade.tables.reading import column_names, original_ids, read_ids, read_rows, read_table
    from colonnade.tables.sources.frames import save_frame
    from colonnade.tables.table import Table
    from colonnade.tables.writing import write_table

__all__ = [
    "MAX_COLUMNS",
    "MAX_ROWS",
    "Column",
    "Encoder",
    "Location",
    "ReadOptions",
    "Schema",
    "Table",
    "atomic_file",
    "check_output",
    "column_names",
    "describe",
    "id_order",
    "locate",
    "original_ids",
    "read_ids",
    "read_rows",
    "read_table",
    "save_frame",
    "write_table",
]

_MODULES = {
    "Encoder": "encoding.encoder",
    "Table": "table",
    "column_names": "reading",
    "describe": "description",
    "id_order": "ids.ordering",
    "original_ids": "reading",
    "read_ids": "reading",
    "read_rows": "reading",
    "read_table": "reading",
    "save_frame": "sources.frames",
    "write_table": "writing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
