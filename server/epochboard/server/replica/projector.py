"""Feeds stored batches to the projections, in large transactions unless someone is waiting for them.

Rows are made on the event loop, while the sequencer waits for its next append. Made in the writer's thread, they would
keep the interpreter from it for a whole transaction's worth.
"""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable

import anyio
import structlog

from epochboard.projections.store import Projections, Rows
from epochboard.schemas.batches import Stored

logger = structlog.get_logger(__name__)

LINGER_SECONDS = 0.25
TRANSACTION_EVENTS = 3000
"""Larger transactions cost a little less, but writing one out delays the log's fsync for longer."""
BULK_EVENTS = 15_000
"""For when the projections are behind."""
RETRY_SECONDS = 1.0
FEW_BYTES = 4096
"""Batches wait until they have so many together. Making rows for one small batch at a time costs several times more."""
ROWS_BYTES = 128 * 1024
"""Past so many, they do not wait for a lull either."""


class Projector:
    def __init__(self, projections: Projections, advanced: Callable[[int], None]) -> None:
        self.projections = projections
        self.lock = asyncio.Lock()
        """Held while the projections move, so that a rebuild can make them stand still."""
        self._advanced = advanced
        self._stored: list[Stored] = []
        self._stored_bytes = 0
        self._gathering = Rows()
        self._closed: deque[Rows] = deque()
        """Transactions that take no more rows. The first may be under way."""
        self._fault: Exception | None = None
        self._waiters = 0
        self._arrived = asyncio.Event()
        self._hurry = asyncio.Event()
        self._moved = asyncio.Event()

    @property
    def epoch(self) -> int:
        return self.projections.position.epoch

    @property
    def backlog(self) -> int:
        self._make_rows()
        return self._gathering.size + sum(rows.size for rows in self._closed)

    def add(self, stored: Stored) -> None:
        # After a crash the projections are ahead of the snapshot, so replay passes batches that they already hold.
        if stored.position.place <= self.projections.position.place:
            self._advanced(self.epoch)
            return
        self._stored.append(stored)
        before, self._stored_bytes = self._stored_bytes, self._stored_bytes + stored.size
        if before < ROWS_BYTES <= self._stored_bytes:
            asyncio.get_running_loop().call_soon(self._make_rows)
        self._arrived.set()
        if self._waiters:
            self._hurry.set()

    def use_lull(self) -> None:
        """The caller is about to wait for the log."""
        if self._stored_bytes >= FEW_BYTES:
            asyncio.get_running_loop().call_soon(self._make_rows)

    def _make_rows(self) -> None:
        batches, self._stored, self._stored_bytes = self._stored, [], 0
        if self._fault is not None:
            return
        for stored in batches:
            try:
                self._gathering.add(stored)
            except Exception as error:
                # The loop would only log it. The half-made rows must never be written, nor anything after them.
                self._fault, self._gathering = error, Rows()
                self._hurry.set()
                return
            if self._gathering.size >= TRANSACTION_EVENTS:
                self._hurry.set()
            if self._gathering.size >= BULK_EVENTS:
                self._close_rows()

    def _close_rows(self) -> None:
        if self._gathering.size:
            self._closed.append(self._gathering)
            self._gathering = Rows()

    async def replace(self, swap: Callable[[Projections], Awaitable[None]]) -> None:
        """`swap` brings in projections that hold all that has been added. Nothing is added until this returns."""
        async with self.lock:
            self._stored, self._gathering, self._closed = [], Rows(), deque()
            with anyio.CancelScope(shield=True):
                await swap(self.projections)
        self._announce()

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
            with anyio.move_on_after(LINGER_SECONDS):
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
        """Writes what has been added so far."""
        self._make_rows()
        if self._fault is not None:
            raise self._fault
        self._close_rows()
        while self._closed:
            await self._transact()

    async def _transact(self) -> None:
        async with self.lock:
            if self._closed:
                # A transaction commits even if its caller is cancelled, so the queue must learn of it regardless.
                with anyio.CancelScope(shield=True):
                    await self.projections.apply(self._closed[0])
                self._closed.popleft()
        self._announce()

    def _announce(self) -> None:
        self._advanced(self.epoch)
        moved, self._moved = self._moved, asyncio.Event()
        moved.set()
