"""The commands with which an organisation sets up and looks after its node."""

from colonnade.cli.admin.options import register

__all__ = ["register"]
