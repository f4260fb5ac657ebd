"""Every channel and every server: mutual TLS between pinned certificates, and its tuning."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import cast

import grpc

from colonnade.home import TLS_NAME, Card, Home, Key
from colonnade.home.config import Config
from colonnade.node.transport.timeouts import DEFAULT_TIMEOUTS, Timeouts
from colonnade_core.errors import NodeError

PEER_SERVICE = "colonnade.v1.Peer"
EXCHANGE = f"/{PEER_SERVICE}/Exchange"
EXCHANGE_SHARD = f"/{PEER_SERVICE}/ExchangeShard"
SHARD_HEADER = "colonnade-shard"
HEALTH_SERVICE = "/grpc.health.v1.Health/"
MESSAGE_BYTES = 4 << 20
_SUMMARY_BYTES = 256 << 20  # What a client accepts: a summary holds k means of every column.
_SERVER_THREADS = 2048  # Made on demand. Each open call holds one.
_HANDOVER_SECONDS = 0.02
_LOOPBACK = ("127.0.0.1:", "localhost:", "[::1]:")  # gRPC would send even these to a proxy.

_Options = list[tuple[str, int | str]]


def open_channel(
    home: Home,
    card: Card,
    address: str | None = None,
    *,
    key: Key | None = None,
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
) -> grpc.Channel:
    """Return a channel that only the owner of `card` can answer, with a connection of its own."""
    card = replace(card, address=address or card.address)
    return secure_channel(home.config, card, key or home.identity.key(), timeouts)


def secure_channel(config: Config, card: Card, key: Key, timeouts: Timeouts) -> grpc.Channel:
    _quieten_grpc()
    credentials = grpc.ssl_channel_credentials(card.roots(), key.private_pem, key.certificate_pem)
    largest = _SUMMARY_BYTES if config.role == "client" else MESSAGE_BYTES
    remote = card.name != config.name and not card.address.startswith(_LOOPBACK)
    # Without these, gRPC would fall back on http_proxy, which is meant for plain HTTP.
    has_proxy = any(os.environ.get(name) for name in ("grpc_proxy", "https_proxy"))
    options: _Options = [
        *_connection_options(timeouts),
        ("grpc.max_receive_message_length", largest),
        ("grpc.ssl_target_name_override", TLS_NAME),
        ("grpc.enable_http_proxy", int(remote and has_proxy)),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
        ("grpc.service_config_disable_resolution", 1),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),  # A container's name appears late.
    ]
    return grpc.secure_channel(f"dns:///{card.address}", credentials, options)


def open_server(
    home: Home,
    timeouts: Timeouts,
    guard: grpc.ServerInterceptor,
    workers_roots: Callable[[], bytes] = bytes,
) -> tuple[grpc.Server, int]:
    """Return a server that is bound but not started, and its port."""

    def identity() -> tuple[Key, bytes]:
        return home.identity.key(), home.trust.roots() + workers_roots()

    server, credentials = new_server(timeouts, [guard]), _changing_credentials(identity)
    try:
        return server, server.add_secure_port(home.config.bind, credentials)
    except RuntimeError:
        raise NodeError(
            f"Cannot listen at {home.config.bind}: the port is taken, or the address is not this "
            "machine's. Stop what holds the port, or change `listen` in config.toml."
        ) from None


def new_server(
    timeouts: Timeouts, interceptors: Sequence[grpc.ServerInterceptor] = ()
) -> grpc.Server:
    _quieten_grpc()
    options: _Options = [
        *_connection_options(timeouts),
        ("grpc.max_receive_message_length", MESSAGE_BYTES),
        ("grpc.so_reuseport", 0),  # A stale node must not share the port.
        ("grpc.http2.min_ping_interval_without_data_ms", 100),
        ("grpc.max_concurrent_streams", 256),
    ]
    pool = ThreadPoolExecutor(_SERVER_THREADS, "call")
    return grpc.server(pool, interceptors=[*interceptors], options=options)


def fixed_credentials(key: Key, roots: bytes) -> grpc.ServerCredentials:
    """`roots` are the certificates that may connect."""
    pair = key.private_pem, key.certificate_pem
    return grpc.ssl_server_credentials([pair], roots, require_client_auth=True)


def _changing_credentials(identity: Callable[[], tuple[Key, bytes]]) -> grpc.ServerCredentials:
    """Ask for the key and the roots at each connection, so that new ones need no restart.

    gRPC frees the old ones even while another connection starts with them, and then crashes (its
    issue 36693). So they are replaced only if they have changed, and after a pause.
    """
    loaded = identity()

    def configuration() -> grpc.ServerCertificateConfiguration:
        key, roots = loaded
        pair = key.private_pem, key.certificate_pem
        return grpc.ssl_server_certificate_configuration([pair], roots)

    def if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal loaded
        if (current := identity()) == loaded:
            return None
        loaded = current
        time.sleep(_HANDOVER_SECONDS)  # gRPC starts no other connection meanwhile.
        return configuration()

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        if_changed,  # type: ignore[arg-type]
        require_client_authentication=True,
    )


def certificate(context: grpc.ServicerContext) -> bytes:
    """Return the certificate that a caller has presented."""
    return cast(list[bytes], context.auth_context()["x509_pem_cert"])[0]


def _quieten_grpc() -> None:
    """Stop gRPC from logging each failed handshake and closed connection."""
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


def _connection_options(timeouts: Timeouts) -> _Options:
    # gRPC answers pings outside Python, so a node that computes for long still shows life.
    period = int(timeouts.silence * 250)
    return [
        ("grpc.keepalive_time_ms", period),
        ("grpc.keepalive_timeout_ms", 3 * period),
        # Load balancers drop idle connections. On a server, this admits the idle pings.
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.ping_timeout_ms", 3 * period),
        ("grpc.http2.max_pings_without_data", 0),
    ]
