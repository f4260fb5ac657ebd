"""What every job discloses, and a job's declarations in words for people."""

from colonnade.jobs.steps.plan import JobPlan
from colonnade_core.disclosure import (
    BUSINESS,
    EVERYONE,
    HOLDERS,
    PARTICIPANTS,
    THE_ARBITER,
    Declarations,
    Disclosure,
)

SETTINGS = Disclosure("the job's settings", PARTICIPANTS)
ANONYMOUS_SETTINGS = Disclosure("the job's settings, without IDs or names", THE_ARBITER)
WIDTHS = Disclosure("each holder's count of encoded columns", EVERYONE)
INPUTS = Disclosure(
    "who the holders are, and whether their inputs or policies have changed", HOLDERS
)
LEADERS_LISTS = Disclosure("how many IDs the business node brings", PARTICIPANTS)
WITHHELD = Disclosure("who gets no answer for want of budget", HOLDERS)
SPREADS = Disclosure("each holder's registered spread of values, as one rounded figure", EVERYONE)
SAMPLE = Disclosure("who has bits to spare, and who of those is sampled", HOLDERS)
SAMPLE_SIZE = Disclosure("how many people are sampled", THE_ARBITER)
UNUSABLE_VALUES = Disclosure(
    "whether a participant's values stopped the job", BUSINESS, "all rows", rare=True
)


class JobDeclarations(Declarations):
    def __init__(self, plan: JobPlan) -> None:
        super().__init__()
        self._roles = EVERYONE if plan.has_arbiter else HOLDERS[: plan.holders]
        self._not_in_dry_run: set[str] = set()
        self.declare(SETTINGS, ANONYMOUS_SETTINGS)
        if plan.widths:
            self.declare(INPUTS, LEADERS_LISTS)
        if plan.widths and plan.task.reads_columns:
            self.declare(WIDTHS)
        if plan.spreads:
            self.declare(SPREADS)

    def foresee(self, *disclosures: Disclosure) -> None:
        """Declare what a dry run does not open, but the real job would."""
        self.declare(*disclosures)
        self._not_in_dry_run.update(each.what for each in disclosures)

    def start_again(self) -> None:
        """Allow nothing more of what has been declared, but go on listing it."""
        self.declared = {what: each.sized(1, 0) for what, each in self.declared.items()}
        self._opened.clear()

    def by_role(self) -> dict[str, list[str]]:
        if len(self._roles) == 1:
            return {"business": ["nothing new: the job ran on its own data alone"]}
        return {
            role: [
                f"only in the real job: {what}" if what in self._not_in_dry_run else what
                for what, disclosure in self.declared.items()
                if role in disclosure.to
            ]
            for role in self._roles
        }
