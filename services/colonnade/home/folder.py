"""A home: the folder in which a node or a client keeps everything."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colonnade.home.config import Config, Limits, Role
from colonnade.home.identity.cards import Card
from colonnade.home.identity.keys import Identity
from colonnade.home.identity.trust import Trust
from colonnade.home.names import check_name
from colonnade.home.policy.access import Access, Budgets, LookUps, own_grant
from colonnade.home.policy.approvals import Approvals, Erasures
from colonnade.home.policy.grants import UNLIMITED
from colonnade.home.policy.ledger import Ledger
from colonnade.home.store.audit import AuditLog
from colonnade.home.store.database import Database
from colonnade.home.store.datasets import DataSets
from colonnade.home.store.files import PRIVATE_FOLDER, locked
from colonnade.home.store.models import ModelInfo, Models
from colonnade_core.errors import InputError, PolicyError

if TYPE_CHECKING:
    from colonnade.home.policy.erased import ErasedPeople
    from colonnade.home.store.jobs import JobStore

CONFIG = "config.toml"
KEYS = "keys.json"
DATABASE = "state.sqlite"
FOLDERS = ("trust", "datasets", "models", "results", "audit")


class Home:
    """Every part reads the disk at each call, so a command acts on a running node at once.

    The config alone is read once.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = path = Path(path).absolute()
        if not (path / CONFIG).exists():
            raise InputError(
                f"{path} is not the home of a node or client. Make it one with `colonnade init`, "
                "or name another with --home or COLONNADE_HOME."
            )
        self.config = Config.load(path / CONFIG)
        for folder in FOLDERS:  # Some backup tools leave out empty folders.
            (path / folder).mkdir(PRIVATE_FOLDER, exist_ok=True)
        self._database = Database(path / DATABASE)
        self.identity = Identity(path / KEYS, self.config)
        self.trust = Trust(path / "trust", self.config.name, self.identity)
        self.datasets = DataSets(path / "datasets")
        self.budgets = Budgets(self._database)
        self.ledger = Ledger(self._database)
        self.look_ups = LookUps(self._database)
        self.transaction = self._database.transaction
        self.approvals = Approvals(self._database, path, self.config.name)
        self.erasures = Erasures(path, self.config.name)
        self.models = Models(path / "models", self.config.name)
        self.audit = AuditLog(path / "audit")
        self.card_path = path / f"{self.config.name}.card"

    @classmethod
    def create(
        cls,
        path: Path | str,
        name: str,
        role: Role,
        *,
        limits: Limits | None = None,
        **settings: Any,
    ) -> Home:
        """Make a home with a new key. `settings` are the other fields of `Config`."""
        path, config = Path(path), Config(name, role, limits=limits or Limits(), **settings)
        path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        with locked(path / "keys.lock"):
            if (path / CONFIG).exists() or (path / KEYS).exists():
                raise InputError(
                    f"{path} already holds a key, which init never replaces. Name another folder "
                    "with --home, or change the key with: colonnade key rotate"
                )
            Identity(path / KEYS, config).create()
            config.save(path / CONFIG)
        home = cls(path)
        card = home.write_card()
        home.audit.record("node.created", name=name, role=role, fingerprint=card.fingerprint)
        return home

    @cached_property
    def jobs(self) -> JobStore:
        from colonnade.home.store.jobs import JobStore  # Only this part needs protobuf.

        return JobStore(self._database, self.path / "results")

    @cached_property
    def erased(self) -> ErasedPeople:
        from colonnade.home.policy.erased import ErasedPeople  # It loads polars.

        return ErasedPeople(self._database, self.ledger, self.erasures)

    @property
    def card(self) -> Card:
        return self.identity.card()

    def write_card(self) -> Card:
        card = self.card
        card.save(self.card_path)
        return card

    def kept(self, leader: str) -> Models:
        """Return the parts that are kept of a leader's jobs. They are never committed."""
        folder = self.path / "kept" / check_name(leader, "node")
        for each in (folder.parent, folder):
            each.mkdir(PRIVATE_FOLDER, exist_ok=True)
        return Models(folder, self.config.name)

    def access(self, name: str, partner: str) -> Access:
        """Return what the leader `partner` may do with a data set, or refuse."""
        owner = self.config.name
        dataset = self.datasets.find(check_name(name, "data set"))
        if dataset and self.config.open_policy:
            return Access(owner, partner, dataset, UNLIMITED, None)
        if dataset and partner == owner:
            return Access(owner, partner, dataset, own_grant(dataset, owner), None)
        if dataset and partner in dataset.policy.grants:
            return Access(owner, partner, dataset, dataset.policy.grants[partner], self.budgets)
        if partner == owner:
            message = (
                f"{owner} has no data set named {name}.\n"
                f"{owner} can add it with: colonnade dataset add {name} FILE"
            )
        else:
            # One message for both causes, so that a partner cannot probe for names.
            message = (
                f"{owner} has no data set named {name} that {partner} may use.\n"
                f"If it has one, {owner} can allow it with: "
                f"colonnade dataset update {name} --allow {partner}"
            )
        raise PolicyError(message, public=message)

    def commit_model(self, info: ModelInfo, asked_by: str, *, late: bool) -> None:
        """Commit a staged part, with one audit entry even if an earlier try was cut short."""
        with locked(self.path / "results"):
            if self.models.is_staged(info.id):
                entry = {"job": info.id, "asked_by": asked_by, "model": info.id, "name": info.name}
                if not (late and self.audit.has("model.saved", model=info.id)):
                    self.audit.record("model.saved", **entry)
                # A participant's earlier parts go when the leader says so.
                self.models.commit(info.id, None if info.leader == self.config.name else ())

    def delete_model(self, info: ModelInfo, **cause: str) -> None:
        """Delete a part, with one audit entry even if an earlier try was cut short."""
        if not self.audit.has("model.deleted", model=info.id):
            self.audit.record("model.deleted", **cause, model=info.id, name=info.name)
        self.models.delete(info.id, info.leader)

    def finish_saves(self) -> None:
        """Commit the models of jobs that succeeded just before a crash or a full disk."""
        for info in self.models.staged(self.config.name):
            if self.jobs.summary(info.id) is not None and (job := self.jobs.get(info.id)):
                self.commit_model(info, job.client, late=True)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Claim the home for one node, and clear up after any crash of the last one."""
        lock = self.path / "serve.lock"
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(lock, wait=False))
            except BlockingIOError:
                raise InputError(f"Another node is already serving from {self.path}.") from None
            stack.callback(self.close)
            self._recover()
            yield

    def close(self) -> None:
        self._database.close()

    def _recover(self) -> None:
        self.audit.recover()
        if (self.path / DATABASE).exists():
            self.jobs.fail_unfinished()
            self.approvals.clear()
            self.finish_saves()
        self.models.recover()
        for folder in ("models", "results", "kept"):
            for unfinished in (self.path / folder).rglob(".colonnade-*.tmp"):
                unfinished.unlink()
