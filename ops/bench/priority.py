"""Interactive turns and undo, on an idle server and on one that background work saturates."""

import asyncio
import multiprocessing
import random
import time
import uuid
from contextlib import suppress
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from statistics import median

import uvloop

from bench import stores, turns
from bench.drivers import KEYS
from bench.measure import percentile, table
from epochboard.client import Board, Conflict, Context, Overloaded, board_tool, connect

BACKGROUND_AGENTS = 1024
THINK_SECONDS = 0.005
INTERACTIVE_KEYS, BACKGROUND_KEYS = KEYS[:100], KEYS[100:]


async def _turn(board: Board, rng: random.Random, keys: list[str]) -> None:
    first, second = rng.sample(keys, 2)
    async with board.turn() as tx:
        await tx.get_many((first, second))
        tx.put(first, turns.value(rng))


def _background(url: str, stop: Event, accepted: "Synchronized[int]", shed: "Synchronized[int]") -> None:
    async def agent(board: Board, rng: random.Random) -> None:
        while not stopping.is_set():
            try:
                with suppress(Conflict):
                    await _turn(board, rng, BACKGROUND_KEYS)
                    accepted.value += 1
            except Overloaded as overloaded:
                shed.value += 1
                await asyncio.sleep(overloaded.retry_after * rng.uniform(0.5, 1.5))

    async def run() -> None:
        async with connect(url, agent="batch", priority="background") as board:
            agents = asyncio.gather(*(agent(board, random.Random(seed)) for seed in range(BACKGROUND_AGENTS)))
            await asyncio.to_thread(stop.wait)
            stopping.set()
            await agents

    stopping = asyncio.Event()
    uvloop.run(run())


async def _foreground(url: str, seconds: float) -> tuple[float, float, float]:
    """The p50 and p99 of interactive turns in ms, and then the median ms from a task's failure to its undo."""
    undone = asyncio.Event()

    @board_tool
    async def book(ctx: Context) -> None:
        pass

    @book.undo
    async def cancel(ctx: Context) -> None:
        undone.set()

    latencies, undos, rng = [], [], random.Random(1)
    async with connect(url, agent="chat", priority="interactive") as board:
        end = time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            await _turn(board, rng, INTERACTIVE_KEYS)
            latencies.append(time.perf_counter() - began)
            await asyncio.sleep(THINK_SECONDS)
    async with connect(url, agent="saga") as board, board.worker(book):
        for _ in range(20):
            undone.clear()
            with suppress(LookupError):
                async with board.task(uuid.uuid4().hex) as task:
                    await task.call(book, {})
                    began = time.perf_counter()
                    raise LookupError
            await undone.wait()
            undos.append(time.perf_counter() - began)
    return percentile(latencies, 0.5) * 1e3, percentile(latencies, 0.99) * 1e3, median(undos) * 1e3


async def _saturated(url: str, seconds: float) -> tuple[float, ...]:
    spawn = multiprocessing.get_context("spawn")
    stop, accepted, shed = spawn.Event(), spawn.Value("q", 0), spawn.Value("q", 0)
    process = spawn.Process(target=_background, args=(url, stop, accepted, shed))
    process.start()
    try:
        while accepted.value < 2 * BACKGROUND_AGENTS and process.is_alive():
            await asyncio.sleep(0.05)
        before, start = (accepted.value, shed.value), time.perf_counter()
        figures = await _foreground(url, seconds)
        elapsed = time.perf_counter() - start
        return *figures, (accepted.value - before[0]) / elapsed, (shed.value - before[1]) / elapsed
    finally:
        stop.set()
        await asyncio.to_thread(process.join)


async def run(rounds: int, seconds: float) -> None:
    results: dict[str, list[tuple[float, ...]]] = {"Idle": [], "Saturated": []}
    with stores.epochboard() as server:
        await turns.load("Epochboard", server.address)
        for _ in range(rounds):
            async with connect(server.address) as board:
                await board.history("none")
            results["Idle"].append((*await _foreground(server.address, seconds), 0, 0))
            results["Saturated"].append(await _saturated(server.address, seconds))
    table(
        f"One interactive agent beside {BACKGROUND_AGENTS:,} background agents",
        ["Server", "p50 ms", "p99 ms", "Failure to undo, ms", "Background turns a second", "Overloaded a second"],
        ([name, *map(median, zip(*done, strict=True))] for name, done in results.items()),
    )
