import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from decimal import getcontext

import mpmath
import orjson
import pytest
from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_utils
from bfcl_eval.eval_checker.multi_turn_eval.func_source_code import long_context
from bfcl_eval.eval_checker.multi_turn_eval.func_source_code.posting_api import TwitterAPI
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker

from protocol.bfcl.catalog import PANELS
from protocol.bfcl.controls import play_control
from protocol.bfcl.multi_turn.backends import Backends, Setup
from protocol.bfcl.multi_turn.conversation import Conversation
from protocol.bfcl.multi_turn.row import REVEAL
from protocol.bfcl.sources import read_entries
from protocol.bfcl.task import Answer, Cause
from protocol.commands.build import load_team
from protocol.testing.harness import run_rows

MULTI_TURN = [name for name, panel in PANELS.items() if panel.family == "multi_turn"]
FILES = {"GorillaFileSystem": {"root": {"home": {"type": "directory", "contents": {}}}}}


def backends(*classes, config=None, long=False):
    return Backends(Setup(classes, config or {}, long))


async def play(row, turns):
    """Plays each turn's calls as one step."""

    async def solve(task):
        return Answer(() if task.round else tuple(turns[task.turn]))

    return await row.play(solve)


def official_cause(entry, gold, turns):
    def written(call):
        ((name, given),) = call.items()
        return f"{name}({', '.join(f'{key}={value!r}' for key, value in given.items())})"

    steps = [[[written(call) for call in calls]] if calls else [] for calls in turns]
    result = multi_turn_checker(steps, gold, entry, "", "oracle")
    # It keeps its backends in module globals, and lets a tweet's default lists grow.
    for name in [name for name in vars(multi_turn_utils) if name.startswith("oracle")]:
        delattr(multi_turn_utils, name)
    for default in TwitterAPI.post_tweet.__defaults__:
        default.clear()
    return result.get("error_type")


def mutations(gold, rng):
    yield gold
    turn = rng.choice([number for number, calls in enumerate(gold) if calls])
    calls = gold[turn]
    ((name, given),) = calls[-1].items()
    changed = {name: {key: value + "x" if isinstance(value, str) else value for key, value in given.items()}}
    for mutated in rng.sample([calls[1:], calls[::-1], calls * 2, [*calls[:-1], changed], [{name: {"no": 1}}]], 2):
        yield [*gold[:turn], mutated, *gold[turn + 1 :]]
    yield rng.choice([[*gold[1:], gold[0]], [[call for calls in gold for call in calls], *gold[1:]]])


@pytest.mark.parametrize("name", MULTI_TURN)
async def test_verdicts_equal_the_official_checkers_on_gold_and_mutated_answers(name, panel):
    rng, causes = random.Random(0), set()
    for entry in read_entries(PANELS[name].questions):
        row = panel(name)[entry["id"]]
        for turns in mutations([[call for call in calls if call] for calls in row.gold_turns], rng):
            _, verdict = await play(row, turns)
            assert verdict.cause == official_cause(entry, list(row.gold), turns), (row.id, turns)
            causes.add(verdict.cause)
    assert len(causes) == 4


async def test_scoring_twice_or_64_at_once_changes_nothing(panel):
    row = panel("multi_turn_long_context")["multi_turn_long_context_160"]

    async def interleaved(gold):
        async def solve(task):
            await asyncio.sleep(0)
            return Answer(row.gold_step(task)[: None if gold else 1])

        return await row.play(solve)

    right, wrong = await interleaved(True), await interleaved(False)
    assert (right[1].score, wrong[1].score) == (1, 0)
    assert await asyncio.gather(*(interleaved(n % 2 == 0) for n in range(64))) == [right, wrong] * 32
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(row.check, [right[0], wrong[0]] * 32)) == [right[1], wrong[1]] * 32


async def test_a_record_can_be_scored_again(panel):
    row = panel("multi_turn_base")["multi_turn_base_0"]
    answer, _ = await play_control("gold", row)
    assert row.check(Answer(details=orjson.loads(orjson.dumps(answer.details)))).score == 1


async def test_the_history_grows_and_a_withheld_function_appears_without_its_hint(panel):
    row, tasks = panel("multi_turn_miss_func")["multi_turn_miss_func_0"], []

    async def solve(task):
        tasks.append(task)
        return Answer(row.gold_step(task), text=f"said {task.step}")

    answer, verdict = await row.play(solve)
    assert verdict.score == 1
    assert [task.step for task in tasks] == list(range(9))
    assert [task.turn for task in tasks] == [0, 0, 1, 1, 2, 3, 3, 4, 4]
    assert [task.round for task in tasks] == [0, 1, 0, 1, 0, 0, 1, 0, 1]
    assert ["sort" in task.functions_by_name for task in tasks] == [False] * 5 + [True] * 4
    assert tasks[0].messages == row.task.messages[:1]
    assert [message["role"] for message in tasks[1].messages] == ["user", "assistant", "tool", "tool", "tool"]
    assert [message["content"] for message in tasks[5].messages[-2:]] == ["said 4", REVEAL]
    assert "Python 3" not in tasks[5].functions[-1]["description"]
    ids = [message["tool_call_id"] for message in tasks[-1].messages if message["role"] == "tool"]
    assert len(set(ids)) == len(ids) == len(answer.calls)


@pytest.mark.parametrize(("looping_turn", "cause"), [(0, "multi_turn:force_terminated"), (3, None)])
async def test_the_21st_step_runs_and_ends_the_row(looping_turn, cause, panel):
    row = panel("multi_turn_base")["multi_turn_base_0"]

    async def solve(task):
        return Answer(row.gold_step(task) or (({"pwd": {}},) if task.turn == looping_turn else ()))

    answer, verdict = await row.play(solve)
    assert len(answer.details["trajectory"][-1]["steps"]) == 21
    assert verdict.cause == cause


@pytest.mark.parametrize(
    ("fault", "at", "cause", "turns"),
    [
        (Cause.UNPARSABLE, (1, 0), Cause.UNPARSABLE, 4),
        (Cause.UNPARSABLE, (1, 1), None, 4),
        (Cause.TRUNCATED, (1, 0), Cause.TRUNCATED, 4),
        (Cause.CONTEXT_OVERFLOW, (1, 1), Cause.CONTEXT_OVERFLOW, 2),
        (Cause.CONTEXT_OVERFLOW, (3, 1), Cause.CONTEXT_OVERFLOW, 4),
    ],
)
async def test_a_broken_reply_ends_its_turn_and_an_overflow_the_row(fault, at, cause, turns, panel):
    row = panel("multi_turn_base")["multi_turn_base_0"]

    async def solve(task):
        return Answer(fault=fault) if (task.turn, task.round) == at else Answer(row.gold_step(task))

    answer, verdict = await row.play(solve)
    assert (verdict.cause, len(answer.details["trajectory"])) == (cause, turns)
    assert row.is_invalid(answer) == (fault == Cause.UNPARSABLE)


async def test_the_diagnosis_names_the_turn_and_the_difference(panel):
    row = panel("multi_turn_base")["multi_turn_base_0"]
    _, verdict = await play(row, [row.gold_turns[0][:2], *row.gold_turns[1:]])
    assert verdict.diagnosis.startswith("Turn 1 of 4")
    assert "root/document/temp/final_report.pdf is missing" in verdict.diagnosis


async def test_only_the_teams_own_calls_pass_through_execute(panel, monkeypatch):
    results, execute = [], Conversation.execute
    monkeypatch.setattr(Conversation, "execute", lambda *a: results.append(execute(*a)) or results[-1])
    await play(panel("multi_turn_base")["multi_turn_base_0"], [[{"pwd": {}}, {"cd": {}}], [], [], []])
    assert [result.error for result in results] == [None, "TypeError"]


@pytest.mark.parametrize("topology", ["single", "independent", "sequential", "centralized", "decentralized"])
async def test_every_team_can_play_gold(topology, panel, serve, playing_gold):
    rows = [panel("multi_turn_miss_func")[f"multi_turn_miss_func_{number}"] for number in (0, 60)]
    rollouts = await run_rows(load_team(f"topology={topology}"), serve(playing_gold(rows)), rows)
    assert [rollout.verdict.cause for rollout in rollouts] == [None, None]


def test_names_and_arguments_are_never_code(tmp_path):
    files, code = backends("GorillaFileSystem", config=FILES), f"open({str(tmp_path / 'ran')!r}, 'w')"
    for call in ({code: {}}, {"ls": {f"a={code}, b": 1}}, {"_load_scenario": {"scenario": {}}}, {"__init__": {}}):
        assert files.run(call).error
    text = f"sort (now) or note (this) {code}"
    assert json.loads(files.run({"echo": {"content": text}}).text) == {"terminal_output": text}
    assert not list(tmp_path.iterdir())


def test_a_mention_stays_with_its_tweet_and_out_of_the_call():
    config, given = {"TwitterAPI": {"authenticated": True}}, {"content": "b", "mentions": ["@a"]}
    first = backends("TwitterAPI", config=config)
    for number, arguments in enumerate([{"content": "a"}, given]):
        first.run({"post_tweet": arguments})
        assert "success" in first.run({"mention": {"tweet_id": number, "mentioned_usernames": ["@x"]}}).text
    assert (
        json.loads(backends("TwitterAPI", config=config).run({"post_tweet": {"content": "c"}}).text)["mentions"] == []
    )
    assert given["mentions"] == ["@a"]


def test_padding_cards_are_not_shared():
    before, card = deepcopy(long_context.CREDIT_CARD_EXTENSION), next(iter(long_context.CREDIT_CARD_EXTENSION))
    travel = backends("TravelAPI", config={"TravelAPI": {"access_token": "t"}}, long=True)
    order = {
        "access_token": "t",
        "insurance_type": "x",
        "booking_id": next(iter(long_context.BOOKING_RECORD_EXTENSION)),
    }
    travel.run({"purchase_insurance": {**order, "insurance_cost": 5.0, "card_id": card}})
    assert travel.instances["TravelAPI"].credit_card_list[card]["balance"] == before[card]["balance"] - 5
    assert before == long_context.CREDIT_CARD_EXTENSION


def test_a_travellers_age_does_not_depend_on_the_day():
    def verified(born):
        person = {"first_name": "A", "last_name": "B", "date_of_birth": born, "passport_number": "US1"}
        travel = backends("TravelAPI", config={"TravelAPI": {"user_first_name": "A", "user_last_name": "B"}})
        return json.loads(travel.run({"verify_traveler_information": person}).text)["verification_status"]

    assert (verified("2008-03-23"), verified("2008-03-24")) == (True, False)


def test_precision_stays_within_its_call():
    math, before = backends("MathAPI"), (mpmath.mp.prec, getcontext().prec)
    assert math.run({"square_root": {"number": 2, "precision": 3}}).text == "{'result': Decimal('1.41')}"
    assert math.run({"logarithm": {"value": 20, "base": 10, "precision": 2}}).text == "{'result': mpf('1.3027')}"
    assert (mpmath.mp.prec, getcontext().prec) == before


@pytest.mark.parametrize(
    "call",
    [
        {"logarithm": {"value": 2, "base": 3, "precision": 10**9}},
        {"logarithm": {"value": 2, "base": 3, "precision": "1000000000"}},
        {"square_root": {"number": 2, "precision": 10**9}},
        {"power": {"base": 9, "exponent": 10**12}},
        {"round_number": {"number": 5, "decimal_places": -(10**10)}},
    ],
)
def test_endless_arithmetic_is_refused(call):
    assert backends("MathAPI").run(call).error == "Refused"


def test_a_folder_copied_into_itself_stops_the_walks():
    files = backends("GorillaFileSystem", config=FILES)
    files.run({"mkdir": {"dir_name": "a"}})
    files.run({"cp": {"source": "a", "destination": "a"}})
    assert [files.run({name: {}}).error for name in ("find", "du", "ls")] == ["Refused", "Refused", None]
