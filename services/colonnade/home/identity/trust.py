"""The pinned cards, one file each. A caller is known by the certificate that it presents."""

from contextlib import suppress
from dataclasses import asdict
from dataclasses import replace as with_fields
from pathlib import Path

from colonnade.home.config import Role
from colonnade.home.identity.cards import Card, fingerprint
from colonnade.home.identity.keys import Identity
from colonnade.home.names import is_name, split_address
from colonnade.home.store.files import locked, opened_document, show_time, write_document
from colonnade.home.store.migrations import CARD
from colonnade_core.errors import InputError


class Trust:
    def __init__(self, folder: Path, own_name: str, identity: Identity) -> None:
        self._folder = folder
        self._own_name = own_name
        self._identity = identity

    def check(self, card: Card, *, replace: bool = False) -> None:
        """Raise unless the card can be pinned.

        Policies and models name their partners, so a card takes over a pinned name only if the
        pinned key has signed it, or with `replace`.
        """
        card.verify()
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

    def add(self, card: Card, *, address: str = "", replace: bool = False) -> None:
        """Pin a card. `address` overrides the card's, and that of its owner's later cards."""
        if address:
            split_address(address)
        with locked(self._folder):
            self.check(card, replace=replace)
            _, earlier = self._read(card.name)
            chosen = address or earlier
            dial = "" if chosen == card.address else chosen
            write_document(self._file(card.name), CARD, {**asdict(card), "dial": dial})

    def find(self, name: str) -> Card | None:
        card, dial = self._read(name)
        return with_fields(card, address=dial) if card and dial else card

    def get(self, name: str) -> Card:
        if card := self.find(name):
            return card
        message = f"{self._own_name} has pinned no card named {name[:80]!r}."
        raise InputError(f"{message} Pin one with: colonnade trust NAME.card", public=message)

    def remove(self, name: str) -> None:
        if not (is_name(name) and self._file(name).exists()):
            raise InputError(f"No card named {name!r} is pinned. See: colonnade trust list")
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

    def _read(self, name: str) -> tuple[Card | None, str]:
        if is_name(name):
            pin = opened_document(self._file(name), CARD, "a pinned card")
            with suppress(FileNotFoundError), pin as document:
                return Card.from_document(document), document["dial"]
        return None, ""

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.pin"

    def list(self, role: Role | None = None) -> list[Card]:
        cards = (self.find(file.stem) for file in sorted(self._folder.glob("*.pin")))
        return [card for card in cards if card and role in (None, card.role)]


def _why_no_successor(card: Card, pinned: Card) -> str | None:
    if pinned.fingerprint not in {each.fingerprint for each in card.certificates}:
        return "is not signed by the pinned key"
    if card.role != pinned.role:
        return f"changes its role from {pinned.role} to {card.role}"
    if card.issued < pinned.issued:
        return "is older than the pinned one"
    return None
