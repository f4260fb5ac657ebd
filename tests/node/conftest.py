import pytest

from colonnade.home import Limits
from support.nodes import Nodes


@pytest.fixture(scope="session")
def nodes():
    """Nodes that no test may stop. Eight jobs run at once, and two more may wait."""
    with Nodes(limits=Limits(queued_jobs=2)) as started:
        yield started
