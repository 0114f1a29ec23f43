"""The evaluate command, and jobs on panels and files, against scripted servers."""

import asyncio
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from aiohttp import web

from optimizers.protocol.evaluate import main
from protocol.bfcl.dataset import Dataset
from protocol.bfcl.own import read_rows
from protocol.bfcl.relatives import ties
from protocol.bfcl.splits import SplitRule
from protocol.commands.build import build_job, load_team
from protocol.commands.config import load_config
from protocol.errors import Outage, UsageError
from protocol.files import read_document, read_journal
from protocol.job import Job, Method, Trial
from protocol.testing.commands import run_module
from protocol.testing.models import PLANTED, PlantedModel, RowFinder, answering
from protocol.testing.server import Say

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_rows" / "library.jsonl"


@dataclass(frozen=True)
class Plant(Method):
    name = "plant"

    async def optimize(self, objective):
        bundle = objective.seed_bundle.with_prompt(objective.graph.roles[0], PLANTED)
        await objective.evaluate([Trial(bundle, row) for row in objective.train])
        objective.nominate(bundle)
        return "planted"


@pytest.fixture
def evaluate(capsys):
    def evaluate(*arguments, server=None):
        served = ["--model", "scripted", "--task-endpoints", server.url] if server else []
        assert main([*map(str, arguments), *served, "--quiet"]) == 0
        return json.loads(capsys.readouterr().out)["panels"]

    return evaluate


def records(folder):
    return list(read_journal(folder / "results.jsonl"))


def test_the_command_scores_each_panel_apart(serve, tmp_path):
    server = serve(lambda request: "I cannot help with that.")
    flags = ["--panel", "all", "--limit", "2", "--out", "out", "--model", "scripted", "--task-endpoints", server.url]
    done = run_module("optimizers.protocol.evaluate", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    panels = json.loads(done.stdout)["panels"]
    assert panels == read_document(tmp_path / "out" / "summary.json")["panels"]
    assert [len(records(tmp_path / "out" / name)) for name in panels] == [2] * 23
    assert {name for name, panel in panels.items() if panel["correct"]} == {"irrelevance", "live_irrelevance"}
    assert not any(panel["invalid_responses"] for panel in panels.values())
    assert "multi_turn_composite" in done.stderr


def test_gold_through_a_server_passes_and_a_second_run_sends_nothing(evaluate, panel, serve, tmp_path):
    names = ["simple_java", "exec_parallel", "sql", "live_simple", "live_relevance"]
    server = serve(answering(lambda row: row.gold_calls(), [row for name in names for row in panel(name).values()]))
    first = evaluate("--panel", *names, "--limit", 5, "--out", tmp_path, server=server)
    assert [figures["correct"] for figures in first.values()] == [5] * 5
    assert [record["id"] for record in records(tmp_path / "sql")] == [f"sql_{number}" for number in range(5)]
    assert evaluate("--panel", *names, "--limit", 5, "--out", tmp_path, server=server) == first
    assert len(server.received) == 25
    evaluate("--panel", "simple", "--limit", 1, "--out", tmp_path, server=server)
    assert list(read_document(tmp_path / "summary.json")["panels"]) == [*names, "simple_python"]


def test_a_multi_turn_record_holds_its_trajectory_and_backends(evaluate, panel, serve, playing_gold, tmp_path):
    rows = list(panel("multi_turn_base").values())[:1]
    evaluate("--panel", "multi_turn_base", "--limit", 2, "--out", tmp_path, server=serve(playing_gold(rows)))
    right, wrong = records(tmp_path / "multi_turn_base")
    assert (right["valid"], right["n_llm_calls"]) == (True, 8)
    assert right["details"]["backends"]["classes"] == ["TwitterAPI", "GorillaFileSystem"]
    assert right["details"]["trajectory"][0]["steps"][0]["results"][0] == '{"current_working_directory": "document"}'
    assert wrong["error_type"] == "multi_turn:empty_turn_model_response" and "Turn 1 of 4" in wrong["diagnosis"]
    assert "=== TURN 4 ===" in (tmp_path / "multi_turn_base" / "traces" / "multi_turn_base_0.txt").read_text()


@pytest.mark.parametrize(
    ("reply", "correct", "invalid"),
    [
        (Say("None of these functions fits."), 3, 0),
        (Say(calls=[{"determine_body_mass_index": "{broken"}]), 0, 3),
        (Say(calls=[{"undeclared": {}}]), 0, 3),
        (Say("Let me think about", finish_reason="length"), 0, 0),
    ],
)
def test_only_a_whole_reply_without_a_call_abstains(reply, correct, invalid, evaluate, serve, tmp_path):
    panels = evaluate("--panel", "irrelevance", "--limit", 3, "--out", tmp_path, server=serve(lambda _: reply))
    assert [panels["irrelevance"][key] for key in ("n", "correct", "invalid_responses")] == [3, correct, invalid]


def test_rows_in_flight_fill_the_server_and_an_outage_is_no_score(evaluate, serve, tmp_path):
    full = asyncio.Event()

    async def script(request):
        if len(server.received) == 4:
            full.set()
        await full.wait()
        return web.Response(status=403, text="gone") if len(server.received) > 20 and failing else "No."

    server, failing = serve(script), True
    arguments = ["--panel", "live_parallel", "sql", "--concurrency", 4, "--out", tmp_path]
    with pytest.raises(Outage):
        evaluate(*arguments, server=server)
    assert not (tmp_path / "sql" / "results.jsonl").exists() and not (tmp_path / "summary.json").exists()
    assert len(server.received) < 30
    failing = False
    assert evaluate(*arguments, server=server)["sql"]["n"] == 100
    assert len(server.received) < 116 + 10


def test_controls_need_no_model_and_keep_to_their_folder(evaluate, tmp_path):
    arguments = ["--panel", "simple_java", "irrelevance", EXAMPLE, "--out"]
    for control, scores in (("gold", [97, 240, 12]), ("abstain", [0, 240, 2])):
        panels = evaluate(*arguments, tmp_path / control, "--control", control)
        assert [panel["correct"] for panel in panels.values()] == scores
    assert records(tmp_path / "gold" / "library")[0]["model"] == "control:gold"
    with pytest.raises(UsageError, match="holds a different run"):
        evaluate(*arguments, tmp_path / "gold", "--control", "abstain")
    with pytest.raises(UsageError, match="not selected now"):
        evaluate(*arguments, tmp_path / "gold", "--control", "gold", "--limit", 1)


def test_a_rows_id_is_no_path(evaluate, tmp_path):
    entry = json.loads(EXAMPLE.read_text(encoding="utf-8").splitlines()[0])
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({**entry, "id": id_}) for id_ in ("../../x", "é" * 300)))
    evaluate("--dataset", tmp_path / "rows.jsonl", "--control", "gold", "--out", tmp_path / "out")
    assert len(list((tmp_path / "out" / "rows" / "traces").iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "choose a --panel"),
        (["--panel", "live"], "unknown panel 'live'; known: .*live_simple"),
        (["--panel", "sql", "--limit", "0"], "limit must be a whole number, 1 or more"),
        (["--panel", "sql", "team_size=3"], "team_size cannot be 3"),
        (["--job", "nowhere"], "not a job's folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, evaluate, tmp_path):
    with pytest.raises(UsageError, match=message):
        evaluate(*arguments, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_job_on_multi_turn_rows_deploys_a_better_prompt(serve, playing_gold, tmp_path):
    dataset = Dataset("bfcl_multi_turn", split=SplitRule(train=4, validation=4, test=4))
    gold = playing_gold([row for part in ("train", "validation", "test") for row in dataset.rows(part)])
    server = serve(lambda request: gold(request) if PLANTED in request.system else "No.")
    result = Job(method=Plant(), team=load_team(), model=server.model(), dataset=dataset, out=tmp_path).run()
    assert (result["test"]["baseline_mean"], result["test"]["deployed_mean"]) == (0, 1)
    assert result["optimization"]["budget"]["charged"] == 4
    assert len(result["test"]["by_category"]) == 4


def test_a_job_on_the_example_file_is_rebuilt_from_its_overrides(evaluate, serve, tmp_path):
    server, rows = serve(answering(lambda row: row.gold_calls(), read_rows(EXAMPLE))), shutil.copy(EXAMPLE, tmp_path)
    overrides = ["method=identity", "topology=sequential", f"dataset='{rows}'", "model=scripted", "seed=3"]
    job = build_job(load_config([*overrides, f"task_endpoints='{server.url}'", f"out='{tmp_path / 'job'}'"]))
    assert job.run()["test"]["deployed_scores"] == [1] * 4
    Path(rows).unlink()
    arguments = ["--job", job.out, "--task-endpoints", server.url, "--limit", 1]
    with pytest.raises(UsageError, match="there is no file"):
        evaluate(*arguments)
    server.received.clear()
    panels = evaluate(*arguments, "--dataset", EXAMPLE, "--panel", "sql")
    assert (panels["sql"]["delta_pp"], panels["sql"]["interval_pp"]) == (0, [0, 0])
    assert len(server.received) == 4  # The seed was kept, so four stages ran once.
    assert "the list is empty" in server.received[-1].system  # As in the job, no call is allowed.


def test_transfer_pairs_both_bundles_on_rows_that_the_job_never_saw(evaluate, panel, serve, tmp_path):
    names = ["simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"]
    planted = PlantedModel(finder=RowFinder(row for name in names for row in panel(name).values()))
    irrelevant = {row.task.messages[0]["content"] for row in panel("irrelevance").values()}

    def script(request):
        eager = request.conversation in irrelevant and PLANTED in request.system
        return Say(calls=[{request.tool_names[0]: {}}]) if eager else planted(request)

    server, dataset = serve(script), Dataset(split=SplitRule(train=60, validation=10, test=5))
    Job(method=Plant(), team=load_team(), model=server.model(), dataset=dataset, out=tmp_path).run()
    arguments = ["--job", tmp_path, "--task-endpoints", server.url]
    evaluate(*arguments, "--panel", "multiple")
    evaluate(*arguments, "--panel", "irrelevance", "--limit", 10)
    gain, harm = read_document(tmp_path / "transfer.json")["panels"].values()

    seen = dataset.rows("train") + dataset.rows("validation")
    taken = {tie for row in seen for tie in ties(row)}
    scored = [panel("multiple")[record["id"]] for record in records(tmp_path / "transfer" / "deployed" / "multiple")]
    assert gain["n"] == len(scored) < 200 - sum(row.category == "multiple" for row in seen)
    assert all(taken.isdisjoint(ties(row)) for row in scored)
    assert (gain["deployed_mean"], gain["broken"]) == (1, 0)
    assert 0 < gain["interval_pp"][0] < gain["delta_pp"] == 100 * gain["fixed"] / gain["n"] < gain["interval_pp"][1]
    assert harm == {
        "n": 10,
        "baseline_mean": 1,
        "deployed_mean": 0,
        "delta_pp": -100,
        "interval_pp": [-100, -100],
        "fixed": 0,
        "broken": 10,
    }

    unseen = evaluate(*arguments, "--limit", 1, "--out", tmp_path / "elsewhere")
    assert len(unseen) == 19 and "multiple" not in unseen
    with pytest.raises(UsageError, match=r"model\.id: 'scripted' there, 'other' now"):
        evaluate(*arguments, "--model", "other")
    (tmp_path / "prompts" / "solver.txt").write_text("Edited.")
    with pytest.raises(UsageError, match="was edited after the job"):
        evaluate(*arguments)


def test_transfer_keeps_the_rows_of_another_file_that_is_numbered_alike(evaluate, serve, tmp_path):
    entries = [json.loads(line) | {"id": None} for line in EXAMPLE.read_text(encoding="utf-8").splitlines()]
    for name, part in {"tuned": entries[:6], "held_out": entries[6:]}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, part)))
    server, dataset, out = serve(lambda request: "No."), Dataset(str(tmp_path / "tuned.jsonl")), tmp_path / "job"
    Job(method=Plant(), team=load_team(), model=server.model(), dataset=dataset, out=out).run()
    panels = evaluate(
        *("--job", out, "--task-endpoints", server.url, "--dataset", dataset.name),
        *("--panel", tmp_path / "held_out.jsonl", dataset.name),
    )
    assert (panels["held_out"]["n"], panels["tuned"]["n"]) == (6, dataset.size("test"))


def test_a_summary_of_something_else_stops_an_evaluation_before_it_spends(evaluate, serve, tmp_path):
    server, theirs = serve(PlantedModel()), '{"format_version": 1, "cells": []}'
    (tmp_path / "summary.json").write_text(theirs)
    with pytest.raises(UsageError, match=r"holds summary\.json"):
        evaluate("--panel", "sql", "--limit", 1, "--out", tmp_path, server=server)
    assert not server.received
    assert (tmp_path / "summary.json").read_text() == theirs


@pytest.mark.parametrize("setting", ["dry_run=true", "search_sampling.temperature=0.7", "split=large"])
def test_a_setting_that_an_evaluation_would_pass_over_is_refused(evaluate, tmp_path, setting):
    with pytest.raises(UsageError, match="would change nothing"):
        evaluate("--control", "gold", "--out", tmp_path, "--panel", "sql", setting)
