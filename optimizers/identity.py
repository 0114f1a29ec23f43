"""The method that proposes nothing, and so measures the seed prompts."""

from protocol.job import Method, Objective, Plan, Problem


class Identity(Method):
    name = "identity"

    async def optimize(self, objective: Objective) -> str:
        return "no_search"

    def plan(self, problem: Problem) -> Plan:
        return Plan("nothing: the seed prompts are scored as they are", rollouts=0)
