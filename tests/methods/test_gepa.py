"""The search that gepa and mamut_gepa share, and what is gepa's own."""

import re
from dataclasses import dataclass, field, replace

import pytest

from optimizers.gepa import Gepa
from optimizers.mamut_gepa import MamutGepa
from protocol.errors import UsageError
from protocol.job import Problem
from protocol.team import Agent, Bundle, Team, TeamGraph
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import as_agent, basic_row_finder, wrong_calls

DATASET = small_dataset(train=6, validation=6)
TRAIN, VALIDATION = DATASET.rows("train"), DATASET.rows("validation")

both_policies = pytest.mark.parametrize("policy", [Gepa, MamutGepa])


class TestContract(MethodContract):
    method = Gepa()


@dataclass
class Relay(Team):
    """Each role reads the one before it, and the last one answers."""

    topology = "relay"
    roles: tuple = ("writer",)

    @property
    def graph(self):
        return TeamGraph(tuple(Agent(role, answers=role == self.roles[-1]) for role in self.roles))

    def seed_bundle(self):
        return Bundle({role: f"Act as the {role}." for role in self.roles})

    async def run(self, task, session):
        heard = ""
        for role in self.roles:
            turn = await session.ask(role, f"USER REQUEST:\n{task.request_text}\n{task.schema_text}\n{heard}")
            heard = turn.text
        return turn.answer


@dataclass
class Versions:
    """The reflector writes "version 1", "version 2", ...; a row's fate depends on the versions in the team."""

    solves_train: object = lambda versions, row: row.id in {row.id for row in TRAIN[: max(versions, default=0)]}
    solves_validation: object = lambda versions, position: False
    briefs: list = field(default_factory=list)

    def __call__(self, request):
        if request.body["model"] == "reflector":
            self.briefs.append(request.conversation)
            return f"<prompt>version {len(self.briefs)}</prompt>"
        versions = {int(number) for number in re.findall(r"version (\d+)", request.system + request.conversation)}
        row = basic_row_finder().find(request)
        if row in VALIDATION:
            right = self.solves_validation(versions, VALIDATION.index(row))
        else:
            right = self.solves_train(versions, row)
        note = " ".join(f"version {number}" for number in sorted(versions))
        return as_agent(request, row.gold_calls() if right else wrong_calls(row), note)


@pytest.fixture
def search(serve):
    async def run(method, script, *, roles=("writer",), budget=600, seed=0):
        async with open_objective(Relay(roles), serve(script), budget=budget, dataset=DATASET, seed=seed) as objective:
            return await method.optimize(objective), objective

    return run


def parents(objective):
    return [candidate["parents"] for candidate in objective.notes["candidates"]]


@both_policies
async def test_a_specialist_is_sometimes_a_parent_and_a_dominated_candidate_never(policy, search):
    solved = {0: {0, 1, 2, 3}, 1: {4}, 2: {0}}
    script = Versions(
        solves_train=lambda versions, row: row in TRAIN[: min(2, max(versions, default=0))],
        solves_validation=lambda versions, position: position in solved.get(max(versions, default=0), ()),
    )
    _, objective = await search(policy(minibatch=6, patience=None), script, budget=330)
    later_parents = [re.search(r"is now:\n(.*)", brief)[1] for brief in script.briefs[2:]]
    assert {"version 1", "Act as the writer."} == set(later_parents)
    assert objective.notes["candidates"][2]["prompts"] == {"writer": "version 2"}


@both_policies
async def test_a_mutation_changes_one_role_in_turn_along_its_lineage(policy, search):
    script = Versions(solves_validation=lambda versions, position: position < max(versions, default=0))
    _, objective = await search(policy(minibatch=6), script, roles=("zed", "amy", "kim"), budget=6 + 4 * 18)
    assert parents(objective) == [[], [0], [1], [2], [3]]
    pool = [candidate["prompts"] for candidate in objective.notes["candidates"]]
    changed = [[role for role in child if child[role] != pool[index][role]] for index, child in enumerate(pool[1:])]
    assert changed == [["zed"], ["amy"], ["kim"], ["zed"]]
    assert objective.incumbent == Bundle(pool[4])
    assert [point["score"] for point in objective.curve] == [solved / 6 for solved in range(5)]


@pytest.mark.parametrize(
    ("knobs", "changed"), [({"role_order": "alphabetical"}, {"amy"}), ({"role_selection": "all"}, {"amy", "zed"})]
)
async def test_the_roles_to_rewrite_can_be_chosen_otherwise(knobs, changed, search):
    _, objective = await search(Gepa(minibatch=6, **knobs), Versions(), roles=("zed", "amy"), budget=24)
    child = objective.notes["candidates"][1]["prompts"]
    assert {role for role, prompt in child.items() if prompt.startswith("version")} == changed


@pytest.mark.parametrize(
    ("solves_train", "cost", "reflections", "pool"),
    [
        (lambda versions, row: True, 3, 0, 1),
        (lambda versions, row: False, 6, 1, 1),
        (lambda versions, row: bool(versions), 12, 1, 2),
    ],
    ids=["perfect", "tie", "winner"],
)
async def test_what_an_iteration_costs(solves_train, cost, reflections, pool, search):
    script = Versions(solves_train, lambda versions, position: not versions and position < 3)
    reason, objective = await search(Gepa(), script, budget=18)
    assert (reason, objective.budget.charged) == ("rollout_budget_spent", 6 + cost)
    assert (len(script.briefs), len(parents(objective))) == (reflections, pool)
    assert objective.incumbent == objective.seed_bundle  # The winner is admitted although it validates lower.


@both_policies
@pytest.mark.parametrize("seed_solves", [{5}, set()], ids=["plain", "ancestor scores 0"])
async def test_complementary_siblings_merge_without_reflection(policy, seed_solves, search):
    """Version 1 rewrites the seed's first role. Later versions help only in the second role of the seed itself."""

    def solves_validation(versions, position):
        if not versions:
            return position in seed_solves
        return (1 in versions and position in (0, 1)) or (max(versions) > 1 and position in (2, 3))

    for seed in range(20):
        script = Versions(lambda versions, row: len(versions) == 1 and row == TRAIN[0], solves_validation)
        method = policy(minibatch=6, parent_selection="pareto" if seed_solves else "epsilon_greedy")
        _, objective = await search(method, script, roles=("first", "second"), budget=100, seed=seed)
        if objective.notes["merges_admitted"]:
            break
    assert parents(objective)[:4] == [[], [0], [0], [1, 2]]
    first, second, merged = objective.notes["candidates"][1:4]
    assert merged["prompts"] == {"first": first["prompts"]["first"], "second": second["prompts"]["second"]}
    assert objective.incumbent == Bundle(merged["prompts"])
    assert len(script.briefs) == objective.notes["mutations_tried"] == objective.notes["iterations"] - 1
    # The probe's five rows are not paid for again.
    after = next(index for index, point in enumerate(objective.curve) if point["score"] == 4 / 6)
    assert objective.curve[after]["rollouts"] - objective.curve[after - 1]["rollouts"] == 6


async def test_gepa_stops_on_a_plateau_where_mamut_gepa_goes_on(search):
    reason, objective = await search(Gepa(minibatch=6), Versions())
    assert (reason, len(parents(objective))) == ("full_eval_plateau", 4)
    reason, objective = await search(MamutGepa(minibatch=6), Versions(), budget=6 + 5 * 18)
    assert (reason, len(parents(objective))) == ("metric_call_cap", 6)


@both_policies
async def test_no_validation_text_reaches_reflection(policy, search):
    script = Versions()
    await search(policy(), script, budget=60)
    shown = "".join(script.briefs)
    assert all(row.task.request_text in shown for row in TRAIN)
    assert not any(row.task.request_text in shown for row in VALIDATION)


@pytest.mark.parametrize("feedback", ["checker", "score"])
async def test_gepa_shows_the_whole_row_and_the_diagnosis_if_asked(feedback, search):
    script = Versions()
    await search(Gepa(feedback=feedback), script, budget=18)
    assert script.briefs[0].count("Functions on offer") == script.briefs[0].count("A correct answer") == 3
    assert ("wrong (score 0), " in script.briefs[0]) == (feedback == "checker")


@both_policies
@pytest.mark.parametrize(
    ("reply", "why"), [("No tags.", "undelimited"), ("<prompt> Act as the writer.\r\n</prompt>", "unchanged")]
)
async def test_useless_proposals_run_no_child_and_end_the_search(policy, reply, why, search):
    team = Versions()
    reason, objective = await search(policy(), lambda r: reply if r.body["model"] == "reflector" else team(r))
    assert (reason, objective.budget.charged) == ("proposals_rejected", 6 + 10 * 3)
    assert +objective.proposals == {why: 10}


async def test_a_perfect_validation_score_ends_the_search(search):
    reason, objective = await search(Gepa(), Versions(solves_validation=lambda versions, position: True))
    assert (reason, objective.budget.charged) == ("perfect_validation", 6)


@pytest.mark.parametrize("paired", [True, False])
async def test_parent_and_child_share_request_seeds_if_paired(paired, search):
    script, seeds = Versions(), set()

    def noting(request):
        if request.body["model"] != "reflector" and basic_row_finder().find(request) == TRAIN[0]:
            seeds.add(request.body["seed"])
        return script(request)

    await search(Gepa(minibatch=6, paired=paired), noting, budget=24)
    assert len(seeds) == (1 if paired else 2)


async def test_the_minimum_budget_is_exact(search):
    minimum = Gepa().plan(Problem(Relay().graph, 600, len(TRAIN), len(VALIDATION))).minimum_budget
    for budget, improved in ((minimum - 1, False), (minimum, True)):
        script = Versions(lambda versions, row: bool(versions), lambda versions, position: bool(versions))
        _, objective = await search(Gepa(), script, budget=budget)
        assert (objective.incumbent != objective.seed_bundle) == improved
        assert objective.budget.charged == (minimum if improved else 0)


async def test_a_cap_below_the_budget_binds(search):
    reason, objective = await search(Gepa(max_metric_calls=20, stop_early=False), Versions(lambda *_: False))
    assert (reason, objective.budget.charged) == ("metric_call_cap", 18)


@pytest.mark.parametrize("knobs", [{"minibatch": 0}, {"feedback": "gold"}, {"patience": 0}, {"paired": "no"}])
def test_a_bad_knob_is_named(knobs):
    with pytest.raises(UsageError, match=next(iter(knobs))):
        replace(Gepa(), **knobs)
