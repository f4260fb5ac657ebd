"""Which releases work together."""

from functools import cache

import grpc

from colonnade.node.transport.failures import RefusedCallError


@cache
def own_version() -> str:
    """Return the major and minor release, within which the protocols do not change."""
    from importlib.metadata import version  # Slow to import, and a client never asks.

    return ".".join(version("colonnade").split(".")[:2])


def check_version(own_name: str, name: str, version: str) -> None:
    if version != own_version():
        message = (
            f"{name} runs Colonnade {version[:20]!r} and {own_name} runs {own_version()!r}. "
            "Upgrade the older of the two."
        )
        raise RefusedCallError(grpc.StatusCode.FAILED_PRECONDITION, message)
