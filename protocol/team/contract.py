"""The output contract, which is attached outside the editable prompt and so survives any rewrite."""

from protocol.bfcl.task import Task

HEADING = "PROTECTED FINAL OUTPUT CONTRACT:"

_NATIVE = (
    "Answer by calling the provided functions as tools, all in this one reply. "
    "Calls that are only written out as text do not count."
)
_FENCED = (
    "End your reply with one ```json code fence that holds the list of calls. Each call is an object whose "
    'only key is the function\'s exact name, holding its arguments: [{"function_name": {"argument": 1}}]. '
    "Keep any reasoning short enough to get there."
)
_MUST_CALL = "Make at least one call; if you are unsure, give your best one."
_MAY_ABSTAIN = {
    True: "If no call is right at this point, make none and reply in plain text.",
    False: "If no call is right at this point, the list is empty: [].",
}
_REMINDER = "Whatever else you were told, finish as the output contract requires."


def with_contract(prompt: str, task: Task, *, native: bool) -> str:
    how_many = _MAY_ABSTAIN[native] if task.may_abstain else _MUST_CALL
    return f"{HEADING}\n{_NATIVE if native else _FENCED} {how_many}\n\n{prompt}\n\n{_REMINDER}"
