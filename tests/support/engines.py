"""Running a program on shares of known values."""

from dataclasses import replace

import numpy as np

from colonnade_core.algorithms.clustering import pipeline as clustering
from colonnade_core.algorithms.clustering.models import MODELS
from colonnade_core.algorithms.clustering.profiles import step
from colonnade_core.algorithms.clustering.profiles.sums import Members
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.link import ARBITER, LEADER
from colonnade_core.sharing import start_engine
from support.parties import run_parties

OUTPUTS = Disclosure("the outputs under test", BUSINESS, values=2**64, count=10**9)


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
        return [reveal(engine, x) for x in (outputs if isinstance(outputs, tuple) else [outputs])]

    opened = run_engines(play, holders, declared=[OUTPUTS])[LEADER]
    return opened if len(opened) > 1 else opened[0]


def reveal(engine, x):
    if x.dtype != bool:
        return engine.reveal(x, OUTPUTS)
    opened = engine.reveal(x[None], OUTPUTS.sized(2))
    return None if opened is None else opened.astype(bool)


def cluster(link, columns, settings, originals=None, noisy=None, **options):
    """Run one party's clustering, having declared just what it says that it shows."""
    shown = clustering.disclosures(settings, columns.rows, columns.widths, columns.scaling)
    link.declarations.declare(*shown)
    engine = start_engine(link)
    found = clustering.cluster(engine, columns, settings, **options)
    if settings.scores_only:
        return found
    members = Members.of(found.labels, columns.rows, found.k)
    means, sums = step.reveal(engine, settings, columns.widths, members, originals, noisy)
    return replace(found, profiles=means | sums)


def assign(link, columns, model, k, method="kmeans"):
    kind = MODELS[method]
    link.declarations.declare(*kind.disclosures(k))
    part = kind.of_arbiter(k, columns.width) if link.party == ARBITER else kind.from_arrays(model)
    part.check_rows(columns.own)
    return part.predict(start_engine(link), columns)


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
