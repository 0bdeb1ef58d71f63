"""Rounds of one workload on several systems. They take turns, in a new order each time, and clients start together."""

import asyncio
import multiprocessing
import random
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from statistics import median
from threading import Barrier

import uvloop

from bench.measure import cpu_seconds, percentile, table
from bench.stores import Running

SHAPES = {"1": (1, 1), "64": (64, 1), "1024": (1024, 1), "64x8": (8, 8)}
"""Agents in each process, and processes."""


@dataclass
class Round:
    latencies: list[float]
    seconds: float
    client_cpu: float
    server_cpu: float = 0.0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


Timed = Callable[[float], Awaitable[Round]]
"""Works for so many seconds."""
Client = Callable[[str, str, int], AbstractAsyncContextManager[Timed]]
"""Given a system's name, its address and a number of agents, it connects and warms up."""


def client_processes() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(8, multiprocessing.get_context("spawn"))


def _client(client: Client, name: str, address: str, agents: int, seconds: float, together: Barrier) -> Round:
    async def run() -> Round:
        async with client(name, address, agents) as timed:
            await asyncio.to_thread(together.wait, 120)
            result = await timed(seconds)
            await asyncio.to_thread(together.wait, 120)
            await asyncio.to_thread(together.wait, 120)
            return result

    return uvloop.run(run())


def one_round(
    pool: ProcessPoolExecutor, client: Client, name: str, store: Running, shape: str, seconds: float
) -> Round:
    agents, processes = SHAPES[shape]
    with multiprocessing.get_context("spawn").Manager() as manager:
        together = manager.Barrier(processes + 1)
        clients = [
            pool.submit(_client, client, name, store.address, agents, seconds, together) for _ in range(processes)
        ]
        together.wait(120)
        cpu = cpu_seconds(store.pid)
        together.wait(120)
        cpu = cpu_seconds(store.pid) - cpu  # Before the clients leave, and take PostgreSQL's processes with them.
        together.wait(120)
        parts = [each.result() for each in clients]
    latencies = [latency for part in parts for latency in part.latencies]
    return Round(latencies, max(part.seconds for part in parts), sum(part.client_cpu for part in parts), cpu)


def interleave(
    pool: ProcessPoolExecutor, client: Client, stores: Mapping[str, Running], shape: str, rounds: int, seconds: float
) -> dict[str, list[Round]]:
    results: dict[str, list[Round]] = {name: [] for name in stores}
    for _ in range(rounds):
        for name, store in random.sample(list(stores.items()), len(stores)):
            results[name].append(one_round(pool, client, name, store, shape, seconds))
    return results


def title(shape: str) -> str:
    agents, processes = SHAPES[shape]
    where = "in one process" if processes == 1 else f"over {processes} processes"
    return f"{agents * processes:,} agent{'s' * (agents > 1)} {where}"


def report(shape: str, system: str, unit: str, results: Mapping[str, list[Round]]) -> dict[str, float]:
    """Prints the table, and returns the median rates."""
    rates = {name: median(each.rate for each in done) for name, done in results.items()}
    table(
        title(shape),
        [system, f"{unit} a second", "Slowest round", "Fastest round", "p50 ms", "p99 ms", "Client µs", "Server µs"],
        (
            [
                name,
                rates[name],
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
    return rates
