"""What a job lets each role learn, in plain words, for its summary and the audit logs."""

from collections.abc import Iterable

from colonnade.jobs.spec import has_arbiter, protocol_of, scaling_of
from colonnade.v1.jobs_pb2 import JobSpec


class Disclosures:
    """Phrases by role, which grow as a job goes on. They quote no name, cell or ID."""

    def __init__(self, spec: JobSpec, holders: int) -> None:
        self._spec = spec
        self._holders = holders
        self._dry_run = spec.dry_run
        self.by_role: dict[str, list[str]] = {"business": []}
        if holders == 1:
            self.by_role["business"] = ["nothing new: the job ran on its own data alone"]
            return
        self.by_role["participant"] = ["the job's settings"]
        if has_arbiter(holders, protocol_of(spec)):
            self.by_role["arbiter"] = ["the job's settings, without IDs or names"]

    def add(
        self,
        business: Iterable[str] = (),
        participant: Iterable[str] = (),
        arbiter: Iterable[str] = (),
    ) -> None:
        """Add what running the job discloses, which a dry run only announces."""
        prefix = "only in the real job: " if self._dry_run else ""
        self._add(prefix, business=business, participant=participant, arbiter=arbiter)

    def add_widths(self) -> None:
        if self._spec.HasField("align"):
            return
        widths = ["each holder's count of encoded columns"]
        self._add("", business=widths, participant=widths, arbiter=widths)
        if scaling_of(self._spec) == "none":
            self.add(
                business=["a power-of-two bound on each holder's unscaled values"],
                participant=["the largest of the holders' power-of-two bounds on unscaled values"],
            )

    def add_alignment(self, *, queries: bool) -> None:
        ids = "query IDs" if queries else "IDs"
        if "arbiter" in self.by_role:
            self._add("", arbiter=[f"the size of each list of {ids} and of their overlaps"])
        else:
            sizes = [f"the size of each list of {ids}"]
            overlaps = ["the sizes of the overlaps of the business node's list with the others"]
            self._add("", business=sizes, participant=sizes + overlaps * (self._holders > 2))
        if self._dry_run:
            count = [f"how many {ids} every holder has"]
            self._add("", business=count, participant=count)
        which = [f"which {ids} every holder has"]
        self.add(business=which, participant=which)

    def _add(self, prefix: str, **phrases: Iterable[str]) -> None:
        if self._holders == 1:
            return
        for role, known in self.by_role.items():
            known += [text for new in phrases.get(role, ()) if (text := prefix + new) not in known]
