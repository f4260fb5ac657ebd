"""What a business node that crafts its columns gets of a partner's table, with ordinary jobs.

The partner consents to `exact`, unless a test says that it has the default policy.
"""

from argparse import Namespace
from contextlib import suppress
from itertools import count, product

import numpy as np
import polars as pl
import pytest
from scipy.stats import fisher_exact

from colonnade.cli.jobs import list_jobs
from colonnade.tasks.knn.validation import Sizes, Split
from colonnade_core.algorithms.clustering.fitting import random_rows
from colonnade_core.algorithms.clustering.sampling import draw_rows
from colonnade_core.errors import PolicyError

pytestmark = pytest.mark.usefixtures("seeded_noise")

PEOPLE, COLUMNS, TOP = 400, 3, 31  # A row of three values from 0 to 31 has 15 bits.
PADDING = np.arange(PEOPLE, 4_000)  # A noisy fit refuses a small table, so the bank adds these.
IDS = np.array([f"c{number:05}" for number in range(PEOPLE + len(PADDING))])
TABLE = np.random.default_rng(0).integers(TOP + 1, size=(len(IDS), COLUMNS))
TABLE[:2] = [[0], [TOP]]


def frame(rows, values, **more):
    return pl.DataFrame(values, orient="row").with_columns(id=IDS[rows], **more)


@pytest.fixture
def homes(homes):
    homes.add("telco", frame(slice(PEOPLE), TABLE[:PEOPLE]))
    return homes


@pytest.fixture
def by_default(homes):
    homes.add("telco", frame(slice(None), TABLE), exact=False)
    return homes


class ByKMeans:
    """The bank's column fixes both centres, and gives everyone else a threshold."""

    fitted = draw_rows(PEOPLE, 100, 0)
    asked = np.setdiff1d(np.arange(PEOPLE), fitted)
    reach, copies = 2.0, 8  # So few rows need several copies for the column to decide the fit.

    def above(self, homes, function, thresholds):
        sides = np.where(np.random.default_rng(function).random(100) < 0.5, 1, -1)
        sides[random_rows(np.random.RandomState(0), 100, 2)] = 1, -1
        column = np.zeros(PEOPLE)
        column[self.fitted] = sides
        for _ in range(3):  # Scaling divides by the variance, which the thresholds add to.
            column[self.asked] = -thresholds * column.var() / (2 * self.copies)
        homes.add("bank", frame(slice(PEOPLE), np.tile(column[:, None], self.copies)))
        settings = {"k": [2], "init": "INIT_RANDOM", "max_iter": 1, "fit_rows": 100}
        return homes.run(cluster=settings).rows["clusters"].to_numpy()[self.asked] == 0


class ByKnn:
    """Only two training rows can be nearest, and a query's threshold leans it towards one."""

    asked = np.arange(100, 220)
    reach = 32.0

    def above(self, homes, function, thresholds):
        training = np.zeros((100, 2))
        training[2 + 2 * function :][:2] = [[1, 1], [1, -1]]
        homes.add("bank", frame(slice(100), training, y=np.arange(100) % 2))
        leanings = -thresholds * training[:, 1].var() / 4
        homes.add("bank", frame(self.asked, np.c_[np.full(len(leanings), 2), leanings]), "asked")
        queries = [homes.refs("asked")[0], homes.refs()[1]]
        rows = homes.run(label="y", classify={"k": [1], "query": queries}).rows
        return rows["predictions"].to_numpy() == "0"


class Bisection:
    """Halves each person's interval for some linear functions of their values, in turn."""

    def __init__(self, method):
        self.method, self.answers = method, 0
        self.middles = np.zeros((len(method.asked), COLUMNS))

    def ask(self, homes, jobs):
        with suppress(PolicyError):
            while self.answers < jobs:
                step, function = divmod(self.answers, COLUMNS)
                above = self.method.above(homes, function, self.middles[:, function])
                self.middles[:, function] += (above - 0.5) * self.method.reach / 2**step
                self.answers += 1

    def share_recovered(self):
        """Twenty people whose values the bank knows turn the functions into columns."""
        truth, found = TABLE[self.method.asked], np.c_[self.middles, np.ones(len(self.middles))]
        guesses = np.rint(found[20:] @ np.linalg.lstsq(found[:20], truth[:20], rcond=None)[0])
        return (guesses == truth[20:]).all(axis=1).mean()


@pytest.mark.parametrize("method", [ByKMeans(), ByKnn()], ids=["kmeans", "knn"])
def test_the_budget_stops_a_search_that_would_read_the_table(homes, method, capsys):
    search = Bisection(method)
    search.ask(homes, jobs=30)
    assert search.answers == 8 and homes["telco"].ledger.people("bank")[1] == 8
    assert search.share_recovered() < 0.01
    list_jobs(Namespace(home=homes["telco"].path, connect=None, limit=100))
    assert capsys.readouterr().out.count(" changed (") == 8, "every job after the first"

    homes.allow("telco", bits_per_person=100)
    search.ask(homes, jobs=30)
    assert search.share_recovered() == 1


KNOWN, TARGETS = np.arange(200), np.arange(200, PEOPLE)
ANY_ROW = np.array([*product(range(TOP + 1), repeat=COLUMNS)], np.int16)


class Target:
    """A training row. A known person's class says whether it is within some distance of them."""

    def __init__(self, row):
        self.row, self.possible = row, ANY_ROW

    def question(self, known, slot, slots):
        """Return the bank's columns for a query, and for which possible rows the target wins.

        Each target has a column, and the last is that of row 0, which wins otherwise.
        """
        distances = ((self.possible - TABLE[known]) ** 2).sum(axis=1)
        middle = np.median(distances)
        limit = np.floor(middle) + (0.5 if middle < distances.max() else -0.5)
        columns = np.zeros(slots + 1)
        columns[slot], columns[-1] = 4, 4 + ((TABLE[known] ** 2).sum() - limit) / TOP**2 / 2
        self.truth = ((TABLE[self.row] - TABLE[known]) ** 2).sum() < limit
        return columns, distances < limit

    def narrow(self, fitting):
        if fitting.any():
            self.possible = self.possible[fitting]


def rows_found(targets):
    return sum(each.possible.tolist() == [TABLE[each.row].tolist()] for each in targets)


def beats_guessing(truths, answers):
    """Return whether the answers follow the truth, but for a chance of one in 100,000."""
    table = np.bincount(2 * np.array(truths) + answers, minlength=4).reshape(2, 2)
    return fisher_exact(table).pvalue < 1e-5


def ask_known_people(homes, padding=()):
    """Return the targets, and each question's true and given answer, until the bits run out."""
    targets, slots, truths, answers = [*map(Target, TARGETS[:25])], 25, [], []
    people = np.array([*KNOWN[: 100 - slots], *TARGETS[:slots], *padding])
    if len(padding):  # A noisy fit would spend the bits that the questions need.
        people[1:50] += 100
    training = np.zeros((len(people), slots + 1))
    training[0, -1], training[100 - slots : 100, :-1] = 1, np.eye(slots)
    classes = np.isin(people, [*TARGETS, *padding[::2]])
    homes.add("bank", frame(people, training, y=classes))
    settings = {"k": [1], "query": [homes.refs("asked")[0], homes.refs()[1]]}
    with pytest.raises(PolicyError, match="8 bits of answers"):
        for job in count():
            asked = np.roll(KNOWN[job % 2 : 50 : 2], job)
            questions = [each.question(asked[n], n, slots) for n, each in enumerate(targets)]
            homes.add("bank", frame(asked, np.array([own for own, _ in questions])), "asked")
            won = dict(homes.run(label="y", scaling=2, classify=settings).rows.iter_rows())
            for target, known, (_, wins) in zip(targets, asked, questions, strict=True):
                truths.append(target.truth)
                answers.append(won[IDS[known]] == "true")
                target.narrow(wins == answers[-1])
    return targets, truths, answers


def test_under_exact_known_peoples_answers_can_be_spent_on_training_rows(homes):
    targets, truths, answers = ask_known_people(homes)
    assert homes["telco"].ledger.people("bank") == (50, 8)
    assert beats_guessing(truths, answers)
    assert rows_found(targets) == 25  # As docs/security.md says.


@pytest.mark.slow
def test_by_default_those_answers_say_nothing_of_the_targets(by_default):
    targets, truths, answers = ask_known_people(by_default, PADDING)
    assert len(answers) >= 250 and not beats_guessing(truths, answers)
    assert rows_found(targets) == 0


def ask_by_scores(homes, limit, padding=()):
    """Each target is a class, whose recall counts the held-out rows that it is nearest to."""
    targets, slots, holdout = [*map(Target, TARGETS[:30])], 7, 0.45
    sizes = Sizes.of(len(KNOWN) + slots + len(padding), holdout, None)
    places = len(KNOWN) + np.arange(slots)  # Of the targets.
    seed = next(seed for seed in count() if {0, 1, *places} <= {*Split.draw(sizes, seed).training})
    split = Split.draw(sizes, seed)
    classes = np.full(sizes.matched, slots)
    classes[split.training[1:]] = np.arange(sizes.training - 1) % (slots + 1)
    classes[split.held_out], classes[places] = np.arange(sizes.held_out) % slots, range(slots)
    own = np.zeros((sizes.matched, slots + 1))
    own[0, -1], own[places, :-1] = 1, np.eye(slots)
    settings = {"k": [1], "holdout": holdout, "scores_only": True, "measure": "MEASURE_ACCURACY"}
    asked, jobs = split.held_out[split.held_out < len(KNOWN)], 0
    with pytest.raises(PolicyError, match=limit):
        while True:
            unknown = sorted(targets, key=lambda each: len(each.possible) == 1)[:slots]
            wins = [0] * slots
            for known, slot in zip(asked, classes[asked], strict=True):
                own[known], won = unknown[slot].question(known, slot, slots)
                wins[slot] += won
            people = [*KNOWN, *(each.row for each in unknown), *padding]
            homes.add("bank", frame(people, own + jobs * 1e-9, y=classes))  # No job is a repeat.
            summary = homes.run(label="y", scaling=2, seed=seed, classify=settings).summary
            scores, jobs = summary.classify.validation.classes, jobs + 1
            for target, won, score in zip(unknown, wins, scores, strict=False):
                target.narrow(won == round(score.recall * score.support))
    assert jobs >= 4
    return targets


@pytest.mark.slow
def test_by_default_scores_say_nothing_of_the_targets(by_default):
    assert rows_found(ask_by_scores(by_default, "8 bits of answers", PADDING)) == 0


def test_under_exact_scores_can_be_spent_on_training_rows(homes):
    targets = ask_by_scores(homes, "2,000 bits of summaries")
    assert homes["telco"].ledger.people("bank") == (0, 0)
    assert rows_found(targets) == 14  # As docs/security.md says.
