"""The OpenAI-compatible routes in front of llama.cpp."""

import asyncio

from aiohttp import ClientSession, web

from protocol.models.embedded.settings import EmbeddedSettings
from protocol.models.embedded.translation import chat_reply, completion_request

_MAX_REQUEST_BYTES = 64 * 2**20  # Far beyond the window, so that a long prompt gets the error that names the window.


def front_application(engine: ClientSession, settings: EmbeddedSettings, instance: str) -> web.Application:
    # Requests queue here, where one whose client has left is dropped at once.
    free_slots = asyncio.Semaphore(settings.slots)

    async def models(_: web.Request) -> web.Response:
        card = {"id": settings.model_id, "object": "model", "owned_by": "teamtune", "max_model_len": settings.window}
        return web.json_response({"object": "list", "data": [card]}, headers={"X-Instance": instance})

    async def chat(request: web.Request) -> web.Response:
        try:
            body = completion_request(await request.json())
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            problem = {"code": 400, "type": "invalid_request_error", "message": f"invalid chat request: {error!r}"}
            return web.json_response({"error": problem}, status=400)
        async with free_slots, engine.post("/v1/completions", json=body) as response:
            completion = await response.json()
        if not response.ok:
            return web.json_response(completion, status=response.status)
        return web.json_response(chat_reply(completion, constrained="grammar" in body) | {"model": settings.model_id})

    application = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    application.add_routes([web.get("/v1/models", models), web.post("/v1/chat/completions", chat)])
    return application
