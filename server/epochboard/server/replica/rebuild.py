"""Replays a whole log into projections built aside, to swap them in or to compare them with the live ones."""

import asyncio
import time
from contextlib import aclosing

import anyio
from msgspec.structs import replace

from epochboard.projections.store import ProjectionDamaged, Projections, Rows
from epochboard.schemas.admin import Progress, Replay
from epochboard.schemas.batches import Chain, Position
from epochboard.server.errors import LogDamaged, ServerProblem
from epochboard.server.log import reader
from epochboard.server.replica import files
from epochboard.server.replica.projector import BULK_EVENTS, TRANSACTION_EVENTS
from epochboard.server.replica.replica import Replica

NEAR_MESSAGES = 200
"""The live projections stand still only for the last few messages."""


class Rebuild:
    def __init__(self, request: Replay, replica: Replica, total: int) -> None:
        self.request = request
        self.progress = Progress(0, total)
        self._replica, self._projector = replica, replica.projector
        self._chain = Chain(Position())
        self.ended = asyncio.Event()

    async def run(self) -> None:
        started, differences, problem = time.monotonic(), [], ""
        try:
            async with self._replica.rereading:
                differences = await self._replay()
        except (ServerProblem, OSError) as error:
            problem = str(error)
        except Exception as error:
            problem = f"The {self.request.purpose} failed: {type(error).__name__}: {error}"
        self.progress = replace(
            self.progress,
            finished=True,
            seconds=time.monotonic() - started,
            position=self._chain.position,
            differences=tuple(differences),
            problem=problem,
        )
        self.ended.set()

    async def _replay(self) -> list[str]:
        live = self._projector.projections
        await self._projector.reach(self.progress.total)
        with anyio.CancelScope(shield=True):
            aside, swapped = await Projections.open(self._replica.folder / files.ASIDE), False
        try:
            await aside.reset()
            while live.position.sequence - self._chain.sequence > NEAR_MESSAGES:
                await self._catch_up(aside, live.position.sequence)
            async with self._projector.lock:
                await self._catch_up(aside, live.position.sequence)
                if aside.position != live.position:
                    raise LogDamaged(
                        f"The log of the board {self._replica.log.board} is not the one that was projected."
                    )
                if self.request.purpose == "rebuild":
                    swapped = True
                    await live.replace_with(aside)
                    return []
                comparison = await live.compare(aside)
            return await comparison.differences()
        except ProjectionDamaged as damage:
            return [f"the projections' file is damaged: {damage}"]
        finally:
            with anyio.CancelScope(shield=True):
                await (live.free_replaced() if swapped else aside.discard())

    async def _catch_up(self, aside: Projections, until: int) -> None:
        rows, paused = Rows(), 0
        async with aclosing(reader.batches(self._replica.log, self._chain, until)) as chunks:
            async for chunk in chunks:
                for stored in chunk:
                    rows.add(stored)
                    if rows.size >= paused + TRANSACTION_EVENTS:
                        paused = rows.size
                        await asyncio.sleep(0)  # The board is being served meanwhile.
                if rows.size >= BULK_EVENTS or self._chain.sequence == until:
                    await aside.apply(rows)
                    rows, paused, epoch = Rows(), 0, aside.position.epoch
                    self.progress = Progress(epoch, max(epoch, self.progress.total))
