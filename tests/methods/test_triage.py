from dataclasses import replace

import pytest

from optimizers.triage import Triage
from optimizers.triage.edits import Edit, edited, ranked_examples, read_rules, unseen, worked_example
from optimizers.triage.failures import Group, grouped, root_cause, suspects
from protocol.bfcl.dataset import Dataset
from protocol.bfcl.single_turn import AnyCallRow
from protocol.bfcl.sources import basic_rows
from protocol.bfcl.task import Answer
from protocol.commands.build import load_team
from protocol.errors import UsageError
from protocol.job import Rollout
from protocol.models.proposals import CLOSE, OPEN
from protocol.testing.harness import open_objective, run_rows, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PlantedModel, answering, as_agent, basic_row_finder, wrong_calls
from protocol.testing.server import ScriptedServer
from topologies.sequential.stages import STAGES

DATASET = small_dataset(train=40, validation=4)
HARD = {row.id for row in DATASET.rows("train")[::4]}
CURE, IDLE = "Mind the schema.", "Stay calm."


class TestContract(MethodContract):
    method = Triage()


@pytest.fixture(scope="module")
def single():
    return load_team("topology=single")


@pytest.fixture(scope="module")
def sequential():
    return load_team("topology=sequential")


def model(is_right, proposal="no delimiters", note=lambda request: ""):
    def script(request):
        if OPEN in request.conversation:
            return proposal
        row = basic_row_finder().find(request)
        return as_agent(request, row.gold_calls() if is_right(request, row) else wrong_calls(row), note(request))

    return script


def stage_of(request):
    return next(name for name, stage in STAGES.items() if request.conversation.startswith(stage.instruction))


def reflections(server):
    return [request for request in server.received if request.body["model"] == "reflector"]


async def search(team, script, budget=100, dataset=DATASET, **knobs):
    with ScriptedServer(script) as server:
        async with open_objective(team, server, budget=budget, dataset=dataset) as objective:
            reason = await Triage(**knobs).optimize(objective)
    return objective, server, reason


def failure(row):
    answer = Answer(tuple(wrong_calls(row)))
    return Rollout(row, answer, row.check(answer), ())


@pytest.mark.parametrize(
    ("right", "blamed"),
    [({"caller"}, ("verifier",)), (set(), ("caller", "inspector", "analyzer"))],
    ids=["lost", "never found"],
)
async def test_blame_follows_each_agents_own_calls(sequential, right, blamed):
    calling = model(lambda request, row: stage_of(request) in right)
    with ScriptedServer(lambda r: calling(r) if stage_of(r) in ("caller", "verifier") else "Some notes.") as server:
        (rollout,) = await run_rows(sequential, server, [basic_rows()["simple_0"]])
    assert suspects(rollout, sequential.graph) == blamed


def test_one_mistake_is_one_group_however_many_calls_there_are(single):
    failures = [failure(basic_rows()[row_id]) for row_id in ("simple_0", "parallel_0", "parallel_multiple_0")]
    assert len({rollout.verdict.cause for rollout in failures}) == 2
    assert {root_cause(rollout.verdict) for rollout in failures} == {"unexpected_param"}
    assert len(grouped(failures, single.graph, by_cause=True, blame=True)) == 1


@pytest.mark.parametrize(
    ("proposal", "expected"),
    [
        ("- Give the base as a number.\n\n2. Use calculate_triangle_area.", ("Give the base as a number.",)),
        ("Write Taylor Swift in full.", "copies_a_row"),
        ("- Be exact.", "unchanged"),
        ("Check. " * 100, "too_long"),
    ],
)
def test_only_new_general_short_rules_are_kept(proposal, expected):
    assert read_rules(proposal, "Be exact.", [basic_rows()["simple_0"], basic_rows()["parallel_0"]]) == expected


def test_an_example_is_canonical_and_bars_rows_with_its_request(single):
    row, other = basic_rows()["simple_0"], basic_rows()["simple_1"]
    edit = Edit(("solver",), examples=(row,))
    prompt = edited(single.seed_bundle(), [edit])["solver"]
    assert prompt.endswith('Calls: [{"calculate_triangle_area":{"base":10,"height":5}}]')
    assert unseen([row, row.with_task(id="twin_0"), other], [edit]) == [other]


def test_examples_have_the_shape_of_the_failures_and_a_real_answer():
    failed = basic_rows()["parallel_0"]
    group = Group("any", "solver", ("solver",), (failure(failed),))
    assert ranked_examples(group, Dataset().rows("train"))[0].category == "parallel"
    assert not ranked_examples(group, [AnyCallRow(failed.task, ())])


async def test_examples_help_when_the_reflector_cannot_and_never_meet_their_own_row(single):
    script = model(lambda request, row: row.id not in HARD or "Calls: " in request.system)
    objective, server, _ = await search(single, script)
    assert "Calls: " in objective.incumbent["solver"]
    assert len(reflections(server)) == 2
    for request in server.received:
        assert request in reflections(server) or request.conversation not in request.system


async def test_a_rule_reaches_an_earlier_stage_that_writes_no_calls(sequential):
    def note(request):
        return "cured" if stage_of(request) == "inspector" and CURE in request.system else "Some notes."

    calling = model(lambda r, row: row.id not in HARD or "cured" in r.conversation, f"{OPEN}{IDLE}\n{CURE}{CLOSE}")

    def script(request):
        prose = OPEN not in request.conversation and stage_of(request) in ("analyzer", "inspector")
        return note(request) if prose else calling(request)

    objective, _, _ = await search(sequential, script, budget=60, examples=0)
    seed = objective.seed_bundle
    assert objective.incumbent["inspector"] == f"{seed['inspector']}\n\nAlso:\n- {IDLE}\n- {CURE}"
    assert objective.incumbent["verifier"] == seed["verifier"]


@pytest.mark.parametrize("guard", [True, False])
async def test_a_rule_that_breaks_more_than_it_fixes_is_refused(single, guard):
    script = model(lambda request, row: (row.id in HARD) == (CURE in request.system), f"{OPEN}{CURE}{CLOSE}")
    objective, _, _ = await search(single, script, examples=0, guard=guard)
    assert (objective.incumbent == objective.seed_bundle) == guard
    assert (objective.notes["checks"][0]["estimated_gain"] < 0) == guard


async def test_an_edit_that_fixes_nothing_costs_one_heat_and_a_repeat_nothing(single):
    script = model(lambda request, row: False, f"{OPEN}{IDLE}{CLOSE}")
    objective, server, reason = await search(single, script, examples=0)
    assert reason == "no_usable_proposals"
    assert sum(IDLE in request.system for request in server.received) == 3
    assert objective.proposals["usable"] == 1


async def test_a_perfect_team_is_surveyed_once_and_left_alone(single):
    objective, server, reason = await search(single, answering(lambda row: row.gold_calls()))
    assert (reason, objective.budget.charged, reflections(server)) == ("no_failures_left", 40, [])


async def test_the_minimum_budget_is_enough(single):
    objective, _, _ = await search(single, PlantedModel(accuracy=0, planted_share=1), budget=2)
    assert objective.incumbent != objective.seed_bundle


async def test_runs_on_multi_turn_rows_and_shows_only_their_first_turn(single):
    dataset = replace(small_dataset(train=6, validation=3), name="multi_turn_base")
    objective, _, _ = await search(single, lambda request: "Done.", budget=16, dataset=dataset)
    assert objective.budget.charged > 4
    assert not any("[user]" in worked_example(row) for row in objective.train)


@pytest.mark.parametrize("knobs", [{"rules": False, "examples": 0}, {"groups": 0}, {"survey_share": 1}, {"race": "no"}])
def test_bad_knobs_are_refused(knobs):
    with pytest.raises(UsageError):
        Triage(**knobs)
