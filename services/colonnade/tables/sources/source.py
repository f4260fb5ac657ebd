"""What every reader of a file, a folder or a database provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from colonnade.tables.cells import RowOrigins
from colonnade.tables.storage.tiles import Tiles


class Source(ABC):
    """A table whose header has been found."""

    names: list[str]  # A column without a name has "".
    notes: Sequence[str] = ()
    separator: str | None = None  # Between the cells of a text file.
    decimal: str | None = None  # The decimal mark, if the format or the first rows show it.
    fingerprint = ""  # Known after `read`.

    @abstractmethod
    def read(self, wanted: Sequence[str], as_text: Collection[str]) -> tuple[Tiles, RowOrigins]:
        """Return the columns wanted. Those in `as_text` keep their spelling."""
