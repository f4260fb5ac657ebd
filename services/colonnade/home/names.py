"""Names, IDs and addresses. They come from users and peers, and some become file names."""

import re
import secrets

from colonnade_core.errors import InputError, open_input_error

MAX_NAME_BYTES = 64

_NAME = re.compile(r"\w[\w.-]*")
_ID = re.compile(r"[0-9a-f]{32}")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]{1,253}):([0-9]{1,5})")


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None and len(text.encode()) <= MAX_NAME_BYTES


def check_name(name: str, kind: str = "model") -> str:
    """Return the name if it is safe in a path, a command and a log line."""
    if not is_name(name):
        raise open_input_error(
            f"{name[:80]!r} cannot name a {kind}: use up to {MAX_NAME_BYTES} bytes of letters, "
            "digits, '_', '.' and '-', and start with a letter or a digit."
        )
    return name


def new_id() -> str:
    return secrets.token_hex(16)


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def split_address(address: str) -> tuple[str, int]:
    """Return the host, without an IPv6 address's brackets, and the port."""
    match = _ADDRESS.fullmatch(address)
    if match is None or int(match[2]) > 65535:
        raise InputError(
            f"{address[:300]!r} is not an address: write HOST:PORT, such as bank.example:7400 "
            "or [2001:db8::1]:7400."
        )
    return match[1].strip("[]"), int(match[2])
