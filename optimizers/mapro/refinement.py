"""MAPRO's candidate pools: rewordings at first, then mutations led by the blame of each role's readers."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from optimizers.mapro.judging import Pools
from optimizers.shared.evidence import answer_field, outcome_field, request_field, turns_field
from protocol.job import Bundle, Evidence, Objective, Rollout, together
from protocol.models.chat import Reply
from protocol.team import TeamGraph, Turn

if TYPE_CHECKING:
    from optimizers.mapro.method import Mapro

_ADD = "Add: keep the prompt word for word and append one sentence that corrects the most important fault."
_REPLACE = "Replace: rewrite the parts of the prompt that are weak or misleading, and keep the rest."
_REORGANIZE = "Reorganize: give the prompt a clearer structure and order without changing what it asks for."
_OPERATORS = (_ADD, _REPLACE, _REORGANIZE)
_REWORD = (
    "Reword the prompt in a way of your own. Keep its intent, every duty and about its length, and keep the names "
    "and formats that teammates rely on."
)
_WHOLE_PROMPT = "Give the whole new prompt. It must serve any request, so name no particular function or value."
_BLAME = (
    "Did what you were handed contribute to the failure? Write one line for each of {names}: the name, a colon, and "
    "then either one sentence on what was wrong with its message, or just OK."
)
_ALL_CLEAR = re.compile(
    r"$|(ok|okay|none|fine|n/a|all clear|no (issue|complaint|problem|fault)s?( found)?)\s*($|[.,;:!(\u2013\u2014]|- )",
    re.IGNORECASE,
)
_EXAMPLES = 2


def read_complaints(reply: Reply, names: Collection[str]) -> dict[str, str]:
    """By role, from `name: complaint` lines. All-clears and other names are dropped."""
    known = {name.lower(): name for name in names}
    complaints = {}
    for line in () if reply.truncated else reply.text.splitlines():
        label, _, text = line.partition(":")
        name, text = known.get(label.lstrip("0123456789.) ").strip("-*•`[] \t").lower()), text.strip("* \t")
        if name and not _ALL_CLEAR.match(text):
            complaints[name] = text
    return complaints


def handed_to(graph: TeamGraph, critic: Turn, rollout: Rollout) -> list[Turn]:
    """The last message, before this turn, of each agent in another role that hands off to its speaker."""
    earlier = rollout.transcript[: rollout.transcript.index(critic)]
    heard = (turn for turn in earlier if (turn.agent, critic.agent) in graph.edges and turn.role != critic.role)
    return list({turn.agent: turn for turn in heard}.values())


class Refiner:
    def __init__(self, knobs: "Mapro", objective: Objective) -> None:
        self.knobs, self.objective, self.graph = knobs, objective, objective.graph

    async def reworded(self, bundle: Bundle) -> Pools:
        return await self._pools(bundle, 0, lambda role, slot: [_REWORD])

    async def mutated(self, bundle: Bundle, rollouts: Sequence[Rollout], round_number: int) -> Pools:
        sample = sorted(rollouts, key=lambda rollout: rollout.score)[: self.knobs.feedback_rows]
        failures = [rollout for rollout in sample if not rollout.score]
        blame = await self._blame(failures)
        feedback: list[str | Evidence] = [
            f"Of the team's {len(sample)} worst results, {len(failures)} were wrong and "
            f"{len(sample) - len(failures)} right."
        ]
        for rollout in failures[:_EXAMPLES]:
            outcome = outcome_field(rollout, self.knobs.feedback, 800)
            feedback += [request_field(rollout.row, 800), answer_field(rollout, 400), outcome]

        def ask(role: str, slot: int) -> list[str | Evidence]:
            complaints = [Evidence("Complaints of its readers", "\n".join(blame[role]), 800)] if role in blame else []
            return [*feedback, *complaints, _OPERATORS[slot % len(_OPERATORS)]]

        return await self._pools(bundle, round_number, ask)

    async def _pools(self, bundle: Bundle, round_number: int, ask: Callable[[str, int], list[str | Evidence]]) -> Pools:
        async def pool(role: str) -> list[str]:
            slots = range(self.knobs.candidates - 1)
            prompts = [bundle[role]]
            for proposal in await together(propose(role, slot) for slot in slots):
                if proposal is None:
                    continue
                if (prompt := bundle.with_prompt(role, proposal)[role]) in prompts:
                    self.objective.reject_proposal("unchanged" if prompt == bundle[role] else "duplicate")
                else:
                    prompts.append(prompt)
            return prompts

        async def propose(role: str, slot: int) -> str | None:
            brief: list[str | Evidence] = [
                f"You improve the system prompt of {role}, a member of a team that turns users' requests into "
                f"function calls.\n{self.graph.describe()}",
                Evidence("Its prompt", bundle[role]),
                *ask(role, slot),
                f"{_WHOLE_PROMPT} This is variant {slot + 1} of round {round_number}.",
            ]
            draw = (round_number, role, slot)
            return await self.objective.propose(brief, temperature=self.knobs.temperature, draw=draw)

        return dict(zip(self.graph.roles, await together(map(pool, self.graph.roles)), strict=True))

    async def _blame(self, failures: Sequence[Rollout]) -> dict[str, list[str]]:
        """By role, the complaints about it, each under its author's name."""
        critics = [
            (rollout, turn) for rollout in failures for role in self.graph.roles for turn in rollout.turns_of(role)[-1:]
        ]
        verdicts = await together(self._critique(rollout, turn) for rollout, turn in critics)
        blame = defaultdict(list)
        for (_, critic), complaints in zip(critics, verdicts, strict=True):
            for role, complaint in complaints.items():
                blame[role].append(f"[{critic.role}] {complaint}")
        return {role: list(dict.fromkeys(complaints)) for role, complaints in blame.items()}

    async def _critique(self, rollout: Rollout, critic: Turn) -> dict[str, str]:
        if not (handed := handed_to(self.graph, critic, rollout)):
            return {}
        names = list(dict.fromkeys(turn.role for turn in handed))
        brief: list[str | Evidence] = [
            f"You are {critic.role}, in a team that failed to turn a request into the right function calls.",
            request_field(rollout.row, 800),
            outcome_field(rollout, self.knobs.feedback, 800),
            *(Evidence(f"What {turn.role} handed you", turn.output, 600) for turn in handed),
            turns_field("What you said", [critic], 600),
            _BLAME.format(names=", ".join(names)),
        ]
        reply = await self.objective.reflect(brief, temperature=self.knobs.blame_temperature, draw="blame")
        return read_complaints(reply, names)
