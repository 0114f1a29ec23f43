"""The two kinds of edit: a general rule from reflection, and worked examples from train gold."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optimizers.shared import evidence
from optimizers.triage.failures import Group
from protocol.bfcl.relatives import unrelated_to
from protocol.bfcl.rows import Row
from protocol.job import Bundle, Evidence
from protocol.models.chat import as_text
from protocol.team import TeamGraph

_RULES = "Also:"
_EXAMPLES = "Examples of other requests and their correct calls:"
_LONGEST_EXAMPLE, _LONGEST_RULE = 900, 600  # Characters: every later request pays for them.
_SHORTEST_TELLTALE = 4
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_ASK = (
    "Work out what these failures have in common, and write one or two short rules, each on a line, that would have "
    "prevented them. They will be appended to the prompt of {role}, so do not repeat what it says. They must hold "
    "for any request: name no function, parameter or value from these cases."
)


@dataclass(frozen=True)
class Edit:
    roles: tuple[str, ...]
    rules: tuple[str, ...] = ()
    examples: tuple[Row, ...] = ()

    @property
    def length(self) -> int:
        return sum(map(len, (*self.rules, *map(worked_example, self.examples))))

    def as_record(self) -> dict[str, list[str]]:
        return {"roles": list(self.roles), "rules": list(self.rules), "examples": [row.id for row in self.examples]}


def edited(seed: Bundle, edits: Sequence[Edit]) -> Bundle:
    prompts = {}
    for role, prompt in seed.items():
        own = [edit for edit in edits if role in edit.roles]
        rules = dict.fromkeys(f"- {rule}" for edit in own for rule in edit.rules)
        examples = dict.fromkeys(worked_example(row) for edit in own for row in edit.examples)
        blocks = ["\n".join([heading, *lines]) for heading, lines in ((_RULES, rules), (_EXAMPLES, examples)) if lines]
        prompts[role] = "\n\n".join([prompt, *blocks])
    return Bundle(prompts)


def unseen(rows: Sequence[Row], edits: Sequence[Edit]) -> list[Row]:
    """The rows whose answers these edits do not give away."""
    return unrelated_to((row for edit in edits for row in edit.examples), rows)


def worked_example(row: Row) -> str:
    """Of a multi-turn row it shows the first turn, the only one that needs no function's result."""
    messages, calls = row.task.messages, row.gold_step(row.task)
    if calls != row.gold_calls():
        messages = messages[: [message["role"] for message in messages].index("user") + 1]
    return f"Request: {as_text(messages).removeprefix('[user] ')}\nCalls: {evidence.compact_json(calls)}"


def ranked_examples(group: Group, rows: Sequence[Row]) -> list[Row]:
    """Short rows whose answers have the shape of those that the group missed come first."""
    missed = Counter(_shape(rollout.row) for rollout in group.failures)

    def merit(row: Row) -> float:
        shape = _shape(row)
        likeness = sum(n * len(shape & other) / len(shape | other) for other, n in missed.items()) / missed.total()
        return likeness - len(worked_example(row)) / _LONGEST_EXAMPLE

    # A row that accepts any call has no gold answer to show.
    usable = (
        row for row in rows if (row.gold or not row.gold_calls()) and len(worked_example(row)) <= _LONGEST_EXAMPLE
    )
    return sorted(usable, key=merit, reverse=True)


def rule_brief(graph: TeamGraph, prompt: str, group: Group) -> list[str | Evidence]:
    brief: list[str | Evidence] = [
        f"A team turns users' requests into function calls.\n{graph.describe()}",
        Evidence(f"The prompt of {group.role}", prompt),
    ]
    for number, rollout in enumerate(group.failures, 1):
        brief += [
            f"## Failure {number}",
            evidence.request_field(rollout.row, 800),
            evidence.schemas_field(rollout.row, 1500),
        ]
        if len(graph.roles) > 1:
            brief.append(evidence.turns_field(f"What {group.role} said", rollout.turns_of(group.role)[-2:], 600))
        brief += [evidence.answer_field(rollout, 600), evidence.outcome_field(rollout, "checker", 1000)]
    return [*brief, _ASK.format(role=group.role)]


def read_rules(proposal: str, prompt: str, cases: Sequence[Row]) -> tuple[str, ...] | str:
    """The lines that are new and general, or why there are none."""
    lines = dict.fromkeys(_BULLET.sub("", line).strip() for line in proposal.splitlines())
    new = [line for line in lines if line not in prompt]
    quoted = (text for row in cases for text in _telltales(row) if text in proposal)
    telltales = [re.compile(rf"(?<!\w){re.escape(text)}(?!\w)") for text in quoted]
    general = tuple(line for line in new if not any(telltale.search(line) for telltale in telltales))
    if not general:
        return "copies_a_row" if new else "unchanged"
    return "too_long" if sum(map(len, general)) > _LONGEST_RULE else general


def _telltales(row: Row) -> Iterator[str]:
    """The row's names and values, but for short ones and plain lower-case words, which any rule may need."""
    texts = [*row.task.functions_by_name, *(str(leaf) for leaf in _leaves(row.gold_calls()))]
    return (text for text in texts if len(text) >= _SHORTEST_TELLTALE and not (text.isalpha() and text.islower()))


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def _shape(row: Row) -> frozenset[object]:
    calls = row.gold_calls()
    names = [name for call in calls for name in call]
    kinds = {type(value) for call in calls for arguments in call.values() for value in arguments.values()}
    return frozenset({row.category, ("calls", min(len(calls), 2)), ("repeats", len(set(names)) < len(names)), *kinds})
