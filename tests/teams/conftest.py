from functools import cache
from pathlib import Path

import pytest

from protocol.bfcl.sources import basic_rows
from protocol.commands.build import load_team
from protocol.testing.harness import run_rows


@cache
def _team(key):
    return load_team(f"topology={key}", config_dir=Path(__file__).parents[2] / "examples" / "own_team")


@pytest.fixture
def team_named():
    return _team


@pytest.fixture
def play(serve):
    """One row under a script. Returns the rollout and the requests that the server got."""

    async def play(team, script, row="simple_0", **trial):
        server = serve(script)
        row = basic_rows()[row] if isinstance(row, str) else row
        (rollout,) = await run_rows(_team(team) if isinstance(team, str) else team, server, [row], **trial)
        return rollout, server.received

    return play
