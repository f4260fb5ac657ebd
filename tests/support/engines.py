"""Running a program on shares of known values."""

import numpy as np

from colonnade_core.algorithms.inputs import Columns
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing import start_engine
from support.parties import run_parties


def run_engines(program, holders, **options):
    """Run `program(engine)` for every party, and return the results by party."""
    return run_parties(lambda link: program(start_engine(link)), holders, **options)


def compute(program, holders, *inputs, seed=0):
    """Share integer or boolean arrays among all parties, run `program` and open its outputs."""
    rng = np.random.default_rng(seed)
    others = [*range(1, holders), *([ARBITER] if holders > 1 else [])]
    shares = {party: [] for party in [LEADER, *others]}
    for values in map(np.asarray, inputs):
        boolean = values.dtype == bool
        rest = values if boolean else values.astype(np.int64).view(np.uint64)
        for party in others:
            share = rng.integers(2 if boolean else 2**64, size=rest.shape, dtype=rest.dtype)
            shares[party].append(share)
            rest = rest ^ share if boolean else rest - share
        shares[LEADER].append(rest)

    def play(engine):
        outputs = program(engine, *shares[engine.party])
        return [engine.reveal(x) for x in (outputs if isinstance(outputs, tuple) else [outputs])]

    opened = [
        x if x.dtype == bool else x.view(np.int64) for x in run_engines(play, holders)[LEADER]
    ]
    return opened if len(opened) > 1 else opened[0]


def own_columns(party, holders, pooled, scaling="standard"):
    """Return a party's view of pooled, scaled data whose columns are split evenly."""
    parts = np.array_split(pooled, holders, axis=1)
    own = pooled[:, :0] if party == ARBITER else parts[party]
    return Columns(np.ascontiguousarray(own), tuple(part.shape[1] for part in parts), scaling)


def standardised(values):
    centred = values - values[0]
    centred = centred - centred.mean(axis=0)
    spread = centred.std(axis=0)
    return centred / np.where(spread > 0, spread, 1)
