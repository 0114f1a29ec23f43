"""How a task and teammates' replies are laid out in a user message."""

from protocol.bfcl.calls import fenced_calls
from protocol.team import Task, Turn

CALL_LIST_SHAPE = (
    "Write calls as a JSON list in one ```json code fence. Each call is an object with a single key, the "
    "function's real name, whose value holds the arguments; do not use a placeholder key or separate name and "
    'arguments fields. For example: [{"circle.area": {"radius": 2}}, {"circle.area": {"radius": 5}}]. '
    "The list has one object for each call that the request needs."
)


def request_block(task: Task) -> str:
    return f"USER REQUEST:\n{task.request_text}"


def schema_block(task: Task) -> str:
    return f"SCHEMAS:\n{task.schema_text}"


def team_task(task: Task) -> str:
    return paragraphs(request_block(task), schema_block(task), CALL_LIST_SHAPE)


def quoted_reply(heading: str, text: str) -> str:
    return f"--- {heading} ---\n{text or '(no reply)'}"


def spoken(turn: Turn) -> str:
    """A reply as text, with any calls that it made natively written out."""
    native = turn.reply.tool_calls and turn.answer.calls
    return paragraphs(turn.text, fenced_calls(turn.answer.calls) if native else "")


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)
