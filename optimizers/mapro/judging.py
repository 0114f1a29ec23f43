"""MAPRO's reward model: the task model tries each candidate prompt, then rates outputs and hand-offs."""

import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from itertools import product, zip_longest
from statistics import fmean
from typing import TYPE_CHECKING

from optimizers.mapro.inference import Factor
from optimizers.shared.evidence import request_field, schemas_field
from protocol.job import Evidence, Objective, Rollout, together
from protocol.models.chat import SEARCH
from protocol.team import TeamGraph

if TYPE_CHECKING:
    from optimizers.mapro.method import Mapro

Pools = Mapping[str, Sequence[str]]  # Each role's candidates, the best bundle's prompt first.

_UNDECIDED = 0.5
_FIELD_LIMIT = 2000
_NUMBER = re.compile(r"-?(?:\d+(?:\.\d+)?|\.\d+)")
_NO_TOOLS = "No tool can be called in this reply. Write out as text any call or delegation that you would make."
_RATE_OUTPUT = (
    "Rate the agent's output for correctness, completeness, clarity and use to whoever reads it next, given its duty."
)
_RATE_HAND_OFF = "Rate how well this message equips an agent with this prompt to do its duty."
_ONE_NUMBER = "Reply with one number from 0 (worthless) to 1 (flawless) and nothing else."


def hand_offs(graph: TeamGraph, *, replies: bool) -> Counter[tuple[str, str]]:
    """How many of the team's edges join each pair of roles. A reply runs back along an edge to an earlier role."""
    edges = Counter((graph.agent(speaker).role, graph.agent(reader).role) for speaker, reader in graph.edges)
    for speaker, reader in list(edges):
        if not replies and (reader, speaker) in edges and graph.roles.index(speaker) > graph.roles.index(reader):
            del edges[speaker, reader]
    return edges


def read_rating(text: str) -> float | None:
    """The first number, from 0 to 1. One out of 10 or out of 100 is scaled down."""
    if not (found := _NUMBER.search(text)):
        return None
    number = float(found[0])
    scale = 10 if 1 < number <= 10 else 100 if 10 < number <= 100 else 1
    return min(max(number / scale, 0), 1)


def probe_input(graph: TeamGraph, role: str, rollout: Rollout) -> list[str | Evidence]:
    """What the role was first given in this rollout; for peers that read each other, after they have done so."""
    task, turns = rollout.row.task, rollout.turns_of(role)
    request, schemas = Evidence("USER REQUEST", task.request_text), Evidence("SCHEMAS", task.schema_text)
    if not turns:
        return [request, schemas, "No teammate has sent you anything."]
    own = [turn for turn in turns if (turn.agent, turn.step) == (turns[0].agent, turns[0].step)]
    turn = own[-1] if (role, role) in graph.role_edges else own[0]
    if turn.messages == task.messages:
        return [request, schemas]
    given = Evidence("Your input", turn.input if len(turn.messages) > 1 else turn.messages[0]["content"])
    # An agent that answers and was not shown the schemas had them as tools, which a probe lacks.
    return [given, schemas] if graph.answers(role) and task.schema_text not in given.text else [given]


class Demonstrations:
    """Outputs of one role that were rated high or low in earlier rounds, which anchor the judge's scale."""

    def __init__(self, kept: int) -> None:
        self.good: deque[str] = deque(maxlen=kept)
        self.bad: deque[str] = deque(maxlen=kept)

    def add(self, output: str, *, good: bool) -> None:
        for outputs in (self.good, self.bad):
            if output in outputs:
                outputs.remove(output)
        (self.good if good else self.bad).appendleft(output)

    def fields(self, role: str, shown: int) -> list[Evidence]:
        good = (Evidence(f"A good output of {role} (chosen, and the team did well)", text, 400) for text in self.good)
        bad = (Evidence(f"A poor output of {role} (rated lowest of its round)", text, 400) for text in self.bad)
        return [field for pair in zip_longest(good, bad) for field in pair if field][:shown]


class Judge:
    def __init__(self, knobs: "Mapro", objective: Objective) -> None:
        self.knobs, self.objective, self.graph = knobs, objective, objective.graph
        self.edges = hand_offs(self.graph, replies=knobs.judge_replies)
        self.demonstrations = {role: Demonstrations(knobs.demonstrations_kept) for role in self.graph.roles}
        self.counts = {"asked": 0, "unreadable": 0}
        # Of the latest round: by role and candidate, the output on each scoring row and the mean rating.
        self._outputs: dict[tuple[str, int], list[str]] = {}
        self._ratings: dict[str, Sequence[float]] = {}

    async def factors(self, pools: Pools, rollouts: Sequence[Rollout]) -> list[Factor]:
        """The potentials on these rollouts' rows. One that is the same for every choice is not worth a request."""
        open_roles = [role for role in pools if len(pools[role]) > 1]
        edges = [(speaker, reader) for speaker, reader in self.edges if {speaker, reader}.intersection(open_roles)]
        probed = dict.fromkeys([*open_roles, *(speaker for speaker, _ in edges)])
        slots = [(role, index) for role in probed for index in range(len(pools[role]))]
        outputs = await together(self._probes(role, pools[role][index], rollouts) for role, index in slots)
        self._outputs = dict(zip(slots, outputs, strict=True))
        factors = await together(
            [
                *(self._node_factor(role, len(pools[role]), rollouts) for role in open_roles),
                *(self._edge_factor(speaker, reader, pools, rollouts) for speaker, reader in edges),
            ]
        )
        self._ratings = {role: factor.potentials for role, factor in zip(open_roles, factors, strict=False)}
        return factors

    def learn(self, choice: Mapping[str, int], score: float) -> None:
        """Take demonstrations from the latest round, whose chosen bundle had this train score."""
        for role, ratings in self._ratings.items():
            chosen, lowest = choice[role], ratings.index(min(ratings))
            if score >= 0.5 and ratings[chosen] >= self.knobs.good_rating:
                self.demonstrations[role].add(self._outputs[role, chosen][0], good=True)
            if lowest != chosen and ratings[lowest] <= self.knobs.poor_rating:
                self.demonstrations[role].add(self._outputs[role, lowest][0], good=False)

    async def _probes(self, role: str, prompt: str, rollouts: Sequence[Rollout]) -> list[str]:
        return await together(self._probe(role, prompt, rollout) for rollout in rollouts)

    async def _probe(self, role: str, prompt: str, rollout: Rollout) -> str:
        # The draw leaves the prompt out, so candidates are compared on the same request seed.
        reply = await self.objective.reflect(
            [*probe_input(self.graph, role, rollout), _NO_TOOLS],
            system=self.objective.system_prompt(role, prompt, rollout.row),
            temperature=SEARCH.temperature,
            top_p=SEARCH.top_p,
            max_tokens=self.knobs.probe_tokens,
            draw=("probe", role, rollout.row.id),
            model="task",
            purpose="judge",
        )
        return reply.text.strip() or "(no reply)"

    async def _node_factor(self, role: str, candidates: int, rollouts: Sequence[Rollout]) -> Factor:
        def question(rollout: Rollout, output: str) -> list[str | Evidence]:
            given = (part for part in probe_input(self.graph, role, rollout) if isinstance(part, Evidence))
            return [
                Evidence("The agent's input", next(given).text, _FIELD_LIMIT),
                Evidence("The agent's output", output, _FIELD_LIMIT),
                _RATE_OUTPUT,
            ]

        ratings = await together(
            self._mean_rating(role, rollouts, list(map(question, rollouts, self._outputs[role, index])))
            for index in range(candidates)
        )
        return Factor((role,), ratings, weight=len(self.graph.agents_of(role)))

    async def _edge_factor(self, speaker: str, reader: str, pools: Pools, rollouts: Sequence[Rollout]) -> Factor:
        def question(output: str, prompt: str) -> list[str | Evidence]:
            return [
                Evidence("The agent's prompt", prompt, 3000),
                Evidence(f"The message from {speaker}", output, _FIELD_LIMIT),
                _RATE_HAND_OFF,
            ]

        # Replicas have one prompt between them, so their hand-off is a factor of that one choice.
        scope = tuple(dict.fromkeys((speaker, reader)))
        choices = product(*(range(len(pools[role])) for role in scope))
        ratings = await together(
            self._mean_rating(
                reader,
                rollouts,
                [question(output, pools[reader][choice[-1]]) for output in self._outputs[speaker, choice[0]]],
            )
            for choice in choices
        )
        return Factor(scope, ratings, weight=self.edges[speaker, reader])

    async def _mean_rating(
        self, role: str, rollouts: Sequence[Rollout], questions: Sequence[Sequence[str | Evidence]]
    ) -> float:
        pairs = zip(rollouts, questions, strict=True)
        return fmean(await together(self._rate(role, rollout, question) for rollout, question in pairs))

    async def _rate(self, role: str, rollout: Rollout, question: Sequence[str | Evidence]) -> float:
        # What many requests have in common comes first, for the server's prefix cache.
        brief = [
            "You judge one agent of a team that turns users' requests into function calls.",
            request_field(rollout.row, 1500),
            schemas_field(rollout.row, _FIELD_LIMIT),
            f"The agent is {role}. Its duty: {self.graph.duty(role) or 'not stated'}.",
            *self.demonstrations[role].fields(role, self.knobs.demonstrations),
            *question,
            _ONE_NUMBER,
        ]
        reply = await self.objective.reflect(
            brief,
            temperature=self.knobs.judge_temperature,
            max_tokens=self.knobs.judge_tokens,
            draw=("judge", role, rollout.row.id),
            model="task",
            purpose="judge",
        )
        rating = read_rating(reply.text)
        self.counts["asked"] += 1
        self.counts["unreadable"] += rating is None
        return _UNDECIDED if rating is None else rating
