"""How long commits stop when a leader goes, on a cluster on loopback.

One client commits without rest. The figure is the longest time between two of its acknowledged commits, from the
last before the signal until commits have run steadily again. The exit status is 1 if a worst case misses its target.
"""

import argparse
import asyncio
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from time import monotonic

import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from bench.chaos.observing import broker_leader_of, is_warm, leader_of
from epochboard.client import Board, connect
from epochboard.ops.cli.logs import configure_logs
from epochboard.ops.cluster import BROKER_READY, SERVING, LocalCluster, local_cluster

STEADY_COMMITS = 100
REST_SECONDS = 3.0
"""For a node that has come back to catch up with its cluster."""
PATIENCE = 120.0


@dataclass(frozen=True)
class Case:
    name: str
    signal: signal.Signals
    target: float
    broker: bool = False


CASES = (
    Case("sequencer, kill -9", signal.SIGKILL, 3.0),
    Case("sequencer, SIGTERM", signal.SIGTERM, 0.5),
    Case("broker leader, kill -9", signal.SIGKILL, 12.0, broker=True),
)


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.05)


async def commit_for_ever(board: Board, acknowledged: list[float]) -> None:
    while True:
        await board.run(lambda tx: tx.increment("commits"))
        acknowledged.append(monotonic())


async def outage(cluster: LocalCluster, board: str, case: Case, acknowledged: list[float]) -> float:
    await until(lambda: is_warm(cluster, board))
    await asyncio.sleep(REST_SECONDS)
    victim = await broker_leader_of(cluster, board) if case.broker else leader_of(cluster, board)
    if victim is None:
        raise RuntimeError("The board lost its leader with no fault at work.")
    before = len(acknowledged)
    victim.signal(case.signal)
    await until(lambda: not victim.running)
    gone = len(acknowledged)
    await until(lambda: len(acknowledged) >= gone + STEADY_COMMITS)
    longest = max(later - earlier for earlier, later in pairwise(acknowledged[before - 1 :]))
    victim.start()
    await victim.says(BROKER_READY if case.broker else SERVING)
    return longest


async def measure(folder: str, rounds: int) -> bool:
    acknowledged: list[float] = []
    met = True
    async with (
        local_cluster(folder) as cluster,
        connect(folder, "timer", timeout=PATIENCE) as board,
        asyncio.TaskGroup() as group,
    ):
        committing = group.create_task(commit_for_ever(board, acknowledged))
        print(f"{'seconds without a commit':<26}{'median':>8}{'worst':>8}{'target':>8}   each")
        for case in CASES:
            times = [await outage(cluster, board.name, case, acknowledged) for _ in range(rounds)]
            met &= max(times) <= case.target
            figures = f"{statistics.median(times):>8.2f}{max(times):>8.2f}{case.target:>8.2f}"
            print(f"{case.name:<26}{figures}   {' '.join(f'{each:.2f}' for each in times)}", flush=True)
        committing.cancel()
        # The commit under way may land too.
        counted, stored = len(acknowledged), await board.get("commits")
    print(f"{counted:,} commits were acknowledged, and the board counts {stored:,}.")
    return met and stored - counted in (0, 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="of each case: 7")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds is at least 1")
    configure_logs("text", "error")
    with tempfile.TemporaryDirectory(prefix="epochboard-failover-") as folder:
        return 0 if uvloop.run(measure(folder, rounds)) else 1


if __name__ == "__main__":
    sys.exit(main())
