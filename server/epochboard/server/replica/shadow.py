"""A second copy of a board, loaded from a log that has replaced the one in use, or is about to."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from secrets import token_hex

import anyio

from epochboard.projections.builder import Builder, GiveWay
from epochboard.projections.helper import Helper, HelperFailed
from epochboard.projections.store import Projections
from epochboard.projections.writer import delete_files
from epochboard.schemas.batches import Chain, Position, Sealed
from epochboard.server.core.model import checkpoints
from epochboard.server.core.model.state import BrokenInvariant, State
from epochboard.server.log import reader
from epochboard.server.log.stream import Log

MOST_HELPERS = 2
"""At once, for all boards. Each takes the memory of an interpreter."""
_helpers: set[Path] = set()
"""Their files."""


class Shadow:
    def __init__(self, log: Log, path: Path, builder: Builder | Helper) -> None:
        self.log, self.state, self.chain = log, State(), Chain(Position())
        self._path, self._builder = path, builder

    @classmethod
    async def open(cls, log: Log, path: Path, *, helped: bool = False) -> "Shadow":
        """Its caller ends it, with `discard`. If it is `helped`, another process may begin its projections."""
        with anyio.CancelScope(shield=True):
            if helped and len(_helpers) < MOST_HELPERS:
                # A name of its own: a helper that gets no CPU time may outlive its server, and act on a last order.
                _helpers.add(path := path.with_name(f"{path.name}.{token_hex(4)}"))
                try:
                    return cls(log, path, await Helper.start(path))
                except BaseException:
                    _helpers.discard(path)
                    raise
            projections = await Projections.draft(path)
        return cls(log, path, Builder(projections))

    @property
    def helped(self) -> bool:
        return isinstance(self._builder, Helper)

    async def catch_up(self, until: int, give_way: GiveWay) -> None:
        async with aclosing(reader.one_by_one(self.log, self.chain, until)) as batches:
            async for sealed in batches:
                checkpoints.replay(self.state, sealed.stored.batch)
                await give_way()
                await self._project(sealed, give_way)

    async def follow(self, sealed: Sealed, give_way: GiveWay) -> None:
        """Takes a batch from its writer. Only the projections go on, so the state is let go."""
        self.state, self.chain = State(), Chain(sealed.stored.position)
        await self._project(sealed, give_way)

    async def _project(self, sealed: Sealed, give_way: GiveWay) -> None:
        if isinstance(builder := self._builder, Builder):
            await builder.add(sealed.stored, give_way)
        else:
            await builder.add(sealed.messages)
            if builder.starved:
                await self.relieve_helper()

    async def write_rows(self) -> None:
        await self._builder.write_rows()

    async def relieve_helper(self) -> None:
        """This process goes on from where the helper has come, if there is one."""
        if isinstance(helper := self._builder, Helper):
            await helper.finish()
            await self._end(helper)
            with anyio.CancelScope(shield=True):
                self._builder = builder = Builder(await Projections.open(self._path))
            if builder.projections.position != self.chain.position:
                raise HelperFailed("left a file that does not end where the new log does")

    async def replace(self, live: Projections) -> None:
        if not isinstance(builder := self._builder, Builder):
            raise BrokenInvariant("the new projections are still with their helper")
        await builder.write_rows()
        await live.replace_with(builder.projections)

    async def discard(self) -> None:
        with anyio.CancelScope(shield=True):
            if isinstance(self._builder, Builder):
                await self._builder.projections.discard()
            else:
                await self._end(self._builder)
                await asyncio.to_thread(delete_files, self._path)

    async def _end(self, helper: Helper) -> None:
        _helpers.discard(self._path)
        await helper.end()
