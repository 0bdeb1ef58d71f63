"""Feeds stored batches to the projections, in large transactions unless someone is waiting for them."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress

import structlog

from epochboard.projections.store import Projections
from epochboard.schemas.batches import Stored

logger = structlog.get_logger(__name__)

LINGER_SECONDS = 0.25
TRANSACTION_EVENTS = 5000
RETRY_SECONDS = 1.0


class Projector:
    def __init__(self, projections: Projections, advanced: Callable[[int], None]) -> None:
        self.projections = projections
        self.lock = asyncio.Lock()
        """Held while the projections move, so that a rebuild can make them stand still."""
        self._advanced = advanced
        self._queue: list[Stored] = []
        self._events = 0
        self._waiters = 0
        self._arrived = asyncio.Event()
        self._hurry = asyncio.Event()
        self._moved = asyncio.Event()

    @property
    def epoch(self) -> int:
        return self.projections.position.epoch

    @property
    def backlog(self) -> int:
        return self._events

    def add(self, stored: Stored) -> None:
        # After a crash the projections are ahead of the snapshot, so replay passes batches that they already hold.
        if stored.position.sequence <= self.projections.position.sequence:
            self._advanced(self.epoch)
            return
        self._queue.append(stored)
        self._events += len(stored.batch.events)
        self._arrived.set()
        if self._waiters or self._events >= TRANSACTION_EVENTS:
            self._hurry.set()

    async def reach(self, epoch: int) -> None:
        self._waiters += 1
        try:
            while self.epoch < epoch:
                self._hurry.set()
                await self._moved.wait()
        finally:
            self._waiters -= 1

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await self._hurry.wait()
            self._arrived.clear()
            self._hurry.clear()
            if not await self.try_flush():
                # Nothing is dropped: the batches stay queued, and admission slows if they pile up.
                await asyncio.sleep(RETRY_SECONDS)
                self._arrived.set()

    async def try_flush(self) -> bool:
        """False if the disk refused. What a stop leaves unwritten, the next start takes from the log."""
        try:
            await self.flush()
        except (OSError, sqlite3.OperationalError) as error:
            logger.warning("projections_not_written", cause=str(error))
            return False
        return True

    async def flush(self) -> None:
        while self._queue:
            # A transaction commits even if its caller is cancelled, so the queue must learn of it regardless.
            await asyncio.shield(self._transact())

    async def _transact(self) -> None:
        async with self.lock:
            count = events = 0
            while count < len(self._queue) and events < 2 * TRANSACTION_EVENTS:
                events += len(self._queue[count].batch.events) + 1
                count += 1
            if count:
                await self.projections.apply(self._queue[:count])
            del self._queue[:count]
            self._events -= events - count
        self._advanced(self.epoch)
        moved, self._moved = self._moved, asyncio.Event()
        moved.set()
