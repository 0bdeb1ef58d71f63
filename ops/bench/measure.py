"""What the benchmarks share: closed loops, percentiles, processes' CPU time and memory, and tables."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


async def in_parallel(items: Iterable[T], work: Callable[[T], Awaitable[object]], agents: int = 64) -> None:
    remaining = iter(items)

    async def agent() -> None:
        for item in remaining:
            await work(item)

    await asyncio.gather(*(agent() for _ in range(agents)))


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def cpu_seconds(pid: int) -> float:
    """Of a process and its living descendants. Linux only; elsewhere 0."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0.0
    own = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(child)) for children in lists for child in children.split())


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """Resident memory; with "VmHWM", its peak. Linux only."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, which is how the manual shows it."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if not isinstance(value, int | float):
        return str(value)
    return (
        f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    )
