"""The tasks that cluster rows, and that assign new rows to a saved clustering."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from colonnade.jobs import profiles
from colonnade.jobs.invitations import expect
from colonnade.jobs.session import Matched, Result, Session, naming_far_rows
from colonnade.tables.wording import listed
from colonnade.v1.jobs_pb2 import ClusterScores, ClusterSummary, ClusterTask, Estimate
from colonnade.v1.session_pb2 import StartRows
from colonnade_core.algorithms import clustering, pca
from colonnade_core.algorithms.clustering_types import Clustering, ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.errors import InputError
from colonnade_core.linalg.arrays import Floats, Ints
from colonnade_core.link import LEADER
from colonnade_core.sharing import start_engine
from colonnade_core.sharing.cost import estimate_cost

if TYPE_CHECKING:
    import polars as pl

    from colonnade.tables import Table

ASSUMED_ITERATIONS = 20  # In a dry run, unless --max-iter is less.
DEFAULT_KEY_BITS = 2048
_SEEN_BY_PAILLIER = "every scaled value of every participant's matched rows"


def prepare(session: Session) -> None:
    """Find the faults that the leader's own table shows, before the job costs anything."""
    from colonnade.jobs.agreement import check_classes

    table = session.table
    assert table is not None
    _find_starts(session, table, f"not in {session.home.config.name}'s data")
    if session.spec.label and table.labels is not None:
        check_classes(table.labels)


def run(session: Session) -> Result:
    matched = session.align()
    settings = _settings(session)
    largest = max(settings.ks)
    if largest > matched.count:
        session.fail(
            f"-k {largest} asks for more clusters than there are rows: {matched.count:,} "
            f"{'matched' if session.link.holders > 1 else 'read'}."
        )
    # The centres say as much about a small sample as they would about a small table.
    session.permit(rows=min(matched.count, settings.fit_rows or matched.count))
    _disclose(session, settings)
    if session.spec.dry_run:
        return Result(_estimate(session, matched.count, settings)) if session.leads else Result()

    if session.given_starts:
        settings = replace(settings, start_rows=_share_starts(session, matched, largest))
    session.fit(matched)
    columns = session.encode(matched)
    originals = profiles.offer(session, matched)
    partners_columns = profiles.receive_names(session)
    ids, classes = _leaders_columns(session, matched)
    matched.release()

    found = _cluster(session, columns, settings, originals)
    session.save(settings.method, found.k, found.model)
    if ids is None or found.labels is None:
        return Result()
    summary = _summarise(found, found.labels, ids)
    summary.profiles.extend(profiles.gather(session, columns, found, partners_columns))
    if classes is not None:
        from colonnade.jobs.agreement import add_agreement

        add_agreement(summary, classes, found.labels)
    return Result(summary, _rows(ids, found.labels))


def predict(session: Session) -> Result:
    matched = session.align()
    published = session.protocol == "paillier"
    session.disclose(
        business=["the cluster of each matched row", *([_SEEN_BY_PAILLIER] if published else [])],
        arbiter=["the model's method and number of clusters"],
    )
    if session.spec.dry_run:
        return Result(_estimate_prediction(session, matched.count)) if session.leads else Result()
    columns = session.encode(matched)
    ids, _ = _leaders_columns(session, matched)
    with naming_far_rows(matched):
        matched.release()
        labels = _assign(session, columns)
    if ids is None or labels is None:
        return Result()
    sizes = np.bincount(labels, minlength=session.model_k).tolist()
    return Result(ClusterSummary(k=len(sizes), sizes=sizes), _rows(ids, labels))


def _settings(session: Session) -> ClusterSettings:
    task = session.spec.cluster
    medoids = task.method == ClusterTask.METHOD_KMEDOIDS
    init: Literal["k-means++", "random", "given"] = "k-means++"
    if session.given_starts:
        init = "given"
    elif task.init == ClusterTask.INIT_RANDOM or (medoids and not task.init and len(task.k) == 1):
        init = "random"
    given = {field.name: value for field, value in task.ListFields()}
    return ClusterSettings(
        ks=tuple(sorted(task.k)),
        method="kmedoids" if medoids else "kmeans",
        init=init,
        seed=session.spec.seed,
        components=task.component_count or task.variance_share or None,
        choose="elbow" if task.choose == ClusterTask.CHOOSE_ELBOW else "silhouette",
        all_scores=task.all_scores,
        exact_inertia=session.plan.exact_inertia,
        profiled=tuple(session.plan.profiled),
        **{name: given[name] for name in given.keys() & {"n_init", "max_iter", "tol", "fit_rows"}},
    )


def _disclose(session: Session, settings: ClusterSettings) -> None:
    iterations = ["the number of iterations run"]
    session.disclose(iterations, iterations, iterations)
    session.disclose(business=["the cluster of each matched row"])
    if session.protocol == "paillier":
        session.disclose(business=[_SEEN_BY_PAILLIER])
    else:
        session.disclose(business=["the scores, rounded to 0.01"])
    if len(settings.ks) > 1:
        chosen = ["which k was chosen"]
        session.disclose(chosen, chosen, chosen)
    if settings.init == "given" and session.protocol == "shares":
        session.disclose(participant=["which matched rows the clusters start at"])
    if settings.fit_rows:
        session.disclose(participant=["which matched rows the clusters are fitted on"])
    if settings.method == "kmedoids":
        session.disclose(
            business=["which rows are the medoids, and how many principal components were kept"],
            arbiter=[pca.EIGENVALUES.what],
        )
    if settings.exact_inertia:
        session.disclose(business=["the exact inertia, by every holder's consent"])
    if settings.profiled:
        session.disclose(business=[profiles.DISCLOSED])
        if session.protocol == "paillier":
            session.disclose(business=["from those means, their values in original units too"])


def _find_starts(session: Session, table: Table, absent: str) -> list[int]:
    ids = session.spec.cluster.init_ids
    rows = table.positions(ids) if ids else []
    if unknown := [name for name, row in zip(ids, rows, strict=True) if row is None]:
        raise InputError(f"--init-ids names IDs that are {absent}: {listed(unknown)}.")
    return [row for row in rows if row is not None]


def _share_starts(session: Session, matched: Matched, k: int) -> tuple[int, ...]:
    """Return the start rows. They travel as places, so that an unmatched ID never does."""
    link = session.link
    told = link.participants if session.protocol == "shares" else ()
    if session.leads:
        assert matched.table is not None
        rows = _find_starts(session, matched.table, "not held by every holder")
        for participant in told:
            link.send_message(participant, StartRows(rows=rows))
        return tuple(rows)
    if link.party not in told:
        return ()
    starts = link.receive_message(LEADER, StartRows)
    distinct = {row for row in starts.rows if row < matched.count}
    expect(len(distinct) == len(starts.rows) == k, LEADER, starts)
    return tuple(starts.rows)


def _leaders_columns(
    session: Session, matched: Matched
) -> tuple[pl.Series | None, pl.Series | None]:
    """Return the IDs and any classes, which are all that the result needs of the table."""
    if not session.leads or matched.table is None:
        return None, None
    return matched.table.ids, matched.table.labels if session.spec.label else None


def _cluster(
    session: Session, columns: Columns, settings: ClusterSettings, originals: Floats | None
) -> Clustering:
    link, progress = session.link, session.progress
    if session.protocol == "paillier":
        from colonnade_core.algorithms import paillier_kmeans

        key_bits = session.spec.cluster.key_bits or DEFAULT_KEY_BITS
        link.declarations.declare(
            *paillier_kmeans.disclosures(settings, link.holders, columns.scaling)
        )
        return paillier_kmeans.cluster(link, columns, settings, key_bits, progress, originals)
    link.declarations.declare(
        *clustering.disclosures(settings, columns.rows, columns.widths, columns.scaling)
    )
    return clustering.cluster(start_engine(link), columns, settings, progress, originals)


def _assign(session: Session, columns: Columns) -> Ints | None:
    link, progress = session.link, session.progress
    model = session.model.arrays if session.model else {}
    if session.protocol == "paillier":
        from colonnade_core.algorithms import paillier_kmeans

        link.declarations.declare(*paillier_kmeans.assign_disclosures(session.model_k))
        return paillier_kmeans.assign(link, columns, model, progress)
    link.declarations.declare(*clustering.assign_disclosures(session.model_k))
    return clustering.assign(
        start_engine(link), columns, model, session.model_k, session.model_algorithm, progress
    )


def _summarise(found: Clustering, labels: Ints, ids: pl.Series) -> ClusterSummary:
    return ClusterSummary(
        k=found.k,
        iterations=found.iterations,
        scores=[ClusterScores(**asdict(scores)) for scores in found.scores],
        sizes=np.bincount(labels, minlength=found.k).tolist(),
        medoid_ids=[] if found.medoid_rows is None else ids.gather(found.medoid_rows),
        components=found.components or 0,
    )


def _rows(ids: pl.Series, labels: Ints) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame({"ids": ids, "clusters": labels.astype(np.uint32)})


def _estimate(session: Session, rows: int, settings: ClusterSettings) -> Estimate:
    iterations = min(settings.max_iter, ASSUMED_ITERATIONS)
    starts = tuple(range(max(settings.ks))) if session.given_starts else ()
    settings = replace(settings, max_iter=iterations, start_rows=starts)
    if session.protocol == "paillier":
        from colonnade_core.algorithms import paillier_kmeans

        key_bits = session.spec.cluster.key_bits or DEFAULT_KEY_BITS
        cost = paillier_kmeans.estimate(rows, session.widths, settings, key_bits)
    else:
        cost = clustering.estimate(rows, session.widths, session.scaling, settings)
    assumptions = f"Each start takes {iterations} iterations, and the network is fast."
    return Estimate(**asdict(cost), iterations=iterations, assumptions=assumptions)


def _estimate_prediction(session: Session, rows: int) -> Estimate:
    assert session.model is not None
    model, widths = session.model.arrays, session.widths
    if session.protocol == "paillier":
        from colonnade_core.algorithms import paillier_kmeans

        cost = paillier_kmeans.estimate_assign(rows, widths, model)
    else:
        columns = Columns(np.zeros((rows, widths[LEADER])), widths, session.scaling)
        cost = estimate_cost(
            lambda engine: clustering.assign(
                engine, columns, model, session.model_k, session.model_algorithm
            ),
            len(widths),
        )
    return Estimate(**asdict(cost), assumptions="The network is fast.")
