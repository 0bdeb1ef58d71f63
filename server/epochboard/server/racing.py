"""Running coroutines side by side, with plain exceptions rather than groups."""

import asyncio
from collections.abc import Awaitable


async def first_of(*work: Awaitable[object]) -> None:
    """Runs all until one ends, stops the others, and ends as that one did."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
