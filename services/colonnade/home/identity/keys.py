"""A node's own keys, and their rotation.

A rotation makes a second key and a card that lists both. Through the overlap the node goes on
presenting the old key, which every partner accepts whether or not it has pinned the new card.
Then it switches by itself, and the partners retire the old key by the date on the card.
"""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from colonnade.home.config import Config
from colonnade.home.identity.cards import Card, Certificate, fingerprint
from colonnade.home.names import split_address
from colonnade.home.store.files import locked, opened_document, show_time, write_document
from colonnade.home.store.migrations import KEYS
from colonnade_core.errors import InputError

DAY = 24 * 60 * 60
KEY_LIFE = 3 * 365 * DAY
# Partners accept the old key this long after the switch, for open connections and skewed clocks.
GRACE = DAY
# Every certificate bears this name, so that a pin alone identifies a node and addresses can change.
TLS_NAME = "colonnade"


@dataclass(frozen=True)
class Key:
    private_pem: bytes = field(repr=False)
    certificate_pem: bytes = field(repr=False)
    expires: int

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.certificate_pem)


@dataclass(frozen=True)
class _Keys:
    newest: Key
    changed: float
    old: Key | None = None
    switch: int = 0  # When `newest` takes over from `old`.

    def presented(self) -> Key:
        return self.old if self.old and time.time() < self.switch else self.newest


class Identity:
    def __init__(self, path: Path, config: Config) -> None:
        self._path = path
        self._config = config

    def create(self) -> None:
        self._save(_Keys(self._generate(), time.time()))

    def key(self) -> Key:
        """Return the key to present now, as a server and as a client."""
        return self._load().presented()

    def next_key(self) -> Key | None:
        """Return the key that takes over when the overlap ends, if one is under way."""
        keys = self._load()
        return None if keys.presented() is keys.newest else keys.newest

    def switch_time(self) -> int:
        return self._load().switch

    def card(self) -> Card:
        from colonnade.home.identity.certificates import sign

        keys, config = self._load(), self._config
        terms = [(keys.newest, keys.newest.expires)]
        if keys.old:
            terms.append((keys.old, min(keys.switch + GRACE, keys.old.expires)))
        unsigned = tuple(Certificate(key.certificate_pem.decode(), until) for key, until in terms)
        card = Card(config.name, config.role, config.address, keys.changed, unsigned)
        signed = tuple(
            replace(certificate, signature=sign(key.private_pem, card.signed_text()).hex())
            for certificate, (key, _) in zip(unsigned, terms, strict=True)
        )
        return replace(card, certificates=signed)

    def rotate(self, overlap: float) -> None:
        """Make a key that takes over in `overlap` seconds. With 0, forget the old ones at once."""
        with locked(self._path.with_suffix(".lock")):
            keys, now = self._load(), time.time()
            if overlap and keys.presented() is not keys.newest:
                raise InputError(
                    f"A rotation is under way until {show_time(keys.switch)}. Once every partner "
                    "has pinned the new card, end it with: colonnade key rotate --finish"
                )
            old = keys.newest if overlap and now < keys.newest.expires else None
            switch = int(min(now + overlap, old.expires)) if old else 0
            self._save(_Keys(self._generate(), now, old, switch))

    def finish_rotation(self) -> None:
        """Switch to the new key now, and forget the old one."""
        with locked(self._path.with_suffix(".lock")):
            keys = self._load()
            if keys.old is None:
                raise InputError("No rotation is under way. Start one with: colonnade key rotate")
            self._save(_Keys(keys.newest, time.time()))

    def _generate(self) -> Key:
        from colonnade.home.identity.certificates import generate

        address = self._config.address
        hosts = [TLS_NAME, split_address(address)[0]] if address else [TLS_NAME]
        expires = int(time.time()) + KEY_LIFE
        return Key(*generate(hosts, expires), expires)

    def _save(self, keys: _Keys) -> None:
        stored = [
            {
                "private": key.private_pem.decode(),
                "certificate": key.certificate_pem.decode(),
                "expires": key.expires,
            }
            for key in filter(None, (keys.newest, keys.old))
        ]
        document = {"changed": keys.changed, "switch": keys.switch, "keys": stored}
        write_document(self._path, KEYS, document)

    def _load(self) -> _Keys:
        with opened_document(self._path, KEYS, "a node's key file") as document:
            newest, *older = (
                Key(each["private"].encode(), each["certificate"].encode(), each["expires"])
                for each in document["keys"]
            )
            return _Keys(newest, document["changed"], next(iter(older), None), document["switch"])
