"""Steps 2, 5 and 7: the business node's loop, in which encrypted vectors move the centres."""

from collections.abc import Callable
from functools import partial

import numpy as np

from colonnade_core.algorithms.clustering import fitting, kmeans
from colonnade_core.algorithms.clustering.assignment import Centres, assign_points, reveal_labels
from colonnade_core.algorithms.clustering.sampling import draw_rows
from colonnade_core.algorithms.clustering.types import ClusterSettings
from colonnade_core.algorithms.inputs import Columns
from colonnade_core.crypto.paillier.keys import PrivateKey
from colonnade_core.linalg.arrays import Flags, Ints, Words, signed
from colonnade_core.linalg.fixed_point import fraction_bits
from colonnade_core.link import Link
from colonnade_core.messages.paillier_pb2 import PaillierStep
from colonnade_core.points.point_table import Points, fit_grid
from colonnade_core.progress import Progress
from colonnade_core.published.paillier import wire
from colonnade_core.published.paillier.layout import Layout
from colonnade_core.published.paillier.vectors import (
    receive_differences,
    receive_update,
    send_vectors,
)
from colonnade_core.sharing import ClearEngine, Engine, Shares, snp

_TYPICAL_PASSES = 10  # Sizes the table that encrypts.


class EncryptedLloyd:
    """Makes the first pass at once, and later ones as `run` needs them.

    All holders' difference matrices, side by side, are `_offsets` less each row of `_centres`, both
    counted from the first row. There are always vectors for the largest k: one that a run does not
    use stays as it is, like that of an empty cluster.
    """

    def __init__(
        self,
        link: Link,
        key: PrivateKey,
        widths: tuple[int, ...],
        values: Ints,
        blurred: bool,
        covered: Flags,
        settings: ClusterSettings,
        progress: Progress,
    ) -> None:
        rows, k = values.shape[1], max(settings.ks)
        self._link, self._key = link, key
        self._own = (values - values[:, :1]).T
        self._covered = np.flatnonzero(covered)
        self._sample = draw_rows(rows, settings.most_fitted(rows), settings.seed)
        self._layout = Layout.for_vectors(len(self._covered), k, key.public.bits)
        self._blocks = self._layout.blocks(len(self._covered), widths)
        passes = min(1 + settings.max_iter, _TYPICAL_PASSES)
        self.encrypt = key.encryptor(passes * len(self._covered) * self._layout.groups)

        # These are the first start if that is given or random. k-means++ needs the rows first.
        drawn = fitting.random_rows(np.random.RandomState(settings.seed), len(self._sample), k)
        self._members = [np.array([row]) for row in settings.start_rows or self._sample[drawn]]
        self._passes = 0
        self._send_vectors(lambda done: progress("encrypting", done, len(self._covered)))
        self._matrices = {
            peer: receive_differences(link, peer, key, self._layout, (rows, widths[peer]), progress)
            for peer in link.participants
        }
        self._offsets = np.hstack([self._own, *(m.row_offsets for m in self._matrices.values())])
        self._centres = self._join_centres()
        self.blurred = blurred or any(matrices.blurred for matrices in self._matrices.values())

        # In units of `scale` the rows have a variance of at most 1, and keep their grid.
        self.scale = float(1 << fraction_bits(rows, sum(widths)))
        self.joined = Columns(self._offsets / self.scale, (sum(widths),), "standard")
        self._means = np.hstack([self._column_means(party, widths) for party in range(len(widths))])

    def run(
        self,
        engine: Engine,
        points: Points,
        start: Shares,
        max_iter: int,
        tolerance: Shares,
        on_iteration: Callable[[int], None],
    ) -> tuple[Shares, int]:
        """Do as `kmeans.lloyd` does, for the sample of `joined`."""
        k, labels = len(start), None
        if not self._start_at(self.from_first_row(snp.addend(start)), partial(on_iteration, 0)):
            # After a cluster fell empty. The business node has every value, so it goes on alone.
            return kmeans.lloyd(engine, points, start, max_iter, tolerance, on_iteration)
        for iteration in range(1, max_iter + 1):
            before = self._centres[:k]
            prepared = Centres.prepare(engine, engine.constant(before - self._means))
            assignments = assign_points(engine, points, prepared)
            previous, labels = labels, reveal_labels(engine, assignments)
            assert labels is not None
            if previous is None or (labels != previous).any():
                for cluster in np.unique(labels):
                    self._members[cluster] = self._sample[labels == cluster]
                self._move(partial(on_iteration, iteration - 1))
            on_iteration(iteration)
            shift = ((self._centres[:k] - before).astype(object) ** 2).sum()
            if shift <= snp.addend(tolerance).item():
                break
        centres = engine.constant(self._centres[:k] - self._means)
        return centres, iteration

    def from_first_row(self, centres: Words) -> Ints:
        """Return centres on the grid of `joined`, which counts from the mean, as offsets."""
        return signed(centres) + self._means

    def _start_at(self, centres: Ints, keep_alive: Callable[[], None]) -> bool:
        """Make each cluster the one row that is its centre, unless some centre is no row."""
        if np.array_equal(centres, self._centres[: len(centres)]):
            return True
        candidates = self._offsets[self._covered]
        rows = [self._covered[(candidates == centre).all(axis=1)][:1] for centre in centres]
        if not all(map(len, rows)):
            return False
        self._members[: len(rows)] = rows
        self._move(keep_alive)
        return True

    def _move(self, keep_alive: Callable[[], None]) -> None:
        self._send_vectors(lambda _: keep_alive())
        for peer, matrices in self._matrices.items():
            receive_update(self._link, peer, self._key, matrices)
        self._centres = self._join_centres()

    def _send_vectors(self, on_rows: Callable[[int], None]) -> None:
        link, key = self._link, self._key
        self._passes += 1
        for peer in link.participants:
            link.send_message(peer, PaillierStep(pass_number=self._passes))
        places = [np.searchsorted(self._covered, rows) for rows in self._members]
        send_vectors(
            link, link.participants, key, self.encrypt, self._layout, places, self._blocks, on_rows
        )

    def _join_centres(self) -> Ints:
        sums = np.array([self._own[rows].sum(axis=0) for rows in self._members])
        counts = np.array([[len(rows)] for rows in self._members])
        own = (2 * sums + counts) // (2 * counts)  # Rounded half up.
        return np.hstack([own, *(matrices.centres() for matrices in self._matrices.values())])

    def _column_means(self, party: int, widths: tuple[int, ...]) -> Ints:
        """Return what the grid of `joined` takes off a holder's columns, which must fit it."""
        own = self.joined.own[:, sum(widths[:party]) :][:, : widths[party]]
        try:
            grid, _ = fit_grid(ClearEngine(), Columns(own, widths, "standard"))
        except ValueError:
            wire.refuse(party, "numbers out of range")
        return grid.offsets.astype(np.int64)
