"""Durable effects a second, beside DBOS steps on PostgreSQL. Each task or workflow makes ten calls that do nothing."""

import asyncio
import multiprocessing
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import uvloop

from bench import stores
from bench.measure import table
from epochboard.client import Context, board_tool, connect

AGENTS = 64
CALLS = 10


async def _rate(
    saga: Callable[[], Awaitable[object]], finish: Callable[[], Awaitable[object]], seconds: float
) -> float:
    await asyncio.gather(*(saga() for _ in range(AGENTS)))
    start, calls = time.perf_counter(), 0

    async def agent() -> None:
        nonlocal calls
        while time.perf_counter() < start + seconds:
            await saga()
            calls += CALLS

    await asyncio.gather(*(agent() for _ in range(AGENTS)))
    await finish()
    return calls / (time.perf_counter() - start)


async def _epochboard(url: str, seconds: float) -> float:
    @board_tool
    async def echo(ctx: Context, number: int) -> int:
        return number

    async with connect(url, agent="bench") as board, board.worker(echo):

        async def saga() -> None:
            async with board.task(uuid.uuid4().hex) as task:
                for number in range(CALLS):
                    await task.call(echo, {"number": number})

        return await _rate(saga, lambda: board.history("none"), seconds)


async def _dbos(url: str, seconds: float) -> float:
    from dbos import DBOS

    async def echo(number: int) -> int:
        return number

    async def saga() -> None:
        for number in range(CALLS):
            await step(number)

    quiet = {"run_admin_server": False, "log_level": "ERROR"}
    DBOS(config={"name": "bench", "system_database_url": url, "sys_db_pool_size": AGENTS, **quiet})
    step, workflow = DBOS.step()(echo), DBOS.workflow()(saga)
    DBOS.launch()
    try:
        return await _rate(workflow, lambda: asyncio.sleep(0), seconds)
    finally:
        DBOS.destroy()


def measure(name: str, url: str, seconds: float) -> float:
    return uvloop.run((_epochboard if name == "Epochboard" else _dbos)(url, seconds))


def run(rounds: int, seconds: float) -> None:
    with stores.epochboard() as ours, stores.postgres() as theirs:
        urls = {"Epochboard": ours.address, "DBOS on PostgreSQL": theirs.address}
        rates: dict[str, list[float]] = {name: [] for name in urls}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            for _ in range(rounds):
                for name, url in urls.items():
                    rates[name].append(pool.submit(measure, name, url, seconds).result())
    table(
        f"Durable effects, {AGENTS} agents",
        ["System", "Effects a second", "Slowest round", "Fastest round"],
        ([name, median(done), min(done), max(done)] for name, done in rates.items()),
    )
