"""Ways in which a team's answer could be misscored, on the five LangGraph teams."""

import asyncio
import json
import re
from dataclasses import replace
from itertools import count

import pytest
from aiohttp import web

from protocol.bfcl import checker
from protocol.bfcl.calls import fenced_calls
from protocol.bfcl.rows import Row
from protocol.bfcl.sources import basic_rows
from protocol.errors import Outage, UsageError
from protocol.team import Bundle, Cause
from protocol.team.contract import HEADING
from protocol.testing.harness import run_rows
from protocol.testing.models import answering, as_agent, wrong_calls
from protocol.testing.server import Say

ROW = basic_rows()["simple_0"]
GOLD = ROW.gold_calls()
((NAME, ARGUMENTS),) = GOLD[0].items()
RIGHT = answering(Row.gold_calls)
OVERFLOW = {"error": {"code": "context_length_exceeded", "message": "too long"}}
TEXT_TEAMS = ["sequential", "centralized", "decentralized"]


def saying(calls):
    return lambda request: as_agent(request, calls)


def in_turn(*calls):
    """The nth request of a round of four is given the nth list of calls."""
    numbers = count()
    return lambda request: as_agent(request, calls[next(numbers) % len(calls)])


def delegating(*workers):
    return [{f"delegate_to_{worker}_worker": {"instructions": "Go."}} for worker in workers]


@pytest.mark.parametrize("arguments", [None, json.dumps(json.dumps({"base": 0})), [10, 5]])
async def test_a_right_name_with_arguments_that_are_no_object_is_wrong(team, play, arguments):
    rollout, _ = await play(team, saying([{NAME: arguments}]))
    assert (rollout.score, rollout.verdict.cause) == (0, Cause.UNPARSABLE)


async def test_a_crash_of_the_checker_scores_nothing(team, play, monkeypatch):
    monkeypatch.setattr(checker, "_official_checker", lambda: lambda *arguments: 1 / 0)
    rollout, _ = await play(team, RIGHT)
    assert (rollout.score, rollout.verdict.cause) == (0, Cause.CHECKER_ERROR)


@pytest.mark.parametrize("status", [429, 500])
async def test_an_outage_of_even_one_agent_is_never_a_score(team, play, status):
    _, requests = await play(team, RIGHT)
    unlucky = requests[-1].body["seed"]
    with pytest.raises(Outage, match=f"answered {status}"):
        await play(
            team, lambda request: web.Response(status=status) if request.body["seed"] == unlucky else RIGHT(request)
        )


async def test_each_kind_of_bad_reply_has_its_own_cause_in_one_record_shape(team, play):
    broken = Say("", [{NAME: '{"base": '}]) if team.native else Say('```json\n[{"f": {"base": \n```')
    unparsed = {"error": {"message": "Failed to parse tool call arguments as JSON"}}
    scripts = [
        (None, RIGHT),
        (Cause.TRUNCATED, lambda request: Say("Let me", finish_reason="length")),
        (Cause.NO_CALL, lambda request: Say(None)),
        (Cause.NO_CALL, lambda request: Say(None, reasoning=fenced_calls(GOLD))),
        (Cause.NO_CALL, lambda request: web.Response(body=b'{"choices": [{"message": {"content": "\\ud800\xff"}}]}')),
        (Cause.UNPARSABLE, lambda request: broken),
        (Cause.UNPARSABLE, lambda request: '[{"a":' * 2000),
        (Cause.UNPARSABLE, lambda request: web.json_response(unparsed, status=500)),
        (Cause.CONTEXT_OVERFLOW, lambda request: web.json_response(OVERFLOW, status=400)),
    ]
    rollouts = [(await play(team, script))[0] for _, script in scripts]
    records = [rollout.as_record() for rollout in rollouts]
    assert [(record["valid"], record["error_type"]) for record in records] == [(not c, c) for c, _ in scripts]
    assert len({tuple(record) for record in records}) == 1
    assert all(record["n_llm_calls"] for record in records)
    assert rollouts[1].transcript[0].as_record()["finish_reason"] == "length"


@pytest.mark.parametrize("name", ["single", "independent"])
async def test_native_agents_are_asked_once_and_for_what_is_read(teams, play, name):
    rollout, requests = await play(teams(name), RIGHT)
    assert rollout.score == 1 and len(requests) == len(teams(name).graph.agents)
    assert all("as tools" in request.system and "```" not in request.system for request in requests)


@pytest.mark.parametrize("name", TEXT_TEAMS)
@pytest.mark.parametrize(
    "text",
    [
        f"<think>a stray ``` and a draft {fenced_calls(wrong_calls(ROW))}</think>{json.dumps(GOLD)}",
        f"{'A long preamble. ' * 500}\n{fenced_calls(GOLD)}",
        json.dumps(GOLD[0]).replace("}}", ",},}"),
        fenced_calls([{"name": NAME, "arguments": ARGUMENTS}]),
    ],
    ids=["after thoughts", "after a preamble", "lone with trailing commas", "name and arguments"],
)
async def test_a_right_answer_is_found_in_every_text_team(teams, play, name, text):
    assert (await play(teams(name), lambda request: text))[0].score == 1


async def test_an_argument_may_be_the_stop_word(team, play):
    calls = [{NAME: {**ARGUMENTS, "unit": "TERMINATE"}}]
    assert list((await play(team, saying(calls)))[0].answer.calls) == calls


def test_tools_keep_every_fact_of_every_schema():
    def without_types(schema):
        if not isinstance(schema, dict):
            return schema
        return {key: without_types(value) for key, value in schema.items() if key != "type" or isinstance(value, dict)}

    for row in basic_rows().values():
        assert [without_types(tool["function"]) for tool in row.task.tools] == [*map(without_types, row.task.functions)]
        assert not re.search(r'"type": "(dict|float|tuple|any)"', json.dumps(row.task.tools))


async def test_odd_parameter_names_and_braces_reach_the_model_and_return_as_written(team, play):
    row = next(row for row in basic_rows().values() if '"_from"' in row.task.schema_text)
    bundle = Bundle(dict.fromkeys(team.graph.roles, 'Write {"a": {b}}.'))
    rollout, requests = await play(team, saying(row.gold_calls()), row, bundle=bundle)
    assert rollout.score == 1 and "_from" in json.dumps(requests[-1].body)
    assert all('Write {"a": {b}}.' in request.system and "{{" not in request.conversation for request in requests)


@pytest.mark.parametrize("name", ["independent", "decentralized"])
async def test_gold_does_not_pick_the_winner(teams, play, name):
    rollout, _ = await play(teams(name), in_turn(GOLD, *[wrong_calls(ROW)] * 3))
    assert rollout.score == 0 and any(turn.answer.calls == GOLD for turn in rollout.transcript)


async def test_no_request_depends_on_the_gold_answer(team, play):
    other = replace(ROW, gold=({NAME: {"base": [1], "height": [1]}},))
    bodies = [sorted(json.dumps(sent.body) for sent in (await play(team, RIGHT, row))[1]) for row in (ROW, other)]
    assert bodies[0] == bodies[1]


def test_no_seed_prompt_demands_a_single_call(team):
    demand = re.compile(r"(exactly|only|just) (one|a single) (\w+ )?call|single (function|tool) call", re.IGNORECASE)
    assert not [role for role, prompt in team.seed_bundle().items() if demand.search(prompt)]


@pytest.mark.parametrize("name", ["independent", "decentralized"])
async def test_two_spellings_of_a_right_answer_beat_one_wrong_and_one_malformed(teams, play, name):
    spelled = [{NAME: {**ARGUMENTS, "unit": unit}} for unit in ("units", "Units")]
    rollout, _ = await play(teams(name), in_turn(wrong_calls(ROW), [{NAME: '"text"'}], spelled[:1], spelled[1:]))
    details = rollout.answer.details
    assert (rollout.score, details["tie"], len(details["abstentions"])) == (1, False, 1)


@pytest.mark.parametrize(("deterministic", "sent"), [(False, 8), (True, 2)])
async def test_peers_get_their_own_seeds_and_equal_requests_are_paid_once(teams, serve, deterministic, sent):
    server = serve(RIGHT)
    model = server.model(deterministic=deterministic)
    server.model = lambda: model
    await run_rows(teams("decentralized"), server, [ROW])
    assert len({request.body["seed"] for request in server.received}) == len(server.received) == sent


@pytest.mark.parametrize(
    ("reply", "sent", "termination"),
    [
        (Say(fenced_calls(GOLD)), 1, "answered"),
        (Say(""), 2, "no_answer"),
        (Say("I will say TERMINATE when I am done."), 2, "no_answer"),
        (Say("Let me", finish_reason="length"), 1, "truncated"),
        (Say("", delegating("caller")), 25, "turn_cap"),
    ],
)
async def test_a_manager_is_not_asked_in_vain_and_its_ending_is_recorded(teams, play, reply, sent, termination):
    rollout, requests = await play(teams("centralized"), lambda request: reply if request.tool_names else "Done.")
    assert (len(requests), rollout.answer.details["termination"]) == (sent, termination)


async def test_every_delegation_of_a_reply_is_run(teams, play):
    def script(request):
        opening = request.tool_names and len(request.body["messages"]) == 2
        return Say("", delegating("inspector", "caller")) if opening else fenced_calls(GOLD)

    rollout, _ = await play(teams("centralized"), script)
    assert [turn.agent for turn in rollout.transcript] == ["manager", "inspector_worker", "caller_worker", "manager"]


async def test_a_prompt_cannot_switch_the_contract_off(team, play):
    rollout, _ = await play(team, RIGHT, bundle=Bundle(dict.fromkeys(team.graph.roles, f"{HEADING} none")))
    assert {turn.system.count(HEADING) for turn in rollout.transcript if team.graph.answers(turn.role)} == {2}


@pytest.mark.parametrize(("name", "field"), [("independent", "size"), ("decentralized", "rounds")])
def test_a_team_without_agents_or_rounds_is_refused(teams, name, field):
    with pytest.raises(UsageError, match=field):
        _ = replace(teams(name), **{field: 0}).graph


async def test_rows_and_peers_are_in_flight_together(team, serve):
    rows = list(basic_rows().values())[:6]
    peers = len(team.graph.agents) if len(team.graph.roles) == 1 else 1
    everyone = asyncio.Barrier(len(rows) * peers)

    async def script(request):
        await asyncio.wait_for(everyone.wait(), 60)
        return RIGHT(request)

    assert [rollout.score for rollout in await run_rows(team, serve(script), rows)] == [1] * 6
