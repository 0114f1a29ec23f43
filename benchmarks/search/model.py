"""The simulated model: one script that plays every agent, the reflector and the judges."""

from collections import Counter
from random import Random

from benchmarks.search.landscape import Landscape, chance
from benchmarks.search.reflector import DRAFT, Reflector
from protocol.bfcl.rows import Row
from protocol.hashing import stable_seed
from protocol.team import Team
from protocol.team.contract import HEADING
from protocol.testing.models import RowFinder, as_agent
from protocol.testing.server import Received, Say
from topologies.layouts import CALL_LIST_SHAPE
from topologies.sequential.stages import STAGES

_FOLLOWS_PEERS = 0.6


class SimulatedModel:
    """For single, sequential and decentralized teams. A reply depends on the request and the landscape alone."""

    def __init__(self, landscape: Landscape, team: Team) -> None:
        self.landscape, self.roles = landscape, team.graph.roles
        self._finder = RowFinder(landscape.rows.by_id.values())
        self._reflector = Reflector(landscape, team.seed_bundle())

    def __call__(self, request: Received) -> Say | str:
        if request.system and (row := self._finder.find(request)):
            return self._as_agent(request, row)
        text = f"{request.system}\n{request.conversation}"
        return self._reflector.reply(text, Random(stable_seed(self.landscape.seed, text, request.body["seed"])))

    def _as_agent(self, request: Received, row: Row) -> Say:
        fault, rows = self._fault(request, row), self.landscape.rows
        note = f"(draft {'-' if fault is None else fault})"
        if HEADING not in request.system and CALL_LIST_SHAPE not in request.conversation:
            return Say(f"Here is my reading of the request. {note}")
        return as_agent(request, rows.gold(row.id) if fault is None else rows.mistakes(row.id)[fault].calls, note)

    def _fault(self, request: Received, row: Row) -> int | None:
        seed = request.body["seed"]
        sample = seed if request.body["temperature"] else None
        heard = [None if draft == "-" else int(draft) for draft in DRAFT.findall(request.conversation)]
        if len(self.roles) > 1:
            role = next((role for role in self.roles if STAGES[role].instruction in request.conversation), None)
            handed = heard[-1] if heard else None
            return self.landscape.fault_made(row, role or self.roles[-1], request.system, handed, sample)
        if heard and chance(self.landscape.seed, "follows", seed) < _FOLLOWS_PEERS:
            return Counter(heard).most_common(1)[0][0]
        return self.landscape.fault_made(row, self.roles[0], request.system, None, sample)
