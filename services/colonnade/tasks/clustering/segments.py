"""Each cluster in words: its size, its outcome rate and its most telling traits.

All of it follows from what the summary holds already, so it opens nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

import numpy as np

from colonnade.report.wording import figure, percent
from colonnade.v1.jobs_pb2 import ClusterSummary, Feature, OutcomeRate, Profile, Segment
from colonnade_core.linalg.arrays import Floats

TRAITS = 4  # On one card.
_LEAST_EFFECT = 0.2  # In standard deviations: Cohen's "small".
_SAME_HOLDER = 0.9  # A holder's columns often say the same, so each further one counts less.
_MARGINS = 1.5  # Three standard deviations of noise, as hundreds of means are looked at.
_SAME_SHARE, _MOST_NOISE = 0.002, 0.05
_ROUNDING = 1e-9  # A mean below this share of its column's spread is zero, but for rounding.
_YES, _NO = ("yes", "y", "true", "1"), ("no", "n", "false", "0")
_EPOCH = date(1970, 1, 1).toordinal()


def segments(found: ClusterSummary) -> list[Segment]:
    contrasts, total = Contrasts(found), sum(found.sizes) or 1
    counts = np.reshape(np.array(found.contingency.counts, np.float64), (-1, found.k))
    classes = list(found.contingency.rows)
    return [
        Segment(
            cluster=cluster,
            rows=rows,
            share=rows / total,
            outcome=_outcome(classes, counts, cluster),
            traits=contrasts.traits(cluster),
        )
        for cluster, rows in enumerate(found.sizes)
    ]


class Contrasts:
    """How far each cluster's means lie from those of all rows. Arrays are columns by clusters."""

    def __init__(self, found: ClusterSummary) -> None:
        self.profiles = profiles = list(found.profiles)
        shape = len(profiles), found.k
        self.means = np.reshape([list(each.means) for each in profiles], shape)
        margins = [list(each.margins) or [0.0] * found.k for each in profiles]
        self._margins = np.nan_to_num(np.reshape(margins, shape))
        self._is_share = np.array([each.kind == Feature.KIND_CATEGORY for each in profiles], bool)
        self._holders = np.array([each.holder for each in profiles])
        weights = np.where(np.isnan(self.means), 0.0, list(found.sizes) or 0)
        with np.errstate(all="ignore"):  # A column may be constant, huge or withheld.
            self.overall: Floats = (np.nan_to_num(self.means) * weights).sum(1) / weights.sum(1)
            gaps = self.means - self.overall[:, None]
            of_shares = np.sqrt(self.overall * (1 - self.overall))
            deviations = np.where(self._is_share, of_shares, [each.deviation for each in profiles])
            beyond_noise = np.maximum(np.abs(gaps) - _MARGINS * self._margins, 0)
            effects = np.copysign(beyond_noise, gaps) / deviations[:, None]
        self.effects: Floats = np.nan_to_num(effects, posinf=0, neginf=0)

    def traits(self, cluster: int) -> list[str]:
        """Name at most one category of a column, and one that the cluster has more of."""
        effects = self.effects[:, cluster]
        strengths = np.where(self._is_share, effects, np.abs(effects))
        telling = np.flatnonzero(strengths >= _LEAST_EFFECT)
        scores: dict[int, float] = {}
        for holder in dict.fromkeys(self._holders):
            rows, sources = telling[self._holders[telling] == holder], set[str]()
            for row in rows[np.argsort(-strengths[rows], kind="stable")]:
                first = self._first_alike(row, rows)
                if (source := self.profiles[first].source) not in sources:
                    scores[first] = strengths[row] * _SAME_HOLDER ** len(sources)
                    sources.add(source)
                if len(sources) == TRAITS:
                    break
        best = sorted(scores, key=lambda row: -scores[row])[:TRAITS]
        return [self._in_words(row, cluster) for row in best]

    def unimplied(self) -> list[int]:
        """Return all rows but each No beside a Yes, and the commoner of any other pair."""
        levels: dict[tuple[str, str], list[int]] = defaultdict(list)
        for row in np.flatnonzero(self._is_share).tolist():
            levels[self.profiles[row].holder, self.profiles[row].source].append(row)
        implied = set()
        for rows in levels.values():
            names = [_category(self.profiles[row]) for row in rows]
            if (place := _implied(names, self.overall[rows])) is not None:
                implied.add(rows[place])
        return [row for row in range(len(self.profiles)) if row not in implied]

    def most_telling(self, count: int) -> list[int]:
        strengths, rows = np.abs(self.effects).max(axis=1), self.unimplied()
        chosen: list[int] = []
        for row in sorted(rows, key=lambda row: -strengths[row]):
            if len(chosen) < count and (first := self._first_alike(row, rows)) not in chosen:
                chosen.append(first)
        return sorted(chosen)

    def _first_alike(self, row: int, among: Iterable[int]) -> int:
        """Return the first category with this one's shares, as "no internet" in many columns."""
        if not self._is_share[row]:
            return int(row)
        rows = np.fromiter(among, np.int64)
        rows = rows[self._is_share[rows] & (self._holders[rows] == self._holders[row])]
        for cluster in np.argsort(-self.means[row])[:16]:  # Where it is commonest.
            noise = _MARGINS * np.hypot(self._margins[rows, cluster], self._margins[row, cluster])
            apart = np.abs(self.means[rows, cluster] - self.means[row, cluster])
            rows = rows[~(apart > _SAME_SHARE + np.minimum(noise, _MOST_NOISE))]
        return int(rows[0])

    def _in_words(self, row: int, cluster: int) -> str:
        profile, mean, overall = self.profiles[row], self.means[row, cluster], self.overall[row]
        name = profile.source
        if any(one.source == name and one.holder != profile.holder for one in self.profiles):
            name = f"{name} at {profile.holder}"
        if self._is_share[row]:
            trait = f"{name} is {_category(profile)}"
        elif profile.kind == Feature.KIND_DATE:
            trait = f"{'Later' if mean > overall else 'Earlier'} {name}"
        else:
            trait = f"{'Higher' if mean > overall else 'Lower'} {name}"
        about = "about " if profile.margins else ""
        return (
            f"{trait}: {about}{written(profile, mean)} against {written(profile, overall)} overall"
        )


def title(profile: Profile) -> str:
    is_share = profile.kind == Feature.KIND_CATEGORY
    return f"{profile.source} is {_category(profile)}" if is_share else profile.column


def written(profile: Profile, mean: float) -> str:
    if profile.kind == Feature.KIND_CATEGORY and not math.isnan(mean):
        return percent(mean)
    if profile.kind == Feature.KIND_DATE and 1 <= mean + _EPOCH <= date.max.toordinal():
        return date.fromordinal(round(mean) + _EPOCH).isoformat()
    size = profile.deviation or np.nanmax(np.abs([0, *profile.means]))
    return figure(0.0 if abs(mean) < _ROUNDING * size else mean)


def _outcome(classes: Sequence[str], counts: Floats, cluster: int) -> OutcomeRate | None:
    """Of two classes take Yes, or else the rarer; of more, the one that stands out most here."""
    if not counts[:, cluster].any():
        return None
    rates, overall = counts[:, cluster] / counts[:, cluster].sum(), counts.sum(1) / counts.sum()
    implied = _implied(classes, overall) if len(classes) == 2 else None
    place = int(np.argmax(rates - overall)) if implied is None else 1 - implied
    return OutcomeRate(label=classes[place], rate=rates[place], overall=overall[place])


def _implied(names: Sequence[str], shares: Floats) -> int | None:
    """Return the place of the category that a reader takes as the rest, if there is one."""
    words = [name.casefold() for name in names]
    for yes, no in zip(_YES, _NO, strict=True):
        if yes in words and no in words and (len(words) == 2 or not yes.isdigit()):
            return words.index(no)
    return int(np.argmax(shares)) if len(names) == 2 else None


def _category(profile: Profile) -> str:
    return profile.column.removeprefix(f"{profile.source}=")
