from pathlib import Path
from random import Random
from statistics import fmean

import orjson
import pytest

import benchmarks.search
import optimizers
from benchmarks.search.__main__ import SETS, main
from benchmarks.search.faults import RULES, Rows, wordings
from benchmarks.search.landscape import Landscape
from benchmarks.search.reflector import Reflector
from protocol.bfcl.dataset import Dataset
from protocol.files import read_document
from protocol.models.proposals import HOW_TO_REPLY
from protocol.team import Bundle

ROLES = ("solver",)


@pytest.fixture(scope="module")
def rows():
    return Rows(Dataset().rows("train"))


def solved(landscape, system):
    rows = landscape.rows.by_id.values()
    return {row.id for row in rows if landscape.fault_made(row, "solver", system, None, None) is None}


def remedies(landscape):
    return " ".join(wordings(fault)[0] for fault in landscape.causes)


def test_the_simulation_names_no_method():
    methods = {path.stem for path in (Path(optimizers.__file__).parents[1] / "configs/method").glob("*.yaml")}
    files = [path for path in Path(benchmarks.search.__file__).parent.glob("*.py") if path.stem != "__main__"]
    assert files
    assert "triage" in methods
    assert not [(path.name, name) for path in files for name in methods if name in path.read_text().lower()]


def test_no_landscape_is_in_two_sets():
    seeds = [seed for landscapes in SETS.values() for seed in landscapes.seeds]
    assert len(seeds) == len(set(seeds))


def test_the_right_rules_gain_but_not_on_barren_landscapes(rows):
    def gain(landscape):
        return len(solved(landscape, remedies(landscape))) - len(solved(landscape, ""))

    assert fmean(gain(Landscape(seed, ROLES, rows)) for seed in range(8)) > 8
    assert fmean(gain(Landscape(seed, ROLES, rows, barren=True)) for seed in range(8)) < 0


def test_the_seed_prompt_has_about_the_landscapes_accuracy(rows):
    for landscape in (Landscape(seed, ROLES, rows) for seed in range(8)):
        assert len(solved(landscape, "")) / len(rows.by_id) == pytest.approx(landscape.accuracy, abs=0.12)


def test_an_example_counts_the_same_in_any_layout(rows):
    landscape, request = Landscape(0, ROLES, rows), next(iter(rows.by_id.values())).task.messages[0]["content"]
    reading = landscape.read(f"Request: {request}\nCalls: []")
    assert any(reading.strength)
    assert reading == landscape.read(f"Q. {request} A. Some prose.")


def test_the_reflector_does_better_with_better_evidence(rows):
    reflector, fault = Reflector(Landscape(0, ROLES, rows), Bundle({"solver": "Solve it."})), 4
    row = next(iter(rows.by_id.values()))
    mistake, request = rows.mistakes(row.id)[fault], row.task.request_text
    answered = f"{request}\n{orjson.dumps(mistake.calls).decode()}"

    def hits(brief):
        replies = (reflector.reply(f"{brief}\n{HOW_TO_REPLY}", Random(draw)) for draw in range(300))
        return sum(any(rule in reply for rule in wordings(fault)) for reply in replies)

    assert hits(request) < hits(answered) < hits(f"{answered}\n{mistake.diagnosis}") < 300


def test_judges_are_answered_in_the_form_asked_for_and_are_mostly_right(rows):
    reflector = Reflector(Landscape(0, ROLES, rows), Bundle({"solver": "Solve it."}))

    def replies(text):
        return [reflector.reply(text, Random(draw)) for draw in range(100)]

    assert 75 < replies("First A:\n(draft 3)\nThen B:\n(draft -)\nIs A or B better?").count("B") < 100
    good, bad = (fmean(map(float, replies(f"(draft {draft}) Give a score."))) for draft in "-3")
    assert good > bad + 0.2
    filled = orjson.loads(replies('Reply in JSON:\n{"mark": 0, "tips": [{"text": ""}]}')[0])
    assert 1 <= filled["mark"] <= 10
    assert filled["tips"][0]["text"] in RULES


def test_the_command_runs_a_job_for_each_landscape_and_resumes(tmp_path):
    command = ["tuning", "triage,budget=12", "--first", "2", "--root", str(tmp_path)]
    assert main(command) == 0
    results = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}
    cells = [read_document(path)["cell"] for path in results]
    assert {(cell["team"], cell["model"]) for cell in cells} == {("single", "simulated"), ("sequential", "simulated")}
    assert main(command) == 0
    assert results == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}
    assert main(["tuning", "no_such_method", "--root", str(tmp_path)]) == 2
