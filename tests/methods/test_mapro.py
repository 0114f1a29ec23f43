import math
from itertools import combinations, pairwise, product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optimizers.mapro import Mapro
from optimizers.mapro.inference import Factor, most_probable
from optimizers.mapro.judging import Demonstrations, Judge, hand_offs, read_rating
from optimizers.mapro.refinement import read_complaints
from protocol.errors import UsageError
from protocol.job import Problem
from protocol.models.chat import Reply
from protocol.team import Agent, TeamGraph
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PLANTED, PlantedModel, as_agent, basic_row_finder, wrong_calls
from topologies.centralized.langgraph.team import Centralized
from topologies.decentralized.langgraph.team import Decentralized
from topologies.sequential.langgraph.team import Sequential
from topologies.single.team import Single

RATING, HAND_OFF, BLAME, PROBE = "Reply with one number", "equips an agent", "contribute to the", "No tool can be"


def rate_planted(request):
    if RATING in request.conversation:
        return "0.9" if PLANTED in request.conversation.rpartition("The agent's ")[2] else "0.3"
    return None


class TestContract(MethodContract):
    method = Mapro(candidates=3, rounds=2, scoring_rows=1, feedback_rows=1, evaluation_rows=4)

    def script(self):
        return PlantedModel(accuracy=0.2, planted_share=0.8, other=rate_planted)


def asked(server, words):
    return [request for request in server.received if words in request.conversation]


async def search(method, team, server, **options):
    async with open_objective(team, server, **{"dataset": small_dataset(4, 3)} | options) as objective:
        return await method.optimize(objective), objective


@settings(max_examples=120)
@given(st.integers(1, 6), st.sampled_from(["chain", "star", "ring", "complete", "random"]), st.integers())
def test_inference_equals_brute_force(size, shape, seed):
    random, roles = Random(seed), "abcdef"[:size]
    pairs = list(combinations(roles, 2))
    edges = {
        "chain": list(pairwise(roles)),
        "star": pairs[: size - 1],
        "ring": [(roles[n], roles[n - 1]) for n in range(size) if size > 1],
        "complete": pairs,
        "random": [edge for pair in pairs for edge in (pair, pair[::-1]) if random.random() < 0.4],
    }[shape]
    sizes = {role: random.randint(1, 3) for role in roles}
    tables = {
        scope: {choice: random.choice([0, random.random()]) for choice in product(*(range(sizes[r]) for r in scope))}
        for scope in [*((role,) for role in roles), *edges]
    }
    factors = [Factor(scope, list(table.values()), random.randint(1, 4)) for scope, table in tables.items()]

    def value(choice):
        return sum(f.weight * math.log(max(tables[f.scope][tuple(map(choice.get, f.scope))], 1e-6)) for f in factors)

    everything = (dict(zip(roles, choice, strict=True)) for choice in product(*map(range, sizes.values())))
    assert value(most_probable(sizes, factors)) == pytest.approx(max(map(value, everything)), abs=1e-9)


def test_a_hand_off_overturns_two_roles_own_best_and_a_tie_keeps_the_incumbent():
    nodes = [Factor(("a",), [0.9, 0.6]), Factor(("b",), [0.9, 0.6])]
    sizes = {"a": 2, "b": 2}
    assert most_probable(sizes, nodes) == {"a": 0, "b": 0}
    assert most_probable(sizes, [*nodes, Factor(("a", "b"), [0.2, 0.2, 0.2, 1])]) == {"a": 1, "b": 1}
    assert most_probable(sizes, [Factor(("a", "b"), [0.7, 0.1, 0.1, 0.7])]) == {"a": 0, "b": 0}


def test_replies_are_left_out_but_longer_cycles_stay():
    assert set(hand_offs(Centralized().graph, replies=False)) == {("manager", w) for w in Centralized().graph.roles[1:]}
    assert len(hand_offs(Centralized().graph, replies=True)) == 6
    ring = TeamGraph(tuple(map(Agent, "abc")), (("a", "b"), ("b", "c"), ("c", "a")))
    assert tuple(hand_offs(ring, replies=False)) == ring.edges


async def test_keeping_the_incumbent_is_free_and_the_last_round_mutates_nothing(serve):
    server = serve(PlantedModel(other=lambda request: "0.8" if RATING in request.conversation else None))
    stop, objective = await search(Mapro(), Single(), server, dataset=None)
    assert (stop, objective.budget.charged, len(objective.notes["rounds"])) == ("patience", 150, 3)
    assert objective.incumbent == objective.seed_bundle
    operators = [len(asked(server, words)) for words in ("Reword the", "Add: ", "Replace: ", "Reorganize: ")]
    assert operators == [4, 4, 2, 2]


async def test_a_round_of_four_stages_makes_the_planned_requests(serve):
    server, method = serve(PlantedModel(accuracy=0)), Mapro(rounds=1)
    _, objective = await search(method, Sequential(), server)
    assert objective.notes["judgments"]["asked"] == 60 + 225
    assert (len(asked(server, PROBE)), len(asked(server, BLAME))) == (60, 0)
    plan = method.plan(Problem(objective.graph, 600, 4, 3))
    assert (plan.judge_requests, plan.reflection_requests, plan.minimum_budget) == (345, 16, 8)
    requests = [row.task.request_text for row in objective.train[:3]]
    for request in asked(server, PROBE) + asked(server, RATING):
        assert request.body["model"] == "scripted"
        assert any(text in request.conversation for text in requests)


@pytest.mark.parametrize(
    ("team", "critic", "blamed", "critics"),
    [(Sequential, "caller", "inspector", 3), (Centralized, "manager", "caller_worker", 4)],
)
async def test_a_complaint_reaches_only_the_blamed_roles_mutations(serve, team, critic, blamed, critics):
    def blame(request):
        if BLAME not in request.conversation:
            return None
        complains = request.conversation.startswith(f"You are {critic},")
        return f"{blamed}: It dropped the unit.\nverifier: Not mine to judge." if complains else "manager: OK"

    server = serve(PlantedModel(accuracy=0, other=blame))
    await search(Mapro(candidates=2, rounds=2, scoring_rows=1, feedback_rows=1), team(), server)
    (mutation,) = asked(server, "Complaints of its readers")
    assert f"system prompt of {blamed}," in mutation.conversation
    assert f"[{critic}] It dropped the unit." in mutation.conversation
    assert "A correct answer: [{" in mutation.conversation
    assert (len(asked(server, BLAME)), asked(server, "Not mine")) == (critics, [])


async def test_peers_are_judged_on_the_diagonal_and_weighted_12_to_4(serve):
    server = serve(PlantedModel(other=rate_planted))
    async with open_objective(Decentralized(), server) as objective:
        rollouts = await objective.run(objective.seed_bundle, objective.train[:3])
        factors = await Judge(Mapro(), objective).factors({"debater": ["a", "b", PLANTED, "d", "e"]}, rollouts)
    assert [(factor.scope, factor.weight) for factor in factors] == [(("debater",), 4), (("debater",), 12)]
    assert factors[1].potentials == pytest.approx([0.3, 0.3, 0.9, 0.3, 0.3])
    assert len(asked(server, HAND_OFF)) == 5 * 3
    assert all("The other peers answered" in probe.conversation for probe in asked(server, PROBE))


@pytest.mark.parametrize(("gain_over", "rounds"), [("best", 3), ("previous", 5)])
async def test_recovering_from_a_bad_round_is_no_gain(serve, gain_over, rounds):
    dataset, levels = small_dataset(4, 3), iter([0, 1, 1, 1, 1])
    ranks = {row.id: rank for rank, row in enumerate(dataset.rows("train"))}

    def script(request):
        if request.body["model"] == "reflector":
            return f"<prompt>Level {next(levels)}, seed {request.body['seed']}</prompt>"
        if RATING in request.conversation:
            return "1" if "output:\nnew" in request.conversation else "0.5"
        _, new, level = request.system.partition("Level ")
        if PROBE in request.conversation:
            return "new" if new else "old"
        row = basic_row_finder().find(request)
        return as_agent(request, row.gold_calls() if ranks[row.id] < int(level[0] if new else 2) else wrong_calls(row))

    stop, objective = await search(Mapro(candidates=2, gain_over=gain_over), Single(), serve(script))
    assert (stop, len(objective.notes["rounds"]), objective.incumbent) == ("patience", rounds, objective.seed_bundle)


async def test_demonstrations_reach_the_next_rounds_judge(serve):
    server = serve(PlantedModel(other=rate_planted))
    async with open_objective(Single(), server) as objective:
        judge, pools = Judge(Mapro(), objective), {"solver": ["plain", PLANTED]}
        rollouts = await objective.run(objective.seed_bundle, objective.train[:1])
        for score, good in ((0.49, 0), (0.5, 2)):
            await judge.factors(pools, rollouts)
            judge.learn({"solver": 1}, score)
            server.received.clear()
            await judge.factors(pools, rollouts)
            assert (len(asked(server, "A good output")), len(asked(server, "A poor output"))) == (good, 2)


def test_demonstrations_alternate_from_the_newest_good_one():
    demonstrations = Demonstrations(kept=2)
    for number in range(6):
        demonstrations.add(str(number), good=number < 3)
    assert [field.text for field in demonstrations.fields("a", 3)] == ["2", "5", "1"]
    assert len(demonstrations.fields("a", 9)) == 4


async def test_nothing_is_judged_when_every_proposal_is_rejected(serve):
    server = serve(PlantedModel(accuracy=0, other=lambda r: "no tags" if "<prompt>" in r.conversation else None))
    stop, objective = await search(Mapro(), Sequential(), server)
    assert (stop, objective.budget.charged, asked(server, PROBE), asked(server, RATING)) == ("patience", 4, [], [])


@pytest.mark.parametrize(("budget", "stop", "charged"), [(7, "budget", 0), (8, "nothing_to_fix", 8)])
async def test_the_minimum_budget_is_two_passes(serve, budget, stop, charged):
    server = serve(PlantedModel(accuracy=0, planted_share=1, other=rate_planted))
    reason, objective = await search(Mapro(), Single(), server, budget=budget)
    assert (reason, objective.budget.charged) == (stop, charged)


@pytest.mark.parametrize(
    ("text", "rating"),
    [("0.8", 0.8), ("Score: .25", 0.25), ("1", 1), ("7/10", 0.7), ("85%", 0.85), ("900", 1), ("-1", 0), ("good", None)],
)
def test_ratings_are_read_on_any_scale(text, rating):
    assert read_rating(text) == rating


def test_all_clears_are_not_complaints():
    text = "1. **A**: None of the units survived.\r\n- b: OK, all good.\nc: No issues found.\nd:\ne: Unknown."
    assert read_complaints(Reply(text), "abcd") == {"a": "None of the units survived."}
    assert read_complaints(Reply(text, truncated=True), "abcd") == {}


def test_a_team_too_dense_for_exact_inference_is_refused():
    names = "abcdefghijkl"
    graph = TeamGraph(tuple(map(Agent, names)), tuple(combinations(names, 2)))
    with pytest.raises(UsageError, match=r"lower method\.candidates"):
        Mapro().plan(Problem(graph, 600, 150, 50))
    assert Mapro(candidates=3).plan(Problem(graph, 600, 150, 50)).rollouts == 600
