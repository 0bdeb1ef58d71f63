"""32 scripted agents add one finding each to one key. What counts is generations, which are what a model bills."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from statistics import median

from bench import stores
from bench.measure import table
from epochboard.client import Board, Conflict, Turn, connect

AGENTS = 32
THINK_SECONDS = 0.05


class Model:
    generations = 0

    async def generate(self, number: int) -> int:
        self.generations += 1
        await asyncio.sleep(THINK_SECONDS)
        return number


async def _rewrite(tx: Turn, model: Model, number: int) -> None:
    tx.put("findings", [*await tx.get("findings", default=[]), await model.generate(number)])


async def blind_retry(board: Board, model: Model, number: int) -> None:
    while True:
        with suppress(Conflict):
            async with board.turn() as tx:
                await _rewrite(tx, model, number)
            return


async def fair_retry(board: Board, model: Model, number: int) -> None:
    await board.run(lambda tx: _rewrite(tx, model, number))


async def repair(board: Board, model: Model, number: int) -> None:
    async def turn(tx: Turn) -> None:
        findings = await tx.get("findings", default=[])
        tx.put(
            "findings", [*findings, tx.conflict.draft["findings"][-1] if tx.conflict else await model.generate(number)]
        )

    await board.run(turn)


async def lock(board: Board, model: Model, number: int) -> None:
    async with board.turn() as tx:
        await tx.intend("findings")
        await _rewrite(tx, model, number)


async def append(board: Board, model: Model, number: int) -> None:
    async with board.turn() as tx:
        tx.append("findings", await model.generate(number))


async def key_each(board: Board, model: Model, number: int) -> None:
    await board.put(f"findings/{number}", [await model.generate(number)])


WAYS: dict[str, Callable[[Board, Model, int], Awaitable[None]]] = {
    "A version check, and blind retry": blind_retry,
    "`board.run`, generating again": fair_retry,
    "`board.run`, repairing the draft": repair,
    "A lock (`intend`)": lock,
    "`append`": append,
    "One key per finding": key_each,
}


async def _once(url: str, name: str, way: str) -> tuple[int, int, float]:
    async with connect(url, agent="bench", board=name) as board:
        model, start = Model(), time.perf_counter()
        await asyncio.gather(*(WAYS[way](board, model, number) for number in range(AGENTS)))
        seconds = time.perf_counter() - start
        return sum(map(len, (await board.scan("findings")).values())), model.generations, seconds


async def run(rounds: int) -> None:
    results: dict[str, list[tuple[int, int, float]]] = {way: [] for way in WAYS}
    with stores.epochboard() as server:
        for round in range(rounds):
            for number, way in enumerate(WAYS):
                results[way].append(await _once(server.address, f"contention-{round}-{number}", way))
    table(
        f"{AGENTS} agents on one key, {THINK_SECONDS * 1000:.0f} ms a generation",
        ["Way", "Findings kept", "Generations", "Seconds"],
        ([way, *map(median, zip(*done, strict=True))] for way, done in results.items()),
    )
