"""One row's group chat: AutoGen passes the messages and picks the speakers; the session is its model."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NoReturn

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import FunctionalTermination
from autogen_agentchat.teams import SelectorGroupChat
from autogen_core.models import (
    AssistantMessage,
    ChatCompletionClient,
    CreateResult,
    LLMMessage,
    ModelInfo,
    RequestUsage,
)

from protocol.models.chat import Message, assistant, user
from protocol.team import Session, Turn
from topologies.centralized.roles import MANAGER, WORKERS, Star, says_stop
from topologies.frameworks import Relay
from topologies.layouts import paragraphs, quoted_reply

SELECTION_REQUEST = "Who should act on the manager's last message? Reply with nothing but one name from"
_SELECTOR_PROMPT = f"The team:\n{{roles}}\n\nThe conversation:\n{{history}}\n\n{SELECTION_REQUEST} {{participants}}."
_REMINDER = "Address a worker by name, or give the final call list in a ```json code fence now."
_UNCOUNTED = RequestUsage(prompt_tokens=0, completion_tokens=0)  # The session does the counting.


class Chat:
    def __init__(self, team: Star, session: Session) -> None:
        self._team, self._session, self._relay = team, session, Relay(session)
        self._workers = [name for name in session.active_agents if name != MANAGER]
        self.turns: list[Turn] = []  # What was said in the chat, so not the choices of speaker.
        self.termination: str | None = None

    async def run(self) -> None:
        # AutoGen wants two participants, so a manager who is left alone gets a worker who is never picked.
        names = [MANAGER, *(self._workers or WORKERS[self._team.size][:1])]
        chat = SelectorGroupChat(
            [self._agent(name) for name in names],
            model_client=_SessionClient(self._select),
            selector_prompt=_SELECTOR_PROMPT,
            candidate_func=lambda _: self._candidates(),
            allow_repeated_speaker=True,
            termination_condition=FunctionalTermination(lambda _: self._relay.stopped or bool(self.termination)),
        )
        await self._relay.drive(chat.run(task=self._team.opening(self._session.task, self._workers)))

    def _agent(self, name: str) -> AssistantAgent:
        return AssistantAgent(
            name,
            _SessionClient(partial(self._speak, name)),
            description=self._team.graph.agent(name).duty,
            system_message=self._session.system_prompt(name),
        )

    async def _speak(self, name: str, messages: Sequence[LLMMessage]) -> str:
        system, *heard = messages
        history = _history(heard, "" if name == MANAGER else f"You are {name}. Do what the manager last asked of you.")
        if history[-1]["role"] == "assistant":
            history.append(user(_REMINDER))
        turn = await self._relay.ask(name, history, system=system.content)
        if turn is None:
            return ""
        self.turns.append(turn)
        if name == MANAGER:
            self.termination = self._team.termination(
                self.turns, self._session.task, delegates=self._delegates(turn), reminded=self._was_idle()
            )
        return self._team.hand_off(turn)

    async def _select(self, messages: Sequence[LLMMessage]) -> str:
        """The manager settles whom it meant. An unusable reply is not asked for again."""
        candidates = self._candidates()
        turn = await self._relay.ask(MANAGER, str(messages[0].content), system=self._session.bundle[MANAGER])
        return [*_named(turn.text if turn else "", candidates), *self._unheard(candidates), *candidates][0]

    def _candidates(self) -> list[str]:
        """Who may speak next. AutoGen asks the model only if there are several."""
        if not self.turns or self.turns[-1].agent != MANAGER or not self._delegates(self.turns[-1]):
            return [MANAGER]
        return _named(self.turns[-1].text, self._workers) or self._workers

    def _delegates(self, turn: Turn) -> bool:
        named = _named(turn.text, self._workers)
        if turn.answer.calls or says_stop(turn):  # Crediting a worker who has spoken is no new job.
            return bool(self._unheard(named))
        if self._session.task.may_abstain:  # Prose that is addressed to nobody, or ends in [], makes no call.
            return bool(self._unheard(named) if "[]" in turn.text else named)
        # Messages that are addressed to nobody are passed on, but no more of them than there are workers.
        unaddressed = sum(said.agent == MANAGER and not _named(said.text, self._workers) for said in self.turns)
        return bool(named or (turn.text and unaddressed <= len(self._workers)))

    def _was_idle(self) -> bool:
        """Whether the manager has had to be reminded before."""
        return any(first.agent == second.agent for first, second in pairwise(self.turns))

    def _unheard(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if all(turn.agent != name for turn in self.turns)]


def _named(text: str, workers: Sequence[str]) -> list[str]:
    """The workers that the text names, in the order in which it first does."""
    found = {name: re.search(name.replace("_", r"(?:\\?_| )"), text, re.IGNORECASE) for name in workers}
    places = {name: match.start() for name, match in found.items() if match}
    return sorted(places, key=places.__getitem__)


def _history(heard: Sequence[LLMMessage], closing: str) -> list[Message]:
    """Others' messages are labelled and joined, since many chat templates want the roles to alternate."""
    history = []
    for own, messages in groupby(heard, key=lambda message: isinstance(message, AssistantMessage)):
        texts = [(getattr(message, "source", "user"), str(message.content)) for message in messages]
        quotes = (text if own or source == "user" else quoted_reply(source, text) for source, text in texts)
        history.append((assistant if own else user)(paragraphs(*quotes)))
    history[-1]["content"] = paragraphs(history[-1]["content"], closing)
    return history


class _SessionClient(ChatCompletionClient):
    def __init__(self, answer: Callable[[Sequence[LLMMessage]], Awaitable[str]]) -> None:
        self._answer = answer

    async def create(self, messages: Sequence[LLMMessage], **_: Any) -> CreateResult:
        return CreateResult(finish_reason="stop", content=await self._answer(messages), usage=_UNCOUNTED, cached=False)

    @property
    def model_info(self) -> ModelInfo:
        return ModelInfo(
            vision=False, function_calling=False, json_output=False, structured_output=False, family="unknown"
        )

    async def close(self) -> None:
        pass

    def _unused(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("this chat neither streams nor counts tokens")

    create_stream = actual_usage = total_usage = count_tokens = remaining_tokens = _unused
    capabilities = property(_unused)
