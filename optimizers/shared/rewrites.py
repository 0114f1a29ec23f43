"""Rewrites of a seed prompt that are made with no row and no score in sight."""

from collections.abc import Callable

from protocol.job import Bundle, Evidence, Objective, together

_SHORTEST = 40
_LONGEST, _GROWTH = 8000, 4  # Characters, or times the seed's length if that is more.


async def blind_rewrites(
    objective: Objective, role: str, count: int, *, direction: Callable[[int], str], temperature: float, attempts: int
) -> list[str]:
    """Up to `count` distinct rewrites, in request order. `direction` says how the nth request is to rewrite.

    Each attempt asks only for as many as are still missing, so no reply is surplus.
    """
    seed, asked = objective.seed_bundle[role], 0
    rewrites: list[str] = []
    for _ in range(attempts):
        numbers = range(asked, asked + count - len(rewrites))
        asked += len(numbers)
        proposals = await together(
            objective.propose(_brief(objective, role, direction(n)), temperature=temperature, draw=("rewrite", role, n))
            for n in numbers
        )
        for proposal in filter(None, proposals):
            prompt = Bundle({role: proposal})[role]  # As it would run, so that copies are recognized.
            if prompt == seed or prompt in rewrites:
                objective.reject_proposal("duplicate")
            elif len(prompt) < min(_SHORTEST, len(seed)):
                objective.reject_proposal("too_short")
            elif len(prompt) > max(_LONGEST, _GROWTH * len(seed)):
                objective.reject_proposal("too_long")
            else:
                rewrites.append(prompt)
    return rewrites


def _brief(objective: Objective, role: str, direction: str) -> list[str | Evidence]:
    return [
        "A team of language-model agents turns users' requests into function calls. Write a new system prompt "
        f"for its role {role}.",
        Evidence("The team", objective.graph.describe()),
        Evidence("The present prompt", objective.seed_bundle[role]),
        "Keep the role's duty, what it receives and what it hands on. The rules for the format of the answer are "
        "attached separately, so set none. The prompt must suit any request and any functions.",
        direction,
    ]
