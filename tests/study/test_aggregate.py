import csv
import json
import shutil
from dataclasses import replace

import pytest
from aiohttp import web

from examples.own_method.add_a_rule import AddARule
from optimizers.identity import Identity
from protocol.errors import Outage, UsageError
from protocol.job import Job
from protocol.study.cells import load_study
from protocol.study.significance import holm
from protocol.study.summary import summarize
from protocol.study.tables import render
from protocol.testing.commands import run_module
from protocol.testing.harness import small_dataset
from protocol.testing.models import PlantedModel
from protocol.testing.server import ScriptedServer
from topologies.independent.team import Independent
from topologies.single.team import Single

HOSTILE = "=cmd|<b>50%_&"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Two methods on two teams; one of them also at another budget, with a failed and an unfinished seed."""
    root = tmp_path_factory.mktemp("study")
    with ScriptedServer(PlantedModel(planted_share=1)) as server:
        base = Job(
            method=AddARule(rows=4),
            team=Single(),
            model=server.model(),
            dataset=small_dataset(4, 6, 20),
            budget=8,
            out=root,
        )
        for method in (base.method, Identity()):
            for team in (Single(), Independent(size=2)):
                for seed in (0, 1):
                    replace(
                        base, method=method, team=team, seed=seed, out=root / method.name / team.name / str(seed)
                    ).run()
        replace(base, budget=4, out=root / "small" / "0").run()
        replace(base, budget=4, seed=1, out=root / "small" / "1").run("optimize")
        replace(base, method=type(HOSTILE, (Identity,), {"name": HOSTILE})(), out=root / "hostile").run()
        server.script = lambda request: web.Response(status=401, text="bad key")
        with pytest.raises(Outage):
            replace(base, budget=4, seed=2, out=root / "small" / "2").run()
    return root


def cell(summary, method, team="single"):
    (found,) = [c for c in summary["cells"] if c["method_label"] == method and c["cell"]["team"] == team]
    return found


def test_only_jobs_that_differ_in_their_seed_alone_share_a_cell(root):
    summary = summarize(load_study([root, root / "small"]))
    assert len(summary["cells"]) == 6
    tuned = cell(summary, "add_a_rule (budget=8)")
    result = json.loads((root / "add_a_rule/single/0/result.json").read_text())["test"]
    assert (tuned["status"], tuned["n_seeds"], tuned["n_rows"], tuned["fallbacks"]) == ("complete", 2, 20, 0)
    assert tuned["mean_delta_pp"] == pytest.approx(result["delta_pp"])
    low, high = tuned["confidence_interval_delta_pp"]
    assert 0 < low < tuned["mean_delta_pp"] < high
    for name, gain in result["by_category"].items():
        assert tuned["by_category"][name]["mean_delta_pp"] == pytest.approx(gain["delta_pp"])
    assert cell(summary, "identity")["fallbacks"] == 2


def test_an_ablation_is_labelled_by_what_each_cell_changes(serve, tmp_path):
    base = Job(method=AddARule(), team=Single(), model=serve(PlantedModel()).model(), out=tmp_path)
    variants = [{}, {"budget": 9}, {"method": AddARule(rows=3)}, {"method": AddARule(attempts=1)}]
    for number, changes in enumerate(variants):
        replace(base, out=tmp_path / str(number), **changes).register()
    labels = [cell.method_label for cell in load_study([tmp_path]).cells]
    assert labels == ["add_a_rule", "add_a_rule (attempts=1)", "add_a_rule (budget=9)", "add_a_rule (rows=3)"]


def test_failed_and_unfinished_seeds_show_as_such(root):
    summary = summarize(load_study([root]))
    small = cell(summary, "add_a_rule (budget=4)")
    assert small["status"] == "incomplete"
    assert "seed 1 is unfinished" in small["problems"][0]
    assert "seed 2 failed" in small["problems"][1]
    assert "seed 2 failed" in render(summary, "text", ["cells"])


def test_a_copied_or_damaged_job_is_named_and_never_counted(root, tmp_path):
    for name in ("a", "copy", "torn", "headless"):
        shutil.copytree(root / "identity/single/0", tmp_path / name)
    shutil.copytree(root / "identity/single/1", tmp_path / "b")
    (tmp_path / "b/result.json").write_text("{")
    (tmp_path / "torn/job.json").write_text("")
    (tmp_path / "headless/job.json").unlink()
    summary = summarize(load_study([tmp_path]))
    (only,) = summary["cells"]
    assert only["n_seeds"] == 1
    assert "damaged" in only["problems"][0]
    assert "twice" in only["problems"][1]
    assert len(summary["problems"]) == 2
    with pytest.raises(UsageError, match="no job was found"):
        load_study([tmp_path / "a" / "prompts"])


def test_a_warning_about_the_server_stays_with_the_number(serve, tmp_path):
    server = serve(lambda request: '<tool_call>{"name": "f", "arguments": {}}</tool_call>')
    Job(method=Identity(), team=Single(), model=server.model(), dataset=small_dataset(), out=tmp_path).run()
    assert "tool calls came back as text" in render(summarize(load_study([tmp_path])), "text", ["cells"])


def test_holm_corrects_within_the_chosen_family(root):
    def adjusted(family):
        cells = summarize(load_study([root]), family=family)["cells"]
        return [
            (c["cell"]["method"], *p)
            for c in cells
            for p in zip(c["per_seed_exact_mcnemar_p"], c["per_seed_mcnemar_p_holm"], strict=True)
        ]

    _, raw, corrected = zip(*adjusted("task"), strict=True)
    assert list(corrected) == holm(raw)
    _, raw, corrected = zip(*(entry for entry in adjusted("method") if entry[0] == "add_a_rule"), strict=True)
    assert list(corrected) == holm(raw)
    assert all(raw == corrected for _, raw, corrected in adjusted("none"))


def test_groups_and_comparisons_are_paired_means_of_cells(root):
    summary = summarize(load_study([root]), group_by=["method"])
    tuned = "add_a_rule (budget=8)"
    (group,) = [g for g in summary["groups"] if g["group"] == {"method": tuned}]
    gains = [cell(summary, tuned, team)["mean_delta_pp"] for team in ("single", "independent_r2")]
    assert group["mean_delta_pp"] == pytest.approx(sum(gains) / 2)
    (pair,) = [p for p in summary["comparisons"] if (p["method"], p["against"]) == (tuned, "identity")]
    assert pair["n_cells"] == 2
    assert pair["confidence_interval_delta_pp"] == group["confidence_interval_delta_pp"]


def test_every_format_keeps_names_as_text(root, tmp_path):
    outputs = [argument for ending in ("json", "csv", "md", "tex") for argument in ("--out", f"summary.{ending}")]
    done = run_module("optimizers.protocol.aggregate", root, *outputs, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "--split large" in done.stdout
    assert len(json.loads((tmp_path / "summary.json").read_text())["cells"]) == 6
    with (tmp_path / "summary.csv").open(newline="") as file:
        assert f"'{HOSTILE}" in [row["method"] for row in csv.DictReader(file)]
    assert r"=cmd\|\<b\>50%\_\&" in (tmp_path / "summary.md").read_text()
    assert r"50\%\_\&" in (tmp_path / "summary.tex").read_text()


def test_methods_with_different_budgets_are_not_compared_in_silence(root, serve, tmp_path):
    rival = type("Rival", (AddARule,), {"name": "rival"})(rows=4)
    model = serve(PlantedModel(planted_share=1)).model()
    Job(method=rival, team=Single(), model=model, dataset=small_dataset(4, 6, 20), budget=16, out=tmp_path).run()
    alone, both = (
        render(summarize(load_study([root / "add_a_rule", *more])), "text", ["comparisons"])
        for more in ([root / "identity"], [tmp_path])
    )
    assert "budgets differ" not in alone
    assert "budgets differ: add_a_rule had 8, rival had 16." in both


def test_a_stray_failure_file_is_reported_and_stops_nothing(root, tmp_path):
    (tmp_path / "failure.json").write_text("{")
    study = load_study([root / "identity", tmp_path])
    assert len(study.cells) == 2
    assert "failure.json is damaged" in study.problems[0]
