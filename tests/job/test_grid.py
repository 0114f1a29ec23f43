import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from aiohttp import web

from protocol.commands.config import load_config
from protocol.commands.grid import expand, run_grid
from protocol.errors import UsageError
from protocol.files import read_journal
from protocol.hashing import digest, stable_seed
from protocol.study.cells import load_study
from protocol.testing.commands import clean_environment, run_module
from protocol.testing.models import PlantedModel

RUN = "optimizers.protocol.run"
EXAMPLE = Path(__file__).parents[2] / "examples" / "own_method"
TINY = ("--config-dir", EXAMPLE, "train_size=4", "validation_size=3", "test_size=5", "budget=8", "model=qwen")


def results(root):
    return [json.loads(path.read_text()) for path in sorted(root.rglob("result.json"))]


def test_a_grid_is_every_combination_and_the_command_line_beats_a_preset():
    assert expand(["method=a,b", "seed=range(0,2)", "budget=9"]) == [
        [f"method={method}", f"seed={seed}", "budget=9"] for method in "ab" for seed in (0, 1)
    ]
    assert len(expand(["preset=methods"])) == 8 * 4 * 3
    assert len(expand(["preset=team_sizes", "seed=0", "method=gepa"])) == 4 * 4
    assert len(expand(["preset=formats"])) == 2 * 4 * 3 * 3
    with pytest.raises(UsageError, match="limit"):
        expand(["seed=range(0,1000)", "budget=range(1,1000)"])


def test_a_preset_may_write_its_axes_as_yaml_lists(tmp_path):
    (tmp_path / "preset").mkdir()
    (tmp_path / "preset" / "mine.yaml").write_text(
        "# @package _global_\ngrid:\n  seed: [0, 1]\n  model: [qwen, 'llama3:8b']\n"
    )
    configs = [load_config(overrides, tmp_path) for overrides in expand(["preset=mine"], tmp_path)]
    assert [(config["seed"], config["model"]["id"]) for config in configs] == [
        (seed, model) for seed in (0, 1) for model in ("Qwen/Qwen3.5-9B", "llama3:8b")
    ]


def test_a_flag_lists_model_ids_with_tags(tmp_path):
    arguments = ("-m", "--method=identity", "--model=llama3:8b,qwen3:4b", "--dry-run")
    done = run_module(RUN, *arguments, cwd=tmp_path, env={"TASK_ENDPOINTS": "http://127.0.0.1:1/v1"})
    assert [Path(job["out"]).parts[-2] for job in json.loads(done.stdout)["jobs"]] == ["llama3_8b", "qwen3_4b"]


def test_a_list_of_endpoints_is_no_axis():
    (overrides,) = expand(["task_endpoints=http://a:1/v1,'http://b:2/v1'"])
    assert load_config(overrides)["task_endpoints"] == "http://a:1/v1,http://b:2/v1"


def test_hydras_own_output_folder_is_not_passed_over_in_silence():
    with pytest.raises(UsageError, match=r"hydra\.run\.dir would change nothing"):
        run_grid(["hydra.run.dir=mine"], None)


def test_one_bad_job_stops_the_grid_before_anything_is_spent(serve, tmp_path):
    server = serve(PlantedModel())
    done = run_module(
        RUN, "-m", *TINY, "method=identity", "topology=single,ring", cwd=tmp_path, env={"TASK_ENDPOINTS": server.url}
    )
    assert done.returncode == 2
    assert "topology=ring" in done.stderr
    assert not server.received
    assert not list(tmp_path.iterdir())


def test_a_failed_job_stops_no_other_and_a_rerun_does_only_what_is_missing(serve, tmp_path):
    model, noise = PlantedModel(), iter(range(10**6))

    def noisy(request):
        # As on a real server, the same greedy request does not always get the same reply.
        return "no idea" if stable_seed(next(noise)) % 2 else model(request)

    server = serve(lambda request: web.Response(status=401) if "<prompt>" in request.conversation else noisy(request))
    command = (RUN, "--multirun", *TINY, "method=add_a_rule,identity", "test_size=20", "--task-endpoints", server.url)
    first = run_module(*command, cwd=tmp_path)
    assert first.returncode == 2
    assert [job["status"] for job in json.loads(first.stdout)["jobs"]] == ["failed", "complete"]
    assert "401" in next(tmp_path.rglob("failure.json")).read_text()

    server.script, before = noisy, len(server.received)
    second = run_module(*command, cwd=tmp_path)
    assert second.returncode == 0, second.stderr
    assert not list(tmp_path.rglob("failure.json"))
    sent_before = {
        digest(request.body) for request in server.received[:before] if "<prompt>" not in request.conversation
    }
    assert not sent_before & {digest(request.body) for request in server.received[before:]}
    one, other = results(tmp_path)
    assert one["test"]["baseline_scores"] == other["test"]["baseline_scores"]


def test_a_48_job_grid_under_joblib_survives_being_killed(serve, tmp_path):
    server = serve(PlantedModel())
    url = server.url.replace("//", "//me:hunter2@")
    axes = ("method=identity,add_a_rule", "topology=single,independent", "seed=range(0,12)")
    arguments = [
        "-m",
        *map(str, TINY),
        *axes,
        "--task-endpoints",
        url,
        "--launcher",
        "joblib",
        "hydra.launcher.n_jobs=2",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", RUN, *arguments],
        cwd=tmp_path,
        env=clean_environment(),
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as grid:
        while len(results(tmp_path)) < 24:
            assert grid.poll() is None
            time.sleep(0.05)
        os.killpg(grid.pid, signal.SIGKILL)
    assert len(results(tmp_path)) < 48
    unfinished = [problem for cell in load_study([tmp_path]).cells for problem in cell.problems]
    assert len(unfinished) == 48 - len(results(tmp_path))
    stored = {record["key"] for path in tmp_path.rglob("replies.jsonl") for record in read_journal(path)}
    time.sleep(0.2)  # For requests that were still in the server's socket.
    before = len(server.received)

    done = run_module(RUN, *arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert Counter(result["status"] for result in results(tmp_path)) == {"complete": 48}
    needed = {record["key"] for path in tmp_path.rglob("replies.jsonl") for record in read_journal(path)}
    assert len(server.received) - before == len(needed - stored)
    assert "hunter2" not in done.stderr + done.stdout
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_submitit_runs_a_grid_and_its_pickles_hold_no_password(serve, tmp_path):
    url = serve(PlantedModel()).url.replace("//", "//me:hunter2@")
    arguments = ("method=identity,add_a_rule", "hydra/launcher=submitit_local", "--task-endpoints", url)
    done = run_module(RUN, "-m", *TINY, *arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(results(tmp_path)) == 2
    assert list(tmp_path.rglob("*_submitted.pkl"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
