"""Shapley credit, as a weighted sum of coalition values. The weights show which coalitions matter."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import combinations
from math import comb
from random import Random

from protocol.errors import UsageError
from protocol.team import TeamGraph

Coalition = frozenset[str]  # The players that may run.
NOBODY: Coalition = frozenset()


class Game:
    """The players are a team's maskable agents; a role's credit is the sum over the players that use it."""

    def __init__(self, graph: TeamGraph, *, cap: int, skip: bool, random: Random) -> None:
        players = [agent.name for agent in graph.agents if agent.maskable]
        if cap <= len(players):
            raise UsageError(f"coalition_cap must be {len(players) + 1} or more for this team, not {cap}")
        self.everyone: Coalition = frozenset(players)
        self.roles = tuple(dict.fromkeys(graph.agent(player).role for player in players))
        self.sampled = 2 ** len(players) > cap
        orders = max(1, (cap - 2) // (len(players) - 1)) if self.sampled else 0

        # Fractions, so that equal credits tie exactly.
        self._weights: dict[Coalition, dict[str, Fraction]] = defaultdict(lambda: dict.fromkeys(self.roles, Fraction()))
        for before, player, weight in _sampled_joins(players, orders, random) if self.sampled else _all_joins(players):
            self._weights[before][graph.agent(player).role] -= weight
            self._weights[before | {player}][graph.agent(player).role] += weight

        # A team with no agent left scores 0, which takes no rollout to find out.
        known = {NOBODY} if skip and len(players) == len(graph.agents) else set()
        unknown = [coalition for coalition in self._weights if coalition != self.everyone and coalition not in known]
        # A coalition that weighs the same for every role shifts all credits alike and leaves their order as it is.
        idle = {coalition for coalition in unknown if skip and len(set(self._weights[coalition].values())) == 1}
        self.partial_teams = tuple(coalition for coalition in unknown if coalition not in idle)
        self.relative = any(any(self._weights[coalition].values()) for coalition in idle)

        # What a cycle must be able to afford does not depend on which orders happened to be drawn.
        by_chance = self.sampled and (len(self.roles) > 1 or not skip)
        self.most_coalitions = (
            2 + orders * (len(players) - 1) - len(known) if by_chance else 1 + len(self.partial_teams)
        )

    def credit(self, values: Mapping[Coalition, Fraction]) -> dict[str, Fraction]:
        """From the values of `everyone` and `partial_teams`. If `relative`, each is its distance from the mean."""
        credit = {
            role: sum((self._weights[coalition][role] * value for coalition, value in values.items()), Fraction())
            for role in self.roles
        }
        mean = sum(credit.values(), Fraction()) / len(credit) if self.relative else 0
        return {role: share - mean for role, share in credit.items()}


def _all_joins(players: Sequence[str]) -> Iterator[tuple[Coalition, str, Fraction]]:
    """Every way for a player to join a coalition, with its share of all the orders of arrival."""
    for player in players:
        others = [other for other in players if other != player]
        for size in range(len(players)):
            for before in combinations(others, size):
                yield frozenset(before), player, Fraction(1, len(players) * comb(len(others), size))


def _sampled_joins(players: Sequence[str], orders: int, random: Random) -> Iterator[tuple[Coalition, str, Fraction]]:
    for _ in range(orders):
        order = random.sample(players, len(players))
        for place, player in enumerate(order):
            yield frozenset(order[:place]), player, Fraction(1, orders)
