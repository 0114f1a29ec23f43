import asyncio
from contextlib import suppress

import pytest

from optimizers.shared.bridge import Bridge
from protocol.errors import Outage
from protocol.job import BudgetSpent


def swallowing(bridge, work, log):
    """A library that retries whatever fails."""

    def library():
        try:
            for _ in range(3):
                with suppress(Exception):
                    bridge.call(work)
                log.append("went on")
        finally:
            log.append("unwound")

    return library


async def test_calls_run_in_the_task_that_waits_and_return_their_results():
    async def double(number):
        assert asyncio.current_task() is waiting
        return 2 * number

    bridge, waiting = Bridge(), asyncio.current_task()
    assert await bridge.run(lambda: [bridge.call(double, 1), bridge.call(double, number=4)]) == [2, 8]


@pytest.mark.parametrize("failure", [Outage, BudgetSpent, KeyError])
async def test_a_library_cannot_swallow_a_failure(failure):
    async def fail():
        raise failure

    bridge, log = Bridge(), []
    with pytest.raises(failure):
        await bridge.run(swallowing(bridge, fail, log))
    assert log == ["unwound"]


async def test_cancelling_ends_the_call_and_the_thread():
    async def hang():
        started.set()
        await asyncio.Event().wait()

    bridge, log, started = Bridge(), [], asyncio.Event()
    running = asyncio.create_task(bridge.run(swallowing(bridge, hang, log)))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert log == ["unwound"]


async def test_the_librarys_own_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        await Bridge().run(lambda: 1 / 0)
