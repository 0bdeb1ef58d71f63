"""Runs an example by itself. In a program of your own, pass `main` the folder of a running `epochboard serve`."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable

from epochboard.server import embedded


def run_locally(main: Callable[[str], Awaitable[object]]) -> None:
    async def with_server(folder: str) -> None:
        async with embedded(folder) as server:
            await main(server.url)

    with tempfile.TemporaryDirectory(prefix="epochboard-") as folder:
        asyncio.run(with_server(folder))
