"""Reading a log as batches, checked against the hash chain and against what this server saw of it before."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from epochboard.schemas.batches import BrokenLog, Chain, Position, Stored
from epochboard.server.log import Log
from epochboard.server.problems import LogDamaged

_ADVICE = "Restore the board from a backup into an empty folder; see the runbook."


async def batches(log: Log, chain: Chain, until: int | None) -> AsyncGenerator[list[Stored], None]:
    """The batches past where `chain` stands, through message `until`; with None, for ever."""
    async with aclosing(log.read(chain.sequence, until=until)) as chunks:
        async for messages in chunks:
            try:
                stored = [each for sequence, data in messages if (each := chain.feed(sequence, data))]
            except BrokenLog as error:
                raise LogDamaged(f"The log of the board {log.board} cannot be used: {error}. {_ADVICE}") from None
            if stored:
                yield stored
            await asyncio.sleep(0)


async def require_position(log: Log, position: Position, witness: str) -> None:
    """A broker can silently cut a log short, and then reuse its numbers. What was built from it remembers."""
    if not position.sequence:
        return
    messages = [await log.get(sequence) for sequence in range(position.first_sequence, position.sequence + 1)]
    try:
        holds = None not in messages and Chain.holds(position, [message or b"" for message in messages])
    except BrokenLog:
        holds = False
    if not holds:
        fault = "is shorter than" if None in messages else "differs from"
        raise LogDamaged(
            f"The log of the board {log.board} {fault} the one that its {witness} saw, which reached epoch "
            f"{position.epoch}: commits that were acknowledged may be missing. {_ADVICE}"
        )
