"""Reads a whole log again at each start, since a snapshot spares the replay that would meet damage to its older part.

A short log is checked before it is served. The rest of a long one is checked meanwhile, in a small share of the time.
"""

import asyncio
import time
from contextlib import aclosing

import structlog

from epochboard.schemas.batches import Chain, Position
from epochboard.server import replay
from epochboard.server.log import Log

logger = structlog.get_logger(__name__)

EAGER_SECONDS = 0.5
"""How long a start waits for the check."""
SHARE = 0.1


async def check(log: Log, end: Position, may_serve: asyncio.Event) -> None:
    """Raises `LogDamaged` unless the chain leads from the first message to `end`, which its caller has compared."""
    started = resumed = time.monotonic()
    async with aclosing(replay.batches(log, Chain(Position()), end.sequence)) as chunks:
        async for _ in chunks:
            if (now := time.monotonic()) - started > EAGER_SECONDS:
                may_serve.set()
                await asyncio.sleep(min(now - resumed, EAGER_SECONDS) * (1 / SHARE - 1))
            resumed = time.monotonic()
    may_serve.set()
    logger.debug("log_checked", board=log.board, epoch=end.epoch, seconds=round(time.monotonic() - started, 3))
