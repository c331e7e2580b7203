"""Slow work is shared fairly, and stops when its caller leaves."""

import asyncio
import threading

from dragoman.addon.engine.lanes import Lane, Task
from dragoman.providers.core.steps import raise_if_abandoned


def submit(lane, caller, work):
    done = asyncio.get_running_loop().create_future()
    task = Task(work, done.set_result)
    lane.submit(caller, task)
    return task, done


def test_one_caller_never_takes_every_thread():
    async def scene():
        lane, release = Lane("test", 3), threading.Event()
        slow = [submit(lane, "alice", lambda: release.wait(20))[1] for _ in range(10)]
        assert await submit(lane, "bob", lambda: "bob's")[1] == "bob's"
        assert not any(each.done() for each in slow)
        release.set()
        assert await asyncio.gather(*slow) == [True] * 10

    asyncio.run(scene())


def test_callers_take_turns():
    async def scene():
        lane, order = Lane("test", 1), []
        callers = ["alice"] * 5 + ["bob"] * 2
        await asyncio.gather(*(submit(lane, each, lambda each=each: order.append(each))[1] for each in callers))
        return order

    assert asyncio.run(scene()) == ["alice", "alice", "bob", "alice", "bob", "alice", "alice"]


def test_abandoned_work_stops_or_never_starts():
    started, never = threading.Event(), []

    def endless():
        started.set()
        for _ in range(2000):
            raise_if_abandoned()
            threading.Event().wait(0.01)
        never.append("finished")

    async def scene():
        lane = Lane("test", 1)
        tasks = [submit(lane, "alice", work)[0] for work in (endless, lambda: never.append("started"))]
        started.wait(20)
        for task in tasks:
            task.cancel()
        return await submit(lane, "alice", lambda: 1 / 0)[1]

    assert isinstance(asyncio.run(scene()), ZeroDivisionError) and not never
