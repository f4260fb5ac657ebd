"""An option's one declaration, and the options that several tasks have.

Flags, FATE parameters, range checks, invitations and consents all follow from it.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from colonnade.jobs.protocols import PROTOCOLS, SHARES, Protocol
from colonnade.jobs.values import Choice, CutOffs, DataSets, Number, Switch, Text, Whole, require
from colonnade.jobs.weights import FeatureWeights
from colonnade_core.disclosure import BUSINESS, EVERYONE, HOLDERS, Role
from colonnade_core.errors import open_input_error

Options = Mapping[str, Any]  # Values by the option's name.


@dataclass(frozen=True)
class Option:
    name: str  # Its field in the task's message.
    flag: str  # With any other spellings after a space. Empty if the command line has none.
    kind: Text
    help: str
    _: KW_ONLY
    told: tuple[Role, ...]
    default: Any = None
    parameter: str = ""  # The estimator's and FATE's name for it, if they have it.
    metavar: str | None = None
    consent: str | Mapping[str, str] = ""  # The consent that it needs, or one for each value.
    in_job_spec: bool = False  # Its field is in `JobSpec` itself.
    adds: bool = False  # It only adds to the summary, and so changes no answer.

    @property
    def label(self) -> str:
        return self.flag.partition(" ")[0] or self.name

    def consent_for(self, value: Any) -> str:
        if isinstance(self.consent, str):
            return self.consent if value else ""
        return self.consent.get(value, "")


class Protocols(Choice):
    def check(self, name: str, value: Any) -> Any:
        if (other := PROTOCOLS.get(str(value))) and value not in self.stored:
            raise open_input_error(f"{name} {value} is for {other.meant_for}.")
        return super().check(name, value)


def protocol_option(*published: Protocol, help: str, parameter: str = "protocol") -> Option:
    return Option(
        "protocol",
        "--protocol",
        Protocols({protocol.name: protocol.enum_name for protocol in (SHARES, *published)}),
        help,
        told=EVERYONE,
        default=SHARES.name,
        parameter=parameter,
        consent={protocol.name: protocol.name for protocol in published},
        in_job_spec=True,
    )


ANY_PROTOCOL = protocol_option(*list(PROTOCOLS.values())[1:], help="", parameter="")
SCALING = Option(
    "scaling",
    "--scale",
    Choice({name: f"SCALING_{name.upper()}" for name in ("standard", "minmax", "none")}),
    "how columns are scaled",
    told=EVERYONE,
    default="standard",
    parameter="scale",
    consent={"none": "unscaled"},
    in_job_spec=True,
)
FEATURE_WEIGHTS = Option(
    "feature_weights",
    "--feature-weight",
    FeatureWeights(),
    "count a holder's columns, or one column, W times in distances",
    told=HOLDERS,
    parameter="feature_weights",
    metavar="HOLDER[:COLUMN]=W",
    in_job_spec=True,
)
SEED = Option(
    "seed",
    "--seed",
    Whole(0),
    "the same seed, the same exact or stored result; it reaches no key, mask or noise",
    told=HOLDERS,
    parameter="random_state",
    metavar="N",
    in_job_spec=True,
)
PRIVACY = Option(
    "privacy",
    "--privacy",
    Choice({name: f"PRIVACY_{name.upper()}" for name in ("exact", "noisy")}),
    "insist on an exact or a noisy fit (default: exact if every partner consents)",
    told=EVERYONE,
    parameter="privacy",
    consent={"exact": "exact"},
    in_job_spec=True,
)
FIT_BITS = Option(
    "fit_bits",
    "--fit-bits",
    Number(0.05, 8),
    "what a noisy fit costs each sampled person; more means less noise (default: 0.25, and up to "
    "1 on a small table)",
    told=EVERYONE,
    parameter="fit_bits",
    metavar="BITS",
    in_job_spec=True,
)
SCORES_ONLY = Option(
    "scores_only",
    "--scores-only",
    Switch(),
    "give the scores and no labels, so that people pay only for a noisy fit",
    told=EVERYONE,
    default=False,
    parameter="scores_only",
)
LABEL = Option(
    "label",
    "--label",
    Text(),
    "the business node's label column, which is never a feature",
    told=BUSINESS,
    metavar="COLUMN",
    in_job_spec=True,
)
LABELS_FROM = Option(
    "labels_from_job",
    "--labels-from",
    Text(),
    "take classes from a clustering: the file that it wrote or, with --connect, its job's ID",
    told=BUSINESS,
    metavar="RESULT",
)
QUERY = Option(
    "query",
    "--query",
    DataSets(),
    "rows to classify: once for each holder, in the same order",
    told=EVERYONE,
    default=(),
    metavar="DATA",
)
PROBABILITIES = Option(
    "probabilities",
    "--proba",
    Switch(),
    "add each class's probability",
    told=EVERYONE,
    default=False,
    consent="probabilities",
)
BANDS = Option(
    "bands",
    "--bands",
    CutOffs(),
    "give risk bands in place of two classes, cut at these probabilities of the second",
    told=EVERYONE,
    metavar="P,P...",
)
NEIGHBOURS = Option(
    "neighbours",
    "--neighbours --neighbors",
    Switch(),
    "add the neighbours' IDs",
    told=EVERYONE,
    default=False,
    consent="neighbours",
)


def check_bands(options: Options) -> None:
    if options["bands"]:
        require(not options["probabilities"], "Give --bands or --proba, not both.")
        protocol = options["protocol"]
        require(protocol == SHARES.name, f"--bands needs --protocol shares, not {protocol}.")
