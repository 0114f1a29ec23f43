from collections import defaultdict

import pytest

from optimizers.random_rewrite import RandomRewrite
from protocol.job import Problem
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PLANTED, PlantedModel
from topologies.sequential.langgraph.team import Sequential
from topologies.single.team import Single


class TestContract(MethodContract):
    method = RandomRewrite()


async def search(server, team, budget):
    async with open_objective(team, server, budget=budget, dataset=small_dataset(12, 3)) as objective:
        return await RandomRewrite(evaluation_rows=4).optimize(objective), objective


async def test_rewrites_see_no_row_and_all_bundles_share_rows_and_seeds(serve):
    server = serve(PlantedModel())
    _, objective = await search(server, Single(), 20)
    rewrites, rollouts = server.received[:4], server.received[4:]
    assert all(request.body["model"] == "reflector" for request in rewrites)
    assert not any(row.task.messages[0]["content"] in r.conversation for r in rewrites for row in objective.train)
    asked = defaultdict(set)
    for request in rollouts:
        asked[request.system].add((request.conversation, request.body["seed"]))
    assert len(asked) == 5
    assert len(set(map(frozenset, asked.values()))) == 1
    assert objective.budget.charged == len(rollouts) == 20


async def test_the_seed_wins_a_tie(serve):
    _, objective = await search(serve(PlantedModel(planted_share=0)), Single(), 20)
    assert objective.incumbent == objective.seed_bundle


async def test_a_short_supply_buys_more_rows_and_other_roles_keep_their_seed(serve):
    def one_rewrite(request):
        if request.body["model"] == "reflector":
            return f"<prompt>{PLANTED} Then write the calls.</prompt>" if "role caller" in request.conversation else ""
        return None

    _, objective = await search(serve(PlantedModel(other=one_rewrite)), Sequential(), 20)
    assert (objective.notes["rows"], objective.budget.charged) == (10, 20)
    assert objective.incumbent == objective.seed_bundle.with_prompt("caller", f"{PLANTED} Then write the calls.")


async def test_with_no_rewrite_nothing_is_charged(serve):
    stop_reason, objective = await search(serve(lambda request: "No."), Single(), 20)
    assert (stop_reason, objective.budget.charged) == ("no_proposals", 0)


@pytest.mark.parametrize("budget", [1, 2, 7, 23])
async def test_the_plan_is_what_happens(serve, budget):
    _, objective = await search(serve(PlantedModel()), Single(), budget)
    plan = RandomRewrite(evaluation_rows=4).plan(Problem(objective.graph, budget, 12, 3))
    assert (plan.rollouts, plan.reflection_requests) == (objective.budget.charged, objective.proposals.total())
    assert bool(plan.rollouts) == (budget >= plan.minimum_budget)


def test_the_default_budget_is_spent_in_full():
    assert RandomRewrite().plan(Problem(Single().graph, 600, 150, 50)).rollouts == 600
