"""All that a node or a client stores: settings, keys, pins, data sets, jobs, models and audit."""

from colonnade.home.access import Access
from colonnade.home.cards import Card
from colonnade.home.config import ROLES, Config, Limits, Role
from colonnade.home.datasets import DataSet
from colonnade.home.folder import Home
from colonnade.home.identity import TLS_NAME, Key
from colonnade.home.models import Model, ModelInfo, ModelSetup
from colonnade.home.names import check_name, new_id
from colonnade.home.policy import UNLIMITED, Consent, Facts, Grant, Policy

__all__ = [
    "ROLES",
    "TLS_NAME",
    "UNLIMITED",
    "Access",
    "Card",
    "Config",
    "Consent",
    "DataSet",
    "Facts",
    "Grant",
    "Home",
    "Key",
    "Limits",
    "Model",
    "ModelInfo",
    "ModelSetup",
    "Policy",
    "Role",
    "check_name",
    "new_id",
]
