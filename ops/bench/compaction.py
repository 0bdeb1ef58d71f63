"""Does a board with a retention stay within bounds on disk, and how much does a compaction slow it down?"""

import asyncio
import random
import time
from collections.abc import Awaitable
from contextlib import suppress
from statistics import median

from bench import stores
from bench.disks import bytes_in
from bench.drivers import KEYS, VALUE_BYTES
from bench.growth import Pauses
from bench.measure import in_parallel, table
from bench.storage import prose
from epochboard.client import Board, Conflict, connect

AGENTS = 64
STEADY_RATE = 1000
"""Turns a second."""
PERIODS = 10
SAMPLE_SECONDS = 0.05
ROUNDS = 5
PLAN_SECONDS = 1.0


class Turns:
    """Each reads two of 10,000 keys, and writes 256 bytes of prose to one."""

    def __init__(self, board: Board) -> None:
        self.board, self.count, self._rng = board, 0, random.Random(0)
        self._texts = [prose(self._rng, VALUE_BYTES) for _ in range(50_000)]

    async def load(self) -> None:
        await in_parallel(KEYS, lambda key: self.board.put(key, self._rng.choice(self._texts)))

    async def run(self, rate: float | None) -> None:
        """Until it is cancelled. With no rate, as fast as the board goes."""
        began, started = time.perf_counter(), 0

        async def agent() -> None:
            nonlocal started
            while True:
                started += 1
                if rate is not None:
                    await asyncio.sleep(began + started / rate - time.perf_counter())
                first, second = self._rng.sample(KEYS, 2)
                with suppress(Conflict):
                    async with self.board.turn() as tx:
                        await tx.get_many((first, second))
                        tx.put(first, self._rng.choice(self._texts))
                    self.count += 1

        await asyncio.gather(*(agent() for _ in range(AGENTS)))

    async def rate_during(self, work: Awaitable[object]) -> float:
        began, before = time.perf_counter(), self.count
        await work
        return (self.count - before) / (time.perf_counter() - began)


async def _steady(retention: float) -> list[list[object]]:
    """What is retained is what the keys and one period of turns take, before anything has been compacted."""
    with stores.scratch() as folder, stores.serve(folder) as server:
        async with connect(server.address, agent="bench") as board:
            turns = Turns(board)
            await turns.load()
            running = asyncio.create_task(turns.run(STEADY_RATE))
            await asyncio.sleep(retention)
            await board.history("none")
            retained, sizes, pauses = bytes_in(folder), [], Pauses(board)
            await board.configure(retention=retention)
            began, before = time.perf_counter(), turns.count
            while (seconds := time.perf_counter() - began) < PERIODS * retention:
                sizes.append(await asyncio.to_thread(bytes_in, folder))
                await asyncio.sleep(SAMPLE_SECONDS)
            running.cancel()
            return [
                [
                    f"Turns a second, for {PERIODS} times a retention of {retention:g} s",
                    (turns.count - before) / seconds,
                ],
                ["Retained, MB", retained / 1e6],
                ["Most disk, as a multiple of that", max(sizes) / retained],
                ["Mean disk, likewise", sum(sizes) / len(sizes) / retained],
                ["Longest wait for a read meanwhile, ms", pauses.stop()],
                ["Compactions", (await board.compact()).generation - 1],
            ]


async def _saturated(retention: float) -> list[float]:
    with stores.scratch() as folder, stores.serve(folder) as server:
        async with connect(server.address, agent="bench") as board:
            turns = Turns(board)
            await turns.load()
            running = asyncio.create_task(turns.run(None))
            before = await turns.rate_during(asyncio.sleep(2 * retention))
            await board.configure(retention=retention)
            pauses, compaction = Pauses(board), asyncio.ensure_future(board.compact())
            during = await turns.rate_during(asyncio.gather(compaction, _allow_no_other(board)))
            longest = pauses.stop()
            after = await turns.rate_during(asyncio.sleep(2 * retention))
            running.cancel()
            if not (done := compaction.result()).horizon or done.generation != 1:
                raise RuntimeError(f"One compaction was to drop some history, but the outcome is {done}.")
            return [before, during, after, 2 * during / (before + after), done.seconds, longest]


async def _allow_no_other(board: Board) -> None:
    """Once the plan is made. The next compaction would start at once, and slow the turns that are to be compared."""
    await asyncio.sleep(PLAN_SECONDS)
    await board.configure(retention=None)


async def disk(retention: float) -> None:
    table("Disk under steady load", ["Measure", "Figure"], await _steady(retention))


async def rate(retention: float, rounds: int = ROUNDS) -> None:
    """A round is long enough for the machine's speed to drift, so there are several."""
    done = [await _saturated(retention) for _ in range(rounds)]
    header = ["Round", "Turns a second before", "During", "After", "Share kept", "Seconds", "Longest wait, ms"]
    rows = [[number, *each] for number, each in enumerate(done, 1)]
    title = f"A compaction beside {AGENTS} agents that never rest"
    table(title, header, [*rows, ["Median", *map(median, zip(*done, strict=True))]])


async def run(retention: float) -> None:
    await disk(retention)
    await rate(retention / 3)
