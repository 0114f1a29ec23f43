from functools import cache

import pytest

from optimizers.identity import Identity
from protocol.bfcl.sources import basic_rows
from protocol.commands.build import load_team
from protocol.job import Job
from protocol.testing.harness import run_rows, small_dataset

TOPOLOGIES = ("single", "independent", "sequential", "centralized", "decentralized")


@pytest.fixture(scope="session")
def teams():
    return cache(lambda name: load_team(f"topology={name}"))


@pytest.fixture(params=TOPOLOGIES)
def team(request, teams):
    return teams(request.param)


@pytest.fixture
def play(serve):
    """One team's rollout of one row against a script, and the requests that it sent."""

    async def play(team, script, row="simple_0", **trial):
        server = serve(script)
        (rollout,) = await run_rows(team, server, [basic_rows()[row] if isinstance(row, str) else row], **trial)
        return rollout, server.received

    return play


@pytest.fixture
def job(teams, tmp_path):
    """A small job of the single team in `tmp_path / folder`."""

    def job(model, folder="job", **settings):
        defaults = {"method": Identity(), "team": teams("single"), "dataset": small_dataset(10, 8, 8)}
        return Job(model=model, out=tmp_path / folder, **defaults | settings)

    return job
