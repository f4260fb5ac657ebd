"""The `shares` engine: arithmetic on values that no single party can read."""

from colonnade_core.link import Link
from colonnade_core.sharing import secret_numpy as snp
from colonnade_core.sharing.clear import ClearEngine
from colonnade_core.sharing.engine import Engine, Gather, Masked
from colonnade_core.sharing.masking import Masking
from colonnade_core.sharing.openings import StopBits
from colonnade_core.sharing.secret_numpy import Bits, Shares
from colonnade_core.sharing.shared import SharedEngine

__all__ = [
    "Bits",
    "ClearEngine",
    "Engine",
    "Gather",
    "Masked",
    "Shares",
    "StopBits",
    "snp",
    "start_engine",
]


def start_engine(link: Link) -> Engine:
    """Return this party's engine, with fresh masks. Every party of the job must call it."""
    return ClearEngine() if link.holders == 1 else SharedEngine(Masking.start(link))
