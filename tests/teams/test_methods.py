"""Any method runs on any team: a whole job of each on the three frameworks and on the example."""

import pytest

from protocol.commands.build import build_job
from protocol.commands.config import load_config, options
from protocol.job import Job
from protocol.testing.harness import small_dataset
from protocol.testing.models import PlantedModel
from protocol.testing.team_contract import directing

TEAMS = ("sequential_crewai", "centralized_autogen", "decentralized_openai_agents", "draft_and_check")
# Enough for one round of proposals, and little more.
SMALL = {
    "hivemind": "coalition_batch=1 gate_batch=2 max_cycles=1",
    "mapro": "candidates=2 rounds=1 scoring_rows=1 feedback_rows=1",
    "maspo": "beam_width=1 offspring=1 minibatch=1 min_rows=1 max_depth=1",
    "maspob": "variants=2 pull_rows=1 epochs=2",
    "mipro": "candidates=2 trials=2",
    "tavo": "train_batch=2 rounds=1",
}


@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize("name", [name for name in options("method") if name != "identity"])
def test_a_job_completes_and_runs_proposed_prompts(serve, team_named, tmp_path, name, team):
    server = serve(PlantedModel(accuracy=0.0, planted_share=0.9, other=directing))
    knobs = [f"method.{knob}" for knob in SMALL.get(name, "").split()]
    method = build_job(load_config([f"method={name}", f"task_endpoints='{server.url}'", "out=.", *knobs])).method
    parts = {"method": method, "team": team_named(team), "model": server.model(), "out": tmp_path}
    parts |= {"reflection": server.model(id="reflector"), "dataset": small_dataset(3, 3, 1)}
    job = Job(**parts, budget=max(12, Job(**parts).plan().minimum_budget))
    result = job.run()
    assert result["status"] == "complete"
    assert 0 < result["optimization"]["budget"]["charged"] <= job.budget
    assert any("following guideline" in request.system for request in server.received)
