import pytest

from colonnade.home import Limits
from colonnade.node.timeouts import Timeouts
from support.nodes import Nodes


@pytest.fixture(scope="session")
def nodes():
    """Nodes that no test may stop. Eight jobs run at once, and two more may wait."""
    with Nodes(timeouts=Timeouts(idle=0), limits=Limits(queued_jobs=2)) as started:
        yield started
