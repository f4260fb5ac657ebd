"""The catalogue: this node's data sets, and those of every participant, all asked at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

from colonnade.business.dispatcher import JobDispatcher
from colonnade.jobs.roles.catalogue import ask_for_data_sets, list_data_sets
from colonnade.jobs.spec import MAX_HOLDERS
from colonnade.node.base import Node
from colonnade.node.transport.failures import open_error
from colonnade.v1.jobs_pb2 import ListDataSetsResponse
from colonnade_core.errors import NodeError


def catalogue(node: Node, dispatcher: JobDispatcher, holders: list[str]) -> ListDataSetsResponse:
    """List the data sets of `holders`, or of all. A silent partner is only reported."""
    holders = holders or [node.name, *(card.name for card in node.home.trust.list("participant"))]
    partners = sorted({*holders} - {node.name})
    dispatcher.participants([node.name, *partners])
    own = list_data_sets(node.home, node.name) if node.name in holders else []
    response = ListDataSetsResponse(data_sets=own)
    with ThreadPoolExecutor(MAX_HOLDERS) as pool:
        for part in pool.map(lambda partner: _ask(node, dispatcher, partner), partners):
            response.MergeFrom(part)
    return response


def _ask(node: Node, dispatcher: JobDispatcher, partner: str) -> ListDataSetsResponse:
    transport = node.open_own_job()
    seconds = node.timeouts.join  # Unlike a job, this does not wait for a busy partner.
    late = open_error(NodeError, f"{partner} did not answer in {seconds:g} s: it is down or busy.")
    timer = threading.Timer(seconds, transport.stop, [late])
    timer.daemon = True
    timer.start()
    try:
        with node.running(transport):
            link = dispatcher.gather(transport, [node.name, partner], with_arbiter=False)
            found = ask_for_data_sets(link, partner)
            transport.finish()
            return ListDataSetsResponse(data_sets=found)
    finally:
        timer.cancel()
    assert transport.error is not None
    reason = node.describe(transport.error)
    return ListDataSetsResponse(unreachable=[{"holder": partner, "reason": reason}])
