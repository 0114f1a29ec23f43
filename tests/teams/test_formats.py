import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.bfcl.calls import fenced_calls
from protocol.bfcl.sources import basic_rows
from protocol.team.formats import FORMATS
from protocol.testing.models import as_agent
from protocol.testing.team_contract import directing

CALLS = basic_rows()["simple_0"].gold_calls()
SEMI = "[STATUS]\nBlocked.\n[SUMMARY]\ns\n[EVIDENCE_OR_TESTS]\ne\n[CONFIDENCE]\nlow, a guess\n[NEXT]\nn"
OBJECT = '{"status": "blocked", "summary": "s", "confidence": "low", "next": "n", "payload": {}}'
REPORTS = {"semi_structured": SEMI, "structured_soft": f"JSON_REPORT:\n{OBJECT}\nEND_JSON_REPORT"}


@pytest.mark.parametrize(
    ("form", "text", "problems"),
    [
        ("semi_structured", SEMI, []),
        ("semi_structured", SEMI.replace("\n", "\r\n"), []),
        ("semi_structured", SEMI.replace("[NEXT]\n", "[NEXT] "), ["no next"]),
        ("semi_structured", SEMI.replace("\ns\n", "\n"), ["no summary"]),
        ("semi_structured", SEMI.replace("low", "sure"), ["unknown confidence"]),
        ("structured_soft", REPORTS["structured_soft"], []),
        ("structured_soft", f"Here:\n```json\n{OBJECT}\n```", []),
        ("structured_soft", OBJECT.replace("blocked", ""), []),
        ("structured_soft", f"Here: {OBJECT}", ["no report object"]),
        ("structured_soft", OBJECT.replace("blocked", "done"), ["unknown status"]),
        ("structured_soft", OBJECT.replace("{}", "[]"), ["payload is no object"]),
    ],
)
def test_what_counts_as_a_report(form, text, problems):
    assert FORMATS[form].problems(text) == problems


@pytest.mark.parametrize("form", REPORTS)
def test_a_hand_off_keeps_stated_levels_and_invents_none(form):
    hand_off, fields = FORMATS[form].hand_off, FORMATS[form].fields
    assert hand_off(REPORTS[form]) == REPORTS[form]
    mended = fields(hand_off(REPORTS[form].replace("NEXT", "LATER").replace("next", "later")))
    assert "blocked" in mended["status"].lower()
    assert mended["confidence"].startswith("low")
    assert fields(hand_off("Just prose."))["confidence"] in ("", "not stated")


@pytest.mark.parametrize("form", REPORTS)
@given(parts=st.lists(st.sampled_from([*SEMI.split("\n"), "JSON_REPORT:", "{", '"', "```", "x" * 900]) | st.text()))
def test_any_reply_is_handed_on_with_every_field_and_its_calls(form, parts):
    handed = FORMATS[form].hand_off("\n".join([*parts, fenced_calls(CALLS)]), CALLS)
    assert handed.endswith(fenced_calls(CALLS))
    assert not [problem for problem in FORMATS[form].problems(handed) if problem.startswith("no ")]


@pytest.mark.parametrize("form", REPORTS)
@pytest.mark.parametrize("team", ["sequential", "sequential_crewai", "centralized", "centralized_autogen"])
async def test_calls_at_the_end_of_a_long_reply_reach_the_next_agent(play, team, form):
    rollout, sent = await play(
        f"{team}_communications_{form}", lambda r: directing(r) or as_agent(r, CALLS, "word " * 1000)
    )
    assert all(FORMATS[form].instructions in request.system for request in sent)
    assert fenced_calls(CALLS) in sent[-1].conversation
    assert REPORTS[form].split()[0] in sent[-1].conversation
    assert rollout.answer.details["communication"]["parsed"] == 0, "our own wrapping is not the agents' compliance"


@pytest.mark.parametrize("form", REPORTS)
async def test_compliance_names_the_agent_that_broke_the_format(play, form):
    def script(request):
        return as_agent(request, CALLS, REPORTS[form] if "SCHEMAS" in request.conversation else "")

    rollout, _ = await play(f"sequential_communications_{form}", script)
    figures = rollout.as_record()["details"]["communication"]
    assert (rollout.score, figures["reports"], figures["parse_rate"], figures["all_parsed"]) == (1, 4, 0.75, False)
    assert [error["agent"] for error in figures["errors"]] == ["analyzer"]
