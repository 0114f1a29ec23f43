import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from examples.own_method.add_a_rule import AddARule
from optimizers.identity import Identity
from protocol.files import write_document
from protocol.job import Job
from protocol.study.cells import load_study
from protocol.study.report import render_report
from protocol.study.report.plots import mean_curve
from protocol.testing.commands import run_module
from protocol.testing.harness import small_dataset
from protocol.testing.models import PLANTED, PlantedModel, as_agent, basic_row_finder, wrong_calls
from protocol.testing.server import ScriptedServer
from topologies.sequential.langgraph.team import Sequential

SCRIPT = '</pre><script>window.ran = 1</script><img src="x" onerror="window.ran = 1">'
DATASET = small_dataset(4, 6, 10)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A job whose new prompt fixes every wrong row and breaks one, beside an identity job and an unfinished one."""
    root, model = tmp_path_factory.mktemp("study"), PlantedModel(accuracy=0.5, planted_share=1)
    test_ids = {row.id for row in DATASET.rows("test")}

    def script(request):
        row = basic_row_finder().find(request)
        helped = PLANTED in request.system + request.conversation
        if row and row.id in test_ids and helped and row.id == right_before[0]:
            return as_agent(request, wrong_calls(row), f"{PLANTED} {SCRIPT}")
        return model(request)

    with ScriptedServer(script) as server:
        job = Job(
            method=Identity(),
            team=Sequential(),
            model=server.model(name="$a^$ <b>"),
            dataset=DATASET,
            budget=8,
            out=root / "seed",
        )
        test = job.run()["test"]
        right_before = [
            row_id for row_id, score in zip(test["example_ids"], test["baseline_scores"], strict=True) if score
        ]
        replace(job, method=AddARule(rows=4), out=root / "tuned").run()
        replace(job, budget=9, out=root / "unfinished").run("optimize")
    panel = {
        "n": 50,
        "baseline_mean": 0.5,
        "deployed_mean": 0.4,
        "delta_pp": -10,
        "interval_pp": [-20, -2],
        "fixed": 0,
        "broken": 5,
    }
    write_document(root / "tuned" / "transfer.json", {"panels": {"irrelevance": panel}})
    return root


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_reader_follows_a_broken_row_to_its_transcript(root, tmp_path):
    done = run_module("optimizers.protocol.report", root, "--title", SCRIPT, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    address, problems, requests = (tmp_path / "report.html").as_uri(), [], []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        expect(page.locator("h1")).to_have_text(SCRIPT)
        expect(page.locator(".notes")).to_contain_text("seed 0 is unfinished")
        assert (
            page.locator("img").evaluate_all("all => Promise.all(all.map(i => i.decode().then(() => true)))")
            == [True] * 5
        )

        cell = page.locator(".cell", has_text="add_a_rule")
        for section in (cell, cell.locator(".job"), cell.locator(".row.broken")):
            section.locator("> summary").click()
        expect(cell.locator("ins")).to_contain_text(PLANTED)
        expect(cell.locator(".transfer")).to_contain_text("-10.0 (-20.0 to -2.0, 50 rows)")
        row = cell.locator(".row.broken")
        expect(row.locator(".gold")).to_be_visible()
        expect(row.locator(".verdict")).to_contain_text("Unexpected parameter: 'surplus'")
        expect(row.locator(".turn b")).to_have_text(["analyzer", "inspector", "caller", "verifier"] * 2)
        expect(row.locator(".output").last).to_contain_text(SCRIPT)
        assert page.evaluate("window.ran") is None
        assert page.locator("script").count() == 1
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_one_job_is_a_study_too_even_unfinished_or_without_its_transcripts(root, tmp_path):
    shutil.copytree(root / "tuned", tmp_path / "job", ignore=shutil.ignore_patterns("*.jsonl"))
    assert "1 finished job in 1 cell" in render_report(load_study([tmp_path]), "One")
    assert "seed 0 is unfinished" in render_report(load_study([root / "unfinished"]), "None")


def test_a_mean_curve_is_always_over_every_seed():
    def curve(*points):
        return [{"rollouts": rollouts, "score": score} for rollouts, score in points]

    seeds = [curve((5, 0.25), (20, 0.5), (30, 0.5)), curve((10, 0.5), (10, 0.75), (40, 1.0))]
    assert mean_curve(seeds, "rollouts") == ([10, 20, 30, 40], [0.5, 0.625, 0.625, 0.75])
