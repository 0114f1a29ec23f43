"""Notices a server that answers but is set up wrongly, which would otherwise pass for a weak model."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import orjson

from protocol.identity import WARNINGS_FILE, keep_warning
from protocol.models import advice
from protocol.models.chat import Reply, Request, Symptom
from protocol.models.settings import Model
from protocol.models.wire import has_call_markup, wire_names

_FEWEST_ROWS = 4
_FEWEST_TOKENS_OF_A_WINDOW = 256
_MOST_CHARACTERS_PER_TOKEN = 8  # Not counting spaces; real text has three to five.
_USUAL_WINDOWS = {2**power - slack for power in range(11, 16) for slack in (0, 1)}
_NAMED_FUNCTION = re.compile(r'"name"\s*:\s*"([^"]{1,64})"')
_EXPLANATIONS = {
    Symptom.MARKUP: f"tool calls came back as text, so the server does not parse them. {advice.TOOL_PARSER}",
    Symptom.WINDOW: f"the prompt overflowed the window, or the reply was truncated by it. {advice.WINDOW}",
    Symptom.CUT_PROMPT: f"the server seems to have cut the prompt, by its count of tokens. {advice.WINDOW}",
    Symptom.THINKING: f"reasoning truncated the answer or left none. {advice.THINKING} Or raise model.max_tokens.",
    Symptom.CAP: "a reply was truncated at the output cap. Raise model.max_tokens, or switch thinking off.",
}

log = logging.getLogger(__name__)


def symptom_of(request: Request, reply: Reply, cap: int) -> Symptom | None:
    if reply.overflow:
        return Symptom.WINDOW
    if _surely_cut(request, reply) or reply.prompt_tokens in _USUAL_WINDOWS:
        return Symptom.CUT_PROMPT
    if reply.truncated and (reply.lowered_cap or (reply.completion_tokens or cap) < cap):
        return Symptom.WINDOW
    if request.tools and not (reply.tool_calls or reply.truncated) and _writes_calls(request, reply):
        return Symptom.MARKUP
    if reply.reasoning and (reply.truncated or not (reply.text or reply.tool_calls)):
        return Symptom.THINKING
    return Symptom.CAP if reply.truncated else None


class Watch:
    """Warns once of each symptom that most rows fail with, and leaves the warning in the run's folder."""

    def __init__(self, model: Model, folder: Path | None) -> None:
        self._model, self._folder = model, folder
        self._begun = self._latest_ended = 0
        self._failed: Counter[Symptom] = Counter()
        self._told: set[Symptom] = set()

    def begin_row(self) -> int:
        self._begun += 1
        return self._begun

    def end_row(self, number: int, replies_if_wrong: Iterable[Reply]) -> None:
        # Refusals return sooner than answers, so earlier rows that are still running count as sound.
        self._latest_ended = max(self._latest_ended, number)
        for symptom in {reply.symptom for reply in replies_if_wrong if reply.symptom}:
            self._failed[symptom] += 1
            failed = self._failed[symptom]
            if failed >= _FEWEST_ROWS and 2 * failed > self._latest_ended:
                self._alarm(symptom, f"in {failed} of the first {self._latest_ended} rows")

    def check_reply(self, request: Request, reply: Reply) -> None:
        """One cut prompt is enough: no model can cause it, and it may be a reflection request, which is in no row."""
        if reply.symptom is Symptom.CUT_PROMPT and _surely_cut(request, reply):
            self._alarm(Symptom.CUT_PROMPT, "in at least one request")

    def check_window(self, before: int, now: int) -> None:
        if before != now:
            self._warn(
                f"{self._model.label}: the server's window was {before} tokens when this run began and is {now} now."
            )

    def _alarm(self, symptom: Symptom, extent: str) -> None:
        if symptom not in self._told:
            self._told.add(symptom)
            self._warn(f"{self._model.label}: {_EXPLANATIONS[symptom]}", f" Seen {extent}.")

    def _warn(self, text: str, extent: str = "") -> None:
        afresh = ""
        if self._folder:
            keep_warning(self._folder / WARNINGS_FILE, text)
            afresh = f" Stored replies are replayed as they are: after changing the server, delete {self._folder}."
        log.warning("%s%s%s", text, extent, afresh)


def _surely_cut(request: Request, reply: Reply) -> bool:
    if (tokens := reply.prompt_tokens or 0) < _FEWEST_TOKENS_OF_A_WINDOW:
        return False
    texts = [message.get("content") or "" for message in request.messages]
    texts.append(orjson.dumps(request.tools).decode())
    most = _MOST_CHARACTERS_PER_TOKEN * tokens
    return sum(map(len, texts)) > most and sum(len(text) - text.count(" ") for text in texts) > most


def _writes_calls(request: Request, reply: Reply) -> bool:
    if has_call_markup(reply.text) or has_call_markup(reply.reasoning):
        return True
    named = _NAMED_FUNCTION.search(reply.text)  # Llama's templates use bare JSON.
    return bool(named and reply.text.startswith(("{", "[")) and named[1] in wire_names(request.tools).values())
