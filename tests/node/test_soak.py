"""A thousand seeded faults. Each test has nodes of its own, so that several can run at once."""

import random

import pytest

from colonnade.node.transport.timeouts import Timeouts
from support.faults import CUTS, MOMENTS, NODES, SHORT, Fault, Rig

pytestmark = pytest.mark.soak


def fifty_faults(seed):
    """Return each kind twice at each moment, in a random order."""
    draw, faults = random.Random(seed), []
    for kind in ("kill", "freeze", "full", *CUTS) * 2:
        for moment in MOMENTS:
            nodes = {"job": NODES, "delete": NODES[:2], "charge": (*NODES, "telco", "telco")}
            node = draw.choice(nodes.get(moment, (*NODES, *NODES[:2])))
            stays = kind not in CUTS and draw.random() < (0.8 if kind == "full" else 0.4)
            seconds = None if stays else round(draw.random() ** 2, 2)
            faults.append(Fault(kind, node, moment, seconds, seed=100 * seed + len(faults)))
    return draw.sample(faults, len(faults))


def soak(timeouts, faults, record_property):
    with Rig(timeouts) as rig:
        for fault in faults:
            print(fault, end=": ", flush=True)
            error, seconds = rig.survive(fault)
            print(f"{seconds:.1f} s, {error[:100]!r}")
            record_property("fault", (fault.kind, bool(error), seconds, str(fault)))


@pytest.mark.parametrize("moment", ["job", "delete", "score"])
@pytest.mark.parametrize("node", NODES)
def test_the_default_timeouts(node, moment, record_property):
    if (node, moment) == ("arbiter", "delete"):
        moment = "save"  # A deletion needs no arbiter.
    cut = CUTS[(NODES.index(node) + MOMENTS.index(moment)) % 2]
    faults = [Fault(cut, node, moment, 20), Fault("freeze", node, moment)]
    faults += [Fault("kill", node, moment)] * (moment == "score")
    soak(Timeouts(), faults, record_property)


@pytest.mark.parametrize("seed", range(20))
def test_fifty_faults(seed, record_property):
    soak(SHORT, fifty_faults(seed), record_property)
