"""New rows' nearest saved centres, from their encrypted difference matrices."""

from dataclasses import replace

import numpy as np

from colonnade_core.algorithms.clustering.assignment import CLUSTERS
from colonnade_core.algorithms.clustering.models import KMeansModel
from colonnade_core.algorithms.inputs import Columns, ModelPart
from colonnade_core.disclosure import BUSINESS, Disclosure
from colonnade_core.linalg.arrays import Ints, signed
from colonnade_core.linalg.fixed_point import Grid
from colonnade_core.link import LEADER, Link
from colonnade_core.progress import Progress, no_progress
from colonnade_core.published.paillier.differences import (
    SCALED_VALUES,
    receive_differences,
    send_differences,
)
from colonnade_core.published.paillier.layout import Layout, check_sizes
from colonnade_core.published.paillier.model import LeaderModel, ParticipantModel
from colonnade_core.sharing import ClearEngine


def assign_disclosures(k: int) -> list[Disclosure]:
    """Return all that `assign` shows."""
    return [replace(CLUSTERS.sized(k), consent="paillier"), SCALED_VALUES]


def assign(
    link: Link, columns: Columns, part: ModelPart, progress: Progress = no_progress
) -> Ints | None:
    """Return the leader each row's cluster. It also learns every scaled value of these rows."""
    link.declarations.open(SCALED_VALUES, BUSINESS, 1)
    model = (LeaderModel if link.party == LEADER else ParticipantModel).from_arrays(part)
    model.grid.check(columns.own)
    values = signed(model.grid.encode(columns.own))
    if isinstance(model, ParticipantModel):
        check_sizes(columns.rows, model.key.bits)
        layout = Layout.for_model(model.k, model.key.bits)
        send_differences(link, model.key, layout, values, model.centres)
        return None

    key = model.key
    check_sizes(columns.rows, key.public.bits)
    layout = Layout.for_model(len(model.centres), key.public.bits)
    matrices = [
        receive_differences(link, peer, key, layout, (columns.rows, columns.widths[peer]), progress)
        for peer in link.participants
    ]
    rows = np.hstack([values.T, *(matrix.row_offsets for matrix in matrices)])
    joined = Columns(rows.astype(float), (columns.width,), columns.scaling)
    all_centres = np.hstack([model.centres, *(matrix.centres() for matrix in matrices)])
    engine, zeros = ClearEngine(), np.zeros(columns.width)  # The rows are on the grid already.
    default = KMeansModel(Grid(zeros, zeros, 1.0, np.inf), engine.constant(all_centres))
    default.check_rows(joined.own)
    return default.predict(engine, joined)
