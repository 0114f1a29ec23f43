"""The simulated model as a reflector and judge. It goes by what a request holds, never by who sent it."""

import re
from collections import Counter
from contextlib import suppress
from math import exp
from random import Random
from typing import Any

import orjson

from benchmarks.search.faults import RULES, Mistake, first_function, narrow_rule, wordings
from benchmarks.search.landscape import Landscape
from protocol.bfcl.rows import Row
from protocol.models.proposals import CLOSE, OPEN
from protocol.team import Bundle

# Stands for all that an agent's prose gives away: the number of the fault in it, or "-".
DRAFT = re.compile(r"\(draft (\d+|-)\)")

_ADDITION = re.compile(r"will be (?:appended|added)")
_RATING = re.compile(r"\b(?:one|single|a) (?:number|score|rating)\b", re.IGNORECASE)
_CHOICE = re.compile(r"\bA\W{0,2} or \W{0,2}B\b")
_MOST_NEW_RULES, _MOST_KEPT_RULES = 3, 8
_KEEPS, _OVERFITS, _UNDELIMITED, _JUDGE_NOISE = 0.9, 0.15, 0.03, 0.2


class Reflector:
    def __init__(self, landscape: Landscape, seed_bundle: Bundle) -> None:
        self.landscape, self.seed_bundle = landscape, seed_bundle

    def reply(self, text: str, rng: Random) -> str:
        """The form of the reply follows the request's closing words."""
        ask = text[-900:]
        if OPEN in text:
            proposal = self._prompt_text(text, rng)
            return proposal if rng.random() < _UNDELIMITED else f"{OPEN}{proposal}{CLOSE}"
        if "JSON" in ask and (template := _template(text)):
            return orjson.dumps(self._filled(template, self._rules(text, rng), text, rng)).decode()
        if _CHOICE.search(ask):
            first, second = (self._quality(part, rng) for part in _alternatives(text))
            return "A" if first >= second else "B"
        if _RATING.search(ask):
            return f"{self._quality(text, rng):.2f}"
        rules = self._rules(text, rng)
        if "each of" in ask and (named := [role for role in self.seed_bundle if role in ask.rpartition("each of")[2]]):
            return "\n".join(f"{role}: {rules[0] if self._quality(text, rng) < 0.6 else 'OK'}" for role in named)
        return " ".join(rules)

    def _prompt_text(self, text: str, rng: Random) -> str:
        rules = "\n".join(f"- {rule}" for rule in self._rules(text, rng))
        quoted = [role for role, prompt in self.seed_bundle.items() if prompt[:80] in text]
        if _ADDITION.search(text) or not quoted:
            return rules
        return f"{self.seed_bundle[max(quoted, key=text.count)]}\n\n{rules}"

    def _rules(self, text: str, rng: Random) -> list[str]:
        """A rule for each of the best attested faults, right or wrong, then most of the rules that it was shown."""
        evidence, cases = self._evidence(text)
        new = [self._rule(fault, weight, cases[fault], rng) for fault, weight in evidence.most_common(_MOST_NEW_RULES)]
        shown = Counter({rule: count for rule in RULES if (count := text.count(rule))})
        kept = [rule for rule, _ in shown.most_common(_MOST_KEPT_RULES) if rng.random() < _KEEPS]
        return list(dict.fromkeys([*(new or [rng.choice(list(RULES))]), *kept]))

    def _rule(self, fault: int, weight: float, case: Row, rng: Random) -> str:
        if rng.random() > self.landscape.skill * (1 - exp(-weight)):
            return rng.choice(list(RULES))
        return narrow_rule(fault, first_function(case)) if rng.random() < _OVERFITS else rng.choice(wordings(fault))

    def _evidence(self, text: str) -> tuple[Counter[int], dict[int, Row]]:
        """By fault, the weight of the quoted cases that show it, and one such case."""
        rows, weights, cases = self.landscape.rows, Counter[int](), {}
        for row, case in rows.quoted_in(text):
            drafts = DRAFT.findall(case)
            has_gold = orjson.dumps(rows.gold(row.id)).decode() in case
            has_schema = row.task.functions[0]["description"][:40] in case
            mistakes = rows.mistakes(row.id)
            shown = [fault for fault, mistake in mistakes.items() if str(fault) in drafts or _shows(case, mistake)]
            told = [fault for fault, mistake in mistakes.items() if mistake.diagnosis[:200] in case]
            for fault in shown or told[:1]:
                weights[fault] += 0.5 + 0.5 * (has_gold or fault in told) + 0.25 * has_schema  # type: ignore[assignment]
                cases[fault] = row
        return weights, cases

    def _quality(self, text: str, rng: Random) -> float:
        """Of the last piece of an agent's work in the text."""
        drafts = DRAFT.findall(text)
        mean = 0.6 if not drafts else 0.8 if drafts[-1] == "-" else 0.4
        return min(1, max(0, rng.gauss(mean, _JUDGE_NOISE)))

    def _filled(self, template: Any, rules: list[str], text: str, rng: Random) -> Any:
        if isinstance(template, dict):
            return {key: self._filled(value, rules, text, rng) for key, value in template.items()}
        if isinstance(template, list):
            return [self._filled(template[0], [rule], text, rng) for rule in rules] if template else rules
        return rules[0] if isinstance(template, str) else round(1 + 9 * self._quality(text, rng))


def _shows(case: str, mistake: Mistake) -> bool:
    return orjson.dumps(mistake.calls).decode() in case


def _template(text: str) -> dict[str, Any] | None:
    """The last line that is a JSON object."""
    for line in reversed(text.splitlines()):
        if line.startswith("{"):
            with suppress(orjson.JSONDecodeError):
                return orjson.loads(line)  # type: ignore[no-any-return]
    return None


def _alternatives(text: str) -> tuple[str, str]:
    """The text before and after the last heading that ends in B."""
    headings = list(re.finditer(r"^.{0,60}\bB\W{0,3}$", text, re.MULTILINE))
    at = headings[-1].start() if headings else len(text)
    return text[:at], text[at:]
