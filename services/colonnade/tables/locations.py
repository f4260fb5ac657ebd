"""Where a table is: a file, a folder or a database server."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from colonnade_core.errors import InputError

# Strict, so that no part of a password can pass for a host or a database.
_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?P<rest>"
    r"(?:(?P<user>[^:@/?]*)(?::[^@/?]*)?@)?(?P<place>[^@/?]*(?:/[^@?]*)?)(?:\?[^@]*)?)"
)
_MAY_HOLD_PASSWORD = re.compile(r"://|\bpassword\s*=", re.IGNORECASE)
BAD_URL = (
    "A database is named as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any of @ / ? & % "
    "in the password percent-encoded. A SQLite database is named by its path."
)


@dataclass(frozen=True)
class DatabaseUrl:
    """A PostgreSQL database, which prints without its password and parameters."""

    shown: str
    secret: str = field(repr=False)

    def __str__(self) -> str:
        return self.shown


Location: TypeAlias = Path | DatabaseUrl


def locate(name: "str | os.PathLike[str] | DatabaseUrl") -> Location:
    if isinstance(name, DatabaseUrl):
        return name
    if not isinstance(name, str) or not may_hold_password(name):
        return Path(name).expanduser()
    if not (url := _URL.fullmatch(name)):
        raise InputError(BAD_URL)
    user = f"{url['user']}@" if url["user"] else ""
    return DatabaseUrl(f"postgresql://{user}{url['place']}", f"postgresql://{url['rest']}")


def absolute(location: Location) -> Location:
    return location.absolute() if isinstance(location, Path) else location


def stored_form(location: Location) -> str:
    """Return what `locate` reads back. It has any password, so it is for private files alone."""
    return location.secret if isinstance(location, DatabaseUrl) else str(location)


def without_urls(message: str) -> str:
    """Cut a message that quotes the user's arguments where a database's URL begins."""
    return re.sub(r"://.*", "://...", message, flags=re.DOTALL)


def may_hold_password(text: str) -> bool:
    return bool(_MAY_HOLD_PASSWORD.search(text))
