from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest

from colonnade.node.transport import stream as streams
from colonnade.node.transport import wire
from colonnade.v1.peer_pb2 import Envelope, Finished, Welcome
from colonnade_core.errors import NodeError, ProtocolError
from colonnade_core.link import Frame


@pytest.fixture
def stream(monkeypatch):
    monkeypatch.setattr(streams, "BUFFER_LIMIT", 100_000)
    made = streams.Stream("telco")
    made.call = SimpleNamespace(is_active=lambda: True)
    return made


@pytest.fixture
def pool(stream):
    with ThreadPoolExecutor() as made:
        yield made
        stream.fail(NodeError("the test ended"))


def frame(lane="", size=0):
    return wire.encode(Frame(lane, "step", 0, size, bytes(size)))


def is_blocked(future):
    return not wait([future], timeout=0.1).done


def test_queued_frames_go_in_order_in_few_envelopes_and_before_the_last_word(stream):
    for number in range(600):
        stream.send(frame(str(number)))
    stream.close(Envelope(finished=Finished()))
    greeting, *batches, last = map(wire.decode, stream.outgoing(Envelope(welcome=Welcome())))
    assert greeting[0].HasField("welcome") and last[0].HasField("finished")
    assert len(batches) == 10
    assert [each.lane for _, batch in batches for each in batch] == list(map(str, range(600)))


def test_a_peer_that_runs_far_ahead_is_held_back_until_its_frames_are_used(stream, pool):
    stream.deliver(frame(size=60_000))
    second = pool.submit(stream.deliver, frame(size=60_001))
    assert is_blocked(second)
    assert stream.receive("").size == 60_000
    second.result(timeout=30)
    assert stream.receive("").size == 60_001


def test_a_peer_that_fills_the_buffer_with_frames_not_due_is_refused(stream, pool):
    pool.submit(stream.receive, "due")
    with pytest.raises(ProtocolError, match="telco sent too much ahead"):
        for _ in range(100):  # Even empty frames count.
            stream.deliver(frame("other"))


def test_lanes_are_limited_and_used_ones_do_not_count(stream, monkeypatch):
    monkeypatch.setattr(streams, "LANE_LIMIT", 5)
    for lane in "abcdefgh":
        stream.deliver(frame(lane))
        stream.receive(lane)
    with pytest.raises(ProtocolError, match="too many lanes"):
        stream.deliver(b"".join(map(frame, "abcdef")))


def test_a_peer_that_never_reads_holds_the_sender_back_until_the_job_fails(stream, pool):
    stream.send(frame(size=200_000))
    second = pool.submit(stream.send, frame())
    assert is_blocked(second)
    stream.fail(NodeError("lost"))
    with pytest.raises(NodeError, match="lost"):
        second.result(timeout=30)


def test_frames_outlast_a_finished_peer_but_none_is_awaited_from_it(stream):
    stream.deliver(frame(size=7))
    stream.note_finished()
    assert stream.receive("").size == 7
    with pytest.raises(ProtocolError, match="finished while a message was due"):
        stream.receive("")


def test_a_new_call_repeats_what_the_peer_has_not_acknowledged(stream):
    first = stream.outgoing(Envelope(welcome=Welcome()))
    next(first)
    for lane in "abc":
        stream.send(frame(lane))
        next(first)
    stream.deliver(Envelope(acknowledged={"count": 1}).SerializeToString())
    stream.close()
    greeting, *batches = map(wire.decode, stream.outgoing(Envelope(welcome=Welcome())))
    assert greeting[0].resumed.first == 1
    assert [each.lane for _, batch in batches for each in batch] == ["b", "c"]
    assert not list(first)


def test_little_is_kept_for_a_peer_that_never_acknowledges(monkeypatch):
    monkeypatch.setattr(streams, "RESEND_LIMIT", 25)
    kept = streams.ResendBuffer()
    for _ in range(10):
        kept.add(bytes(10))
    assert (kept.first, kept.get(9), kept.get(10)) == (8, bytes(10), None)
