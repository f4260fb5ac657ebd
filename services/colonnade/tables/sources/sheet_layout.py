"""What a sheet shows that its cells' values do not hold: merged cells and leading zeros."""

import io
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from xml.etree import ElementTree

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)["']""")


@dataclass
class Layout:
    """By column, counted from the first that has a value. Rows count from 0."""

    merges: dict[int, list[range]] = field(default_factory=lambda: defaultdict(list))
    padding: dict[int, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))


def read_layout(data: bytes, sheet: str) -> Layout:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        cells = archive.read(_sheet_member(archive, sheet))
        widths = _padded_styles(archive)
    merges = [m.groups() for m in _MERGE.finditer(cells) if m[2] != m[3]]
    layout = Layout()
    if not (merges or widths):
        return layout
    padded, used = [], set()
    for _, element in ElementTree.iterparse(io.BytesIO(cells)):
        if element.tag.endswith("}row"):
            element.clear()
        elif element.tag.endswith("}c") and len(element) and (name := element.get("r")):
            used.add(letters := name.rstrip("0123456789"))
            if width := widths.get(element.get("s", "0")):
                padded.append((letters, int(name[len(letters) :]) - 1, width))
    first = min(map(_column_number, used), default=0)
    for letters, row, width in padded:
        layout.padding[_column_number(letters) - first][row] = width
    for column, top, bottom in merges:
        rows = range(int(top) - 1, int(bottom))
        layout.merges[_column_number(column.decode()) - first].append(rows)
    return layout


def _sheet_member(archive: zipfile.ZipFile, name: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    sheet = {each.get("name"): each for each in sheets}[name]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
    target = {each.get("Id"): each.get("Target", "") for each in links}[link]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def _padded_styles(archive: zipfile.ZipFile) -> dict[str, int]:
    """Return the number of digits in each style with a format such as 000000."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {f.get("numFmtId"): f.get("formatCode", "") for f in styles.iterfind("{*}numFmts/*")}
    formats = (codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/*"))
    return {str(n): len(code) for n, code in enumerate(formats) if re.fullmatch("00+", code)}


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[::-1]))
