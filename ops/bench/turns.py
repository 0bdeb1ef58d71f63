"""Turns a second, beside the stores that people would use instead.

All stores run in one session, and take turns round by round, in a new order each time. A refused turn is
tried again, and only accepted ones count; a latency runs from a turn's first read to its acceptance.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial

import uvloop

from bench.drivers import DRIVERS, KEYS, STAMP_BYTES, VALUE_BYTES, Driver
from bench.measure import in_parallel
from bench.rounds import Round, Timed, client_processes, interleave, report, title
from bench.stores import STORES, Missing

WARM_UP_SECONDS = 0.5
_FILLER = "x" * (VALUE_BYTES - STAMP_BYTES)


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


def load_now(name: str, address: str) -> None:
    uvloop.run(load(name, address))


@asynccontextmanager
async def client(name: str, address: str, agents: int) -> AsyncIterator[Timed]:
    async with DRIVERS[name](address, agents) as driver:
        await drive(driver, agents, WARM_UP_SECONDS)
        yield partial(drive, driver, agents)


def run(names: Sequence[str], shapes: Sequence[str], rounds: int, seconds: float) -> dict[str, dict[str, float]]:
    """Returns the median rates, by the shape's title and store."""
    rates = {}
    with ExitStack() as stack:
        pool = stack.enter_context(client_processes())
        stores = {}
        for name in names:
            try:
                stores[name] = stack.enter_context(STORES[name]())
            except Missing as missing:
                print(f"{name} is left out: {missing}.")
            else:
                pool.submit(load_now, name, stores[name].address).result()
        for shape in shapes:
            results = interleave(pool, client, stores, shape, rounds, seconds)
            rates[title(shape)] = report(shape, "Store", "Turns", results)
    return rates
