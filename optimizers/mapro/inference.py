"""Exact maximum a posteriori inference by variable elimination. On a tree this is max-product message passing."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

# The roles that a factor is about: one, or a speaker and a reader.
Scope = tuple[str, ...]

_LOWEST_POTENTIAL = 1e-6
# Logarithms are summed as integers, so that equal choices tie whatever the order of the sum.
_LOG_UNIT = 2**40


@dataclass(frozen=True)
class Factor:
    scope: Scope
    potentials: Sequence[float]  # For each choice of candidates, in the order of itertools.product.
    weight: int = 1


def most_probable(sizes: Mapping[str, int], factors: Sequence[Factor]) -> dict[str, int]:
    """The candidate of each role that maximizes the weighted sum of log potentials. Ties go to low indices."""
    import numpy as np

    tables = [(factor.scope, np.reshape(_logs(factor), [sizes[role] for role in factor.scope])) for factor in factors]
    best_replies = []
    for role, neighbours in elimination_order(sizes, (factor.scope for factor in factors)):
        axes = (role, *neighbours)
        total = np.zeros([sizes[axis] for axis in axes], dtype=np.int64)
        for scope, table in tables:
            if role in scope:
                in_order = table.transpose([scope.index(axis) for axis in axes if axis in scope])
                total += in_order.reshape([sizes[axis] if axis in scope else 1 for axis in axes])
        tables = [(scope, table) for scope, table in tables if role not in scope]
        tables.append((neighbours, total.max(axis=0)))
        best_replies.append((role, neighbours, total.argmax(axis=0)))

    choice: dict[str, int] = {}
    for role, neighbours, best in reversed(best_replies):
        choice[role] = int(best[tuple(choice[neighbour] for neighbour in neighbours)])
    return {role: choice[role] for role in sizes}


def elimination_order(roles: Iterable[str], scopes: Iterable[Scope]) -> list[tuple[str, Scope]]:
    """Each role with its neighbours when it is removed. The role that needs the fewest new links goes first."""
    left = list(roles)
    links = {frozenset(scope) for scope in scopes}

    def neighbours(role: str) -> Scope:
        return tuple(other for other in left if other != role and frozenset((role, other)) in links)

    def fill(role: str) -> set[frozenset[str]]:
        return set(map(frozenset, combinations(neighbours(role), 2))) - links

    order = []
    while left:
        role = min(left, key=lambda role: len(fill(role)))
        order.append((role, neighbours(role)))
        links.update(fill(role))
        left.remove(role)
    return order


def _logs(factor: Factor) -> list[int]:
    clipped = (min(max(potential, _LOWEST_POTENTIAL), 1) for potential in factor.potentials)
    return [factor.weight * round(_LOG_UNIT * math.log(potential)) for potential in clipped]
