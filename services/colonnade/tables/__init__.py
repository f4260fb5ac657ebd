"""Reading, encoding and writing tables.

Names load on first use, so that a node which only stores options never imports polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from colonnade.tables.files import atomic_file as atomic_file
from colonnade.tables.files import check_output as check_output
from colonnade.tables.limits import MAX_COLUMNS as MAX_COLUMNS
from colonnade.tables.locations import locate as locate
from colonnade.tables.schema import Column as Column
from colonnade.tables.schema import ReadOptions as ReadOptions
from colonnade.tables.schema import Scales as Scales
from colonnade.tables.schema import Schema as Schema

if TYPE_CHECKING:
    from colonnade.tables.encoding import Encoder as Encoder
    from colonnade.tables.ids.ordering import id_order as id_order
    from colonnade.tables.reading import column_names as column_names
    from colonnade.tables.reading import original_ids as original_ids
    from colonnade.tables.reading import read_ids as read_ids
    from colonnade.tables.reading import read_rows as read_rows
    from colonnade.tables.reading import read_table as read_table
    from colonnade.tables.registered import measure as measure
    from colonnade.tables.table import Table as Table
    from colonnade.tables.table import describe as describe
    from colonnade.tables.writing import save_frame as save_frame
    from colonnade.tables.writing import write_table as write_table

_MODULES = {
    "Encoder": "encoding",
    "Table": "table",
    "column_names": "reading",
    "describe": "table",
    "id_order": "ids.ordering",
    "measure": "registered",
    "original_ids": "reading",
    "read_ids": "reading",
    "read_rows": "reading",
    "read_table": "reading",
    "save_frame": "writing",
    "write_table": "writing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
