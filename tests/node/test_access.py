"""Callers that a node must refuse, played by the tests against their own nodes."""

from datetime import datetime, timedelta, timezone
from functools import partial
from queue import SimpleQueue

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from colonnade.home import TLS_NAME, Key, new_id
from colonnade.node.base import pin_of
from colonnade.node.listener import CALLS_PER_CALLER
from colonnade.node.probes import probe
from colonnade.node.transport import wire
from colonnade.node.transport.job import JobTransport
from colonnade.node.transport.network import EXCHANGE, EXCHANGE_SHARD, MESSAGE_BYTES, SHARD_HEADER
from colonnade.node.transport.stream import LANE_LIMIT
from colonnade.node.transport.timeouts import Timeouts
from colonnade.node.transport.version import own_version
from colonnade.v1 import jobs_pb2 as pb
from colonnade.v1.jobs_pb2_grpc import JobsStub
from colonnade.v1.peer_pb2 import AttendRequest, Envelope, Finished, GreetRequest, Join, Open, Ready
from colonnade.v1.peer_pb2_grpc import PeerStub
from colonnade_core.errors import NodeError, ProtocolError
from colonnade_core.link import ARBITER, FRAME_BYTES, Frame, Link
from support.nodes import status_of

Status = grpc.StatusCode
READY = Envelope(ready=Ready()).SerializeToString()
FINISHED = Envelope(finished=Finished()).SerializeToString()


@pytest.fixture(autouse=True)
def _the_nodes_serve_on(nodes):
    yield
    nodes.assert_serving()
    for node in nodes.homes:
        assert not nodes.events(node, "call.crashed") + nodes.events(node, "job.crashed")


@pytest.fixture(scope="module")
def mole(nodes):
    """A participant that both listeners have pinned."""
    return nodes.stranger("mole", "participant", ["bank", "arbiter"])


class Call:
    """An Exchange call that says whatever it is given."""

    def __init__(self, nodes, home, node, **greeting):
        self._outbox = SimpleQueue()
        self.say(Envelope(**greeting).SerializeToString())
        exchange = nodes.channel(home, node).stream_stream(EXCHANGE)
        self.replies = exchange(iter(self._outbox.get, None), timeout=60)
        self.replies.add_done_callback(lambda _: self.say(None))

    def say(self, *messages):
        for message in messages:
            self._outbox.put(message)

    def is_welcome(self):
        return Envelope.FromString(next(self.replies)).HasField("welcome")

    def refusal(self):
        with pytest.raises(grpc.RpcError) as caught:
            next(self.replies)
        return caught.value


def join(nodes, job_id, party=1, leader=None, version=None):
    leader = pin_of((leader or nodes.homes["bank"]).card)
    return Join(version=version or own_version(), job_id=job_id, party=party, leader=leader)


def invited(nodes, mole):
    """Submit a job of the bank and the mole, and return its ID once the mole is invited."""
    calls = PeerStub(nodes.channel(mole)).Attend(AttendRequest(), timeout=60)
    job_id = nodes.submit(holders=["bank", "mole"], align=pb.AlignTask())
    next(call for call in calls if call.offer.job_id == job_id)
    calls.cancel()
    return job_id


def greeting_status(channel):
    return status_of(PeerStub(channel).Greet, GreetRequest()).code()


def issued_by(home):
    """Return a key whose certificate bears the home's name and is signed by the home's key."""
    own, key = home.identity.key(), ec.generate_private_key(ec.SECP256R1())
    now, pem = datetime.now(timezone.utc), serialization.Encoding.PEM
    certificate = x509.CertificateBuilder(
        issuer_name=x509.load_pem_x509_certificate(own.certificate_pem).subject,
        subject_name=x509.Name.from_rfc4514_string(f"CN={home.config.name}"),
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=now.replace(tzinfo=None) - timedelta(days=1),
        not_valid_after=now.replace(tzinfo=None) + timedelta(days=1),
    ).sign(serialization.load_pem_private_key(own.private_pem, None), hashes.SHA256())
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Key(private, certificate.public_bytes(pem) + own.certificate_pem, own.expires)


@pytest.mark.parametrize("node", ["bank", "arbiter"])
def test_only_a_pinned_certificate_connects(nodes, node):
    address, telco = nodes.local.addresses[node], nodes.homes["telco"]
    options = [("grpc.ssl_target_name_override", TLS_NAME), ("grpc.enable_http_proxy", 0)]
    no_certificate = grpc.ssl_channel_credentials(nodes.homes[node].card.roots())
    for channel in [
        grpc.insecure_channel(address, options),
        grpc.secure_channel(address, no_certificate, options),
        nodes.channel(nodes.stranger("telco", "participant"), node),
        nodes.channel(telco, node, key=issued_by(telco)),
    ]:
        with channel:
            assert greeting_status(channel) == Status.UNAVAILABLE
    assert PeerStub(nodes.channel(telco, node)).Greet(GreetRequest()).name == node


def test_a_withdrawn_pin_stops_an_open_connection(nodes):
    channel = nodes.channel(nodes.stranger("leaver", "client", ["bank"]))
    PeerStub(channel).Greet(GreetRequest())
    nodes.homes["bank"].trust.remove("leaver")
    assert greeting_status(channel) == Status.UNAUTHENTICATED


def test_a_probe_names_what_blocks_a_path(nodes):
    bank, telco, address = nodes.homes["bank"].card, nodes.homes["telco"], nodes.local.address
    probe(telco, bank, address, timeout=60)
    with pytest.raises(NodeError, match="must pin the present card of outsider"):
        probe(nodes.stranger("outsider", "participant"), bank, address, timeout=60)
    with pytest.raises(NodeError, match="not the pinned one"):
        probe(telco, bank, nodes.local.addresses["arbiter"], timeout=60)


@pytest.mark.parametrize("partner", ["telco", "arbiter"])
def test_a_partner_cannot_act_as_a_client(nodes, partner):
    channel = nodes.channel(nodes.homes[partner])
    for method in pb.DESCRIPTOR.services_by_name["Jobs"].methods:
        call = getattr(JobsStub(channel), method.name)
        request = getattr(pb, method.input_type.name)()
        assert status_of(call, request).code() == Status.PERMISSION_DENIED


def test_only_a_participant_attends_or_joins_and_only_a_business_node_opens(nodes, mole):
    for home in (nodes.local.client, nodes.homes["arbiter"]):
        attend = PeerStub(nodes.channel(home)).Attend
        assert status_of(attend, AttendRequest()).code() == Status.PERMISSION_DENIED
        call = Call(nodes, home, "bank", join=join(nodes, new_id()))
        assert "role" in call.refusal().details()
    pins = [pin_of(nodes.homes["telco"].card)]
    request = Open(version=own_version(), job_id=new_id(), participants=pins)
    for node in ("bank", "arbiter"):
        assert Call(nodes, mole, node, open=request).refusal().code() == Status.PERMISSION_DENIED


def test_nobody_takes_the_place_of_a_party_that_has_yet_to_join(nodes, mole):
    job_id = invited(nodes, mole)
    rival = nodes.stranger("rival", "business", ["arbiter"])
    for node in ("bank", "arbiter"):
        for home, claim in [
            (nodes.homes["telco"], join(nodes, job_id)),
            (nodes.homes["telco"], join(nodes, job_id, party=0)),
            (mole, join(nodes, job_id, party=2)),
            (mole, join(nodes, new_id())),
        ]:
            assert Call(nodes, home, node, join=claim).refusal().code() == Status.PERMISSION_DENIED
    misled = Call(nodes, mole, "arbiter", join=join(nodes, job_id, leader=rival))
    assert misled.refusal().code() == Status.PERMISSION_DENIED
    held = [Call(nodes, mole, node, join=join(nodes, job_id)) for node in ("bank", "arbiter")]
    for node, call in zip(("bank", "arbiter"), held, strict=True):
        assert call.is_welcome()
        twice = Call(nodes, mole, node, join=join(nodes, job_id))
        assert twice.refusal().code() == Status.PERMISSION_DENIED
        claim = {"join": join(nodes, job_id), "resumed": {"welcomed": True}}
        stolen = Call(nodes, nodes.homes["telco"], node, **claim)
        assert stolen.refusal().code() == Status.PERMISSION_DENIED
    held[0].replies.cancel()
    assert "mole" in nodes.wait(job_id).failure.message


def test_the_arbiter_refuses_a_participant_that_it_has_not_pinned(nodes):
    nodes.stranger("puppet", "participant", ["bank"])
    message = nodes.failure(holders=["bank", "puppet"]).message
    assert "arbiter has not pinned the card of participant 1 (puppet)" in message


def test_the_arbiter_drops_a_job_whose_leader_leaves_before_the_others_join(nodes):
    leader, job_id = nodes.stranger("quitter", "business", ["arbiter"]), new_id()
    pins = [pin_of(nodes.homes["telco"].card)]
    request = Open(version=own_version(), job_id=job_id, participants=pins)
    Call(nodes, leader, "arbiter", open=request).say(FINISHED, None)
    ended = nodes.await_event("arbiter", "job.ended", job=job_id)
    assert ended["reason"] == "quitter sent 'finished' out of order."


def test_a_participant_invited_without_the_arbiter_sends_it_nothing(nodes):
    transport = JobTransport(nodes.homes["telco"].config, Timeouts(), "bank", new_id(), 1)
    with pytest.raises(ProtocolError, match="started without the arbiter"):
        Link(transport, 1, 2).send(ARBITER, "tags", b"")


def test_a_participant_refuses_an_arbiter_that_it_has_not_pinned(nodes):
    trust = nodes.homes["telco"].trust
    trust.add(nodes.stranger("arbiter", "arbiter").card, replace=True)
    try:
        failure = nodes.failure()
    finally:
        address = nodes.local.addresses["arbiter"]
        trust.add(nodes.homes["arbiter"].card, address=address, replace=True)
    assert failure.kind == pb.Failure.KIND_POLICY
    assert failure.message == "telco has not pinned the arbiter that bank uses."


def test_versions_are_compared_before_a_job_starts(nodes, mole):
    job_id = invited(nodes, mole)
    for node in ("arbiter", "bank"):
        call = Call(nodes, mole, node, join=join(nodes, job_id, version="99.0"))
        assert call.refusal().code() == Status.FAILED_PRECONDITION
    assert "mole runs Colonnade '99.0'" in nodes.wait(job_id).failure.message


def frame(step="ModelParts", size=0, payload=b"", lane=""):
    return wire.encode(Frame(lane, step, 0, size, payload))


def many_lanes():
    for batch in range(LANE_LIMIT // wire.FRAMES_LIMIT + 1):
        yield b"".join(frame(lane=f"{batch}.{number}") for number in range(wire.FRAMES_LIMIT))


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([b"\xff\xff\xff"], "malformed"),
        ([READY, frame(size=3, payload=b"\xff\xff\xff")], "malformed"),
        ([frame(payload=bytes(FRAME_BYTES + 1))], "oversized"),
        ([READY, frame(size=1 << 60)], "wrong size"),
        ([READY, frame("Report")], "out of order"),
        ([READY, READY], "out of order"),
        ([FINISHED], "out of order"),
        ([Envelope(join=Join()).SerializeToString()], "out of order"),
        ([READY, FINISHED], "while a message was due"),
        (many_lanes(), "too many lanes"),
        ([bytes(MESSAGE_BYTES + 1)], "lost its connection"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_fails_the_job_and_names_its_sender(nodes, mole, messages, cause):
    job_id = invited(nodes, mole)
    call = Call(nodes, mole, "bank", join=join(nodes, job_id))
    assert call.is_welcome()
    call.say(*messages)
    message = nodes.wait(job_id).failure.message
    call.replies.cancel()
    assert "mole" in message and cause in message


def test_a_peers_failure_is_shown_as_its_own_short_and_plain(nodes, mole):
    job_id = invited(nodes, mole)
    failure = pb.Failure(kind=77, message="telco is to blame\x1b[2J" + "!" * 100_000)
    call = Call(nodes, mole, "bank", join=join(nodes, job_id))
    call.say(Envelope(failure=failure).SerializeToString(), None)
    message = nodes.wait(job_id).failure.message
    assert message.startswith("mole: telco is to blame [2J") and len(message) < 5000


@pytest.mark.parametrize("node", ["bank", "arbiter"])
def test_a_call_that_starts_wrongly_is_refused(nodes, mole, node):
    exchange = nodes.channel(mole, node).stream_stream(EXCHANGE)
    for messages in ([], [b"\xff"], [READY], [frame()]):
        assert status_of(exchange, iter(messages)).code() == Status.INVALID_ARGUMENT


@pytest.mark.parametrize("node", ["bank", "arbiter"])
def test_a_pinned_key_is_no_workers_key(nodes, mole, node):
    exchange = nodes.channel(mole, node).stream_stream(EXCHANGE_SHARD)
    call = partial(exchange, metadata=[(SHARD_HEADER, "/0/0/0")])
    assert status_of(call, iter([b""])).code() == Status.PERMISSION_DENIED


def test_one_caller_cannot_take_every_thread(nodes):
    peer = PeerStub(nodes.channel(nodes.stranger("hog", "participant", ["bank"])))
    calls = [peer.Attend(AttendRequest()) for _ in range(CALLS_PER_CALLER)]
    for call in calls:
        next(call)
    assert status_of(peer.Attend, AttendRequest()).code() == Status.RESOURCE_EXHAUSTED
    nodes.assert_serving()
    for call in calls:
        call.cancel()
