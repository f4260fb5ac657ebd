"""An idle connection shows life, so that no load balancer forgets it."""

import time
from contextlib import closing

import grpc
import pytest

from colonnade.home import Home
from colonnade.node.transport.network import fixed_credentials, new_server, open_channel
from colonnade.node.transport.timeouts import Timeouts
from support.cables import Cables
from support.nodes import eventually


@pytest.mark.slow
def test_an_idle_client_pings_and_the_server_lets_it(tmp_path):
    with (
        closing(Home.create(tmp_path / "bank", "bank", "business", address="localhost:1")) as bank,
        closing(Home.create(tmp_path / "analyst", "analyst", "client")) as client,
        closing(Cables()) as cables,
    ):
        server = new_server(Timeouts(silence=3600))  # So that every ping is the client's.
        credentials = fixed_credentials(bank.identity.key(), client.card.roots())
        port = server.add_secure_port("127.0.0.1:0", credentials)
        server.start()
        address, states = cables.route("analyst", "bank", f"127.0.0.1:{port}"), []
        with open_channel(client, bank.card, address, timeouts=Timeouts(silence=1)) as channel:
            grpc.channel_ready_future(channel).result(30)
            channel.subscribe(states.append)
            time.sleep(0.2)
            idle = cables.pieces
            # Five pings with their answers. A server that forbids them hangs up at the third.
            eventually(lambda: cables.pieces >= idle + 10, seconds=10)
            assert states == [grpc.ChannelConnectivity.READY]
            channel.unsubscribe(states.append)
        server.stop(0).wait()
