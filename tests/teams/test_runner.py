import runpy
import subprocess
import sys
from pathlib import Path

import orjson
import pytest
from aiohttp import web

import topologies
from protocol.bfcl.splits import EVAL_IDS
from protocol.commands import runner
from protocol.commands.build import build_job
from protocol.commands.config import load_config, options
from protocol.errors import Outage, UsageError
from protocol.files import read_journal
from protocol.testing.models import PlantedModel

ROOT = Path(topologies.__file__).parent


@pytest.fixture
def server(serve, monkeypatch, tmp_path):
    server = serve(PlantedModel())
    monkeypatch.setenv("VLLM_BASE_URL", server.url)
    monkeypatch.chdir(tmp_path)
    return server


def run(*argv, topology="single"):
    assert runner.main(topology, "bfcl", [*argv, "--quiet"]) == 0


def records(folder="results/bfcl", name="results.jsonl"):
    return list(read_journal(Path(folder, name)))


def test_every_team_has_one_runner_with_a_folder_of_its_own(monkeypatch):
    folders = []
    monkeypatch.setattr(runner, "run", lambda *arguments: folders.append(arguments))
    for path in ROOT.rglob("*_bfcl.py"):
        runpy.run_path(str(path), run_name="__main__")
    assert sorted(topology for topology, _ in folders) == options("topology")
    assert len({folder for _, folder in folders if folder.startswith("bfcl")}) == len(folders)


@pytest.mark.parametrize(("flag", "status"), [("--help", 0), ("--no-such-flag", 2), ("--limit=-1", 2)])
def test_help_and_bad_flags_import_nothing_heavy(flag, status):
    command = [sys.executable, "-X", "importtime", "-m", "topologies.sequential.crewai.bfcl.crewai_bfcl", flag]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "argparse" in imported
    assert not imported & {"crewai", "langgraph", "hydra", "aiohttp", "numpy"}


def test_no_arguments_score_the_first_five_simple_rows(server, capsys):
    run("--batch")
    ids = [f"simple_{number}" for number in range(5)]
    assert [record["id"] for record in records()] == [line["id"] for line in records(name="predictions.jsonl")] == ids
    assert capsys.readouterr().out == f"valid {sum(record['valid'] for record in records())}/5\n"
    assert {record["valid"] for record in records()} == {True, False}
    assert len({tuple(record) for record in records()}) == 1, "right and wrong rows have one shape"
    assert all(record["valid"] == (record["error_type"] is None) and record["total_tokens"] for record in records())
    assert "calculate_triangle_area" in Path("results/bfcl/traces/simple_0.txt").read_text()


def test_the_evaluation_ids_get_the_verdicts_of_a_jobs_baseline(server):
    planted = server.script
    server.script = lambda request: planted(request) if request.body["seed"] % 3 else "No."  # Seeds must match too.
    ids, verdicts = orjson.loads(EVAL_IDS.read_bytes())["ids"], {}
    for category, count in {"simple": 40, "multiple": 20, "parallel": 20, "parallel_multiple": 20}.items():
        run("--category", category, "--out-dir", category, "--only", *ids)
        assert len(records(category)) == count
        verdicts |= {record["id"]: int(record["valid"]) for record in records(category)}
    test = build_job(load_config(["method=identity"])).run()["test"]
    assert verdicts == dict(zip(test["example_ids"], test["baseline_scores"], strict=True))
    assert 0 < sum(verdicts.values()) < 100


def test_only_takes_both_spellings_and_applies_before_the_offset(server):
    run("--only", "simple_python_9", "multiple_1", "--only", "simple_7,simple_2", "--offset=1", "--limit=1", "--out=p")
    assert [line["id"] for line in records(".", "p")] == ["simple_7", "simple_9"]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("--limit -1", "limit must be"),
        ("--offset -1", "offset must be"),
        ("--limit 0", "no row is selected"),
        ("--offset 400", "no row is selected"),
        ("--only multiple_1", "no row is selected"),
        ("--only simple_1 simple_400", "in no category: simple_400"),
        ("--category java", "unknown category"),
        ("--out .", "is a folder"),
        ("--out results/bfcl/replies.jsonl", "cannot take the place"),
        ("--prompts nowhere", "does not exist"),
        ("topology=sequential", "has its own"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent_or_written(server, argv, message):
    with pytest.raises(UsageError, match=message):
        run(*argv.split())
    assert not server.received
    assert not list(Path().iterdir())


def test_an_outage_is_no_result_and_a_rerun_pays_only_for_the_rest(server):
    planted, left = server.script, iter(range(8))
    server.script = lambda request: web.Response(status=401) if next(left, None) is None else planted(request)
    with pytest.raises(Outage):
        run("--limit=20")
    assert all(record["error_type"] != "no_call" for record in records())
    server.script = planted
    server.received.clear()
    run("--limit=20")
    assert (len(records()), len(server.received)) == (20, 12)


@pytest.mark.parametrize("other", ["--category=multiple", "--model=llama"])
def test_a_mistyped_rerun_destroys_nothing(server, other):
    run("--out-dir=out")
    before = records("out")
    with pytest.raises(UsageError, match="different run"):
        run("--out-dir=out", other)
    assert records("out") == before


def test_a_variant_gets_its_own_folder_and_closes_with_its_compliance(server, capsys):
    run("--team-size=2", "--communication=semi_structured", "--category=parallel", topology="sequential")
    assert len(records("results/bfcl_r2_communications_semi_structured_parallel")) == 5
    assert capsys.readouterr().out.startswith("semi_structured: 0/10 reports parsed; 0/5 rows wholly in format\nvalid")


@pytest.mark.parametrize("setting", ["dry_run=true", "++search_sampling.temperature=0.7", "dataset=bfcl_live", "out=x"])
def test_a_setting_that_a_runner_would_pass_over_is_refused(server, setting):
    with pytest.raises(UsageError, match="would change nothing"):
        run(setting)
    assert not server.received


def test_predictions_of_another_program_are_not_overwritten(server):
    Path("predictions.jsonl").write_text("theirs")
    with pytest.raises(UsageError, match=r"holds predictions\.jsonl"):
        run("--out-dir", ".")
    assert Path("predictions.jsonl").read_text() == "theirs"


def test_the_rows_of_the_two_data_sources_do_not_share_a_folder(server, monkeypatch):
    run()
    rows = runner.select_rows("simple", only=None, offset=0, limit=5, source="package")
    monkeypatch.setattr(runner, "select_rows", lambda *_, **__: rows)
    with pytest.raises(UsageError, match="data_source"):
        run("--data-source", "hub")
