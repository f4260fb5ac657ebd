"""Running the Paillier k-means among threads with no arbiter, and reading its messages."""

import dataclasses

import numpy as np
import phe

from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.link import LEADER
from colonnade_core.progress import no_progress
from colonnade_core.published.paillier import fitting as paillier_fitting
from colonnade_core.published.paillier import model as paillier_model
from support.engines import own_columns, standardised
from support.parties import run_parties


def blobs(rows, width, groups, seed=0, spread=3):
    generator = np.random.default_rng(seed)
    centres = generator.normal(scale=spread, size=(groups, width))
    return standardised(centres[np.arange(rows) % groups] + generator.normal(size=(rows, width)))


def given(*rows, **settings):
    return ClusterSettings((len(rows),), init="given", start_rows=rows, **settings)


def fit(
    pooled,
    settings,
    holders=2,
    scaling="standard",
    *,
    key_bits=2048,
    originals=None,
    progress=no_progress,
    **options,
):
    """Return every holder's clustering. As in a job, only the leader knows the seed and starts."""

    def program(link):
        columns = own_columns(link.party, holders, pooled, scaling)
        if link.party == LEADER:
            return paillier_fitting.cluster(link, columns, settings, key_bits, progress)
        own = None if originals is None else own_columns(link.party, holders, originals).own
        told = dataclasses.replace(settings, seed=0, start_rows=())
        return paillier_fitting.cluster(link, columns, told, key_bits, originals=own)

    declared = paillier_fitting.disclosures(settings, holders, scaling)
    return run_parties(program, holders, declared=declared, arbiter=False, **options)


def predict(pooled, fitted, scaling="standard", **options):
    def program(link):
        columns = own_columns(link.party, link.holders, pooled, scaling)
        return paillier_model.assign(link, columns, fitted[link.party].model)

    declared = paillier_model.assign_disclosures(fitted[LEADER].k)
    return run_parties(program, len(fitted), declared=declared, arbiter=False, **options)


def messages(record, receiver, kind):
    name = kind.DESCRIPTOR.name
    return [kind.FromString(frame.payload) for _, frame in record[receiver] if frame.step == name]


def plain_phe(key):
    public = phe.PaillierPublicKey(int(key.public.modulus))
    return phe.PaillierPrivateKey(public, *key.reveal_primes())


def read_slots(key, data, bits, count):
    """Return `count` signed slots of each ciphertext, read with plain `phe` and integers."""
    private, size, rows = plain_phe(key), key.public.bits // 4, []
    modulus, half = private.public_key.n, 1 << (bits - 1)
    for start in range(0, len(data), size):
        rest = private.raw_decrypt(int.from_bytes(data[start : start + size], "big"))
        rest -= modulus * (rest > modulus // 2)
        rows.append([])
        for _ in range(count):
            rest, digit = divmod(rest + half, 2 * half)
            rows[-1].append(digit - half)
        assert rest == 0
    return np.array(rows, object)
