"""Chooses the reader for a file by what it holds."""

from pathlib import Path

from colonnade.tables.cells import Source
from colonnade.tables.delimited import DelimitedFile
from colonnade.tables.files import InputFile
from colonnade.tables.parquet import ParquetFile
from colonnade.tables.schema import ReadOptions
from colonnade.tables.workbook import Workbook
from colonnade_core.errors import InputError


def open_source(file: InputFile, options: ReadOptions) -> Source:
    suffix = Path(file.name).suffix.lower()
    if file.start.startswith(b"PAR1") or suffix == ".parquet":
        return ParquetFile(file)
    if file.start.startswith(b"PK\3\4") or suffix == ".xlsx":
        return Workbook(file, options)
    if file.start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{file.name} is an old or a locked workbook. Save it as plain xlsx or CSV."
        )
    return DelimitedFile(file, options)
