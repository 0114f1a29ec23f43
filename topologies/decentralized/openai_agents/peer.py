"""One turn of one peer as an agent run, with the row's functions as tools and the session as its model."""

from dataclasses import asdict
from typing import Any, NoReturn

from agents import Agent, FunctionTool, Model, ModelResponse, ModelSettings, RunConfig, Runner, Usage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from protocol.models.chat import Tool, user
from protocol.team import Session, Turn
from topologies.frameworks import Relay

_UNTRACED = RunConfig(tracing_disabled=True)


async def run_peer(session: Session, peer: str, message: str, round_number: int) -> Turn:
    relay = Relay(session)
    model = _SessionModel(relay, peer, round_number)
    agent = Agent(
        name=peer,
        instructions=session.system_prompt(peer),
        model=model,
        model_settings=ModelSettings(),
        tools=list({tool.name: tool for tool in map(_acknowledging, session.task.tools)}.values()),
        # Calls are the peer's answer, so a request that reads their acknowledgements would be wasted.
        tool_use_behavior="stop_on_first_tool",
    )
    await relay.drive(Runner.run(agent, message, max_turns=1, run_config=_UNTRACED))
    assert model.turn
    return model.turn


def _acknowledging(tool: Tool) -> FunctionTool:
    async def acknowledge(context: object, arguments: str) -> str:
        return "Recorded."

    function = tool["function"]
    return FunctionTool(
        function["name"], function["description"], function["parameters"], acknowledge, strict_json_schema=False
    )


class _SessionModel(Model):
    def __init__(self, relay: Relay, peer: str, round_number: int) -> None:
        self._relay, self._peer, self._round = relay, peer, round_number
        self.turn: Turn | None = None

    async def get_response(self, system_instructions: str | None, input: Any, *_: Any, **__: Any) -> ModelResponse:
        task = self._relay.session.task
        messages = input if isinstance(input, str) else [user(item["content"]) for item in input]
        turn = self.turn = await self._relay.ask(
            self._peer, messages, tools=task.tools, system=system_instructions, stage=self._round
        )
        text = ResponseOutputText(type="output_text", text=turn.text if turn else "", annotations=[])
        output: list[Any] = [
            ResponseOutputMessage(id="reply", type="message", role="assistant", status="completed", content=[text])
        ]
        # The first call ends the run. One that was not offered is a wrong answer, but an exception to the SDK.
        calls = turn.reply.tool_calls if turn and turn.answer.calls else ()
        if call := next((call for call in calls if call.name in task.functions_by_name), None):
            output.append(ResponseFunctionToolCall(type="function_call", call_id="call", **asdict(call)))
        return ModelResponse(output=output, usage=Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("the session does not stream")
