"""Nodes' real homes, whose jobs run as threads over in-memory links."""

import dataclasses
from types import MappingProxyType

import numpy as np
import polars as pl

from colonnade.home import Consent, Grant, Home, Policy, new_id
from colonnade.jobs.roles.arbiter import assist
from colonnade.jobs.roles.leader import delete_model, lead, model_holders, needs_arbiter
from colonnade.jobs.roles.participant import take_part
from colonnade.tables import ReadOptions, read_table
from colonnade.v1.jobs_pb2 import DataRef, JobSpec
from colonnade_core.errors import NodeError
from colonnade_core.link import ARBITER, LEADER
from support.parties import run_parties

HOLDERS = ("bank", "telco", "insurer")


def customers(holder, ids, columns=2, groups=3):
    """Return a holder's columns for numbered customers, in groups by their number's remainder."""
    ids = np.asarray(ids)
    random = np.random.default_rng([*holder.encode(), columns])
    centres = random.permuted(np.tile(8.0 * np.arange(groups), (columns, 1)), axis=1).T
    values = centres[ids % groups] + random.normal(size=(ids.max() + 1, columns))[ids]
    frame = pl.DataFrame({f"{holder}_{j}": values[:, j].round(6) for j in range(columns)})
    frame = frame.with_columns(id=pl.Series([f"c{number:05}" for number in ids]))
    return frame.sample(fraction=1, shuffle=True, seed=0)


def granting(*, exact=True, consents=(), **limits):
    """Return a grant that allows exact fits too, as most tests compare with exact answers."""
    return Grant(frozenset({*consents, Consent.EXACT} if exact else consents), **limits)


class Homes:
    """`bank` leads. Each data set is called `data` unless named otherwise.

    A `grant` is the arguments of `granting`, so `exact=False` gives the default policy.
    """

    workers = MappingProxyType({})  # By node.

    def __init__(self, folder, holders=2, *, open_policy=False):
        self.folder, self.holders = folder, HOLDERS[:holders]
        roles = {"bank": "business", "judge": "arbiter"}
        self.homes = {
            name: Home.create(
                folder / name,
                name,
                roles.get(name, "participant"),
                address="localhost:7400" if name in roles else "",
                open_policy=open_policy,
            )
            for name in (*self.holders, "judge")
        }
        self.errors = {}  # Of the last job, by node: only what that node raised itself.

    def __getitem__(self, name):
        return self.homes[name]

    def close(self):
        for home in self.homes.values():
            home.close()

    def restart(self):
        self.close()
        self.homes = {name: Home(home.path) for name, home in self.homes.items()}

    def add(self, holder, frame, name="data", options=None, *, parquet=False, **grant):
        """Register a frame as `colonnade dataset add` would."""
        path = self.folder / f"private-{holder}-{name}.{'parquet' if parquet else 'csv'}"
        (frame.write_parquet if parquet else frame.write_csv)(path)
        options = options or ReadOptions()
        schema = read_table(path, options).schema
        policy = Policy({"bank": granting(**grant)})
        self[holder].datasets.add(name, path, options, schema=schema, policy=policy, replace=True)

    def add_customers(self, ids, name="data", **grant):
        for holder in self.holders:
            self.add(holder, customers(holder, ids), name, **grant)

    def allow(self, holder, name="data", partner="bank", **grant):
        old = self[holder].datasets.get(name)
        policy = Policy({partner: granting(**grant)})
        self[holder].datasets.add(
            name, old.path, old.options, schema=old.schema, policy=policy, replace=True
        )

    def refs(self, name="data"):
        return [DataRef(holder=holder, dataset=name) for holder in self.holders]

    def run(self, *, leader="bank", record=None, tamper=None, keep=None, **fields):
        """Run `JobSpec(**fields)`, and return the leader's outcome."""
        spec, job_id = JobSpec(**{"data": self.refs(), "seed": 0, **fields}), new_id()
        return self._play(
            [ref.holder for ref in spec.data],
            lambda link: lead(link, self["bank"], job_id, spec, "analyst", keep=keep),
            job_id,
            leader,
            arbiter=needs_arbiter(spec, self["bank"]),
            record=record,
            tamper=tamper,
        )

    def delete_model(self, name, *, leader="bank", tamper=None):
        job_id = new_id()
        self._play(
            model_holders(self["bank"], name),
            lambda link: delete_model(link, self["bank"], job_id, name, "analyst"),
            job_id,
            leader,
            arbiter=False,
            tamper=tamper,
        )

    def audit(self, name):
        return [entry for entry in self[name].audit.entries() if "job" in entry["details"]]

    def _play(self, holders, leading, job_id, leader, **options):
        self.errors = {}

        def program(link):
            name = "judge" if link.party == ARBITER else holders[link.party]
            link.workers = self.workers.get(name)
            try:
                if link.party == LEADER:
                    return leading(link)
                return (assist if name == "judge" else take_part)(link, self[name], job_id, leader)
            except Exception as error:
                if not isinstance(error, NodeError):
                    self.errors[name] = error
                raise

        return run_parties(program, len(holders), **options)[LEADER]


def rewriting(kind, change, *, sender=None, receiver=None):
    """Return a `tamper` that lets `change(message)` edit each typed message of this kind."""

    def tamper(source, target, frame):
        chosen = sender in (None, source) and receiver in (None, target)
        if frame.step != kind.DESCRIPTOR.name or not chosen:
            return frame
        change(message := kind.FromString(frame.payload))
        payload = message.SerializeToString()
        return dataclasses.replace(frame, payload=payload, size=len(payload))

    return tamper
