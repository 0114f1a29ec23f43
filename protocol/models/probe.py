"""The first contact with an endpoint. It stops a run on an error, and only warns of an odd reply."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson

from protocol.errors import Outage
from protocol.models.advice import THINKING, advice
from protocol.models.caps import LOWEST_CAP
from protocol.models.chat import GREEDY, Reply, Request, user
from protocol.models.endpoint import Endpoint
from protocol.models.failures import Failure, Kind
from protocol.models.settings import Model
from protocol.models.wire import request_body

T = TypeVar("T")

PROBE_QUESTION = "Reply with the word: ready"

_LONGEST_BACKOFF = 30.0
_LISTING_SECONDS = 10.0
_PATIENCE_SECONDS = 15.0
# A mistyped address should be reported at once; a server that is still loading deserves the full wait.
_MOST_RETRIES = {Kind.UNREACHABLE: 1, Kind.PASSING: 5}
_ANSWER_TO_ANY_ID = ("llamacpp", "sglang")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Card:
    id: str
    owner: object
    window: int | None


async def probe(endpoint: Endpoint, model: Model) -> int | None:
    """Check the endpoint in one round trip, and return the window that it reports. Raises Outage."""
    messages = []
    for path in endpoint.spellings:
        endpoint.use_path(path)
        listing = asyncio.create_task(_cards(endpoint, model))
        slow = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, log.info, "waiting for %s", endpoint)
        try:
            _warn_of_odd_reply(await _patiently(lambda: ask_ready(endpoint, model), model), endpoint, model)
            return await _window(await listing, endpoint, model)
        except Failure as failure:
            served = [card.id for card in await listing] if failure.kind is Kind.REFUSED else []
            messages.append(f"{endpoint} {failure.description}\n{advice(failure, model, served)}")
            if served or failure.status not in (404, 405):  # The path is right, so another spelling will not help.
                raise Outage(messages[-1]) from None
        finally:
            slow.cancel()
            listing.cancel()
    raise Outage(messages[0])


async def ask_ready(endpoint: Endpoint, model: Model) -> Reply:
    body = request_body(Request([user(PROBE_QUESTION)], GREEDY, 0, max_tokens=LOWEST_CAP), model)
    try:
        return await endpoint.chat(orjson.dumps(body), (), LOWEST_CAP)
    except Failure as failure:
        if failure.passes or failure.kind is Kind.REFUSED:
            raise
        return Reply(truncated=True)  # It is about this prompt or its cap, so the endpoint works.


def backoff(model: Model, tries: int, retry_after: float = 0.0) -> float:
    """Seconds to wait after so many failed tries."""
    own: float = min(_LONGEST_BACKOFF, model.backoff * 2 ** min(tries - 1, 20))
    return max(retry_after, own * random.uniform(0.5, 1))


async def _patiently(attempt: Callable[[], Awaitable[T]], model: Model, most: int | None = None) -> T:
    tries = 0
    while True:
        tries += 1
        try:
            return await attempt()
        except Failure as failure:
            if not failure.passes or tries > min(model.retries, _MOST_RETRIES.get(failure.kind, most or tries)):
                raise
            await asyncio.sleep(backoff(model, tries, failure.retry_after))


async def _optional(endpoint: Endpoint, route: str, model: Model) -> dict[str, Any]:
    """A route that not every server has. It is retried, since the window decides how briefs are cut."""
    seconds = min(model.timeout, _LISTING_SECONDS)
    try:
        body = await _patiently(lambda: endpoint.get(route, seconds), model, _MOST_RETRIES[Kind.PASSING])
        return dict(orjson.loads(body))
    except (Failure, orjson.JSONDecodeError):
        log.debug("%s does not answer %s", endpoint, route)
        return {}


async def _cards(endpoint: Endpoint, model: Model) -> list[_Card]:
    entries = (await _optional(endpoint, "models", model)).get("data")
    return [
        _Card(
            str(entry.get("id")),
            entry.get("owned_by"),
            _size(entry, "max_model_len") or _size(entry, "context_length") or _size(entry.get("meta"), "n_ctx"),
        )
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict)
    ]


async def _window(cards: list[_Card], endpoint: Endpoint, model: Model) -> int | None:
    card = next((card for card in cards if card.id == model.id), None)
    if card is None and len(cards) == 1:
        card = cards[0]
        if card.owner in _ANSWER_TO_ANY_ID:
            log.warning("%s serves %r, but results will be recorded under the id %r", endpoint, card.id, model.id)
    if card and card.window is None and card.owner == "llamacpp":  # Older builds tell it only here.
        return _size((await _optional(endpoint, "../props", model)).get("default_generation_settings"), "n_ctx")
    return card.window if card else None


def _size(fields: object, name: str) -> int | None:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if type(value) is int and value > 0 else None


def _warn_of_odd_reply(reply: Reply, endpoint: Endpoint, model: Model) -> None:
    if model.thinking_off and reply.reasoning:
        log.warning(
            "%s still reasons, so it ignores the switch in %s.extra_body. %s", endpoint, model.config_key, THINKING
        )
    elif model.thinking_off and reply.truncated and not reply.text.lower().startswith("ready"):
        log.warning("%s answered a one-word question at length: it may be thinking aloud. %s", endpoint, THINKING)
    elif not (reply.text or reply.reasoning or reply.truncated):
        log.warning("%s gave an empty reply to a plain question; check the server's chat template", endpoint)
