"""A throw-away federation on one machine."""

from colonnade.local.federation import LocalFederation

__all__ = ["LocalFederation"]
