"""All that a node or a client stores: settings, keys, pins, data sets, jobs, models and audit."""

from colonnade.home.config import ROLES, Config, Limits, Role
from colonnade.home.folder import Home
from colonnade.home.identity.cards import Card
from colonnade.home.identity.keys import TLS_NAME, Key
from colonnade.home.names import check_name, new_id
from colonnade.home.policy.access import Access
from colonnade.home.policy.grants import UNLIMITED, Consent, Facts, Grant, Policy
from colonnade.home.store.datasets import DataSet
from colonnade.home.store.models import Model, ModelInfo, ModelSetup
