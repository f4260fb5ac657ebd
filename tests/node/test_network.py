"""What a server shows before it knows its caller, and which way a channel dials."""

import select
import socket
import ssl
from contextlib import suppress

import grpc
import pytest
from cryptography import x509

from colonnade.home import Home
from colonnade.node.transport.network import open_channel, open_server
from colonnade.node.transport.timeouts import DEFAULT_TIMEOUTS


class PassThrough(grpc.ServerInterceptor):
    def intercept_service(self, continuation, details):
        return continuation(details)


@pytest.fixture
def homes(tmp_path):
    bank = Home.create(
        tmp_path / "bank", "bank", "business", address="localhost:7400", listen="127.0.0.1:0"
    )
    partner = Home.create(tmp_path / "partner", "secret-partner", "participant")
    bank.trust.add(partner.card)
    return bank, partner


def test_a_caller_without_a_certificate_is_shown_no_partners_name(homes):
    bank, partner = homes
    # Only some releases of gRPC list the pinned subjects, so look at the subject itself too.
    assert "secret" not in str(x509.load_pem_x509_certificate(partner.card.roots()).subject)
    context = ssl.create_default_context(cadata=bank.card.roots().decode())
    context.maximum_version = ssl.TLSVersion.TLSv1_2  # Its handshake is in the clear.
    incoming, outgoing, received = ssl.MemoryBIO(), ssl.MemoryBIO(), b""
    client = context.wrap_bio(incoming, outgoing, server_hostname="colonnade")
    server, port = open_server(bank, DEFAULT_TIMEOUTS, PassThrough())
    server.start()
    try:
        with socket.create_connection(("127.0.0.1", port), 30) as connection, suppress(OSError):
            while not incoming.eof:
                with suppress(ssl.SSLWantReadError):
                    client.do_handshake()
                connection.sendall(outgoing.read())
                received += (data := connection.recv(1 << 16))
                incoming.write(data) if data else incoming.write_eof()
    finally:
        server.stop(0).wait()
    assert b"localhost" in received  # The server's own certificate.
    assert b"secret" not in received


def test_a_server_loads_its_certificates_again_only_when_they_change(homes, monkeypatch):
    """Each load can crash gRPC, if another connection starts at that moment."""
    bank, partner = homes
    load, loads = grpc.ssl_server_certificate_configuration, []
    monkeypatch.setattr(
        grpc, "ssl_server_certificate_configuration", lambda *given: loads.append(1) or load(*given)
    )
    server, port = open_server(bank, DEFAULT_TIMEOUTS, PassThrough())
    server.start()

    def connect(home):
        with open_channel(home, bank.card, f"127.0.0.1:{port}") as channel:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/any/Method")(b"", timeout=30)
            assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED

    try:
        connect(partner)
        connect(partner)
        assert len(loads) == 1
        shop = Home.create(bank.path.parent / "shop", "shop", "participant")
        bank.trust.add(shop.card)
        connect(shop)
        connect(partner)
        assert len(loads) == 2
    finally:
        server.stop(0).wait()


@pytest.mark.parametrize(("variable", "proxied"), [("http_proxy", False), ("https_proxy", True)])
def test_https_proxy_is_obeyed_and_http_proxy_is_not(homes, monkeypatch, variable, proxied):
    bank, partner = homes
    for name in ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        socket.create_server(("127.0.0.2", 0)) as node,  # A channel counts this one as remote.
    ):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with open_channel(partner, bank.card, f"127.0.0.2:{node.getsockname()[1]}") as channel:
            call = channel.unary_unary("/any/Method").future(b"", timeout=30)
            dialled, _, _ = select.select([proxy, node], [], [], 30)
            call.cancel()
    assert dialled == [proxy if proxied else node]
