"""The business node: the Jobs service for its clients, and the Peer service for participants."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import grpc

from colonnade.business.api import JobsApi
from colonnade.business.dispatcher import JobDispatcher
from colonnade.business.queue import JobQueue
from colonnade.business.scorers import Scorers
from colonnade.home import Card, Home, Role
from colonnade.node.listener import Listener
from colonnade.node.transport.failures import RefusedCallError
from colonnade.node.transport.network import EXCHANGE, PEER_SERVICE
from colonnade.node.transport.timeouts import Timeouts
from colonnade.node.transport.version import check_version
from colonnade.v1.jobs_pb2_grpc import add_JobsServicer_to_server
from colonnade.v1.peer_pb2 import AttendRequest, AttendResponse, Envelope

JOBS_SERVICE = "colonnade.v1.Jobs"


class Business(Listener):
    SERVICES = (PEER_SERVICE, JOBS_SERVICE)
    ROLES_BY_METHOD: ClassVar[Mapping[str, tuple[Role, ...]]] = {
        f"/{JOBS_SERVICE}/": ("client",),
        f"/{PEER_SERVICE}/Attend": ("participant",),
        EXCHANGE: ("participant",),
    }

    def __init__(self, home: Home, timeouts: Timeouts) -> None:
        super().__init__(home, timeouts)
        self._dispatcher = JobDispatcher(self)
        self._queue = JobQueue(self, self._dispatcher)
        self._scorers = Scorers(self, self._dispatcher)
        api = JobsApi(self, self._queue, self._dispatcher, self._scorers)
        add_JobsServicer_to_server(api, self.server)
        coders = AttendRequest.FromString, AttendResponse.SerializeToString
        attend = grpc.unary_stream_rpc_method_handler(self._dispatcher.attend, *coders)
        self.add_peer_method("Attend", attend)

    def exchange(
        self, card: Card, greeting: Envelope, rest: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        transport = self.job_awaiting(self.name, greeting.join, card)
        try:
            check_version(self.name, card.name, greeting.join.version)
        except RefusedCallError as error:
            transport.stop(error)
            raise
        return transport.accept(greeting.join.party, greeting, rest, context)

    def drain(self) -> None:
        super().drain()
        self._queue.drop_queued()
        self._scorers.close()

    def close(self) -> None:
        self._dispatcher.close()
        super().close()
