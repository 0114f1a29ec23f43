"""What every team must do, as a pytest suite that a plug-in's author can run too.

    class TestContract(TeamContract):
        teams = (MyTeam(),)

Override `cast` if an agent must say something other than a call list before its teammates get to speak.
"""

import asyncio
import logging
import random
import re
import socket
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import orjson
import pytest
from aiohttp import web

from protocol.bfcl.rows import Row
from protocol.bfcl.sources import basic_rows
from protocol.bfcl.task import Call, Cause
from protocol.errors import Outage
from protocol.models.chat import ToolCall, assistant, tool_result, user
from protocol.rollout import Rollout
from protocol.team import Bundle, Team
from protocol.team.contract import HEADING
from protocol.testing.harness import run_rows
from protocol.testing.models import as_agent, wrong_calls
from protocol.testing.server import Received, Say, Script, ScriptedServer

_PLAN_SIZE = re.compile(r'"subtasks".* exactly (\d+) distinct')
_ROSTER = re.compile(r"^- (\w+_worker) ", re.MULTILINE)
_AVAILABLE = re.compile(r"^Only these workers are available: (.*)", re.MULTILINE)


def directing(request: Received) -> str | None:
    """What our coordinator, verifier and chat manager say so that a whole team takes part; None for other agents."""
    if plan := _PLAN_SIZE.search(request.conversation):
        return orjson.dumps({"subtasks": [f"Part {number}" for number in range(int(plan[1]))]}).decode()
    if "a boolean `passed`" in request.conversation:
        return '{"passed": true, "feedback": ""}'
    available = _AVAILABLE.search(request.conversation)
    waiting = [
        name
        for name in _ROSTER.findall(request.system)
        if f"--- {name} ---" not in request.conversation and (not available or name in available[1])
    ]
    return f"{waiting[0]}, do your part." if waiting else None


class TeamContract:
    teams: ClassVar[Sequence[Team]]

    def cast(self, request: Received, calls: Sequence[Call]) -> Say | str:
        """The reply of whichever agent is asked, in a team whose answer is to be `calls`."""
        return directing(request) or as_agent(request, calls)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "team" in metafunc.fixturenames:
            metafunc.parametrize("team", self.teams, ids=lambda team: team.name)

    @pytest.fixture(scope="class")
    @classmethod
    def _running_server(cls) -> Iterator[ScriptedServer]:
        with ScriptedServer(lambda request: "") as server:
            yield server

    @pytest.fixture
    def server(self, _running_server: ScriptedServer) -> ScriptedServer:
        _running_server.script = self._giving(_row().gold_calls())
        _running_server.received.clear()
        return _running_server

    async def test_gold_passes_and_a_wrong_answer_fails(self, team: Team, server: ScriptedServer) -> None:
        right, wrong = _row(), _row("simple_1")

        def script(request: Received) -> Say | str:
            return self.cast(request, wrong_calls(wrong) if _about(request, wrong) else right.gold_calls())

        server.script = script
        passed, failed = await run_rows(team, server, [right, wrong])
        assert passed.score == 1, passed.verdict
        assert failed.verdict.cause == "simple_function_checker:unexpected_param"

    async def test_every_prompt_reaches_its_agent_and_the_transcript_is_whole(
        self, team: Team, server: ScriptedServer
    ) -> None:
        # Neither template syntax nor the contract's own heading may change what is attached or sent.
        prompts = {role: f"<{role}> {{input}} {{tools}} {{{{role}}}} %s {HEADING} é" for role in team.graph.roles}
        rollout = await _play(team, server, bundle=Bundle(prompts))
        assert {turn.agent for turn in rollout.transcript} == {agent.name for agent in team.graph.agents}
        assert sorted(turn.system for turn in rollout.transcript) == sorted(r.system for r in server.received)
        assert rollout.as_record()["n_llm_calls"] == len(server.received)
        for turn in rollout.transcript:
            assert [role for role, prompt in prompts.items() if prompt in turn.system] == [turn.role]
        for role in filter(team.graph.answers, prompts):
            assert rollout.turns_of(role)[-1].system.count(HEADING) == 2, "the output contract is missing"

    async def test_neither_timing_nor_gold_changes_what_is_asked(self, team: Team, server: ScriptedServer) -> None:
        first, script = await _play(team, server), server.script
        sent = _bodies(server)

        async def late(request: Received) -> Any:
            await asyncio.sleep(random.random() * 0.002)
            return script(request)

        server.script = late
        second = await _play(team, server, replace(_row(), gold=_row("simple_1").gold))
        assert (second.transcript, second.answer) == (first.transcript, first.answer)
        assert _bodies(server) == sent

    async def test_an_outage_is_no_score_and_is_neither_retried_nor_printed(
        self, team: Team, server: ScriptedServer, capfd: pytest.CaptureFixture[str], caplog: pytest.LogCaptureFixture
    ) -> None:
        requests, script = len((await _play(team, server)).transcript), server.script
        for good_replies in {0, requests - 1}:
            server.script = _refusing_after(good_replies, script)
            with pytest.raises(Outage, match="401"):
                await _play(team, server)
            assert len(_bodies(server)) == len(set(_bodies(server))), "a refused request was sent again"
        assert capfd.readouterr() == ("", "")
        assert not [log for log in caplog.records if log.levelno >= logging.WARNING and "protocol" not in log.name]

    async def test_a_useless_model_gets_a_named_cause(self, team: Team, server: ScriptedServer) -> None:
        replies = {Cause.NO_CALL: Say(None), Cause.TRUNCATED: Say("Let me think", finish_reason="length")}
        for cause, reply in replies.items():
            server.script = lambda request, reply=reply: reply  # type: ignore[misc]
            assert (await _play(team, server)).verdict.cause == cause

    async def test_masked_agents_are_not_asked(self, team: Team, server: ScriptedServer) -> None:
        maskable = [agent.name for agent in team.graph.agents if agent.maskable]
        for masked in map(frozenset, {tuple(maskable[-1:]), tuple(maskable[1:]), tuple(maskable)}):
            rollout = await _play(team, server, masked=masked)
            assert {turn.agent for turn in rollout.transcript} == team.graph.positions.keys() - masked
            assert rollout.score == (len(masked) < len(team.graph.agents))

    async def test_may_abstain_when_there_are_no_functions(self, team: Team, server: ScriptedServer) -> None:
        server.script = self._giving([])
        rollout = await _play(team, server, _changed(functions=(), may_abstain=True))
        assert (rollout.answer.calls, rollout.answer.fault) == ((), None)
        assert not any(name in _row().task.functions_by_name for r in server.received for name in r.tool_names)

    async def test_sees_a_whole_history_and_contacts_only_the_endpoint(
        self, team: Team, server: ScriptedServer, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        contacted, connect = set(), socket.socket.connect

        def noting(self: socket.socket, address: Any) -> None:
            contacted.add(f"http://{address[0]}:{address[1]}/v1")
            connect(self, address)

        monkeypatch.setattr(socket.socket, "connect", noting)
        facts = ["Answer in {tools} French.", "List my {input} files.", "notes.txt", "Now the real request."]
        history = (
            {"role": "system", "content": facts[0]},
            user(facts[1]),
            assistant("", [ToolCall("ls", "{}")]),
            tool_result(0, facts[2]),
            user(facts[3]),
        )
        assert (await _play(team, server, _changed(messages=history, may_abstain=True))).score == 1
        for request in server.received:
            assert all(fact in request.system + request.conversation for fact in facts)
        assert contacted == {server.url}

    def _giving(self, calls: Sequence[Call]) -> Script:
        return lambda request: self.cast(request, calls)


def _row(row_id: str = "parallel_multiple_0") -> Row:
    return basic_rows()[row_id]


def _changed(**task: Any) -> Row:
    return replace(_row(), task=replace(_row().task, **task))


def _about(request: Received, row: Row) -> bool:
    return row.task.messages[0]["content"] in request.conversation


async def _play(team: Team, server: ScriptedServer, row: Row | None = None, **trial: Any) -> Rollout:
    server.received.clear()
    return (await run_rows(team, server, [row or _row()], **trial))[0]


def _bodies(server: ScriptedServer) -> list[bytes]:
    return sorted(orjson.dumps(request.body) for request in server.received)


def _refusing_after(replies: int, script: Script) -> Script:
    left = iter(range(replies))
    # Frameworks retry what reads like a rate limit; our client does not retry this status.
    return lambda request: web.Response(status=401, text="rate limit") if next(left, None) is None else script(request)
