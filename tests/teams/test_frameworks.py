"""The real frameworks behave as guests: concurrent, stoppable, and leaving nothing behind."""

import asyncio
import subprocess
import sys

import pytest

from protocol.bfcl.rows import Row
from protocol.bfcl.sources import basic_rows
from protocol.commands.build import load_team
from protocol.errors import UsageError
from protocol.testing.commands import clean_environment
from protocol.testing.harness import run_rows
from protocol.testing.models import answering

FRAMEWORKS = {
    "sequential_crewai": ("crewai", "crewai"),
    "centralized_autogen": ("autogen", "autogen_agentchat"),
    "decentralized_openai_agents": ("openai-agents", "agents"),
}
_ALL_THREE = """
import os, runpy, sys
def watch(event, arguments):
    if event == "socket.connect":
        print("contacted", arguments[1][0], arguments[1][1], file=sys.__stdout__)
sys.addaudithook(watch)
for module in ("sequential.crewai.bfcl.crewai", "centralized.autogen.bfcl.autogen",
               "decentralized.openai_agents.bfcl.openai_agents"):
    try:
        runpy.run_module(f"topologies.{module}_bfcl", run_name="__main__")
    except SystemExit as stop:
        assert stop.code == 0
assert "FROM_DOTENV" not in os.environ
"""


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_missing_extra_names_its_install_command(monkeypatch, name):
    extra, module = FRAMEWORKS[name]
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=f"uv sync --inexact --extra {extra}"):
        load_team(f"topology={name}")


@pytest.mark.parametrize("name", ["decentralized", *FRAMEWORKS])
async def test_all_rows_and_all_peers_are_in_flight_at_once(serve, team_named, name):
    rows, gold, full = list(basic_rows().values())[:40], answering(Row.gold_calls), asyncio.Event()
    at_once = len(rows) * (4 if name.startswith("decentralized") else 1)  # More than a thread pool holds.

    async def script(request):
        if len(server.received) >= at_once:
            full.set()
        await full.wait()
        return gold(request)

    server = serve(script)
    assert all(rollout.score for rollout in await asyncio.wait_for(run_rows(team_named(name), server, rows), 120))


@pytest.mark.parametrize("name", FRAMEWORKS)
async def test_a_cancelled_row_asks_nothing_more(serve, team_named, name, caplog):
    loop = asyncio.get_running_loop()

    async def script(request):
        if len(server.received) == 1:
            loop.call_soon_threadsafe(running.cancel)
        await asyncio.sleep(0.05)
        return "caller_worker, go on."

    server = serve(script)
    running = asyncio.create_task(run_rows(team_named(name), server, [basic_rows()["simple_0"]]))
    with pytest.raises(asyncio.CancelledError):
        await running
    assert len(server.received) <= 4
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not caplog.records


def test_frameworks_print_nothing_load_no_dotenv_and_leave_home_alone(serve, tmp_path):
    server, home = serve(answering(Row.gold_calls)), tmp_path / "home"
    home.mkdir()
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    environment = clean_environment({"HOME": str(home), "VLLM_BASE_URL": server.url})
    command = [sys.executable, "-c", _ALL_THREE, "--quiet"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    port = server.url.split(":")[-1].removesuffix("/v1")
    assert [line for line in done.stdout.splitlines() if line != f"contacted 127.0.0.1 {port}"] == ["valid 5/5"] * 3
    assert not list(home.iterdir())
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "home", "results"]
