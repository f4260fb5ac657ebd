"""k-means across real processes against scikit-learn on the pooled data."""

import pytest

from colonnade import KMeans
from support.federation import HOLDERS
from support.pooled import agreement, held_apart, pooled_kmeans


@pytest.mark.parametrize(("name", "k"), [("breast", 3), ("credit", 4), ("motor", 5)])
def test_labels_are_scikit_learns_from_the_same_start(federation, name, k):
    tables = held_apart(name)
    starts, reference, expected = pooled_kmeans(tables, k)
    assert len(expected) < min(map(len, tables))

    model = KMeans(k, init=starts).fit(federation.add(**dict(zip(HOLDERS, tables, strict=False))))

    assert agreement(model.labels_, expected) >= 0.999
    assert model.inertia_ == pytest.approx(reference.inertia_, rel=1e-4)
    assert model.n_iter_ == reference.n_iter_


def test_the_same_seed_gives_the_same_labels_whatever_the_files_order(federation):
    bank, telco = held_apart("breast")
    first = KMeans(4, max_iter=3).fit(federation.add(bank=bank, telco=telco))
    seed = first.summary_["seed"]
    data = federation.add(bank=bank.reverse(), telco=telco.reverse())

    assert KMeans(4, max_iter=3, random_state=seed).fit_predict(data).equals(first.labels_)
    assert not KMeans(4, max_iter=3, random_state=seed ^ 1).fit_predict(data).equals(first.labels_)
