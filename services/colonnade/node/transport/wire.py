"""Envelopes as bytes. Payloads bypass protobuf, which would copy each of them three times."""

from google.protobuf.message import DecodeError

from colonnade.v1.peer_pb2 import Envelope, FrameHeader
from colonnade_core.link import FRAME_BYTES, Frame

FRAMES_LIMIT = 64  # In one envelope.
NAME_LIMIT = 256  # Of a lane or a step.
FRAME_OVERHEAD = 4096  # What a frame may take up besides its payload.

_LENGTH_DELIMITED = 2
_HEADER = Envelope.HEADERS_FIELD_NUMBER << 3 | _LENGTH_DELIMITED
_PAYLOAD = Envelope.PAYLOADS_FIELD_NUMBER << 3 | _LENGTH_DELIMITED
_PADDING = Envelope.PADDING_FIELD_NUMBER << 3 | _LENGTH_DELIMITED
# _PADS[n % 8] is a padding field that rounds n bytes up to a multiple of 8. It takes two or more.
_PADS = [b"", *(bytes([_PADDING, (6 - rest) % 8]) + bytes((6 - rest) % 8) for rest in range(1, 8))]


def encode(frame: Frame) -> bytes:
    """Return an envelope of one frame. Joined end to end, envelopes make one envelope."""
    header = FrameHeader(
        lane=frame.lane, step=frame.step, depth=frame.depth, size=frame.size
    ).SerializeToString()
    size = len(frame.payload)
    front = _field_start(_HEADER, len(header)) + header + _field_start(_PAYLOAD, size)
    return b"".join((_PADS[len(front) % 8], front, frame.payload, _PADS[size % 8]))


def encode_signal(envelope: Envelope) -> bytes:
    data = envelope.SerializeToString()
    return data + _PADS[len(data) % 8]


def decode(data: bytes) -> tuple[Envelope, list[Frame]]:
    """Return the envelope without its payloads, and its frames, whose payloads view `data`."""
    view, position = memoryview(data), 0
    payloads, others = [], []
    for _ in range(4 * FRAMES_LIMIT):  # A frame has a header, a payload and two pads.
        if position >= len(data):
            break
        start, end = _field_span(data, position)
        if data[position] == _PAYLOAD:
            payloads.append(view[start:end])
        elif data[position] != _PADDING:
            others.append(view[position:end])
        position = end
    if position != len(data):
        raise DecodeError("a field is cut short, or there are too many")
    envelope = Envelope.FromString(b"".join(others))
    if len(envelope.headers) != len(payloads):
        raise DecodeError("headers and payloads do not pair up")
    frames = [
        Frame(header.lane, header.step, header.depth, header.size, payload)
        for header, payload in zip(envelope.headers, payloads, strict=True)
    ]
    extra = len(data)
    for frame in frames:
        if len(frame.payload) > FRAME_BYTES or max(len(frame.lane), len(frame.step)) > NAME_LIMIT:
            raise DecodeError("a frame is too large")
        extra -= len(frame.payload) + FRAME_OVERHEAD
    # A waiting frame keeps its whole envelope alive, so extra bytes would escape the memory limit.
    if len(frames) > FRAMES_LIMIT or (frames and extra > 0):
        raise DecodeError("an envelope is too large")
    return envelope, frames


def _field_start(tag: int, length: int) -> bytes:
    start = [tag]
    while length > 0x7F:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes((*start, length))


def _field_span(data: bytes, position: int) -> tuple[int, int]:
    """Return where the content of the field at `position` starts and ends."""
    if data[position] & 0x87 == _LENGTH_DELIMITED:  # As every field of an envelope is.
        length = 0
        for count, byte in enumerate(data[position + 1 : position + 6]):
            length |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                start = position + count + 2
                return start, start + length
    raise DecodeError("not a field of an envelope")
