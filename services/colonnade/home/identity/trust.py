"""The pinned cards, one file each. A caller is known by the certificate that it presents."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from dataclasses import replace as with_fields
from pathlib import Path

import msgspec

from colonnade.home.config import Role
from colonnade.home.identity.cards import Card, fingerprint
from colonnade.home.identity.keys import Identity
from colonnade.home.names import check_name, is_name, split_address
from colonnade.home.store.files import locked, opened_document, show_time, write_document
from colonnade.home.store.migrations import PIN
from colonnade_core.errors import InputError


class Trust:
    def __init__(self, folder: Path, own_name: str, identity: Identity) -> None:
        self._folder = folder
        self._own_name = own_name
        self._identity = identity

    def check(
        self, card: Card, *, replace: bool = False, score_only: Sequence[str] | None = None
    ) -> None:
        """Raise unless the card can be pinned.

        Policies and models name their partners, so a card takes over a pinned name only if the
        pinned key has signed it, or with `replace`.
        """
        card.verify()
        for model in score_only or ():
            check_name(model, "model")
        if score_only and card.role != "client":
            raise InputError(f"--score-only is for clients, and {card.name} is a {card.role}.")
        if card.name == self._own_name:
            raise InputError(
                f"This node is itself called {card.name}. Pin the partners' cards; every node "
                "needs a name of its own."
            )
        if not card.in_force():
            raise InputError(
                f"The card of {card.name} expired on {show_time(card.expires)}. Its owner makes "
                "a new one with: colonnade key rotate"
            )
        keys = {each.fingerprint for each in card.certificates}
        for pinned in self.list():
            if pinned.name != card.name:
                if keys & {each.fingerprint for each in pinned.certificates}:
                    raise InputError(f"The key of {card.name} is already pinned as {pinned.name}.")
            elif not replace and (fault := _why_no_successor(card, pinned)):
                raise InputError(
                    f"{card.name} is already pinned, and this card {fault}. Confirm with its "
                    f"owner that the fingerprint is {card.fingerprint}, then add --replace."
                )

    def add(
        self,
        card: Card,
        *,
        address: str = "",
        replace: bool = False,
        score_only: Sequence[str] | None = None,
    ) -> None:
        """Pin a card. `address` overrides the card's, and that of its owner's later cards.

        `score_only` limits a client to live scoring with these models. None keeps the limit that
        the name has, and an empty list lifts it.
        """
        if address:
            split_address(address)
        with locked(self._folder):
            _, earlier, limit = self._read(card.name)
            models = limit if score_only is None else sorted(set(score_only))
            self.check(card, replace=replace, score_only=models)
            chosen = address or earlier
            dial = "" if chosen == card.address else chosen
            pin = {**asdict(card), "dial": dial, "score_only": models}
            write_document(self._file(card.name), PIN, pin)

    def score_only(self, name: str) -> Sequence[str]:
        """Return the models to which a client is limited, or none if it has no limit."""
        card, _, models = self._read(name)
        if card is None:  # A pin that has just been removed must not pass for an unlimited one.
            raise _not_pinned(name)
        return models

    def find(self, name: str) -> Card | None:
        card, dial, _ = self._read(name)
        return with_fields(card, address=dial) if card and dial else card

    def get(self, name: str) -> Card:
        if card := self.find(name):
            return card
        message = f"{self._own_name} has pinned no card named {name[:80]!r}."
        raise InputError(f"{message} Pin one with: colonnade trust NAME.card", public=message)

    def remove(self, name: str) -> None:
        if not (is_name(name) and self._file(name).exists()):
            raise _not_pinned(name)
        self._file(name).unlink()

    def roots(self) -> bytes:
        """Return the certificates that may connect: the pinned ones, and this node's own."""
        pinned = (each.pem for card in self.list() for each in card.in_force())
        return self._identity.key().certificate_pem + "".join(pinned).encode()

    def identify(self, pem: bytes) -> Card | None:
        """Return the pinned card that lists this very certificate as in force."""
        presented = fingerprint(pem)
        for card in self.list():
            if any(each.fingerprint == presented for each in card.in_force()):
                return card
        return None

    def _read(self, name: str) -> tuple[Card | None, str, Sequence[str]]:
        if is_name(name):
            pin = opened_document(self._file(name), PIN, "a pinned card")
            with suppress(FileNotFoundError), pin as document:
                models = msgspec.convert(document["score_only"], list[str])
                return Card.from_document(document), document["dial"], models
        return None, "", ()

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.pin"

    def list(self, role: Role | None = None) -> list[Card]:
        cards = (self.find(file.stem) for file in sorted(self._folder.glob("*.pin")))
        return [card for card in cards if card and role in (None, card.role)]


def _not_pinned(name: str) -> InputError:
    return InputError(f"No card named {name!r} is pinned. See: colonnade trust list")


def _why_no_successor(card: Card, pinned: Card) -> str | None:
    if pinned.fingerprint not in {each.fingerprint for each in card.certificates}:
        return "is not signed by the pinned key"
    if card.role != pinned.role:
        return f"changes its role from {pinned.role} to {card.role}"
    if card.issued < pinned.issued:
        return "is older than the pinned one"
    return None
