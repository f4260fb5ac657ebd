"""A card: all that one organisation passes to another. It holds nothing secret."""

import base64
import hashlib
import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from colonnade.home.config import Role
from colonnade.home.names import is_name, split_address
from colonnade.home.store.files import PUBLIC_FILE, opened_document, write_document
from colonnade.home.store.migrations import CARD, Document
from colonnade_core.errors import InputError

MAX_CARD_BYTES = 16 * 1024
_LAST_TIME = 253_402_300_799  # The end of the year 9999, as in X.509.


def fingerprint(pem: bytes) -> str:
    """Return the SHA-256 of a certificate's DER form, as the layout of PEM can vary."""
    body = pem.split(b"-----")[2]
    return "sha256:" + hashlib.sha256(base64.b64decode(body)).hexdigest()


@dataclass(frozen=True)
class Certificate:
    pem: str
    until: int  # When partners stop accepting it: at its expiry, or sooner in a rotation.
    signature: str = ""  # Of the whole card by this certificate's key, in hex.

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.pem.encode())


@dataclass(frozen=True)
class Card:
    name: str
    role: Role
    address: str
    issued: int | float  # When the keys last changed.
    certificates: tuple[Certificate, ...]  # The newest first; two during a rotation.

    @property
    def fingerprint(self) -> str:
        return self.certificates[0].fingerprint

    @property
    def expires(self) -> int:
        return self.certificates[0].until

    def in_force(self) -> list[Certificate]:
        return [each for each in self.certificates if time.time() < each.until]

    def roots(self) -> bytes:
        """Return the certificates to trust when dialling this card's owner."""
        # Given no roots, gRPC would trust the public authorities. An expired one is just refused.
        return "".join(each.pem for each in self.in_force() or self.certificates[:1]).encode()

    def signed_text(self) -> bytes:
        certificates = [[each.pem, each.until] for each in self.certificates]
        parts = ["colonnade card", self.name, self.role, self.address, self.issued, certificates]
        return json.dumps(parts).encode()

    def verify(self) -> None:
        """Check that each key on the card is a safe one, and has signed the card as it stands."""
        from colonnade.home.identity.certificates import find_fault

        for each in self.certificates:
            signature = bytes.fromhex(each.signature)
            if fault := find_fault(each.pem.encode(), each.until, signature, self.signed_text()):
                raise InputError(f"The card of {self.name} cannot be pinned: {fault}.")

    def save(self, path: Path) -> None:
        write_document(path, CARD, asdict(self), PUBLIC_FILE)

    @classmethod
    def load(cls, path: Path) -> "Card":
        if path.stat().st_size > MAX_CARD_BYTES:
            raise InputError(f"{path} is too large to be a card.")
        what = "a card (the NAME.card that `colonnade init` writes)"
        with opened_document(path, CARD, what) as document:
            return cls.from_document(document)

    @classmethod
    def from_document(cls, document: Document) -> "Card":
        card = msgspec.convert(document, cls)
        if card.address:
            split_address(card.address)
        for each in document["certificates"]:
            bytes.fromhex(each["signature"])  # Raises unless it is there, and in hex.
        times = [card.issued, *(each.until for each in card.certificates)]
        if not (is_name(card.name) and all(0 < moment <= _LAST_TIME for moment in times)):
            raise ValueError("a field is out of range")
        if len({each.fingerprint for each in card.certificates}) not in (1, 2):
            raise ValueError("a card has one certificate or two")
        return card
