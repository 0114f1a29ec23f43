"""A landscape: which rows a simulated team gets wrong, and what the text of its prompts does about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from random import Random

from benchmarks.search.faults import FAULTS, RULES, Rows, first_function, narrow_rule
from protocol.bfcl.rows import Row
from protocol.hashing import SEED_RANGE, stable_seed

_CATEGORIES = ("simple", "multiple", "parallel", "parallel_multiple")
_SAMPLING_SLIPS = 0.015  # Of rollouts, above temperature 0.


def chance(*parts: object) -> float:
    """A uniform number that its parts decide."""
    return stable_seed(*parts) / SEED_RANGE


@dataclass(frozen=True)
class Cause:
    weight: float
    owners: tuple[str, ...]  # Each of these roles makes the mistake unless its own prompt prevents it.
    repair: dict[str, float]  # How well a later role's prompt works against a mistake that it is handed.


@dataclass(frozen=True)
class Trouble:
    """What is the matter with one row."""

    kind: str  # fixable, hopeless, fragile or none.
    fault: int
    owners: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """What a system prompt holds."""

    strength: tuple[float, ...]  # By fault, the share of its rows that are cured.
    harm: dict[str, float]  # By category, the share of rows that break.
    examples: frozenset[str]


class Landscape:
    """On a barren one no text cures anything, but text does its usual harm."""

    def __init__(self, seed: int, roles: Sequence[str], rows: Rows, *, barren: bool = False) -> None:
        rng = Random(f"landscape {seed}")
        self.seed, self.roles, self.rows, self.barren = seed, tuple(roles), rows, barren
        self.accuracy = rng.uniform(0.5, 0.9)
        self.fragile = rng.uniform(0.02, 0.1)  # Rows that any change of wording tosses a coin for.
        self.hopeless = rng.uniform(0.15, 0.45)  # Of the other failing rows.
        self.skill = rng.uniform(0.4, 0.9)  # The reflector's chance of the right rule, given ample evidence.
        self.example_power = rng.uniform(0, 0.7)
        self.length_harm = rng.uniform(0, 0.006)  # For each 1,000 characters past the first 1,200.
        self.causes = {fault: self._cause(rng) for fault in rng.sample(range(len(FAULTS)), rng.randint(3, 6))}
        self.trouble = cache(self._trouble)
        self.read = cache(self._read)

    def fault_made(self, row: Row, role: str, system: str, handed: int | None, sample: int | None) -> int | None:
        """The mistake in this agent's reply, given the one it was handed. `sample` is None at temperature 0."""
        trouble, reading = self.trouble(row.id), self.read(system)
        if row.id in reading.examples:
            return None
        if handed is not None and not self._cures(row, handed, system, self._repair(handed, role, trouble)):
            return handed
        if role in trouble.owners and self._errs(row, trouble, system, sample):
            return trouble.fault
        broken = chance(self.seed, "breaks", row.id, role) < reading.harm[row.category]
        slipped = sample is not None and chance(self.seed, "slips", sample) < _SAMPLING_SLIPS / len(self.roles)
        return trouble.fault if broken or slipped else None

    def _errs(self, row: Row, trouble: Trouble, system: str, sample: int | None) -> bool:
        if trouble.kind == "fragile":
            resampled = sample is not None and chance(self.seed, "resampled", sample) < 0.3
            return chance(self.seed, row.id, system, sample if resampled else "") < 0.5
        return trouble.kind == "hopeless" or not self._cures(row, trouble.fault, system, 1)

    def _repair(self, fault: int, role: str, trouble: Trouble) -> float:
        return self.causes[fault].repair[role] if trouble.kind == "fixable" and fault in self.causes else 0

    def _cures(self, row: Row, fault: int, system: str, reach: float) -> bool:
        strength = 1 if narrow_rule(fault, first_function(row)) in system else self.read(system).strength[fault]
        return chance(self.seed, "resists", row.id) < reach * strength

    def _cause(self, rng: Random) -> Cause:
        owners = rng.sample(self.roles, 2 if len(self.roles) > 1 and rng.random() < 0.3 else 1)
        return Cause(rng.expovariate(1) + 0.2, tuple(owners), {role: rng.uniform(0, 0.7) for role in self.roles})

    def _trouble(self, row_id: str) -> Trouble:
        rng, possible = Random(f"{self.seed} {row_id}"), list(self.rows.mistakes(row_id))
        luck, fault, owner = rng.random(), rng.choice(possible), rng.choice(self.roles)
        if luck < self.fragile:
            return Trouble("fragile", fault, (owner,))
        if luck > 1 - self.accuracy + self.fragile / 2:
            return Trouble("none", fault, ())
        causes = [fault for fault in possible if fault in self.causes]
        if rng.random() < self.hopeless or not causes:
            return Trouble("hopeless", fault, (owner,))
        (fault,) = rng.choices(causes, [self.causes[fault].weight for fault in causes])
        return Trouble("hopeless" if self.barren else "fixable", fault, self.causes[fault].owners)

    def _read(self, system: str) -> Reading:
        rules = [rule for rule in RULES if rule in system]
        examples = [row for row, _ in self.rows.quoted_in(system)]  # In whatever layout, with calls or with prose.
        harm = dict.fromkeys(_CATEGORIES, self.length_harm * max(0, len(system) - 1200) / 1000)
        for text, worst in [*((rule, 0.2) for rule in rules), *((row.id, 0.1) for row in examples)]:
            rng = Random(f"{self.seed} harm {text}")
            if rng.random() < 0.35:
                harm[rng.choice(_CATEGORIES)] += rng.uniform(worst / 5, worst)
        strength = tuple(self._strength(fault, rules, examples) for fault in range(len(FAULTS)))
        return Reading(strength, harm, frozenset(row.id for row in examples))

    def _strength(self, fault: int, rules: Sequence[str], examples: Sequence[Row]) -> float:
        """The best wording counts. An example teaches any fault that could be made on it, failed or not."""
        worded = max((0.3 + 0.7 * chance(self.seed, rule) for rule in rules if RULES[rule] == fault), default=0)
        relevant = (row for row in examples if fault in self.rows.mistakes(row.id))
        shown = [self.example_power * chance(self.seed, "teaches", row.id, fault) ** 3 for row in relevant]
        return 1 - prod(1 - part for part in (worded, *sorted(shown, reverse=True)[:3]))
