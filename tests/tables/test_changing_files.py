"""A table is one version of its file, with that version's fingerprint."""

import hashlib
import os

import polars as pl
import pytest

from colonnade.tables import read_table, write_table
from colonnade.tables.files import InputFile
from colonnade_core.errors import InputError


def version(ids):
    """The last cell makes the reader go through the file a second time."""
    rows = "".join(f"{n},{n},{n}\n" for n in ids)
    return f'id,x,y\n{rows}1000,1000,"1,000.0"\n'.encode()


OLD, NEW = version(range(500)), version(range(499, -1, -1))


def before_pass(monkeypatch, number, change):
    """Change the file just before a pass over its rows. The header is read before the first."""
    streams, stream = [], InputFile.stream

    def changing(file):
        if len(streams) == number:
            change()
        streams.append(stream(file))
        return streams[-1]

    monkeypatch.setattr(InputFile, "stream", changing)


@pytest.mark.parametrize("number", [1, 2])
def test_a_file_renamed_into_place_leaves_the_reading_as_it_began(save, monkeypatch, number):
    path, new = save(OLD), save(NEW, "new.csv")
    before_pass(monkeypatch, number, lambda: new.replace(path))
    table = read_table(path)
    assert path.read_bytes() == NEW
    assert table.frame["y"].to_list() == [*range(500), 1000]
    assert table.fingerprint == "sha256:" + hashlib.sha256(OLD).hexdigest()


@pytest.mark.parametrize(
    ("number", "content"),
    [(1, OLD.replace(b"x,y", b"y,x")), (1, OLD[:995]), (2, NEW), (2, OLD + b"1001,1,1\n")],
    ids=["header", "cut", "rows", "appended"],
)
def test_a_file_rewritten_in_place_is_refused(save, monkeypatch, number, content):
    path = save(OLD)
    before = path.stat()

    def rewrite():
        path.write_bytes(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    before_pass(monkeypatch, number, rewrite)
    with pytest.raises(InputError, match="changed while it was being read"):
        read_table(path)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz", "a.xlsx"])
def test_the_fingerprint_is_the_digest_of_the_file(tmp_path, name):
    frame, path = pl.DataFrame({"id": [1, 2], "x": [3, 4]}), tmp_path / name
    frame.write_excel(path) if name == "a.xlsx" else write_table(frame, path)
    assert read_table(path).fingerprint == "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()
