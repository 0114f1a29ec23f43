"""A scripted model that favours no method, and flatters neither the search nor the reuse of replies.

A reply depends on the whole request, and on its seed unless it is greedy. So a changed prompt changes what its
agent says, and with that every later request of the rollout. About three answers in four are right, and a
proposed prompt is as likely to harm as to help.
"""

import re
from random import Random
from statistics import NormalDist

import orjson

from protocol.bfcl.rows import Row
from protocol.hashing import SEED_RANGE, stable_seed
from protocol.models.proposals import CLOSE, OPEN
from protocol.testing.models import as_agent, basic_row_finder, wrong_calls
from protocol.testing.server import Received, Say
from protocol.testing.team_contract import directing

# An answer is right if these add up to more than 0: the model's skill, and three normal draws of this spread.
_SKILL, _ROW_SPREAD, _GUIDELINE_SPREAD, _REPLY_SPREAD = 0.8, 1.0, 0.2, 0.5

_GUIDELINE = re.compile(r"guideline \d+")
_VOCABULARY = (
    "the request names a function whose schema needs each required argument with its type and unit so "
    "check every value against that description before one call is made then leave optional fields out"
)
_WORDS = Random(0).choices(_VOCABULARY.split(), k=50_000)
_JUDGMENTS = ("progress", "coordination", "stage_fit", "summary")
_FINDINGS = ("strengths", "weaknesses", "recommendations", "add", "remove", "restructure", "ranked")
_NORMAL = NormalDist()


def reply_to(request: Received) -> Say | str:
    sampled = request.body["temperature"] > 0
    draw = stable_seed(request.system, request.conversation, sampled and request.body["seed"])
    if request.system and (row := basic_row_finder().find(request)):
        return directing(request) or _as_agent(request, row, draw)
    return _to_a_method(request.system + request.conversation, draw)


def abstain(request: Received) -> str:
    return "None of these functions fits the request."


def _as_agent(request: Received, row: Row, draw: int) -> Say:
    """An agent repeats the guidelines that it has seen, so a prompt acts on the answer from any role."""
    guidelines = sorted({*_GUIDELINE.findall(request.system), *_GUIDELINE.findall(request.conversation)})
    merit = _SKILL + _ROW_SPREAD * _normal(row.id) + _REPLY_SPREAD * _normal(draw)
    merit += _GUIDELINE_SPREAD * sum(map(_normal, guidelines)) / max(1, len(guidelines)) ** 0.5
    note = " ".join([_prose(draw, 50), *guidelines])
    return as_agent(request, row.gold_calls() if merit > 0 else wrong_calls(row), note)


def _to_a_method(brief: str, draw: int) -> str:
    if OPEN in brief:
        return f"{OPEN}Follow guideline {draw}: {_prose(draw, 100)}{CLOSE}"
    if "Reply with one number" in brief:
        return f"0.{3 + draw % 7}"
    if "the one letter A or B" in brief:
        return "AB"[draw % 2]
    if "one JSON object" in brief:
        judgments = {key: {"rating": 1 + draw % 10, "evidence": _prose(draw, 10)} for key in _JUDGMENTS}
        findings = {key: [_prose(stable_seed(draw, key), 12)] for key in _FINDINGS}
        return orjson.dumps(judgments | findings).decode()
    if names := re.search(r"one line for each of (.+?):", brief):
        return "\n".join(f"{name}: {_prose(draw, 12) if draw % 2 else 'OK'}" for name in names[1].split(", "))
    return _prose(draw, 50)


def _prose(draw: int, words: int) -> str:
    start = draw % (len(_WORDS) - words)
    return f"{' '.join(_WORDS[start : start + words])}."


def _normal(key: object) -> float:
    return _NORMAL.inv_cdf((stable_seed("merit", key) + 0.5) / SEED_RANGE)
