"""Small files that expand hugely are refused, in a process with little memory and time."""

import gzip
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from colonnade.tables import Encoder, limits
from colonnade_core import spill
from colonnade_core.errors import InputError

READER = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from colonnade.tables import read_table
from colonnade_core.errors import InputError
for path in sys.argv[1:]:
    try:
        print(json.dumps(f"read {read_table(path).rows} rows"), flush=True)
    except InputError as error:
        print(json.dumps(str(error)), flush=True)
"""


def gzipped(start, repeated, megabytes):
    member = gzip.compress(repeated * ((1 << 20) // len(repeated)))
    return lambda path: path.write_bytes(gzip.compress(start) + member * megabytes)


def text(content):
    return lambda path: path.write_text(content())


def stray_cell(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["id", 1, 2])
        sheet.write("XFD1048576", "x")


def repeated_text_in_a_workbook(path):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet().write_column("A1", ["x" * 32_000] * 300)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(b"x" * 32_000, b"x" * 8_000_000))


def row_groups(cells, count, **settings):
    def write(path):
        table = pa.table({"x": cells()})
        with pq.ParquetWriter(path, table.schema, compression="zstd", **settings) as writer:
            for _ in range(count):
                writer.write_table(table)

    return write


def long_texts():
    return pa.array(["x" * (1 << 20)] * 32)


def dictionary():
    return pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])


def header(columns):
    return ",".join(f"c{n}" for n in range(columns)) + "\n"


FILES = {
    "rows.csv.gz": (gzipped(b"id,x\n", b"1,1\n", 2000), "200 times its size"),
    "blank.csv.gz": (gzipped(b"id,x\n", b"\n", 100), "200 times its size"),
    "line.csv.gz": (gzipped(b"id,x\n", b"a", 8), "characters in a line"),
    "open-quote.csv.gz": (gzipped(b"id,x\n1,2\n", b'"\n",', 8), "characters in a line"),
    "wide.csv": (text(lambda: header(50_000)), "10,000 columns"),
    "short-rows.csv": (text(lambda: header(1000) * 3 + "\n" * 100_000 + "1\n"), "has 1 cell"),
    "stray.xlsx": (stray_cell, "stray cell"),
    "repeats.xlsx": (repeated_text_in_a_workbook, "expands past the memory"),
    "rows.parquet": (row_groups(lambda: pa.nulls(1 << 20, pa.int8()), 40), "bytes in memory"),
    "pages.parquet": (row_groups(long_texts, 10, use_dictionary=False), "bytes in memory"),
    "dictionary.parquet": (row_groups(dictionary, 1, store_schema=False), "bytes in memory"),
    "categories.parquet": (row_groups(dictionary, 1), "bytes in memory"),
    "prefixes.parquet": (
        row_groups(long_texts, 30, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
        "memory",
    ),
    "lists.parquet": (row_groups(lambda: pa.array([[0] * 1000]), 1), "lists, records"),
    "ordinary.csv": (text(lambda: "id,x\n1,2\n2,3\n"), "read 2 rows"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oversized")
    for name, (write, _) in FILES.items():
        write(folder / name)
    done = subprocess.run(
        [sys.executable, "-c", READER, *(folder / name for name in FILES)],
        stdout=subprocess.PIPE,
        env=os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"},
        timeout=120,
    )
    return dict(zip(FILES, map(json.loads, done.stdout.splitlines()), strict=False))


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_the_reading_process_survives_and_names_the_cause(outcomes, name):
    assert FILES[name][1] in outcomes.get(name, "the process died")


def test_a_table_past_the_disk_or_a_column_past_the_memory_is_refused(read, monkeypatch):
    content = pl.DataFrame({"plan": [f"p{n % 100}" for n in range(1000)]}).write_csv()
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spill, "free_bytes", lambda: 400_000)
    table = read(content)
    with pytest.raises(InputError, match=r"once encoded.*100,000 bytes once read"):
        Encoder.fit(table, "standard").transform(table)
    monkeypatch.setattr(limits, "memory_limit", lambda: 10_000)
    with pytest.raises(InputError, match="10,000 bytes in memory"):
        read(content)
