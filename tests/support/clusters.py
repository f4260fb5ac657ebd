"""A stand-in for a party's cluster, which copies all that it is given as Ray would."""

from collections import Counter
from unittest import mock

from numba import cloudpickle

from colonnade.tables import read_table
from colonnade.tables.sources import parts
from colonnade_core import spill
from colonnade_core.alignment import through_arbiter
from colonnade_core.errors import InputError
from colonnade_core.linalg import rows as held_rows
from colonnade_core.link import Link
from colonnade_core.points import blocks, point_table
from colonnade_core.pool import IN_PROCESS, Held, Pool
from colonnade_core.sharing import engine

ROWS = 320  # Of the tables that `cut_into` is sized for.


def copied(value):
    """Arrays come back read-only, as they do from Ray's store."""
    buffers = []
    data = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    assert b"Dispatcher" not in data, "a worker would compile this kernel again"
    return cloudpickle.loads(data, buffers=[bytes(each.raw()) for each in buffers])


class _Counted(Held):
    """Counts the cells that the node fetches. A copy, as in a worker, counts none."""

    def __init__(self, value, pool):
        super().__init__(value)
        self._pool = pool

    def get(self):
        rows, columns = self._value.shape
        self._pool.fetched += rows * columns
        return self._value

    def __reduce__(self):
        return Held, (self._value,)


class CopyingPool(Pool):
    is_remote = True

    def __init__(self):
        self.tasks = self.fetched = 0

    def hold(self, function, items):
        for item in items:
            self.tasks += 1
            values, result = copied(function)(copied(item))
            yield [_Counted(copied(value), self) for value in values], copied(result)


class CopyingWorkers:
    """Runs each pass as so many shards, one after another, each on a link of its own."""

    def __init__(self, shards, pool):
        self.pool, self._shards, self.passes = pool, shards, Counter()

    def map(self, link, task, blocks, *, reused):
        self.passes[link.lane] += 1
        count, results = min(self._shards, len(blocks)), []
        for number in range(count):
            own = Link(link.transport, link.party, link.holders)
            own.lane = f"{link.lane}/pass{self.passes[link.lane]}/{number}"
            some = blocks[number * len(blocks) // count : (number + 1) * len(blocks) // count]
            results += copied(copied(task)(own, copied(some)))
        return results


def read_both_ways(path, *options, **settings):
    """Read a table as a node does, and require that workers give the same, or the same error."""

    def outcome(pool):
        try:
            table = read_table(path, *options, pool=pool, **settings)
        except InputError as error:
            return error, str(error)
        cells = [table.ids, *([] if table.labels is None else [table.labels]), *table.frame]
        facts = table.schema, table.notes, table.fingerprint, table.numbered
        return table, (facts, [(each.name, each.dtype, each.to_list()) for each in cells])

    found, expected = outcome(IN_PROCESS)
    with mock.patch.object(parts, "LEAST_BYTES", 0):
        assert outcome(CopyingPool())[1] == expected
    if isinstance(found, InputError):
        raise found
    return found


def cut_into(monkeypatch, shards, folder):
    """Cut every step into about so many pieces, and spill all that can be."""
    rows = -(-ROWS // shards)
    monkeypatch.setattr(spill, "SHARD_ROWS", rows)
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setattr(through_arbiter, "TAGS_AT_ONCE", rows)
    monkeypatch.setattr(engine, "OPENED_AT_ONCE", rows)
    for module in (point_table, blocks):
        monkeypatch.setattr(module, "BLOCK_VALUES", 4 * rows)
    monkeypatch.setattr(held_rows, "PIECE_CELLS", 5 * rows)
    monkeypatch.setattr(through_arbiter, "TAGS_A_RANGE", rows)
    monkeypatch.setattr(parts, "LEAST_BYTES", 0)


def with_workers(homes, shards, pools):
    """Give every party workers, and to those named a cluster that reads their tables."""
    homes.workers = {
        name: CopyingWorkers(shards, CopyingPool() if name in pools else IN_PROCESS)
        for name in homes.homes
    }
    return homes
