"""Brings the next log, and a replica that is loaded from it, up to the log in use."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from epochboard.schemas.batches import Batch, Chain, Position, Sealed, Stored, continuation
from epochboard.server.compaction import comparison, planning
from epochboard.server.compaction.draft import Draft
from epochboard.server.compaction.pace import Pace
from epochboard.server.compaction.rewrite import Plan, Rewrite
from epochboard.server.compaction.values import Values
from epochboard.server.core.model import snapshots
from epochboard.server.core.model.state import BrokenInvariant
from epochboard.server.log import reader
from epochboard.server.replica.replica import Replica
from epochboard.server.replica.shadow import Shadow

NEAR_EPOCHS = 600
NEAR_MESSAGES = 100
"""The board stands still only while the last few are carried."""


class Copy:
    def __init__(self, replica: Replica, rewrite: Rewrite, draft: Draft, shadow: Shadow, pace: Pace) -> None:
        self._replica, self._rewrite, self._draft, self._shadow = replica, rewrite, draft, shadow
        self._chain, self._pace, self._values = Chain(Position()), pace, Values(replica)
        self._checked = False
        self.committing = False
        """From here on the old log may name the new one."""

    async def make(self, plan: Plan, expected: Iterator[bytes]) -> None:
        """Returns once it has passed the check, and is only a little behind."""
        pace = self._pace
        async with aclosing(self._read(Chain(Position()), plan.through)) as batches:
            async for stored in batches:
                await pace.run(self._rewrite.study(stored.batch))
        await pace.run(self._rewrite.choose())
        await self._carry(plan.through)
        await self._check(expected)
        await self.catch_up()

    async def catch_up(self) -> None:
        replica = self._replica
        self._pace.close_in(self._behind)
        while True:
            await self._shadow.write_rows()
            if self._behind() <= NEAR_EPOCHS and replica.sequence - self._chain.sequence <= NEAR_MESSAGES:
                return
            await self._carry(replica.position)

    async def relieve_helper(self) -> None:
        """A helper cannot make the board give way to it. So it may never catch up, and no standstill waits for it."""
        await self._shadow.relieve_helper()
        self._pace.close_in(self._behind)

    async def finish(self) -> None:
        """The board must stand still from here until `commit` has returned."""
        self._pace.hurry()
        await self._carry(self._replica.position)

    async def commit(self) -> None:
        """The old log's fence decides, so it fails if anything has been logged that the new one lacks."""
        replica = self._replica
        planning.require_unneeded(replica.state, replica.history, self._rewrite.horizon)
        self.committing = True
        await replica.log.append(continuation(self._draft.log.generation.stream), replica.sequence)
        await replica.continue_in(self._shadow)

    def _behind(self) -> int:
        return self._replica.position.epoch - self._chain.position.epoch

    async def _read(self, chain: Chain, end: Position) -> AsyncGenerator[Stored, None]:
        async with aclosing(reader.one_by_one(self._replica.log, chain, end.sequence)) as batches:
            async for stored, _ in batches:
                yield stored
        if chain.position != end:
            raise BrokenInvariant(f"the log that was read is not the one that is served, at epoch {end.epoch}")

    async def _carry(self, end: Position) -> None:
        async with aclosing(self._read(self._chain, end)) as batches:
            async for stored in batches:
                await self._store(self._rewrite.carry(stored))
        await self._store(self._rewrite.flush())

    async def _check(self, expected: Iterator[bytes]) -> None:
        """A fresh replica must load from the broker's copy to the state that the leader had."""
        shadow, written = self._shadow, self._draft.position
        await shadow.catch_up(written.sequence, self._pace.give_way)
        for same in comparison.agree(expected, snapshots.capture(shadow.state)):
            if not same or shadow.chain.position != written:
                raise BrokenInvariant(f"the new log does not give the board's state at epoch {written.epoch}")
            await self._pace.give_way()
        self._checked = True

    async def _store(self, batches: Iterator[Batch | None]) -> None:
        draft = self._draft
        for batch in batches:
            if batch is not None:
                sealed, before = draft.seal(batch), draft.position
                async for part in self._values.needed_by(sealed):
                    await self._append(draft.seal_part(part))
                    await self._pace.give_way()
                await self._append(sealed if draft.position == before else draft.seal(batch))
            await self._pace.give_way()

    async def _append(self, sealed: Sealed) -> None:
        await self._draft.append(sealed)
        if self._checked:
            await self._shadow.follow(sealed, self._pace.give_way)
            if self._shadow.helped and self._pace.losing:
                await self.relieve_helper()
