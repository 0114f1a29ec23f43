"""Which folder a job gets when --out is left out."""

import argparse
from pathlib import Path

import pytest

from protocol.commands.build import build_job
from protocol.commands.config import load_config
from protocol.commands.flags import add_flags, overrides_of
from protocol.errors import UsageError

ROWS = Path(__file__).parents[2] / "examples" / "own_rows" / "library.jsonl"


def job_of(line, config_dir=None):
    unused = "task_endpoints='http://127.0.0.1:9/v1'"
    return build_job(load_config(["method=identity", unused, *line.split()], config_dir))


def test_jobs_whose_parts_have_the_same_names_get_different_folders(tmp_path, monkeypatch):
    lines = ROWS.read_text(encoding="utf-8").splitlines(keepends=True)
    for name, text in {
        "a/rows.jsonl": "".join(lines),
        "b/rows.jsonl": "".join(lines[:-1]),
        "own/topology/long_debate.yaml": "defaults: [decentralized, _self_]\nrounds: 3\n",
        "own/model/wordy.yaml": "defaults: [qwen, _self_]\nmax_tokens: 9000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    shipped = [
        *("dataset=a/rows.jsonl", "dataset=b/rows.jsonl", "topology=decentralized", "model=qwen", "model=x"),
        *("model=vllm model.id=x", "model=vllm model.id=x model.name=m", "model=vllm model.id=y model.name=m"),
    ]
    jobs = [*map(job_of, shipped), *(job_of(line, Path("own")) for line in ("topology=long_debate", "model=wordy"))]
    assert len({job.out for job in jobs}) == len(jobs)
    assert [job.out.name for job in jobs[2:5]] == ["0", "0", "0"]


def test_a_model_served_from_a_relative_path_gets_no_hidden_folder():
    assert job_of("model='./models/x'").out == Path("runs/identity/bfcl/single/__models_x/0")


def test_evaluation_cache_true_means_the_usual_place():
    assert job_of("out=elsewhere evaluation_cache=true").evaluation_cache == Path("runs/.baselines")


def test_an_empty_flag_is_not_taken_for_its_default():
    parser = argparse.ArgumentParser()
    add_flags(parser)
    with pytest.raises(UsageError, match="--prompts was given an empty value"):
        overrides_of(parser.parse_intermixed_args(["--prompts", ""]))
