"""What a turn and a large value cost in disk, and what 2 GB of live large values cost in memory."""

import base64
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pydoc_data.topics import topics

from bench import stores
from bench.disks import bytes_in
from bench.drivers import KEYS, VALUE_BYTES
from bench.measure import in_parallel, megabytes, table
from epochboard.client import Conflict, connect
from epochboard.ops.cluster import local_cluster

AGENTS = 64
MIB = 1 << 20
TEXT = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore").decode()
"""Real prose that every Python has: its language reference."""
_WORDS = TEXT.split()


def prose(rng: random.Random, size: int) -> str:
    """Runs of four words from all over the text. Longer runs would repeat, and compress better than new text."""
    runs = (_WORDS[at : at + 4] for at in rng.choices(range(len(_WORDS)), k=size // 12))
    return " ".join(word for run in runs for word in run)[:size]


def noise(rng: random.Random, size: int) -> str:
    """What an image or an archive looks like in JSON. The broker cannot compress it."""
    return base64.b64encode(rng.randbytes(size * 3 // 4)).decode()[:size]


def _disk(folder: Path, parts: tuple[str, str] = ("nats", "boards")) -> list[int]:
    """The broker's bytes, and the server's."""
    return [bytes_in(folder / part) for part in parts]


async def _commit(target: str | Path, commits: int) -> None:
    rng = random.Random(0)
    async with connect(target, agent="bench") as board:

        async def turn(number: int) -> None:
            first, second = rng.sample(KEYS, 2)
            while True:
                with suppress(Conflict):
                    async with board.turn() as tx:
                        await tx.get_many((first, second))
                        tx.put(first, prose(rng, VALUE_BYTES))
                    return

        await in_parallel(range(commits), turn, AGENTS)
        await board.history("none")


async def _turns(commits: int, replicated: bool) -> list[object]:
    """The whole folder counts: also the live keys' snapshot, and the broker's last block, which is not compressed."""
    with stores.scratch() as folder:
        if replicated:
            async with local_cluster(folder, servers=1):
                await _commit(folder, commits)
            sizes = _disk(folder, ("broker-1", "server-1"))
        else:
            with stores.serve(folder) as server:
                await _commit(server.address, commits)
            sizes = _disk(folder)
    log, rest = (size // commits for size in sizes)
    return ["One of three" if replicated else "The only one", AGENTS, commits, log, rest, log + rest]


async def _values(make: Callable[[random.Random, int], str], size: int, count: int) -> list[object]:
    """The largest differ only in their start. That saves no room, since compression looks a megabyte back."""
    text = make(random.Random(0), size - 10)

    def value(number: int) -> str:
        return f"{number:08}{text}" if size > MIB else make(random.Random(number), size)

    with stores.scratch() as folder:
        with stores.serve(folder) as server:
            async with connect(server.address, agent="bench") as board:

                async def read(number: int) -> None:
                    if await board.get(f"large/{number}") != value(number):
                        raise RuntimeError(f"value {number} came back changed")

                await in_parallel(range(count), lambda number: board.put(f"large/{number}", value(number)), 2)
                await in_parallel(range(count), read, 2)
                peak = megabytes(server.pid, "VmHWM")
        disk = sum(_disk(folder)) / (size * count)
    return [f"{count:,} of {size // 1024:,} KiB, {make.__name__}", disk, peak]


async def run_turns(commits: int) -> None:
    rows = [await _turns(commits, replicated) for replicated in (False, True)]
    table("Bytes of disk a turn", ["Copy", "Agents", "Turns", "Log", "Projections and snapshot", "In all"], rows)


async def run_values(total: int) -> None:
    """`total` is in MiB."""
    rows = [await _values(noise, 32 * MIB, total // 32)]
    rows += [await _values(make, 400 * 1024, 50) for make in (noise, prose)]
    table("Large values", ["Live values", "Disk, times their size", "Server's peak MB"], rows)
