"""A Parquet file's footer, for the sizes and stored types that polars does not expose."""

import io
from dataclasses import dataclass, field
from typing import IO, Any

_INT96, _FIXED_LENGTH = 3, 7  # Physical types.
_SHARED_PREFIXES = 7  # The encoding DELTA_BYTE_ARRAY.


@dataclass
class StoredColumn:
    is_int96: bool = False
    fixed_length: int = 0  # Of each value, where they are bytes of one length.
    decompressed_bytes: list[int] = field(default_factory=list)  # In each row group.
    shares_prefixes: bool = False  # If so, nothing in the footer bounds its size once decoded.


def footer_size(last_eight: bytes) -> int:
    """Return how many bytes, from the end, describe the file."""
    if last_eight[4:] != b"PAR1":
        raise ValueError("its end is missing")
    return int.from_bytes(last_eight[:4], "little") + 8


def read_footer(data: bytes) -> tuple[list[int], dict[str, StoredColumn]]:
    """Return the row groups' sizes, and the named columns. Numbers are parquet.thrift's fields."""
    try:
        footer = _struct(io.BytesIO(data))
        columns = {
            element[4].decode(): StoredColumn(
                element.get(1) == _INT96, element[2] if element.get(1) == _FIXED_LENGTH else 0
            )
            for element in footer[2][1:]
        }
        for group in footer[4]:
            for chunk in group[1]:
                column = columns[chunk[3][3][0].decode()]
                column.decompressed_bytes.append(int(chunk[3][6]))
                column.shares_prefixes |= _SHARED_PREFIXES in chunk[3][2]
        return [int(group[3]) for group in footer[4]], columns
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError, MemoryError):
        raise ValueError("its footer cannot be read") from None


def _struct(stream: IO[bytes]) -> dict[int, Any]:
    """Decode a struct of Thrift's compact protocol."""
    fields, number = {}, 0
    while tag := stream.read(1)[0]:
        number = number + (tag >> 4) if tag >> 4 else _value(stream, 4)
        fields[number] = tag & 15 == 1 if tag & 15 < 3 else _value(stream, tag & 15)
    return fields


def _value(stream: IO[bytes], kind: int) -> Any:
    match kind:
        case 1 | 2 | 3:
            return stream.read(1)[0]
        case 4 | 5 | 6:
            zigzag = _varint(stream)
            return (zigzag >> 1) ^ -(zigzag & 1)
        case 7:
            return stream.read(8)[7]  # A double, of which we need none.
        case 8:
            return stream.read(_varint(stream))
        case 9 | 10:
            tag = stream.read(1)[0]
            count = tag >> 4 if tag >> 4 < 15 else _varint(stream)
            return [_value(stream, tag & 15) for _ in range(count)]
        case 12:
            return _struct(stream)
    raise LookupError(kind)


def _varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise OverflowError
