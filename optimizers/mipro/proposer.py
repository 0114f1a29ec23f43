"""Stage 2: DSPy's grounded proposer, with each of its chains in a thread of its own and answered by the Objective."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any

import dspy
import orjson
from dspy.propose.dataset_summary_generator import create_dataset_summary
from dspy.propose.grounded_proposer import TIPS, GenerateModuleInstruction

from optimizers.mipro.demos import DemoSet
from optimizers.mipro.library import TeamProgram, placeholder_model
from optimizers.shared import evidence
from optimizers.shared.bridge import Bridge
from protocol.job import Evidence, Objective, together

if TYPE_CHECKING:
    from optimizers.mipro.method import Mipro

_ROW_FIELD_CHARACTERS = 1000
_AS_SYSTEM_PROMPT = (
    "Your instruction replaces the basic instruction as the whole system prompt of {role}, on every request. "
    "Worked examples are added to it separately."
)

# Answers one of the library's requests, given its signature and its inputs.
Responder = Callable[[Any, Mapping[str, Any]], Awaitable[str]]


class Proposer:
    def __init__(self, method: "Mipro", objective: Objective) -> None:
        self.method, self.objective = method, objective
        self.summary = ""
        objective.notes |= {"unusable_hints": 0, "data_summary": None}  # Set now, so timing cannot order the keys.

    async def summarize(self) -> None:
        if self.method.data_aware:
            # The library quotes its rows as one string. Given their positions, we can fit them field by field.
            positions = list(range(len(self.objective.train)))
            chain = partial(create_dataset_summary, positions, self.method.summary_batch, None)
            self.summary = (await _run_chain(chain, partial(self._hint, "summary"))).strip()
            self.objective.notes["data_summary"] = self.summary

    async def propose(self, demo_sets: Mapping[str, Sequence[DemoSet]], rng: Random) -> dict[str, list[str]]:
        """Each role's seed prompt, then its usable proposals. Slot 0 is the seed's, so nothing is asked for it."""
        slots = [(role, slot) for role, sets in demo_sets.items() for slot in range(1, len(sets))]
        tips = [rng.choice(list(TIPS.values())) if self.method.tip_aware else "" for _ in slots]
        proposals = await together(
            self._propose_one(role, slot, tip, demo_sets[role]) for (role, slot), tip in zip(slots, tips, strict=True)
        )
        pools = {role: [self.objective.seed_bundle[role]] for role in demo_sets}
        for (role, _), proposal in zip(slots, proposals, strict=True):
            if proposal in pools[role]:
                self.objective.reject_proposal("unchanged" if proposal == pools[role][0] else "duplicate")
            elif proposal:
                pools[role].append(proposal)
        return pools

    async def _propose_one(self, role: str, slot: int, tip: str, demo_sets: Sequence[DemoSet]) -> str | None:
        """Describe the program, describe the role, write its instruction."""
        method, objective, proposal = self.method, self.objective, None
        truths = {"module": f"{role}: {objective.graph.duty(role)}", "basic_instruction": objective.seed_bundle[role]}

        async def respond(signature: Any, inputs: Mapping[str, Any]) -> str:
            nonlocal proposal  # The library would strip a leading "Words like these:" from what it returns.
            if "proposed_instruction" not in signature.output_fields:
                return await self._hint((role, slot), signature, {**inputs, **truths})
            brief = [*self._brief(signature, {**inputs, **truths}), _AS_SYSTEM_PROMPT.format(role=role)]
            proposal = await objective.propose(brief, temperature=method.temperature, draw=(role, slot))
            return ""

        def chain() -> None:
            examples = [
                [dspy.Example(augmented=True, request=demo.request, response=demo.response) for demo in demos]
                for demos in demo_sets
            ]
            GenerateModuleInstruction(
                program_code_string=self._team_description(),
                use_dataset_summary=method.data_aware,
                program_aware=method.program_aware,
                use_task_demos=method.demo_aware,
                use_instruct_history=False,
                use_tip=bool(tip),
            )(
                demo_candidates={0: examples},
                pred_i=0,
                demo_set_i=slot,
                program=TeamProgram(1),
                previous_instructions="",
                data_summary=self.summary,
                tip=tip,
            )

        await _run_chain(chain, respond)
        return proposal

    async def _hint(self, draw: object, signature: Any, inputs: Mapping[str, Any]) -> str:
        """A summary or a description. One that is cut off is left out of later requests, and counted."""
        brief = [*self._brief(signature, inputs), "Reply with that alone, as plain text."]
        reply = await self.objective.reflect(brief, temperature=self.method.temperature, draw=draw)
        if reply.truncated or not reply.text.strip():
            self.objective.notes["unusable_hints"] += 1
            return ""
        return f"{reply.text.strip()}\n"

    def _brief(self, signature: Any, inputs: Mapping[str, Any]) -> list[str | Evidence]:
        parts: list[str | Evidence] = [signature.instructions]
        for name in signature.input_fields:
            label, text = name.replace("_", " ").capitalize(), inputs[name].strip()
            if name == "examples":
                parts += [field for position in orjson.loads(text) for field in self._row_fields(position)]
            elif name == "basic_instruction":  # Never shortened: its rewrite would lose what was cut.
                parts.append(f"{label}:\n{text}")
            elif text:
                parts.append(Evidence(label, text))
        (output,) = signature.output_fields.values()
        return [*parts, f"What to write: {output.json_schema_extra['desc']}"]

    def _row_fields(self, position: int) -> list[Evidence]:
        fields = (evidence.request_field, evidence.schemas_field, evidence.gold_field)
        return [field(self.objective.train[position], _ROW_FIELD_CHARACTERS) for field in fields]

    def _team_description(self) -> str:
        """It stands in for the program's source, which would say nothing of the team."""
        graph = self.objective.graph
        hand_offs = [f"{speaker} -> {reader}" for speaker, reader in graph.role_edges]
        answering = ", ".join(filter(graph.answers, graph.roles))
        lines = ["A team of agents turns a request and some function schemas into function calls.", graph.describe()]
        return "\n".join([*lines, *hand_offs, f"The answer comes from: {answering}"])


async def _run_chain(chain: Callable[[], Any], respond: Responder) -> Any:
    bridge = Bridge()

    def adapter(lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Mapping[str, Any]) -> list[dict[str, str]]:
        """Each request has one output, so the reply needs no field markup that a small model could get wrong."""
        return [dict.fromkeys(signature.output_fields, bridge.call(respond, signature, inputs))]

    def in_context() -> Any:
        with dspy.context(lm=placeholder_model(), adapter=adapter, trace=None, callbacks=[]):
            return chain()

    return await bridge.run(in_context)
