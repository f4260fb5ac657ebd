"""How the permutation's and the masks' seeds travel: encrypted, and the first signed as well."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from colonnade_core.crypto.streams import SEED_BYTES, Stream
from colonnade_core.errors import ProtocolError
from colonnade_core.link import ARBITER, LEADER, Link, party_name
from colonnade_core.messages.permuted_pb2 import (
    EncryptedMask,
    PermutationSeed,
    PermutedKeys,
    SealedSeed,
)

_LIMIT = 1024  # Bytes, for any message here.
_NONCE = bytes(12)  # Each key encrypts a single seed.


class Seeds:
    """One party's keys for one job. Making one exchanges the public keys."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._key = X25519PrivateKey.generate()
        self._signer = Ed25519PrivateKey.generate()
        own = PermutedKeys(encryption_key=self._key.public_key().public_bytes_raw())
        if link.party == ARBITER:
            told, heard = [*range(link.holders)], []
        elif link.party == LEADER:
            own = PermutedKeys(signature_key=self._signer.public_key().public_bytes_raw())
            told, heard = [*link.participants], [ARBITER, *link.participants]
        else:
            told, heard = [LEADER], [ARBITER, LEADER]
        for peer in told:
            link.send_message(peer, own)
        self._public = {peer: link.receive_message(peer, PermutedKeys, _LIMIT) for peer in heard}

    def agree_permutation(self, query: int) -> bytes:
        """Return, at every holder, the seed that the leader draws for this query."""
        link = self.link
        if link.party == LEADER:
            seed = secrets.token_bytes(SEED_BYTES)
            digest = _digest(query, seed)
            signature = self._signer.sign(digest)
            for peer in link.participants:
                sealed = self._seal(peer, seed)
                link.send_message(
                    peer, PermutationSeed(seed=sealed, hash=digest, signature=signature)
                )
            return seed
        message = link.receive_message(LEADER, PermutationSeed, _LIMIT)
        with verifying(LEADER, "PermutationSeed"):
            seed = self.unseal(message.seed)
            signer = Ed25519PublicKey.from_public_bytes(self._public[LEADER].signature_key)
            signer.verify(message.signature, message.hash)
            if message.hash != _digest(query, seed):
                raise ValueError("the hash is of another seed")
        return seed

    def send_mask(self) -> Stream:
        """Return a fresh mask, which the arbiter alone can draw too."""
        seed = secrets.token_bytes(SEED_BYTES)
        self.link.send_message(ARBITER, EncryptedMask(seed=self._seal(ARBITER, seed)))
        return Stream(seed, "mask")

    def receive_mask(self, holder: int) -> Stream:
        message = self.link.receive_message(holder, EncryptedMask, _LIMIT)
        with verifying(holder, "EncryptedMask"):
            return Stream(self.unseal(message.seed), "mask")

    def _seal(self, peer: int, seed: bytes) -> SealedSeed:
        ephemeral = X25519PrivateKey.generate()
        public = ephemeral.public_key().public_bytes_raw()
        with verifying(peer, "PermutedKeys"):
            cipher = _cipher(ephemeral, self._public[peer].encryption_key, public)
        return SealedSeed(ephemeral_key=public, ciphertext=cipher.encrypt(_NONCE, seed, None))

    def unseal(self, sealed: SealedSeed) -> bytes:
        cipher = _cipher(self._key, sealed.ephemeral_key, sealed.ephemeral_key)
        seed = cipher.decrypt(_NONCE, sealed.ciphertext, None)
        if len(seed) != SEED_BYTES:
            raise ValueError("the seed has the wrong length")
        return seed


@contextmanager
def verifying(peer: int, name: str) -> Iterator[None]:
    """Blame the peer for a message that fails to verify, decrypt or fit."""
    try:
        yield
    except (InvalidSignature, InvalidTag, ValueError):
        message = f"The message '{name}' from {party_name(peer)} is not valid."
        raise ProtocolError(message, public=message) from None


def _digest(query: int, seed: bytes) -> bytes:
    return hashlib.sha256(query.to_bytes(8, "big") + seed).digest()


def _cipher(private: X25519PrivateKey, public: bytes, ephemeral: bytes) -> AESGCM:
    secret = private.exchange(X25519PublicKey.from_public_bytes(public))
    return AESGCM(HKDF(SHA256(), 32, ephemeral, b"colonnade permuted seed").derive(secret))
