"""Triggers and started tasks: how soon a change is handled, how well handlers overlap, and what sleeping costs."""

import asyncio
import time
from statistics import median

from bench import stores
from bench.measure import cpu_seconds, in_parallel, percentile, table
from epochboard.client import Board, Change, Task, Turn, board_task, board_trigger, connect

HANDLERS, HANDLER_SECONDS, CHANGES = 64, 0.05, 3_840
SLEEPERS, IDLE_SECONDS = 10_000, 5.0


async def _latencies(board: Board) -> list[float]:
    """From the start of the `put` until its handler is running."""
    reached: asyncio.Queue[float] = asyncio.Queue()

    @board_trigger("idle/")
    async def note(tx: Turn, change: Change) -> None:
        reached.put_nowait(time.perf_counter())

    latencies = []
    async with board.worker(note):
        for number in range(200):
            start = time.perf_counter()
            await board.put("idle/key", number)
            latencies.append(await reached.get() - start)
            await asyncio.sleep(0.01)
    return latencies


async def _share_of_ideal(board: Board) -> float:
    @board_trigger("busy/", start="beginning")
    async def work(tx: Turn, change: Change) -> None:
        await asyncio.sleep(HANDLER_SECONDS)
        tx.increment("handled")

    await in_parallel([f"busy/{number}" for number in range(CHANGES)], lambda key: board.put(key, 1))
    async with board.worker(work, concurrency=HANDLERS):
        start = time.perf_counter()
        while await board.get("handled") != CHANGES:
            await asyncio.sleep(0.01)
        return CHANGES * HANDLER_SECONDS / HANDLERS / (time.perf_counter() - start)


async def _idle_cpu(pid: int) -> float:
    await asyncio.sleep(1)  # For the projections to catch up.
    before = cpu_seconds(pid) + time.process_time()
    await asyncio.sleep(IDLE_SECONDS)
    return (cpu_seconds(pid) + time.process_time() - before) / IDLE_SECONDS


async def _sleeping(board: Board, pid: int) -> tuple[float, float]:
    @board_task
    async def nap(task: Task) -> None:
        await task.sleep(86_400)

    async with board.worker(nap):
        before = await _idle_cpu(pid)
        await in_parallel([f"nap-{number}" for number in range(SLEEPERS)], lambda id: board.start(nap, id=id))
        while (await board.status()).started != {"waiting": SLEEPERS}:
            await asyncio.sleep(0.5)
        return before, await _idle_cpu(pid)


async def run(rounds: int) -> None:
    latencies, shares = [], []
    with stores.epochboard() as server:
        for round in range(rounds):
            async with connect(server.address, agent="bench", board=f"triggers-{round}") as board:
                latencies += await _latencies(board)
                shares.append(await _share_of_ideal(board))
    # A server of its own, since the boards above would fall asleep, and save snapshots, while the CPU time is read.
    with stores.epochboard() as server:
        async with connect(server.address, agent="bench", board="sleepers") as board:
            empty, sleeping = await _sleeping(board, server.pid)
    table(
        "Triggers and started tasks",
        ["What", "Figure"],
        [
            ["From a put to its idle trigger, median ms", percentile(latencies, 0.5) * 1e3],
            ["The same, p99 ms", percentile(latencies, 0.99) * 1e3],
            [f"{HANDLERS} handlers of {HANDLER_SECONDS * 1e3:.0f} ms, % of the ideal rate", median(shares) * 100],
            ["Server, broker and worker with no task, % of a core", empty * 100],
            [f"The same with {SLEEPERS:,} sleeping tasks", sleeping * 100],
        ],
    )
