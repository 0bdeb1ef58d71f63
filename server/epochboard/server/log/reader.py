"""Reading a log as batches, checked against the hash chain and against what this server saw of it before."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec

from epochboard.schemas.base import UNREADABLE
from epochboard.schemas.batches import FORMAT, BrokenLog, Chain, NewerLog, Position, Sealed, Stored, continued_in
from epochboard.schemas.boards import Sleep
from epochboard.server.errors import LogDamaged, ServerProblem
from epochboard.server.log.stream import Log, Superseded, slices

SLICE_BYTES = 128 * 1024
"""Decoded between two turns of the event loop. Other boards are served while one loads."""


class _Ending(msgspec.Struct):
    format: int
    sleep: Sleep | None = None


def sleep_note(message: bytes) -> Sleep | None:
    """None for any other message, and for one that only loading the board could make sense of."""
    try:
        ending = msgspec.json.decode(message, type=_Ending)
    except UNREADABLE:
        return None
    return ending.sleep if ending.format == FORMAT else None


async def batches(log: Log, chain: Chain, until: int | None) -> AsyncGenerator[list[Stored], None]:
    """The batches past where `chain` stands, through message `until`; with None, for ever."""
    async with aclosing(log.read(chain.sequence, until=until)) as chunks:
        async for messages in chunks:
            for some in slices(messages, SLICE_BYTES):
                if stored := [each for sequence, data in some if (each := _feed(log, chain, sequence, data))]:
                    yield stored
                await asyncio.sleep(0)


async def one_by_one(log: Log, chain: Chain, until: int) -> AsyncGenerator[Sealed, None]:
    """Likewise, but it decodes each only when it is asked for it."""
    fed: list[bytes] = []
    async with aclosing(log.read(chain.sequence, until=until)) as chunks:
        async for messages in chunks:
            for sequence, data in messages:
                fed.append(data)
                if stored := _feed(log, chain, sequence, data):
                    yield Sealed(stored, fed)
                    fed = []


def _feed(log: Log, chain: Chain, sequence: int, message: bytes) -> Stored | None:
    try:
        return chain.feed(sequence, message)
    except NewerLog as error:
        raise _too_new(log, error) from None
    except BrokenLog as error:
        if stream := continued_in(message):
            raise Superseded(f"The log of the board {log.board} goes on in {stream}.") from None
        raise LogDamaged(f"The log of the board {log.board} cannot be used: {error}. {log.remedy}") from None


async def compactions(log: Log) -> int:
    """How many the log has been through, by its first message. 0 also if that is damaged."""
    with suppress(BrokenLog):
        if stored := Chain(Position()).feed(1, await log.get(1) or b""):
            return stored.position.origin.generation
    return 0


def require_reach(log: Log, end: Position, seen: Position, witness: str) -> None:
    """For a witness that saw the log before its last compaction, and so knows none of its hashes."""
    if end.epoch < seen.epoch or end.origin.unfinished:
        raise _lost(log, "is shorter than", seen, witness)


async def require_position(log: Log, position: Position, witness: str) -> None:
    """A broker can silently cut a log short, and then reuse its numbers. What was built from it remembers."""
    if not position.sequence:
        return
    doubt = log.doubt()
    while fault := await _fault_at(log, position):
        await log.require_current()
        await doubt.insist(_lost(log, fault, position, witness))


def _lost(log: Log, fault: str, seen: Position, witness: str) -> LogDamaged:
    return LogDamaged(
        f"The log of the board {log.board} {fault} the one that its {witness} saw, which reached epoch "
        f"{seen.epoch}: commits that were acknowledged may be missing. {log.remedy}"
    )


async def _fault_at(log: Log, position: Position) -> str:
    messages = [await log.get(sequence) for sequence in range(position.first_sequence, position.sequence + 1)]
    if None in messages:
        return "is shorter than"
    try:
        return "" if Chain.matches(position, [message or b"" for message in messages]) else "differs from"
    except NewerLog as error:
        raise _too_new(log, error) from None
    except BrokenLog:
        return "differs from"


def _too_new(log: Log, error: NewerLog) -> ServerProblem:
    return ServerProblem(f"The log of the board {log.board} cannot be used: {error}.")
