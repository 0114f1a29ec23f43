"""What counts as a team's answer, on every way of reading one."""

from dataclasses import replace

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from protocol.bfcl.calls import fenced_calls
from protocol.bfcl.sources import basic_rows
from protocol.errors import Outage
from protocol.models.chat import GREEDY
from protocol.models.client import ChatClient
from protocol.models.store import ReplyStore
from protocol.models.usage import Usage
from protocol.rollout import Runner, Trial
from protocol.team import Answer, Task, vote
from protocol.testing.models import as_agent, wrong_calls
from protocol.testing.server import Say
from protocol.testing.team_contract import directing

ROW = basic_rows()["simple_0"]
RIGHT = fenced_calls(ROW.gold_calls())
NAME = "calculate_triangle_area"
ARGUMENTS = '{"base": 10, "height": 5}'
WRITERS = ("sequential", "sequential_crewai", "centralized", "centralized_autogen", "decentralized_openai_agents")
VOTERS = ("independent", "decentralized", "decentralized_openai_agents")


@pytest.mark.parametrize("team", WRITERS)
async def test_a_right_answer_counts_however_it_is_dressed(play, team):
    replies = {
        "stray fence in thoughts": f"<think>```</think>{RIGHT}",
        "draft in thoughts": f'<think>{fenced_calls(wrong_calls(ROW))}</think>[{{"{NAME}": {ARGUMENTS}}}]',
        "lone object": f'{{"{NAME}": {ARGUMENTS}}}',
        "trailing comma": f'```json\n[{{"{NAME}": {ARGUMENTS}}},]\n```',
        "name and arguments": f'```json\n[{{"name": "{NAME}", "arguments": {ARGUMENTS}}}]\n```',
        "long preamble": "Let me see. " * 500 + RIGHT,
        "framework keywords": f"Action: look\nAction Input: x\n{RIGHT}\nFinal Answer: see above",
    }
    for kind, reply in replies.items():
        rollout, _ = await play(team, lambda request, reply=reply: reply)
        assert rollout.score == 1, kind


@pytest.mark.parametrize("team", VOTERS)
@pytest.mark.parametrize("arguments", ['"base=1"', "null", "{broken"])
async def test_malformed_arguments_are_unparsable_and_never_right(play, team, arguments):
    def script(request):
        return Say(calls=[{NAME: arguments}]) if request.tool_names else f'```json\n[{{"{NAME}": {arguments}}}]\n```'

    assert (await play(team, script))[0].verdict.cause == "unparsable"


@pytest.mark.parametrize("team", ["single", "independent", "decentralized_openai_agents"])
async def test_native_calls_are_the_answer_and_cost_no_follow_up(play, team_named, team):
    rollout, sent = await play(team, lambda request: Say(calls=ROW.gold_calls()))
    assert (rollout.score, len(sent)) == (1, team_named(team).requests_per_row)


async def test_a_native_agent_is_not_told_to_write_a_fence(play):
    rollout, (request,) = await play("single", lambda request: RIGHT)
    assert "```" not in request.system
    assert rollout.verdict.cause == "call_markup_in_text"


async def test_an_sdk_peer_that_calls_an_unknown_function_is_just_wrong(play):
    rollout, _ = await play("decentralized_openai_agents", lambda request: Say(calls=[{"other": {}}]))
    assert rollout.verdict.cause == "simple_function_checker:wrong_func_name"


@pytest.mark.parametrize("team", ["single", "decentralized_openai_agents"])
async def test_tools_keep_enums_defaults_and_parameter_names(play, team):
    properties = {"_from": {"type": "string", "enum": ["a", "b"], "default": "a"}}
    function = {"name": "f", "description": "", "parameters": {"type": "dict", "properties": properties}}
    row = replace(ROW, task=replace(ROW.task, functions=(function,)))
    rollout, sent = await play(team, lambda request: Say(calls=[{"f": {"_from": "b"}}]), row)
    assert sent[0].body["tools"][0]["function"]["parameters"]["properties"] == properties
    assert rollout.answer.calls == ({"f": {"_from": "b"}},)


@pytest.mark.parametrize("team", VOTERS)
async def test_one_right_voter_in_four_is_outvoted(play, team):
    seats = await _seats(play, team)
    rollout, _ = await play(
        team, lambda r: as_agent(r, ROW.gold_calls() if seats[r.body["seed"]] == 1 else wrong_calls(ROW))
    )
    assert rollout.score == 0
    assert [len(group) for group in rollout.answer.details["votes"]] == [3, 1]


@pytest.mark.parametrize("team", VOTERS[1:])
async def test_peers_that_agree_in_different_words_beat_the_first_peer(play, team):
    seats = await _seats(play, team)

    def script(request):
        seat = seats[request.body["seed"]]
        return fenced_calls(wrong_calls(ROW)) if seat == 1 else f"I am peer {seat}.\n{RIGHT}"

    rollout, _ = await play(team, script)
    assert (rollout.score, rollout.answer.details["winner"]) == (1, "peer_2")


@pytest.mark.parametrize("team", VOTERS)
async def test_one_voter_that_is_down_stops_the_row(play, team):
    seats = await _seats(play, team)
    with pytest.raises(Outage):
        await play(team, lambda r: web.Response(status=500) if seats[r.body["seed"]] == 3 else as_agent(r, []))


async def test_identical_peers_of_a_deterministic_model_are_paid_for_once(serve, team_named):
    server, team = serve(lambda request: RIGHT), team_named("decentralized")
    async with ChatClient(server.model(deterministic=True), ReplyStore()) as client:
        rollout = await Runner(team, client, GREEDY, 0, Usage()).rollout(Trial(team.seed_bundle(), ROW))
    assert (len(rollout.transcript), len(server.received)) == (8, 2)


@pytest.mark.parametrize("team", [*WRITERS, "fan_out_fan_in", "iterative_refinement"])
async def test_agents_see_schemas_unescaped(play, team):
    _, sent = await play(team, lambda request: directing(request) or RIGHT)
    assert ROW.task.schema_text in sent[-1].conversation


@pytest.mark.parametrize("team", [*WRITERS, "independent", "decentralized", "fan_out_fan_in", "iterative_refinement"])
async def test_a_question_to_the_user_is_an_abstention_that_keeps_its_text(play, team):
    row = replace(ROW, task=replace(ROW.task, may_abstain=True))
    rollout, _ = await play(team, lambda request: "Which unit?", row)
    assert (rollout.answer.calls, rollout.answer.fault, rollout.answer.text) == ((), None, "Which unit?")


_PROPERTIES = {"x": {"type": "float"}, "n": {"type": "integer"}, "unit": {"type": "string", "default": "cm"}}
_TASK = Task("t", "simple", (), ({"name": "f", "parameters": {"properties": _PROPERTIES, "required": ["x"]}},))


def _vote(*arguments):
    return vote({str(n): Answer(() if a is None else ({"f": a},)) for n, a in enumerate(arguments)}, _TASK)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"x": 1}, {"x": 1.0}, True),
        ({"n": 1}, {"n": 1.0}, False),
        ({"unit": "KM"}, {"unit": "km"}, True),
        ({"x": 1, "unit": "cm"}, {"x": 1}, True),
    ],
)
def test_the_vote_joins_what_the_checker_cannot_tell_apart(one, other, same):
    assert _vote({"x": 9}, one, other).details["winner"] == ("1" if same else "0")


@given(st.lists(st.none() | st.integers(0, 3), min_size=1, max_size=10))
def test_the_earliest_member_of_the_largest_group_wins_and_ties_are_recorded(ballots):
    details = _vote(*(None if n is None else {"n": n} for n in ballots)).details
    counts = {n: ballots.count(n) for n in ballots if n is not None}
    leaders = [n for n in counts if counts[n] == max(counts.values())]
    assert details["winner"] == str(ballots.index(leaders[0]) if leaders else 0)
    assert (details["tie"], len(details["abstentions"])) == (len(leaders) > 1, ballots.count(None))


async def _seats(play, team):
    """Each request seed's voter, counted from 1. Seeds do not depend on replies."""
    rollout, _ = await play(team, lambda request: str(request.body["seed"]))
    return {int(turn.text): int(turn.agent[-1]) for turn in rollout.transcript}
