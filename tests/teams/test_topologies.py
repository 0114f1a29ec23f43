"""How each team moves from one agent to the next, and why it stops."""

import re
from dataclasses import replace

import pytest

from protocol.bfcl.calls import fenced_calls
from protocol.bfcl.sources import basic_rows
from protocol.commands.build import load_team
from protocol.errors import UsageError
from protocol.resources import SEED_PROMPTS
from protocol.testing.models import wrong_calls
from protocol.testing.server import Say
from protocol.testing.team_contract import directing
from topologies.centralized.autogen.chat import SELECTION_REQUEST

ROW = basic_rows()["simple_0"]
RIGHT, WRONG = fenced_calls(ROW.gold_calls()), fenced_calls(wrong_calls(ROW))
STARS = ("centralized", "centralized_autogen")


def in_turn(*replies):
    left = iter(replies)
    return lambda request: next(left)


def speakers(rollout):
    return " ".join(turn.agent.removesuffix("_worker") for turn in rollout.transcript)


def delegation(team, *workers, text=""):
    if team == "centralized":
        return Say(text, [{f"delegate_to_{name}_worker": {"instructions": "Go."}} for name in workers])
    return f"{' and '.join(f'{name}_worker' for name in workers)}: go. {text}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("topology=independent team_size=0", "team_size must be a whole number"),
        ("topology=sequential team_size=4.0", "team_size must be a whole number"),
        ("topology=independent team_size=100000", "it can be 1 to 128"),
        ("topology=sequential_crewai team_size=3", "it can be 2, 4, 8, 10"),
        ("topology=single team_size=4", "it can be 1"),
        ("topology=decentralized topology.rounds=0", "rounds must be"),
        ("topology=centralized communication=xml", "known: freeform, semi_structured, structured_soft"),
        ("topology=fan_out_fan_in communication=semi_structured", "it can be freeform"),
    ],
)
def test_an_unsupported_setting_is_refused_with_what_is_supported(settings, message):
    with pytest.raises(UsageError, match=message):
        load_team(*settings.split())


def test_no_seed_prompt_demands_a_single_call():
    prompts = {path: path.read_text() for path in SEED_PROMPTS.glob("*/*.txt")}
    assert len(prompts) >= 29
    assert not [path for path, text in prompts.items() if re.search("(exactly|only) (one|a single) call", text)]


@pytest.mark.parametrize("team", ["sequential", "sequential_crewai"])
async def test_each_stage_reads_all_earlier_ones_and_the_caller_backs_up_the_verifier(play, team):
    rollout, sent = await play(team, in_turn("first note", "second note", RIGHT, "Looks fine."))
    assert all(text in sent[-1].conversation for text in ("first note", "second note", RIGHT))
    assert "SCHEMAS" not in sent[0].conversation
    assert (rollout.score, rollout.answer.details["answered_by"]) == (1, "caller")


@pytest.mark.parametrize("team", ["decentralized", "decentralized_openai_agents"])
async def test_debate_rounds_and_peers_are_settings_and_peers_read_the_last_round(play, team_named, team):
    rollout, _ = await play(replace(team_named(team), size=3, rounds=3), lambda r: f"<{r.body['seed']}>")
    assert speakers(rollout) == " ".join(["peer_1 peer_2 peer_3"] * 3)
    assert all(turn.text in rollout.transcript[6].input for turn in rollout.transcript[3:6])


@pytest.mark.parametrize("team", STARS)
@pytest.mark.parametrize(
    ("reply", "termination", "requests"),
    [
        (f"{RIGHT}\nTERMINATE", "stop_word", 1),
        (RIGHT, "answered", 1),
        (Say(None), "no_answer", 2),
        (Say("So", finish_reason="length"), "truncated", 1),
    ],
)
async def test_a_manager_is_not_asked_again_until_the_cap(play, team, reply, termination, requests):
    rollout, sent = await play(team, lambda request: reply)
    assert (rollout.answer.details["termination"], len(sent)) == (termination, requests)


@pytest.mark.parametrize("team", STARS)
async def test_a_mention_of_the_stop_word_stops_nothing_and_an_argument_keeps_it(play, team):
    calls = [{"calculate_triangle_area": {"unit": "TERMINATE"}}]
    opening = delegation(team, "caller", text="I will say TERMINATE later.")
    rollout, _ = await play(team, in_turn(opening, "Done.\nTERMINATE", fenced_calls(calls)))
    assert (speakers(rollout), list(rollout.answer.calls)) == ("manager caller manager", calls)


@pytest.mark.parametrize("team", STARS)
async def test_endless_delegation_is_named_as_the_cause(play, team_named, team):
    rollout, sent = await play(
        replace(team_named(team), turn_cap=6), lambda r: delegation(team, "caller") if "TERMINATE" in r.system else "Hm"
    )
    assert (rollout.verdict.cause, len(sent)) == ("turn_cap", 7)


@pytest.mark.parametrize("team", STARS)
async def test_a_manager_who_stops_without_a_list_submits_the_callers(play, team):
    rollout, _ = await play(team, in_turn(delegation(team, "caller"), RIGHT, "caller_worker is right.\nTERMINATE"))
    assert (rollout.score, rollout.answer.details) == (1, {"answered_by": "caller_worker", "termination": "stop_word"})


async def test_a_chat_manager_who_only_muses_is_stopped_before_the_cap(play):
    rollout, sent = await play("centralized_autogen", lambda request: "Hm.")
    assert (rollout.answer.details["termination"], len(sent)) == ("no_answer", 11)


async def test_every_delegation_of_one_reply_is_carried_out(play):
    rollout, _ = await play("centralized", in_turn(delegation("centralized", "caller", "inspector"), "a", "a", RIGHT))
    assert speakers(rollout) == "manager inspector caller manager"


@pytest.mark.parametrize(("choice", "speaker"), [("Validator worker.", "validator"), ("no idea", "inspector")])
async def test_the_choice_of_a_chat_speaker_is_one_counted_request(play, choice, speaker):
    rollout, sent = await play("centralized_autogen", in_turn("Somebody look at this.", choice, "Seen.", RIGHT))
    assert SELECTION_REQUEST in sent[1].conversation
    assert speakers(rollout) == f"manager manager {speaker} manager"
    assert (rollout.score, rollout.as_record()["n_llm_calls"]) == (1, 4)


async def test_crediting_a_chat_worker_is_no_new_job(play):
    rollout, _ = await play("centralized_autogen", in_turn("caller_worker, go", RIGHT, f"caller_worker wrote {RIGHT}"))
    assert (rollout.score, rollout.answer.details["termination"]) == (1, "answered")


@pytest.mark.parametrize("bad", ["No plan.", '{"subtasks": ["a", "b"]}', '{"subtasks": ["a b", "A  B", "c"]}'])
async def test_a_bad_plan_is_asked_for_again_and_each_worker_sees_only_its_subtask(play, bad):
    plan = '{"subtasks": ["<one>", "<two>", "<three>"]}'
    rollout, _ = await play("fan_out_fan_in", in_turn(bad, plan, "r", "r", "r", RIGHT))
    assert [re.findall(r"<(\w+)>", turn.input) for turn in rollout.turns_of("worker")] == [["one"], ["two"], ["three"]]
    assert (rollout.score, rollout.answer.details) == (1, {"termination": "completed", "plan_attempts": 2})


async def test_a_row_without_a_usable_plan_is_still_answered(play):
    rollout, sent = await play("fan_out_fan_in", lambda request: RIGHT)
    assert (rollout.score, rollout.answer.details["termination"], len(sent)) == (1, "invalid_decomposition", 6)


async def test_a_failed_candidate_is_revised_with_the_reviews_and_the_feedback(play):
    fail, accept = '{"passed": false, "feedback": "Drop surplus."}', 'Fine: {"passed": true}'
    rollout, sent = await play("iterative_refinement", in_turn(WRONG, "odd", "odd", fail, RIGHT, "ok", "ok", accept))
    assert all(text in sent[4].conversation for text in (WRONG, "odd", "Drop surplus."))
    assert (rollout.score, rollout.answer.details) == (1, {"termination": "accepted", "rounds": 2})


async def test_an_unreadable_verdict_fails_and_the_last_candidate_is_not_reviewed(play):
    rollout, sent = await play("iterative_refinement", lambda r: '{"passed": "true"}' if directing(r) else RIGHT)
    assert (rollout.score, rollout.answer.details, len(sent)) == (1, {"termination": "max_rounds", "rounds": 3}, 9)
