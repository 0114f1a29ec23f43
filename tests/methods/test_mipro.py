import asyncio
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizers.mipro import Mipro
from optimizers.mipro.bootstrap import Bootstrap
from optimizers.mipro.demos import HEADING, bootstrapped_demo
from optimizers.mipro.schedule import Schedule
from optimizers.shared.evidence import compact_json
from protocol.bfcl.calls import fenced_calls
from protocol.bfcl.dataset import Dataset
from protocol.commands.build import load_team
from protocol.errors import UsageError
from protocol.hashing import stable_seed
from protocol.job import Problem
from protocol.testing.commands import clean_environment
from protocol.testing.harness import open_objective, run_rows, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PlantedModel, as_agent, basic_row_finder, wrong_calls
from protocol.testing.server import Say

DATASET = small_dataset(train=12, validation=6)
TRAIN, VALIDATION = DATASET.rows("train"), DATASET.rows("validation")
THREE_FULL_TRIALS = Mipro(candidates=3, trials=3, minibatch=False)


class TestContract(MethodContract):
    method = Mipro()

    def script(self):
        return PlantedModel(planted_share=0.8)


@cache
def team(topology):
    return load_team(f"topology={topology}")


def reflects(request):
    return request.body["model"] == "reflector"


def row_of(request):
    return None if reflects(request) else basic_row_finder().find(request)


def solvable(row):
    return stable_seed(row.id) % 2 == 0


def model(right=lambda request, row: solvable(row), instruction=lambda r: f"<prompt>Rule {r.body['seed']}</prompt>"):
    def script(request):
        if reflects(request):
            return instruction(request) if "<prompt>" in request.conversation else "An observation."
        row = row_of(request)
        return as_agent(request, row.gold_calls() if right(request, row) else wrong_calls(row))

    return script


@pytest.fixture
def search(serve):
    async def run(method, script, topology="single", *, budget=600, dataset=DATASET):
        server = serve(script)
        async with open_objective(team(topology), server, budget=budget, dataset=dataset) as objective:
            return await method.optimize(objective), objective, server.received

    return run


@pytest.fixture
def bootstrap(serve):
    async def run(script, topology="single", sets=3, allowance=100):
        async with open_objective(team(topology), serve(script), dataset=DATASET) as objective:
            stage = Bootstrap(objective, 4, 0, schemas=False)
            await stage.run(sets, allowance, Random(9))
            return stage.demo_sets, objective.budget.charged

    return run


async def test_the_demo_sets_and_the_rows_run_are_dspys_own(bootstrap):
    import dspy
    from dspy.teleprompt.utils import create_n_fewshot_demo_sets

    rows, ran = {row.id: row for row in TRAIN}, set()

    class Program(dspy.Module):
        def __init__(self):
            self.solver = dspy.Predict("id -> answer")

        def forward(self, id):
            ran.add(id)
            dspy.settings.trace.append((self.solver, {"id": id}, dspy.Prediction(answer="")))
            return dspy.Prediction(answer="")

    examples = [dspy.Example(id=row.id).with_inputs("id") for row in TRAIN]
    (expected,) = create_n_fewshot_demo_sets(
        Program(), 5, examples, 0, 4, lambda example, *_: solvable(rows[example.id]), {}, rng=Random(9)
    ).values()
    demo_sets, charged = await bootstrap(model(), sets=5)
    assert [[demo.row_id for demo in demos] for demos in demo_sets["solver"]] == [
        [demo.id for demo in demos] for demos in expected
    ]
    assert charged == len(ran)


async def test_a_demo_is_in_its_roles_own_form_and_never_an_overruled_mistake(bootstrap):
    prompts = team("sequential").seed_bundle()

    def stages(request):
        row = row_of(request)
        if prompts["analyzer"] in request.system:
            return f"The goal of {row.id}."
        return as_agent(request, wrong_calls(row) if prompts["caller"] in request.system else row.gold_calls(), "Hm.")

    calls = TRAIN[0].gold_calls()
    demo_sets, _ = await bootstrap(stages, "sequential")
    assert demo_sets["analyzer"][2][0].response == f"Reply:\nThe goal of {TRAIN[0].id}."
    assert demo_sets["verifier"][2][0].response == f"Reply:\n{fenced_calls(calls)}"
    assert demo_sets["caller"] == [(), (), ()]
    demo_sets, _ = await bootstrap(model(lambda *_: True), "single")
    assert demo_sets["solver"][2][0].response == f"Made as tool calls: {compact_json(calls)}"
    demo_sets, _ = await bootstrap(model(lambda *_: True), "centralized")
    assert demo_sets["manager"][2][0].response.startswith("Tools used first: delegate_to_inspector_worker, ")


async def test_an_answering_role_that_made_no_call_sets_no_example(bootstrap):
    verifier = team("sequential").seed_bundle()["verifier"]
    script = model(lambda *_: True)
    demo_sets, _ = await bootstrap(lambda r: "Looks fine." if verifier in r.system else script(r), "sequential")
    assert (len(demo_sets["caller"][2]), demo_sets["verifier"][2]) == (4, ())


async def test_a_multi_turn_demo_pairs_the_first_turn_with_its_own_calls(serve):
    row = next(row for row in Dataset(name="bfcl_multi_turn").rows("train") if row.gold_turns[0])

    def player(request):
        roles = [message["role"] for message in request.body["messages"]]
        return Say("", row.gold_turns[roles.count("user") - 1]) if roles[-1] == "user" else "Done."

    (rollout,) = await run_rows(team("single"), serve(player), [row])
    demo = bootstrapped_demo(rollout, "solver", answers=True, schemas=False)
    assert len(row.turns) > 1
    assert demo.request == row.turns[0].messages[0]["content"]
    assert demo.response == f"Made as tool calls: {compact_json(row.gold_turns[0])}"


async def test_bootstrapping_keeps_to_its_allowance(bootstrap):
    demo_sets, charged = await bootstrap(model(lambda *_: False), allowance=7)
    assert (demo_sets, charged) == ({"solver": [(), (), ()]}, 7)


async def test_demos_win_when_every_instruction_is_rejected(search):
    script = model(lambda request, row: solvable(row) or HEADING in request.system, lambda request: "No tags.")
    _, objective, _ = await search(Mipro(), script)
    assert +objective.proposals == {"undelimited": 5}
    prompt = objective.incumbent["solver"]
    assert prompt.startswith(objective.seed_bundle["solver"])
    assert prompt.count(HEADING) == 1
    shown = [row for row in TRAIN + VALIDATION if row.task.messages[0]["content"] in prompt]
    assert shown
    assert all(row in TRAIN and solvable(row) for row in shown)


async def test_with_no_demo_and_no_instruction_validation_is_not_paid_for(search):
    reason, objective, _ = await search(Mipro(), model(lambda *_: False, lambda request: "No tags."))
    assert (reason, objective.budget.charged) == ("no_candidates", len(TRAIN))


async def test_a_row_never_sees_its_own_labeled_demo(search):
    _, objective, received = await search(Mipro(max_labeled_demos=11, candidates=4, trials=2), model())
    taught = [request for request in received if row_of(request) in TRAIN]
    assert taught
    for request in taught:
        assert request.system.count("Correct calls: ") in (10, 11)
        assert row_of(request).task.messages[0]["content"] not in request.system
    assert [len(rows) for rows in objective.notes["demo_rows"]["solver"]] == [0, 11, 11, 11]


async def test_a_train_twin_of_a_validation_row_makes_no_demo(serve):
    async with open_objective(team("single"), serve(model(lambda *_: True)), dataset=DATASET) as objective:
        objective.validation = (replace(TRAIN[0], task=replace(TRAIN[0].task, id="twin")),)
        stage = Bootstrap(objective, 4, 0, schemas=False)
        await stage.run(3, 100, Random(0))
    assert [demo.row_id for demo in stage.demo_sets["solver"][2]] == [row.id for row in TRAIN[1:5]]


async def test_trials_combine_pools_that_are_fixed_before_validation(search):
    method = THREE_FULL_TRIALS
    reason, objective, received = await search(method, model(), "sequential")
    first = next(index for index, request in enumerate(received) if row_of(request) in VALIDATION)
    briefs = [request.conversation for request in received if reflects(request)]
    assert not any(map(reflects, received[first:]))
    assert not any(row.task.messages[0]["content"] in brief for row in VALIDATION for brief in briefs)
    assert len(briefs) == method.plan(Problem(objective.graph, 600, 12, 6)).reflection_requests == 3 + 4 * 2 * 3
    pools = objective.notes["instructions"]
    assert [len(pool) for pool in pools.values()] == [3] * 4
    for request in received[first:]:
        assert any(instruction in request.system for pool in pools.values() for instruction in pool)
    # Three trials that changed one role each would have run three new prompts.
    assert len({request.system for request in received[first:]}) > 4 + 3
    assert (reason, objective.budget.charged) == ("num_trials_complete", objective.notes["bootstrap_rollouts"] + 4 * 6)
    assert objective.incumbent == objective.seed_bundle


async def test_scores_steer_the_search_from_the_tenth_trial_on(search):
    def scores(reverse):
        def right(request, row):
            if row in TRAIN:
                return solvable(row)
            return row != VALIDATION[0] and (VALIDATION.index(row) <= stable_seed(request.system) % 6) != reverse

        return model(right)

    method, trials = Mipro(candidates=6, trials=14, minibatch=False), []
    for reverse in (False, True):
        _, objective, _ = await search(method, scores(reverse))
        trials.append([evaluation["bundle"] for evaluation in objective.notes["evaluations"][1:]])
    assert trials[0][:9] == trials[1][:9]
    assert trials[0][9:] != trials[1][9:]


async def test_the_default_spends_the_budget_and_only_full_passes_choose(search):
    def right(request, row):
        return stable_seed(request.system, row.id) % 2 == 0

    reason, objective, received = await search(Mipro(), model(right), dataset=Dataset())
    evaluations = objective.notes["evaluations"]
    assert [evaluation["rows"] for evaluation in evaluations[:13]] == [50, *[15] * 5, 50, *[15] * 5, 50]
    assert Counter(evaluation["rows"] for evaluation in evaluations)[15] >= 20
    assert reason == "rollout_budget_spent"
    assert 600 - 35 < objective.budget.charged == sum(not reflects(request) for request in received)
    best = max((e for e in evaluations if e["rows"] == 50), key=lambda evaluation: evaluation["score"])
    assert (objective.incumbent.digest, objective.curve[-1]["score"]) == (best["bundle"], best["score"])


async def test_a_small_space_is_scored_once_and_the_search_ends(search):
    reason, objective, _ = await search(Mipro(candidates=2, max_bootstrapped_demos=0, demo_aware=False), model())
    assert (reason, objective.budget.charged) == ("all_configurations_scored", 2 * 6)


async def test_an_instruction_runs_exactly_as_proposed_at_the_minimum_budget(search):
    text = 'Your task:\n    call "f"'
    script = model(lambda request, row: text in request.system, lambda request: f"<prompt>{text}</prompt>")
    minimum = Mipro().plan(Problem(team("single").graph, 600, 12, 6)).minimum_budget
    _, objective, _ = await search(Mipro(), script, budget=minimum)
    assert objective.incumbent["solver"] == text
    _, objective, received = await search(Mipro(), script, budget=minimum - 1)
    assert (objective.budget.charged, received) == (0, [])


@pytest.mark.parametrize(
    ("hint", "mark"),
    [
        ("program_aware", "The answer comes from: solver"),
        ("data_aware", "Dataset description:\nAn observation."),
        ("tip_aware", "Tip:"),
        ("demo_aware", "Made as tool calls"),
    ],
)
async def test_each_hint_reaches_the_proposer_unless_it_is_off(hint, mark, search):
    for on in (True, False):
        _, _, received = await search(Mipro(trials=1, **{hint: on}), model())
        assert any(mark in request.conversation for request in received if "<prompt>" in request.conversation) == on


async def test_a_cut_off_hint_is_counted_and_left_out(search):
    script = model()

    def cutting(request):
        is_hint = reflects(request) and "<prompt>" not in request.conversation
        return Say("half a thought", finish_reason="length") if is_hint else script(request)

    _, objective, received = await search(THREE_FULL_TRIALS, cutting)
    assert (objective.notes["unusable_hints"], objective.proposals["usable"]) == (3 + 2 * 2, 2)
    assert not any("half a thought" in request.conversation for request in received)


async def test_independent_work_is_in_flight_together(search):
    """No member of a group is answered until all have arrived, so a serial run would hang."""
    script, arrived = model(lambda request, row: row in TRAIN), Counter()
    groups = [{"bootstrap": 4, "hint": 1}, {"instruction": 2}, {"validation": 2 * 6}]

    async def gated(request):
        if reflects(request):
            kind = "instruction" if "<prompt>" in request.conversation else "hint"
        else:
            kind = "bootstrap" if row_of(request) in TRAIN else "validation"
        arrived[kind] += 1
        while not arrived >= Counter(next(group for group in groups if kind in group)):
            await asyncio.sleep(0.005)
        return script(request)

    reason, _, _ = await search(THREE_FULL_TRIALS, gated)
    assert reason == "num_trials_complete"


def test_jobs_in_one_process_print_nothing_and_leave_the_home_folder_alone(serve, tmp_path):
    home, server = tmp_path / "home", serve(PlantedModel())
    home.mkdir()
    program = f"""
from pathlib import Path
import optuna
from optimizers.gepa import Gepa
from optimizers.mipro import Mipro
from protocol.commands.build import load_team
from protocol.job import Job
from protocol.models.settings import Model
from protocol.testing.harness import small_dataset
model, team = Model(id="scripted", endpoints=({server.url!r},)), load_team("topology=single")
for number, method in enumerate([Mipro(), Gepa(), Mipro()]):
    out, dataset = Path({str(tmp_path)!r}, str(number)), small_dataset()
    Job(method=method, team=team, model=model, reflection=model, dataset=dataset, budget=40, out=out).run("optimize")
assert optuna.logging.get_verbosity() == optuna.logging.INFO
"""
    environment = clean_environment({"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)})
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(home.iterdir())
    first, again = (re.sub(r'"elapsed_seconds.*', "", (tmp_path / n / "optimization.json").read_text()) for n in "02")
    assert first == again


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 8), st.integers(0, 2000))
def test_the_schedule_takes_the_most_trials_that_fit(rows, trial_rows, cycle, budget):
    schedule = Schedule(rows, min(rows, trial_rows), cycle)
    trials = schedule.trials_within(budget)
    assert schedule.cost(trials + 1) > budget
    assert trials == 0 or schedule.cost(trials) <= budget


@pytest.mark.parametrize("knobs", [{"candidates": 1}, {"trials": 0}, {"minibatch": 15}, {"minibatch_size": 7}])
def test_a_bad_knob_is_named_before_anything_is_spent(knobs):
    with pytest.raises(UsageError, match=next(iter(knobs))):
        Mipro(**knobs).plan(Problem(team("single").graph, 600, 12, 6))
