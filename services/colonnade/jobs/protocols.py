"""The protocols, as far as a job's life cycle depends on them. Tasks implement them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    name: str
    meant_for: str = ""  # For messages: the tasks that a published protocol can run.
    needs_arbiter: bool = True  # Without one, holders align by Diffie-Hellman.
    hides: tuple[str, ...] = ()  # Options that stay with the business node.

    @property
    def enum_name(self) -> str:
        return f"PROTOCOL_{self.name.upper()}"

    @property
    def published(self) -> bool:
        """Whether it follows a paper, and discloses more than any budget could cover."""
        return self is not SHARES

    def has_arbiter(self, holders: int) -> bool:
        return self.needs_arbiter and holders > 1


SHARES = Protocol("shares")
# Its participants need no seed, which would tell them the rows that clusters start at.
PAILLIER = Protocol("paillier", "k-means", needs_arbiter=False, hides=("seed",))
PERMUTED = Protocol("permuted", "kNN alone")
PROTOCOLS = {protocol.name: protocol for protocol in (SHARES, PAILLIER, PERMUTED)}
