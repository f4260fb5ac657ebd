"""What a holder tells a business node of the data sets that are open to it. No table is read."""

from colonnade.home import Consent, Grant, Home
from colonnade.home.names import is_name
from colonnade.home.policy.access import Access
from colonnade.home.policy.grants import PUBLISHED_PROTOCOLS
from colonnade.home.policy.privacy_loss import rho_for
from colonnade.jobs.spec import describe_columns
from colonnade.v1.jobs_pb2 import Allowance, DataSetInfo
from colonnade.v1.session_pb2 import Invitation, Listing
from colonnade_core.link import Link, expect

_LISTING_BYTES = 1 << 22


def list_data_sets(home: Home, asker: str) -> list[DataSetInfo]:
    everything = home.config.open_policy or asker == home.config.name
    answered = (0, 0.0) if everything else home.ledger.people(asker)
    return [
        _describe(home, home.access(dataset.name, asker), answered)
        for dataset in home.datasets.list()
        if everything or ((grant := dataset.policy.grants.get(asker)) and not grant.has_ended())
    ]


def ask_for_data_sets(link: Link, holder: str) -> list[DataSetInfo]:
    [participant] = link.participants
    link.send_message(participant, Invitation(listing=True))
    listing = link.receive_message(participant, Listing, _LISTING_BYTES)
    named = all(each.holder == holder and is_name(each.name) for each in listing.data_sets)
    expect(named, participant, listing)
    return list(listing.data_sets)


def allowance(
    home: Home, dataset: str, partner: str, grant: Grant, answered: tuple[int, float]
) -> Allowance:
    """The caller passes `Ledger.people` as `answered`, so that this slow count is made once."""
    account, today = home.ledger.account(partner), home.budgets.spent(dataset, partner)
    people, most_bits = answered
    epsilon_used = account.rho and account.rho / max(rho_for(grant.epsilon), account.rho)
    return Allowance(
        limits={name.replace("_", "-"): value for name, value in grant.limits().items()},
        algorithms=sorted(grant.algorithms or ()),
        scalings=sorted(grant.scalings),
        until=str(grant.until or ""),
        needs_approval=grant.approval,
        bits_per_person=grant.bits_allowed(account.renewed),
        people_answered=people,
        least_bits_left=max(grant.bits_allowed(account.renewed) - most_bits, 0),
        summary_bits_left=max(grant.summary_bits - account.summary_bits, 0),
        profiles_left=1 - epsilon_used if grant.epsilon else 0,
        jobs_left_today=max(grant.jobs_per_day - today.jobs, 0),
        queries_left_today=max(grant.queries_per_day - today.queries, 0),
    )


def _describe(home: Home, access: Access, answered: tuple[int, float]) -> DataSetInfo:
    dataset, grant, own = access.dataset, access.grant, access.owner == access.partner
    info = DataSetInfo(
        holder=access.owner,
        name=dataset.name,
        description=dataset.description,
        encoded_columns=dataset.schema.width if dataset.schema else None,
        consents=sorted(
            each.value for each in grant.consents if not own or each in PUBLISHED_PROTOCOLS
        ),
    )
    if access.budgets:
        info.allowance.CopyFrom(allowance(home, dataset.name, access.partner, grant, answered))
    if own:
        info.id_column, info.label = dataset.options.id or "id", dataset.options.label or ""
    if access.allows(Consent.COLUMNS):
        info.id_kind = dataset.options.id_kind or ""
        info.columns.extend(describe_columns(dataset.schema) if dataset.schema else ())
        for column in () if own else info.columns:
            column.ClearField("categories")  # They are cells, and a rare one is one person's.
    return info
