"""Every party of a job as a thread, joined by in-memory links that can record."""

import dataclasses
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from colonnade_core.errors import NodeError
from colonnade_core.link import ARBITER, LEADER, Link, Mailbox


class MemoryTransport:
    def __init__(self, party, mailboxes, record, tamper):
        self.party, self.mailboxes, self.record, self.tamper = party, mailboxes, record, tamper

    def send(self, peer, frame):
        assert {self.party, peer} & {LEADER, ARBITER}, "participants never reach each other"
        frame = dataclasses.replace(frame, payload=bytes(frame.payload))
        if self.tamper:
            frame = self.tamper(self.party, peer, frame)
        if self.record is not None:
            self.record[peer].append((self.party, frame))
        self.mailboxes[peer].put(self.party, frame)

    def receive(self, peer, lane):
        return self.mailboxes[self.party].take(peer, lane)

    def abort(self, error):
        self.mailboxes[self.party].fail(error)


def recording():
    """Return a log for `run_parties`: by receiver, a list of (sender, frame)."""
    return defaultdict(list)


def run_parties(program, holders, *, declared=(), arbiter=True, record=None, tamper=None):
    """Run `program(link)` for every party, and return the results by party.

    Each has `declared` these disclosures. The first error is raised.
    `tamper(sender, receiver, frame)` returns the frame to deliver.
    """
    parties = [*range(holders), *([ARBITER] if arbiter and holders > 1 else [])]
    mailboxes = {party: Mailbox() for party in parties}
    errors = []

    def play(party):
        link = Link(MemoryTransport(party, mailboxes, record, tamper), party, holders)
        link.declarations.declare(*declared)
        try:
            return program(link)
        except BaseException as error:
            errors.append(error)
            for mailbox in mailboxes.values():
                mailbox.fail(NodeError(f"party {party} failed"))

    with ThreadPoolExecutor(len(parties)) as pool:
        try:
            results = dict(zip(parties, pool.map(play, parties), strict=True))
        finally:  # A test's timeout must not leave threads waiting.
            for mailbox in mailboxes.values():
                mailbox.fail(NodeError("the test ended"))
    if errors:
        raise errors[0]
    return results
