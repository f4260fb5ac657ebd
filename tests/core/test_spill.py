from concurrent.futures import ThreadPoolExecutor

import numpy as np

from colonnade_core import spill
from support.engines import run_engines


def is_in_memory(size):
    return spill.empty((size,), np.uint8).flags.owndata


def test_one_jobs_spilling_leaves_another_its_room(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 600)

    def other_job():
        with spill.job_space(str(tmp_path)):
            return is_in_memory(600)

    with spill.job_space(str(tmp_path)), ThreadPoolExecutor(1) as thread:
        assert is_in_memory(600)
        spilled = spill.empty((601,), np.uint8)
        assert not spilled.flags.owndata and not is_in_memory(600)
        assert thread.submit(other_job).result()


def test_blocks_and_lanes_spill_to_their_jobs_folder(tmp_path):
    def in_lanes(engine, _):
        return engine.schedule.side_by_side(lambda e: spill.folder(), lambda e: spill.folder())

    def job(engine):
        with spill.job_space(str(tmp_path / str(engine.party))):
            return engine.schedule.map_blocks(in_lanes, range(3))

    for party, folders in run_engines(job, 2).items():
        assert folders == [(str(tmp_path / str(party)),) * 2] * 3
