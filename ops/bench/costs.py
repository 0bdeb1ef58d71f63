"""What should cost the same at any size, or in proportion to its reach."""

import asyncio
import time
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

from bench import drivers, stores, turns
from bench.measure import in_parallel, table
from epochboard.client import Board, connect

WATCHES, OPEN_TURNS = 1000, 10_000


async def _append(board: Board, key: str, items: int = 1) -> None:
    async with board.turn() as tx:
        for _ in range(items):
            tx.append(key, "a finding")


async def _appends(url: str) -> list[list[object]]:
    async with connect(url, agent="bench", board="appends") as board:
        await in_parallel(range(100), lambda _: _append(board, "long", 1000), agents=2)
        await board.history("none")
        times: dict[str, list[float]] = {"short": [], "long": []}
        for number in range(1000):
            await board.put("short", ["a finding"] * 100)
            for key in sorted(times, reverse=number % 2 == 0):
                began = time.perf_counter()
                await _append(board, key)
                times[key].append(time.perf_counter() - began)
    return [
        ["Append to a list of 100, median ms", median(times["short"]) * 1e3],
        ["Append to a list of 100,000, median ms", median(times["long"]) * 1e3],
    ]


async def _retraction(url: str, reach: int, sample: int) -> float:
    """A fact, and fifty chains of commits on it, each commit reading the one before."""
    async with connect(url, agent="bench", board=f"retraction-{reach}-{sample}") as board:
        fact = await board.put("fact", 1)

        async def chain(number: int) -> None:
            source = "fact"
            for link in range(reach // 50):
                async with board.turn() as tx:
                    tx.put(key := f"chain/{number}/{link}", await tx.get(source) + 1)
                source = key

        await asyncio.gather(*map(chain, range(50)))
        await board.history("none")
        began = time.perf_counter()
        reached = await board.retract(fact, reason="benchmark")
        await board.history("none")
        if len(reached.commits) != reach + 1:
            raise RuntimeError(f"The retraction reached {len(reached.commits)} commits, not {reach + 1}.")
        return (time.perf_counter() - began) * 1e3


async def _rate(url: str, seconds: float, bystanders: bool) -> float:
    async def idle(board: Board, number: int) -> object:
        async for change in board.watch(f"quiet/{number}/"):
            return change
        raise RuntimeError("A watch ended.")

    watches = []
    async with AsyncExitStack() as stack:
        if bystanders:
            board = await stack.enter_async_context(connect(url, agent="bystander"))
            open_turns = [board.turn() for _ in range(OPEN_TURNS)]
            await in_parallel(open_turns, lambda tx: tx.get(f"other/{tx.id}"))
            watches = [asyncio.create_task(idle(board, number)) for number in range(WATCHES)]
        driver = await stack.enter_async_context(drivers.epochboard(url, 64))
        drive = partial(turns.drive, driver, 64)
        await drive(turns.WARM_UP_SECONDS)
        rate = (await drive(seconds)).rate
        # Each must have been waiting all along: it hears of a change now, and of none before.
        if any(watch.done() for watch in watches):
            raise RuntimeError("A watch was not idle.")
        await in_parallel(range(len(watches)), lambda number: driver.put(f"quiet/{number}/key", "news"))
        await asyncio.wait_for(asyncio.gather(*watches), 60)
        return rate


async def run(rounds: int, seconds: float) -> None:
    with stores.epochboard() as server:
        url = server.address
        rows = await _appends(url)
        for reach in (1000, 10_000):
            times = [await _retraction(url, reach, sample) for sample in range(rounds)]
            rows.append([f"Retraction of a fact and {reach:,} commits on it, ms", median(times)])
        await turns.load("Epochboard", url)
        rates = [(await _rate(url, seconds, False), await _rate(url, seconds, True)) for _ in range(rounds)]
    alone, beside = map(median, zip(*rates, strict=True))
    rows.append(["Turns a second, alone", alone])
    rows.append([f"Turns a second beside {WATCHES:,} idle watches and {OPEN_TURNS:,} open turns", beside])
    table("Costs", ["Measure", "Figure"], rows)
