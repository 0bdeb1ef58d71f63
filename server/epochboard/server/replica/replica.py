"""A server's copy of one board: the state, its history and the projections, all at one place in the log."""

import asyncio
from contextlib import aclosing
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from epochboard.projections.store import Projections
from epochboard.schemas.batches import Chain, Position, Stored
from epochboard.schemas.boards import Sleep
from epochboard.server.core.model import checkpoints
from epochboard.server.core.model.history import History
from epochboard.server.core.model.state import State
from epochboard.server.errors import LogDamaged
from epochboard.server.log import reader
from epochboard.server.log.stream import Log
from epochboard.server.replica import files
from epochboard.server.replica.projector import BULK_EVENTS, Projector
from epochboard.server.replica.shadow import Shadow
from epochboard.server.replica.snapshot_keeper import SnapshotKeeper


class Replica:
    def __init__(
        self, log: Log, folder: Path, state: State, position: Position, projections: Projections, tasks: TaskGroup
    ) -> None:
        self.log, self.folder = log, folder
        self.state = state
        self.position = position
        self.sequence = position.sequence
        """The stream's last known message. It is past `position` if a leader died in the middle of a batch."""
        self.sleep: Sleep | None = None
        """The note on the last batch, if that put the board to sleep."""
        self.ahead = False
        """Whether the state holds decisions that the log has not acknowledged."""
        self.history = History(projections.archive, state.epoch, position.origin.horizon)
        self.projector = Projector(projections, lambda epoch: self.history.advance(min(epoch, self.state.epoch)))
        self.files_origin = position.origin
        """No file of this server holds anything of an earlier log than this."""
        self.rereading = asyncio.Lock()
        """Held by a rebuild or a compaction, since neither can run beside the other."""
        self._chain = Chain(min(position, projections.position, key=lambda each: each.sequence))
        self._snapshots = SnapshotKeeper(folder / files.SNAPSHOT, state, tasks)

    @classmethod
    async def open(cls, log: Log, folder: Path, projections: Projections, tasks: TaskGroup) -> "Replica":
        """Refuses a log that is not the one that the snapshot and the projections were made from.

        Its snapshots are written in `tasks`.
        """
        state, position = await files.load(log, folder, projections)
        replica = cls(log, folder, state, position, projections, tasks)
        await replica.follow(await log.last_sequence())
        origin = replica.files_origin = replica.position.origin
        if origin.unfinished or (log.generation.kind == "compacted" and not origin.generation):
            raise LogDamaged(f"The log of the board {log.board} ends within its checkpoint. {log.remedy}")
        await replica.projector.flush()
        return replica

    async def follow(self, until: int | None) -> None:
        """Applies what others have appended, through message `until`; with None, until it is cancelled."""
        try:
            if until is None or until > self._chain.sequence:
                await self._follow(until)
        finally:
            self.sequence = max(self.sequence, self._chain.sequence)

    async def _follow(self, until: int | None) -> None:
        async with aclosing(reader.batches(self.log, self._chain, until)) as chunks:
            async for chunk in chunks:
                for stored in chunk:
                    if stored.position.sequence > self.position.sequence:
                        checkpoints.replay(self.state, stored.batch)
                        if stored.batch.checkpoint:
                            self.history.compacted(stored.position.epoch)
                        for logged in stored.batch.logged():
                            self.history.add(logged)
                        self.stored(stored)
                    else:
                        self.projector.add(stored)
                if self.projector.backlog >= BULK_EVENTS:
                    await self.projector.flush()

    def stored(self, stored: Stored) -> None:
        """The log has acknowledged this batch, and the state is as it left it."""
        self.position, self.sequence = stored.position, stored.position.sequence
        self.sleep = stored.batch.sleep
        self.projector.add(stored)
        if not stored.position.origin.unfinished:
            self._snapshots.stored(stored)

    async def continue_in(self, shadow: Shadow) -> None:
        """The log has named the shadow's as its successor. The state is the same in both, so it stays."""
        self.ahead = True  # Until the projections are of the new log, this replica is good only for closing.
        await self.projector.replace(shadow.replace)
        self.log, self.position, self.ahead = shadow.log, shadow.chain.position, False
        self.sequence = self.position.sequence
        self.history.compacted(self.position.origin.horizon)

    async def drop_old_files(self) -> None:
        """What is left to do after `continue_in`, and need not hold up the board."""
        await self.projector.projections.free_replaced()
        await self._snapshots.discard()
        await asyncio.to_thread(files.note_stream, self.folder, self.log.generation)
        self.files_origin = self.position.origin

    async def close(self, *, save: bool) -> None:
        """A state that is ahead of the log is never saved."""
        with anyio.CancelScope(shield=True):
            await self._snapshots.finish(self.position if save and not self.ahead else None)
