"""The speed benchmark's counts. Its times are not tested."""

import json
import sys
from dataclasses import replace

import pytest

from benchmarks.speed import jobs
from benchmarks.speed.__main__ import METHODS
from benchmarks.speed.bench import INSTANT, REQUESTS_PER_ROW, Bench
from benchmarks.speed.model import reply_to
from benchmarks.speed.scoring import runner_module
from benchmarks.speed.server import server_process
from protocol.bfcl.dataset import Dataset
from protocol.commands.build import load_team
from protocol.files import read_document
from protocol.job import mean_score
from protocol.testing.harness import run_rows

SMALL = ("team_size=2", "budget=70", "split_seed=1", "train_size=16", "validation_size=10", "test_size=4")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    methods = [method for method in METHODS if method != "maspob"]  # It would download its embedding model.
    with server_process() as server:
        yield Bench(server, tmp_path_factory.mktemp("speed"), methods, ["sequential"])


def test_reuse_saves_requests_and_changes_no_result(bench):
    reused, unreused = (jobs.grid(bench, [f"reuse={switch}", *SMALL]) for switch in ("true", "false"))
    folders = jobs.job_folders(reused)
    assert len(folders) == len(bench.methods)
    assert jobs.differing_jobs(reused, unreused) == []
    assert unreused.requests == sum(jobs.baseline_requests(read_document(folder.result)) for folder in folders)
    assert reused.task_requests < 0.9 * unreused.task_requests

    for folder in folders:  # The scripted model must give each method what it asks for, or the figures mean little.
        search = read_document(folder.optimization)
        assert search["proposals"]["usable"], folder
        assert not any(isinstance(note, dict) and note.get("unreadable") for note in search["notes"].values())

    folders[0].test.write_text(json.dumps({"format_version": 1}))
    assert jobs.differing_jobs(reused, unreused) == [str(folders[0].path)]


def test_rows_and_peers_run_side_by_side(bench):
    run = bench.measure("chain", [runner_module("decentralized"), "--limit", 20], replace(INSTANT, lockstep=True))
    assert (run.requests, run.most_in_flight, run.steps) == (160, 80, 2)


@pytest.mark.parametrize("topology", REQUESTS_PER_ROW)
async def test_requests_per_row(topology, serve):
    server = serve(reply_to)
    await run_rows(load_team(f"topology={topology}"), server, Dataset().rows("test")[:5])
    assert len(server.received) == 5 * REQUESTS_PER_ROW[topology][0]


async def test_the_scripted_model_leaves_room_to_improve(serve):
    assert 0.7 <= mean_score(await run_rows(load_team(), serve(reply_to), Dataset().rows("train"))) <= 0.85
