import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.node.transport import wire
from colonnade.node.transport.network import MESSAGE_BYTES
from colonnade.node.transport.stream import BATCH_BYTES
from colonnade.v1.peer_pb2 import Envelope, FrameHeader, Ready
from colonnade_core.link import FRAME_BYTES, Frame

names = st.text(max_size=40)
payloads = st.binary(max_size=300) | st.integers(16_370, 16_400).map(bytes)
frames = st.lists(
    st.builds(Frame, names, names, st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1), payloads),
    max_size=6,
)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def by_protobuf(batch, **fields):
    headers = [FrameHeader(lane=f.lane, step=f.step, depth=f.depth, size=f.size) for f in batch]
    return Envelope(headers=headers, payloads=[f.payload for f in batch], **fields)


@seeded
@given(frames)
def test_protobuf_reads_what_we_write(batch):
    envelope = Envelope.FromString(b"".join(map(wire.encode, batch)))
    envelope.ClearField("padding")
    assert envelope == by_protobuf(batch)


@seeded
@given(frames)
def test_we_read_what_protobuf_writes(batch):
    envelope, read = wire.decode(by_protobuf(batch, ready=Ready()).SerializeToString())
    assert read == batch
    assert envelope.HasField("ready")


@seeded
@given(frames)
def test_payloads_are_aligned_views_of_the_message(batch):
    data = wire.encode_signal(Envelope(ready=Ready())) + b"".join(map(wire.encode, batch))
    _, read = wire.decode(data)
    assert read == batch
    for frame in read:
        assert frame.payload.obj is data
        assert not frame.payload or np.frombuffer(frame.payload, np.uint8).ctypes.data % 8 == 0


def test_a_damaged_envelope_is_refused_or_read_as_protobuf_reads_it():
    random = np.random.default_rng(0)
    whole = b"".join(wire.encode(Frame("a", "b", 1, size, bytes(size))) for size in (3, 130, 0))
    refused = 0
    for _ in range(3000):
        data = bytearray(whole[: random.integers(1, 2 * len(whole))])
        data[random.integers(len(data))] = random.integers(256)
        try:
            _, read = wire.decode(bytes(data))
        except DecodeError:
            refused += 1
        else:
            assert [frame.payload for frame in read] == Envelope.FromString(bytes(data)).payloads
    assert 0 < refused < 3000


@pytest.mark.parametrize(
    "envelope",
    [
        by_protobuf([Frame("", "", 0, 0, bytes(FRAME_BYTES + 1))]),
        by_protobuf([Frame("x" * 257, "", 0, 0, b"")]),
        by_protobuf([Frame("", "", 0, 0, b"")] * 257),
        by_protobuf([Frame("", "", 0, 0, b"")], padding=bytes(100_000)),
        Envelope(payloads=[b"no header"]),
    ],
    ids=["payload", "lane", "frames", "padding", "unpaired"],
)
def test_an_envelope_past_a_limit_is_refused(envelope):
    with pytest.raises(DecodeError):
        wire.decode(envelope.SerializeToString())


def test_the_largest_batch_fits_a_message():
    assert BATCH_BYTES + FRAME_BYTES + wire.FRAMES_LIMIT * wire.FRAME_OVERHEAD <= MESSAGE_BYTES
