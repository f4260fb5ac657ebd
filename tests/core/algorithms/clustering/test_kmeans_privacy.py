"""What each role receives during k-means, and that the check of it has teeth."""

import numpy as np
import pytest

from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.crypto.streams import Stream
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.points import point_table
from colonnade_core.sharing.domains import RING
from colonnade_core.sharing.engine import Masked
from colonnade_core.sharing.masking import Masking
from support.engines import cluster, own_columns, standardised
from support.transcripts import check_private, record

ROWS, K, ITERATIONS = 700, 4, 3


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(point_table, "BLOCK_VALUES", 1500)


def two_runs(holders):
    rng = np.random.default_rng(0)
    smooth, lumpy = rng.normal(size=(ROWS, 6)), rng.poisson(0.7, (ROWS, 6)) ** 2.0
    settings = ClusterSettings((K,), max_iter=ITERATIONS, tol=0)

    def run(data):
        return record(
            lambda link: cluster(
                link, own_columns(link.party, holders, standardised(data)), settings
            ),
            holders,
        )

    return run(smooth), run(lumpy)


@pytest.mark.parametrize("holders", [2, 3, 4])
def test_parties_receive_only_masked_values_stop_bits_and_the_result(holders):
    first, second = two_runs(holders)
    check_private(first, second)

    # Bits for all to branch on: whether to stop, to refill a cluster, and to refuse the result.
    for party in range(holders):
        assert first.announced(party) == [[0]] * (ITERATIONS + 1)
        assert {by for by, f in first.received[party] if f.step == "announced"} == {ARBITER}
    for party in [ARBITER, *range(1, holders)]:
        assert first.results[party].labels is None
        assert first.results[party].scores == ()
    # Beyond those, two bits of label for each row, and one rounded score.
    assert first.revealed == [*[((1,), 1)] * (ITERATIONS + 1), ((1,), 7), ((ROWS,), 2)]
    assert first.results[LEADER].scores[0].inertia is None


def test_two_runs_of_one_job_share_no_message():
    first, again = two_runs(2)[0], two_runs(2)[0]
    for party, step in [(LEADER, "own"), (1, "own"), (1, "masked"), (LEADER, "dealt")]:
        long = {payload for payload in first.payloads(party, step) if len(payload) >= 8}
        assert long
        assert not long & set(again.payloads(party, step))


def no_mask_on_the_data(patch):
    draw = Stream.words
    patch.setattr(Stream, "words", lambda s, shape: draw(s, shape) * (shape != (3, ROWS // 2)))


def no_mask_on_the_centres(patch):
    honest = Masking.open

    def open_bare(masking, domain, x):
        if x.shape != (K, 6) or domain.bits < 64:
            return honest(masking, domain, x)
        if not masking.is_arbiter:
            masking.send(RING, [1 - masking.party], "masked", x)
            x = x + masking.receive(RING, 1 - masking.party, "masked", x.shape)
        return Masked(x, {holder: np.zeros_like(x) for holder in masking.streams})

    patch.setattr(Masking, "open", open_bare)


def one_mask_for_every_block(patch):
    start = Stream.__init__
    patch.setattr(Stream, "__init__", lambda s, seed, lane: start(s, seed, lane.split(".")[0]))


def one_seed_for_every_holder(patch):
    patch.setattr("secrets.token_bytes", lambda size: np.random.default_rng(0).bytes(size))


@pytest.mark.parametrize(
    "fault",
    [
        no_mask_on_the_data,
        no_mask_on_the_centres,
        one_mask_for_every_block,
        one_seed_for_every_holder,
    ],
)
def test_the_check_fails_when_a_mask_is_removed_or_reused(fault, monkeypatch):
    fault(monkeypatch)
    runs = two_runs(2)
    with pytest.raises(AssertionError, match=r"biased|not uniform|take the mask off|reused"):
        check_private(*runs)
