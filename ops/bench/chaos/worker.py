"""A worker process for the chaos run: `worker.py SERVICE_PORT BOARD...`, with EPOCHBOARD_URL set."""

import asyncio
import sys
from contextlib import AsyncExitStack

from epochboard.client import connect
from support.provider import Provider
from support.tools import tools_for

WORKING = "working"


async def main(port: int, boards: list[str]) -> None:
    tools = tools_for(Provider(port), timeout=2, visible_within=1, attempts=20)
    async with AsyncExitStack() as stack:
        workers = []
        for name in boards:
            board = await stack.enter_async_context(connect(agent="worker", board=name, timeout=120))
            workers.append(await stack.enter_async_context(board.worker(*tools, lease=2)))
        print(WORKING, flush=True)
        await asyncio.gather(*(worker.serve_forever() for worker in workers))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), sys.argv[2:]))
