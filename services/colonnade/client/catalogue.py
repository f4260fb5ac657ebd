"""The data sets that are open to an analyst."""

from collections.abc import Iterator, Mapping

from colonnade.report.text import wrapped
from colonnade.report.wording import counted
from colonnade.v1.jobs_pb2 import Allowance, DataSetInfo, Feature, ListDataSetsResponse


class Catalogue(Mapping[str, DataSetInfo]):
    """Each data set under the name that `join` takes. Printing it describes them all."""

    def __init__(self, response: ListDataSetsResponse) -> None:
        self._data_sets = {f"{each.holder}:{each.name}": each for each in response.data_sets}
        self.unreachable = {each.holder: each.reason for each in response.unreachable}

    def __getitem__(self, name: str) -> DataSetInfo:
        return self._data_sets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data_sets)

    def __len__(self) -> int:
        return len(self._data_sets)

    def __repr__(self) -> str:
        entries = {name: list(_facts(info)) for name, info in self.items()}
        entries |= {holder: [f"not listed: {why}"] for holder, why in self.unreachable.items()}
        blocks = ("\n".join([name, *map(wrapped, facts)]) for name, facts in entries.items())
        return "\n\n".join(blocks) or "No data set is open to you."


def _facts(info: DataSetInfo) -> Iterator[str]:
    if info.description:
        yield f"about: {info.description}"
    if info.id_column:
        yield f"ID column: {info.id_column}"
    if info.id_kind:
        yield f"kind of ID: {info.id_kind}"
    if info.label:
        yield f"label: {info.label}"
    width = f" ({info.encoded_columns:,} encoded)" if info.HasField("encoded_columns") else ""
    yield f"columns{width}: {', '.join(map(_column, info.columns)) or 'not described'}"
    if info.consents or info.HasField("allowance"):
        yield f"consents: {', '.join(info.consents) or 'none'}"
    if info.HasField("allowance"):
        yield from _allowance(info.allowance, "profiles" in info.consents)


def _column(column: Feature) -> str:
    kind = Feature.Kind.Name(column.kind).removeprefix("KIND_").lower()
    if column.categories:
        kind = counted(len(column.categories), "category", "categories")
    return column.name if column.kind == Feature.KIND_NUMBER else f"{column.name} ({kind})"


def _allowance(left: Allowance, has_profiles: bool) -> Iterator[str]:
    bits = f"{left.bits_per_person:,.0f} for each person"
    if left.people_answered:
        people = counted(left.people_answered, "person", "people")
        bits = f"at least {left.least_bits_left:,.4g} of {bits} ({people} answered so far)"
    yield f"bits left: {bits}; {left.summary_bits_left:,.0f} for summaries"
    if has_profiles:
        yield f"profiles: {left.profiles_left:.0%} of the privacy budget left"
    yield f"left today: {left.jobs_left_today:,} jobs, {left.queries_left_today:,} queries"
    terms = [f"{' or '.join(left.scalings)} scaling"]
    if left.algorithms:
        terms.append(f"only {', '.join(left.algorithms)}")
    if left.until:
        terms.append(f"until {left.until}")
    if left.needs_approval:
        terms.append("each job waits for approval")
    yield f"terms: {'; '.join(terms)}"
    yield "limits: " + " ".join(f"{name}={left.limits[name]:.15g}" for name in sorted(left.limits))
