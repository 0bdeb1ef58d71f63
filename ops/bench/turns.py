"""Turns a second, beside the stores that people would use instead.

All stores run in one session, and take turns round by round, in a new order each time. A refused turn is
tried again, and only accepted ones count; a latency runs from a turn's first read to its acceptance.
"""

import asyncio
import multiprocessing
import random
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median
from threading import Barrier

import uvloop

from bench.drivers import DRIVERS, KEYS, STAMP_BYTES, VALUE_BYTES, Driver
from bench.measure import cpu_seconds, in_parallel, percentile, table
from bench.stores import STORES, Missing, Running

SHAPES = {"1": (1, 1), "64": (64, 1), "1024": (1024, 1), "64x8": (8, 8)}
"""Agents in each process, and processes."""
WARM_UP_SECONDS = 0.5
_FILLER = "x" * (VALUE_BYTES - STAMP_BYTES)


@dataclass
class Round:
    latencies: list[float]
    seconds: float
    client_cpu: float
    server_cpu: float = 0.0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def value(rng: random.Random) -> str:
    return f"{rng.getrandbits(4 * STAMP_BYTES):0{STAMP_BYTES}x}{_FILLER}"


async def drive(driver: Driver, agents: int, seconds: float) -> Round:
    latencies: list[float] = []
    rng, cpu, start = random.Random(), time.process_time(), time.perf_counter()

    async def agent() -> None:
        while (began := time.perf_counter()) < start + seconds:
            first, second = rng.choice(KEYS), rng.choice(KEYS)
            if first != second:
                while not await driver.turn(first, second, value(rng)):
                    pass
                latencies.append(time.perf_counter() - began)

    await asyncio.gather(*(agent() for _ in range(agents)))
    await driver.finish()
    return Round(latencies, time.perf_counter() - start, time.process_time() - cpu)


async def load(name: str, address: str) -> None:
    rng = random.Random(0)
    async with DRIVERS[name](address, 64) as driver:
        await in_parallel(KEYS, lambda key: driver.put(key, value(rng)))


def _load(name: str, address: str) -> None:
    uvloop.run(load(name, address))


def _client(name: str, address: str, agents: int, seconds: float, together: Barrier) -> Round:
    async def run() -> Round:
        async with DRIVERS[name](address, agents) as driver:
            await drive(driver, agents, WARM_UP_SECONDS)
            await asyncio.to_thread(together.wait, 120)
            result = await drive(driver, agents, seconds)
            await asyncio.to_thread(together.wait, 120)
            await asyncio.to_thread(together.wait, 120)
            return result

    return uvloop.run(run())


def _round(pool: ProcessPoolExecutor, name: str, store: Running, shape: str, seconds: float) -> Round:
    agents, processes = SHAPES[shape]
    with multiprocessing.get_context("spawn").Manager() as manager:
        together = manager.Barrier(processes + 1)
        clients = [pool.submit(_client, name, store.address, agents, seconds, together) for _ in range(processes)]
        together.wait(120)
        cpu = cpu_seconds(store.pid)
        together.wait(120)
        cpu = cpu_seconds(store.pid) - cpu  # Before the clients leave, and take PostgreSQL's processes with them.
        together.wait(120)
        parts = [client.result() for client in clients]
    latencies = [latency for part in parts for latency in part.latencies]
    return Round(latencies, max(part.seconds for part in parts), sum(part.client_cpu for part in parts), cpu)


def run(names: Sequence[str], shapes: Sequence[str], rounds: int, seconds: float) -> dict[str, dict[str, float]]:
    """Returns the median rates, by the shape's title and store."""
    rates = {}
    with ExitStack() as stack:
        pool = stack.enter_context(ProcessPoolExecutor(8, multiprocessing.get_context("spawn")))
        stores = {}
        for name in names:
            try:
                stores[name] = stack.enter_context(STORES[name]())
            except Missing as missing:
                print(f"{name} is left out: {missing}.")
            else:
                pool.submit(_load, name, stores[name].address).result()
        for shape in shapes:
            results: dict[str, list[Round]] = {name: [] for name in stores}
            for _ in range(rounds):
                for name, store in random.sample(list(stores.items()), len(stores)):
                    results[name].append(_round(pool, name, store, shape, seconds))
            _report(shape, results)
            rates[_title(shape)] = {name: median(each.rate for each in done) for name, done in results.items()}
    return rates


def _title(shape: str) -> str:
    agents, processes = SHAPES[shape]
    where = "in one process" if processes == 1 else f"over {processes} processes"
    return f"{agents * processes:,} agent{'s' * (agents > 1)} {where}"


def _report(shape: str, results: dict[str, list[Round]]) -> None:
    table(
        _title(shape),
        ["Store", "Turns a second", "Slowest round", "Fastest round", "p50 ms", "p99 ms", "Client µs", "Server µs"],
        (
            [
                name,
                median(each.rate for each in done),
                min(each.rate for each in done),
                max(each.rate for each in done),
                median(percentile(each.latencies, 0.5) for each in done) * 1e3,
                median(percentile(each.latencies, 0.99) for each in done) * 1e3,
                median(each.client_cpu / len(each.latencies) for each in done) * 1e6,
                median(each.server_cpu / len(each.latencies) for each in done) * 1e6,
            ]
            for name, done in results.items()
        ),
    )
