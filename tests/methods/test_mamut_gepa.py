"""What is mamut_gepa's own. The search that it shares with gepa is tested in test_gepa.py."""

import pytest

from optimizers.mamut_gepa import MamutGepa
from protocol.bfcl.calls import fenced_calls
from protocol.commands.build import load_team
from protocol.testing.harness import open_objective, small_dataset
from protocol.testing.method_contract import MethodContract
from protocol.testing.models import PlantedModel, as_agent

DATASET = small_dataset(train=6, validation=3)
NO_SUCH_CALL = [{"nothing": {}}]


class TestContract(MethodContract):
    method = MamutGepa()


async def briefs_of(method, topology, agent, serve, budget):
    """Every reflection request of a run in which the team is always wrong."""
    server = serve(lambda request: "<prompt>New.</prompt>" if request.body["model"] == "reflector" else agent(request))
    async with open_objective(load_team(f"topology={topology}"), server, budget=budget, dataset=DATASET) as objective:
        await method.optimize(objective)
    return [request for request in server.received if request.body["model"] == "reflector"], objective


@pytest.mark.parametrize("feedback", ["score", "checker"])
async def test_a_teammates_words_reach_the_reflector_and_gold_only_with_checker_feedback(feedback, serve):
    prompts = load_team("topology=sequential").seed_bundle()

    def agent(request):
        return as_agent(request, NO_SUCH_CALL, "MARKER" if prompts["caller"] in request.system else "plain")

    (request,), _ = await briefs_of(MamutGepa(feedback=feedback), "sequential", agent, serve, 12)
    brief = request.conversation
    assert brief.count("[caller, under the caller prompt] MARKER") == brief.count("MARKER") == 3
    assert [role for role, prompt in prompts.items() if prompt in brief] == ["analyzer"]
    assert request.body["temperature"] == 0.7
    gold_names = [name for row in DATASET.rows("train") for call in row.gold_calls() for name in call]
    assert any(f'"{name}"' in brief for name in gold_names) == (feedback == "checker")


async def test_a_worker_that_never_spoke_gets_no_request_and_no_child(serve):
    def manager_alone(request):
        return f"{fenced_calls(NO_SUCH_CALL)}\nTERMINATE"

    requests, objective = await briefs_of(MamutGepa(), "centralized", manager_alone, serve, 3 + 6 + 3 + 3 + 9)
    assert len(requests) == 1
    assert [point["rollouts"] for point in objective.curve] == [3, 9, 12, 15, 18]


async def test_a_shared_roles_record_tells_its_four_speakers_apart(serve):
    (request,), objective = await briefs_of(MamutGepa(), "independent", lambda r: as_agent(r, NO_SUCH_CALL), serve, 12)
    assert len(objective.graph.agents) == 4
    for agent in objective.graph.agents:
        assert request.conversation.count(f"[{agent.name}, under the {agent.role} prompt]") == 3


@pytest.mark.parametrize(("stop_early", "charged"), [(False, 56), (True, 0)])
async def test_a_winner_whose_validation_does_not_fit_is_discarded(stop_early, charged, serve):
    server = serve(PlantedModel(accuracy=0, planted_share=1))
    async with open_objective(load_team("topology=single"), server, budget=105) as objective:
        assert await MamutGepa(stop_early=stop_early).optimize(objective) == "metric_call_cap"
    assert (objective.budget.charged, objective.incumbent) == (charged, objective.seed_bundle)
