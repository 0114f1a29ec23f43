"""Every team, framework, size and format, and the example, under the shipped contract."""

from dataclasses import replace
from pathlib import Path

import pytest

from protocol.bfcl.sources import basic_rows
from protocol.commands.build import load_team
from protocol.commands.config import options
from protocol.testing.harness import run_rows
from protocol.testing.models import answering
from protocol.testing.team_contract import TeamContract


def every_team():
    for name in options("topology"):
        team = load_team(f"topology={name}")
        yield team
        yield from (replace(team, size=size) for size in (2, 8, 10) if size in team.sizes)
        yield from (replace(team, communication=form) for form in team.formats if form != "freeform")
    yield load_team("topology=draft_and_check", config_dir=Path(__file__).parents[2] / "examples" / "own_team")


class TestContract(TeamContract):
    teams = tuple(every_team())


@pytest.mark.parametrize("topology", ["single", "independent", "sequential", "centralized", "decentralized"])
async def test_gold_passes_all_1000_rows(serve, team_named, topology):
    server = serve(answering(lambda row: row.gold_calls()))
    rollouts = await run_rows(team_named(topology), server, list(basic_rows().values()))
    assert [rollout.row.id for rollout in rollouts if not rollout.score] == []
    assert len(rollouts) == 1000
