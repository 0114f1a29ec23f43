from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations, permutations
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optimizers.hivemind import HiveMind
from optimizers.hivemind.credit import Game
from optimizers.hivemind.lessons import HEADING, as_bullets
from protocol.bfcl.calls import fenced_calls
from protocol.errors import UsageError
from protocol.job import Bundle, Problem
from protocol.team import Agent, Team, TeamGraph
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PLANTED, PlantedModel, as_agent, basic_row_finder, wrong_calls
from topologies.centralized.langgraph.team import Centralized
from topologies.independent.team import Independent
from topologies.layouts import team_task
from topologies.sequential.langgraph.team import Sequential
from topologies.single.team import Single

UNABRIDGED = {"skip_coalitions": False, "screen_cycles": False}


class TestContract(MethodContract):
    method = HiveMind(coalition_batch=1, gate_batch=2, max_cycles=4)

    def script(self):
        return PlantedModel(accuracy=0.2, planted_share=0.9)


@dataclass
class OneVoice(Team):
    """Any graph at the cost of one request a rollout: the last active agent answers for the team."""

    topology = "one_voice"
    shape: TeamGraph
    coalitions: list = field(default_factory=list)

    @property
    def graph(self):
        return self.shape

    def seed_bundle(self):
        return Bundle({role: f"You are {role}." for role in self.shape.roles})

    async def run(self, task, session):
        self.coalitions.append((task.id, frozenset(session.active_agents)))
        return (await session.ask(session.active_agents[-1], team_task(task))).answer


def players(*roles):
    return TeamGraph(tuple(Agent(f"p{n}", maskable=True, shares=role) for n, role in enumerate(roles)))


def game(graph, *, cap=40, skip=False, seed=0):
    return Game(graph, cap=cap, skip=skip, random=Random(seed))


def credit(game, value):
    return game.credit({team: Fraction(value(team)) for team in (game.everyone, *game.partial_teams)})


def random_values(names, seed):
    random = Random(seed)
    subsets = (frozenset(team) for size in range(len(names) + 1) for team in combinations(names, size))
    return {team: Fraction(random.randint(0, 5), 5) for team in subsets}


def reflections(server):
    return [request.conversation for request in server.received if request.body["model"] == "reflector"]


async def search(method, team, server, **options):
    async with open_objective(team, server, **options) as objective:
        return await method.optimize(objective), objective


@settings(max_examples=25)
@given(st.integers(1, 5), st.integers())
def test_credit_is_the_mean_gain_over_all_orders(size, seed):
    names = [f"p{n}" for n in range(size)]
    values, orders = random_values(names, seed), list(permutations(names))
    expected = dict.fromkeys(names, Fraction())
    for order in orders:
        for place, name in enumerate(order):
            expected[name] += (values[frozenset(order[: place + 1])] - values[frozenset(order[:place])]) / len(orders)
    assert credit(game(players(*names)), values.get) == expected


@pytest.mark.parametrize("cap", [40, 8])
def test_credits_sum_to_the_teams_gain_and_a_useless_player_gets_none(cap):
    shares = credit(game(players(*"abcd"), cap=cap), lambda team: 1 + 2 * bool(team & {"p0", "p1"}) + ("p2" in team))
    assert (sum(shares.values()), shares["c"], shares["d"]) == (3, 1, 0)
    assert cap == 8 or shares["a"] == shares["b"] == 1


@settings(max_examples=60)
@given(st.text("abc", min_size=1, max_size=6), st.booleans(), st.sampled_from([7, 14, 40]), st.integers())
def test_skipping_coalitions_changes_no_difference_between_roles(roles, managed, cap, seed):
    graph = TeamGraph((*players(*roles).agents, *([Agent("boss")] if managed else [])))
    values = random_values([f"p{n}" for n in range(len(roles))], seed) | ({} if managed else {frozenset(): 0})
    whole, abridged = (game(graph, cap=cap, skip=skip, seed=seed) for skip in (False, True))
    exact, cheap = credit(whole, values.get), credit(abridged, values.get)
    shift = sum(exact.values()) / len(exact) if abridged.relative else 0
    assert cheap == {role: share - shift for role, share in exact.items()}
    assert 1 + len(abridged.partial_teams) <= abridged.most_coalitions <= whole.most_coalitions <= cap


@pytest.mark.parametrize(("knobs", "charged"), [(UNABRIDGED, 30), ({}, 21)])
async def test_a_harmful_worker_is_targeted_but_in_the_managers_cycle(serve, knobs, charged):
    team, seed = Centralized(), Centralized().seed_bundle()

    def script(request):
        if request.body["model"] == "reflector":
            return "<prompt>- Check twice.</prompt>"
        if seed["validator_worker"] in request.system:
            return "POISON"
        row = basic_row_finder().find(request)
        return as_agent(request, wrong_calls(row) if "POISON" in request.conversation else row.gold_calls())

    method = HiveMind(coalition_batch=1, gate_batch=1, max_cycles=3, **knobs)
    stop, objective = await search(method, team, serve(script))
    cycles = objective.notes["cycles"]
    assert [cycle["target"] for cycle in cycles] == ["validator_worker", "validator_worker", "manager"]
    assert cycles[0]["credit"]["validator_worker"] - cycles[0]["credit"]["caller_worker"] == -1
    assert "manager" not in cycles[2]["credit"]
    assert (stop, objective.budget.charged, objective.incumbent) == ("max_cycles", charged, seed)


async def test_masked_stages_make_no_call(serve):
    team, server = Sequential(), serve(PlantedModel(accuracy=0, planted_share=0))
    await search(HiveMind(coalition_batch=1, gate_batch=1, max_cycles=1), team, server)
    asked = Counter(role for r in server.received for role, text in team.seed_bundle().items() if text in r.system)
    # A stage is asked once for each set of earlier stages, and on the gate row before and after the analyzer's edit.
    assert asked == {"analyzer": 1 + 2, "inspector": 2 + 1, "caller": 4 + 1, "verifier": 8 + 1}


@pytest.mark.parametrize(("shape", "cycles", "charged"), [(Sequential, 6, 540), (Centralized, 12, 600)])
async def test_what_an_unabridged_search_charges(serve, shape, cycles, charged):
    team, method = OneVoice(shape().graph), HiveMind(**UNABRIDGED)
    server = serve(PlantedModel(accuracy=0, planted_share=0))
    stop, objective = await search(method, team, server, dataset=small_dataset(5, 5))
    assert (stop, len(objective.notes["cycles"]), objective.budget.charged) == ("budget", cycles, charged)
    assert method.plan(Problem(team.graph, 600, 150, 50)).rollouts == charged


async def test_the_coalitions_of_a_cycle_share_rows(serve):
    team = OneVoice(players(*"abc"))
    _, objective = await search(HiveMind(max_cycles=1), team, serve(PlantedModel(accuracy=0)))
    train = {row.id for row in objective.train}
    assert list(Counter(row for row, _ in set(team.coalitions) if row in train).values()) == [7] * 5


@pytest.mark.parametrize(
    ("graph", "knobs", "minimum"),
    [
        (Sequential().graph, UNABRIDGED, 18),
        (Sequential().graph, {}, 17),
        (Centralized().graph, {}, 9),
        (Centralized().graph, {"manager_every": 1}, 3),
        (Independent(size=10).graph, {}, 3),
        (players(*"abcdefghij"), {}, 39),
    ],
)
async def test_the_minimum_budget_is_exact(serve, graph, knobs, minimum):
    method, server = HiveMind(**knobs), serve(PlantedModel(accuracy=0))
    assert method.plan(Problem(graph, 600, 150, 50)).minimum_budget == minimum
    stop, objective = await search(method, OneVoice(graph), server, budget=minimum - 1)
    assert (stop, objective.budget.charged) == ("budget", 0)
    _, objective = await search(method, OneVoice(graph), server, budget=minimum)
    assert "candidate_score" in objective.notes["cycles"][0]


async def test_a_seventh_block_evicts_the_oldest_and_a_rejected_one_is_not_kept(serve):
    dataset, numbers = small_dataset(1, 8), iter([1, 2, 0, 3, 4, 5, 6, 7])
    ranks = {row.id: rank for rank, row in enumerate(dataset.rows("validation"), 1)}

    def script(request):
        if request.body["model"] == "reflector":
            return f"<prompt>1. Lesson {next(numbers)}</prompt>"
        row, level = basic_row_finder().find(request), request.system.partition(HEADING)[2].split("\n\n")[0][-1:]
        return fenced_calls(row.gold_calls() if ranks.get(row.id, 9) <= int(level or 0) else wrong_calls(row))

    method = HiveMind(gate_batch=8, max_cycles=8)
    _, objective = await search(method, OneVoice(players("a")), serve(script), dataset=dataset)
    assert objective.incumbent["a"] == f"You are a.\n\n{HEADING}\n" + "\n".join(f"- Lesson {n}" for n in range(2, 8))
    assert [cycle["outcome"] for cycle in objective.notes["cycles"]].count("not_better") == 1


async def test_roles_take_turns_when_none_can_be_masked(serve):
    team, server = OneVoice(TeamGraph((Agent("a"), Agent("b")))), serve(PlantedModel(accuracy=0, planted_share=0))
    _, objective = await search(HiveMind(max_cycles=3), team, server)
    assert [cycle["target"] for cycle in objective.notes["cycles"]] == ["a", "b", "a"]


async def test_nothing_is_asked_once_nothing_fails(serve):
    server = serve(PlantedModel(accuracy=0, planted_share=1))
    stop, objective = await search(HiveMind(), Single(), server, dataset=small_dataset(12, 10))
    assert (stop, objective.budget.charged, len(reflections(server))) == ("nothing_to_fix", 25, 1)
    assert PLANTED in objective.incumbent["solver"]


@pytest.mark.parametrize("reply", ["no tags", "<prompt>- <lesson 1>\n- ...</prompt>"])
async def test_unusable_proposals_end_the_search(serve, reply):
    server = serve(PlantedModel(accuracy=0, other=lambda r: reply if r.body["model"] == "reflector" else None))
    stop, objective = await search(HiveMind(), Single(), server)
    assert (stop, objective.budget.charged, objective.proposals["usable"]) == ("proposals_rejected", 30, 0)


@pytest.mark.parametrize("feedback", ["checker", "score"])
async def test_reflection_sees_the_prompt_and_train_rows_only(serve, feedback):
    server = serve(PlantedModel(accuracy=0))
    _, objective = await search(HiveMind(max_cycles=1, feedback=feedback), Single(), server)
    (brief,) = reflections(server)
    assert objective.seed_bundle["solver"] in brief
    assert ("A correct answer" in brief) == (feedback == "checker")
    assert not any(row.task.request_text in brief for row in objective.validation)


async def test_a_gate_on_train_rows_leaves_validation_unseen(serve):
    team, server = OneVoice(players("a")), serve(PlantedModel(accuracy=0, planted_share=0))
    _, objective = await search(HiveMind(gate_rows="train", max_cycles=2), team, server, dataset=small_dataset(6, 3))
    assert {row for row, _ in team.coalitions} == {row.id for row in objective.train}
    assert sum(row.task.request_text in "".join(reflections(server)) for row in objective.train) == 4


def test_lessons_become_plain_bullets():
    text = f"{HEADING}\r\n1) Keep -1\r\n   as given.\n\n* <placeholder>\n• **Quote** names.\nCount the calls."
    assert as_bullets(text) == "- Keep -1 as given.\n- **Quote** names.\n- Count the calls."


def test_a_cap_below_one_order_is_refused():
    with pytest.raises(UsageError, match="coalition_cap must be 5 or more"):
        HiveMind(coalition_cap=4).plan(Problem(Sequential().graph, 600, 150, 50))
