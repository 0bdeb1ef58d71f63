"""The hotel's side, a process of its own: it cancels a booking, and tells the board by its own receipt.

Arguments: the service's port, the board, the receipt. TARGET in the environment names the server, since
arguments are visible to other users and a URL holds a password.
"""

import asyncio
import os
import sys

from epochboard.client import connect
from support.provider import Provider, environment


async def cancel_from_another_process(target: str, board: str, provider: Provider, receipt: str) -> None:
    arguments = ("-P", "-m", "support.hotel_desk", str(provider.port), board, receipt)
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, env=environment(TARGET=target))
    if await process.wait():
        raise RuntimeError(f"The hotel's desk could not cancel {receipt}.")


async def main(port: str, name: str, receipt: str) -> None:
    provider = Provider(int(port))
    await provider.cancel(next(line for line in await provider.ledger() if line.receipt == receipt))
    async with connect(os.environ["TARGET"], agent="hotel-desk", board=name) as board:
        await board.invalidate(receipt, reason="the hotel is overbooked")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
