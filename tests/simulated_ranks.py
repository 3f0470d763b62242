"""Synchronous ranks on a fake clock, recorded one after another into one folder."""

import os
from unittest import mock

import numpy as np

import stepwatch as sw
from stepwatch._recorder import session

COMMUNICATION_S = 0.002


def record_ranks(clock, data_s, out="job", waits_in="sync", saves=(), only=None, **options):
    """`data_s` has a row for each rank and a column for each step. Rank 0 `saves` after some."""
    data_s = np.asarray(data_s, float)
    busy = data_s.copy()
    busy[0, [step + 1 for step in saves]] += 1.0
    waits = busy.max(axis=0) - busy + COMMUNICATION_S
    for rank in range(len(data_s)) if only is None else only:
        clock.sleep(1000 * rank)  # no two hosts' clocks agree

        def batches(rank=rank):
            for seconds in data_s[rank].tolist():
                clock.sleep(seconds)
                yield np.zeros(8)

        environment = {"RANK": str(rank), "WORLD_SIZE": str(len(data_s))}
        with mock.patch.dict(os.environ, environment), sw.record(out=out, quiet=True, **options):
            for step, _ in enumerate(sw.steps(batches())):
                clock.spend("forward", 0.01)
                clock.spend("backward", 0.02)
                if step % 1000 == 999:  # as time would
                    session.current.flusher.flush()
                clock.spend(waits_in, waits[rank, step])
                if rank == 0 and step in saves:
                    clock.spend("checkpoint", 1.0)
    return out
