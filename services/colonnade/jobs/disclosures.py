"""What a job has declared, in words for its summary and the audit logs."""

from collections.abc import Sequence

from colonnade_core.disclosure import (
    EVERYONE,
    PARTICIPANTS,
    THE_ARBITER,
    Declarations,
    Disclosure,
    Role,
)

SETTINGS = Disclosure("the job's settings", PARTICIPANTS)
ANONYMOUS_SETTINGS = Disclosure("the job's settings, without IDs or names", THE_ARBITER)
WIDTHS = Disclosure("each holder's count of encoded columns", EVERYONE)


class JobDeclarations(Declarations):
    def __init__(self, roles: Sequence[Role]) -> None:
        super().__init__()
        self._roles = roles  # Of the parties that the job has.
        self._not_in_dry_run: set[str] = set()

    def foresee(self, *disclosures: Disclosure) -> None:
        """Declare what a dry run does not open, but the real job would."""
        self.declare(*disclosures)
        self._not_in_dry_run.update(each.what for each in disclosures)

    def by_role(self) -> dict[str, list[str]]:
        if len(self._roles) == 1:
            return {"business": ["nothing new: the job ran on its own data alone"]}
        return {
            role: [
                "only in the real job: " * (what in self._not_in_dry_run) + what
                for what, disclosure in self.declared.items()
                if role in disclosure.to
            ]
            for role in self._roles
        }
