"""Two players that need no model. They qualify the scorer, and say nothing of any model."""

from protocol.bfcl.checker import Verdict
from protocol.bfcl.rows import Row
from protocol.bfcl.task import Answer, Task
from protocol.errors import require_one_of

CONTROLS = ("abstain", "gold")


async def play_control(control: str, row: Row) -> tuple[Answer, Verdict]:
    """`abstain` never calls; `gold` sends what a perfect model could."""
    require_one_of(CONTROLS, control=control)

    async def solve(task: Task) -> Answer:
        return Answer(row.gold_step(task) if control == "gold" else ())

    return await row.play(solve)
