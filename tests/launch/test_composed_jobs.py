"""The promise to only listen, on seeded mixtures of torch's features."""

import json
from pathlib import Path

import pytest
from support import python, slow

SCRIPT = Path(__file__).parent / "scripts" / "composed_jobs.py"


@pytest.mark.parametrize("seeds", [range(24), slow(range(24, 300))])
def test_a_run_changes_no_weight_random_state_operator_or_call(seeds):
    done = python(SCRIPT, *seeds)
    assert done.returncode == 0, done.stderr
    jobs = [json.loads(line) for line in done.stdout.splitlines()]
    assert [job for job in jobs if job["changed"]] == []
    assert [job["steps"] for job in jobs] == [24] * len(seeds)
    timed_inside = {job["features"]["checkpointing"] for job in jobs if job["layers"]}
    assert len(timed_inside) == 5, "the layers' hooks must have met each kind"
