"""Compacts the log of a board that this server leads, while it serves.

The board stands still twice: to make the plan, and to carry the last few batches and append the record that names the
new log. That record is the commit point. Before it the new stream is a draft, which the next leader deletes. After it,
whoever opens the board finishes what is left.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from secrets import token_hex
from time import monotonic

import anyio
import structlog
from anyio.abc import TaskGroup

from epochboard.projections.helper import HelperFailed
from epochboard.schemas.admin import Compaction
from epochboard.schemas.records import Erasure
from epochboard.schemas.refusals import refuse
from epochboard.server.compaction import erasing, planning
from epochboard.server.compaction.confirming import Confirmer
from epochboard.server.compaction.copy import Copy
from epochboard.server.compaction.draft import Draft
from epochboard.server.compaction.pace import Pace
from epochboard.server.compaction.rewrite import Outrun, Rewrite
from epochboard.server.core.model import snapshots
from epochboard.server.errors import ServerProblem
from epochboard.server.log.stream import Deposed
from epochboard.server.replica import files
from epochboard.server.replica.replica import Replica
from epochboard.server.replica.shadow import Shadow

logger = structlog.get_logger(__name__)

STANDSTILL_SECONDS = 2.0
LOOK_SECONDS = 0.5
RETRY_SECONDS = 30.0
READER_SECONDS = 10.0
POLL_SECONDS = 1.0
ATTEMPTS = 5
LEAD_SHARE = 0.75
"""Of the time that the last compaction took, how much the next one is expected to take at least."""
KEEP_UP_SECONDS = 0.1
HELPED_BYTES, HELPED_RATE = 4 << 20, 1000
"""A shorter log is projected sooner than a process starts. At fewer events a second the loop has time to spare."""
_REMEMBERED = 256


@dataclass
class _Run:
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    outcome: Compaction | Exception = field(default_factory=Compaction)
    awaited: bool = False


class Compactor:
    """One lives as long as a term, and so do the `tasks` in which it works."""

    def __init__(
        self,
        replica: Replica,
        confirmer: Confirmer,
        now: Callable[[], float],
        wake: Callable[[], None],
        tasks: TaskGroup,
    ) -> None:
        self._confirmer = confirmer
        self._replica, self._now, self._wake, self._tasks = replica, now, wake, tasks
        self._working = 0
        self._next: _Run | None = None
        """The compaction that has not made its plan yet."""
        self._asked: dict[str, _Run] = {}
        self._halt: tuple[asyncio.Event, asyncio.Event] | None = None
        self._in_doubt = self._tidied = self._may_be_helped = False
        self._look_at = self._took = 0.0
        self._logger = logger.bind(board=replica.log.board)

    @property
    def running(self) -> bool:
        return self._working > 0

    async def between_steps(self) -> None:
        """The leader calls this whenever its state is just what the log has stored."""
        if self._halt is not None:
            halted, released = self._halt
            halted.set()
            await released.wait()
        if self._in_doubt:
            raise Deposed("It is not known whether the log goes on in a new stream.")
        if self._replica.state.table(Erasure):
            self._confirmer.consider()
        if not self._working and monotonic() >= self._look_at:
            self._look_at = monotonic() + LOOK_SECONDS
            if not self._tidied or self._replica.state.settings.retention is not None or self._erasure_is_due():
                self._working += 1
                self._tasks.start_soon(self._consider)

    async def poll(self, request: str) -> Compaction:
        """Of a compaction whose plan is made after the request was first heard."""
        if request not in self._asked:
            self._asked = dict(list(self._asked.items())[-_REMEMBERED:]) | {request: self._start()}
        run = self._asked[request]
        run.awaited = True
        with anyio.move_on_after(POLL_SECONDS):
            await run.ended.wait()
        if isinstance(run.outcome, Outrun | Deposed):
            raise refuse("Busy", f"The compaction was given up: {run.outcome} Try again.")
        if isinstance(run.outcome, Exception):
            raise run.outcome
        return run.outcome

    def put_off(self) -> None:
        """Someone is reading the log out, and would have to start over."""
        if not self._erasure_is_due():
            self._look_at = max(self._look_at, monotonic() + READER_SECONDS)

    def _start(self) -> _Run:
        if self._next is None:
            self._next, self._working = _Run(), self._working + 1
            self._tasks.start_soon(self._run, self._next)
        return self._next

    def _erasure_is_due(self) -> bool:
        return erasing.is_due(self._replica.state, self._replica.position, self._now())

    async def _consider(self) -> None:
        try:
            if not self._tidied:
                await self._tidy()
            if self._erasure_is_due() or await self._has_outgrown():
                self._start()
        except Exception as error:
            self._failed(error)
        finally:
            self._working -= 1

    async def _tidy(self) -> None:
        self._tidied = False
        self._tidied = not await self._replica.log.delete_outlived(self._replica.position.term)

    async def _has_outgrown(self) -> bool:
        replica = self._replica
        share = planning.share_to_drop(replica.state, replica.history, self._now())
        return share >= planning.LEAST_SHARE and planning.has_outgrown(
            share, await replica.log.size(), replica.position.origin
        )

    def _failed(self, error: Exception) -> None:
        expected = isinstance(error, ServerProblem | Outrun | Deposed | OSError)
        self._logger.error("compaction_failed", cause=str(error), exc_info=None if expected else error)
        self._look_at = monotonic() + RETRY_SECONDS

    async def _run(self, run: _Run) -> None:
        try:
            async with self._replica.rereading:
                self._next = None
                outcome = await self._try_often(0.0 if run.awaited or self._erasure_is_due() else self._lead())
            await self._confirmer.finish()
            run.outcome = outcome
        except Exception as error:
            self._failed(error)
            run.outcome = error
        finally:
            self._working -= 1
        run.ended.set()

    def _lead(self) -> float:
        """The old log serves until the switch, so the new one may lack what will have expired by then.

        Otherwise both would hold, at their largest, all that expires while the copy is made.
        """
        return min(LEAD_SHARE * self._took, (self._replica.state.settings.retention or 0.0) / 2)

    async def _try_often(self, lead: float) -> Compaction:
        self._may_be_helped = True
        for _ in range(ATTEMPTS - 1):
            try:
                return await self._compact(lead)
            except Outrun:
                lead = 0.0
            except HelperFailed as failure:
                self._logger.warning("compaction_helper_failed", cause=str(failure))
                self._may_be_helped = False
        return await self._compact(lead)

    @asynccontextmanager
    async def _standstill(self) -> AsyncIterator[None]:
        self._halt = halted, released = asyncio.Event(), asyncio.Event()
        try:
            self._wake()
            await halted.wait()
            yield
        finally:
            self._halt = None
            released.set()

    async def _compact(self, lead: float) -> Compaction:
        """It plans as if so many seconds had passed, and does not switch before they have."""
        replica, started = self._replica, monotonic()
        before = await replica.log.size()
        async with self._standstill():
            planned_for = self._now() + lead
            plan = planning.plan(replica.state, replica.history, replica.position, planned_for)
            rate = planning.recent_rate(replica.state, replica.history, self._now())
            expected = snapshots.capture(replica.state)
        self._logger.info("compaction_started", epoch=plan.through.epoch, bytes=before)
        helped = self._may_be_helped and before >= HELPED_BYTES and rate >= HELPED_RATE
        async with self._drafting(plan.through.term, helped) as (draft, shadow):
            with closing(Rewrite(plan)) as rewrite:
                copy = Copy(replica, rewrite, draft, shadow, Pace(lambda: replica.state.epoch, rate))
                await copy.make(plan, expected)
                self._took = monotonic() - started
                while self._now() < planned_for:
                    await asyncio.sleep(KEEP_UP_SECONDS)
                    await copy.catch_up()
                if shadow.helped:
                    await copy.relieve_helper()
                    await copy.catch_up()
                await self._switch(copy)
        self._tidied = False
        try:
            await draft.log.adopt()
        finally:
            await replica.drop_old_files()  # Nothing else in this term would, and erasures wait for it.
        await self._tidy()
        origin, after, seconds = draft.position.origin, await draft.log.size(), monotonic() - started
        self._logger.info("compaction_finished", horizon=origin.horizon, bytes=after, seconds=round(seconds, 3))
        return Compaction(True, origin.generation, origin.horizon, before, after, seconds)

    @asynccontextmanager
    async def _drafting(self, term: int, helped: bool) -> AsyncIterator[tuple[Draft, Shadow]]:
        """If the block fails, the draft goes. If it is cancelled, or may have committed, the next term sees to that."""
        log = await self._replica.log.draft(term, token_hex(4))
        try:
            shadow = await Shadow.open(log, self._replica.folder / files.ASIDE, helped=helped)
            try:
                yield Draft(log), shadow
            finally:
                await shadow.discard()
        except Exception:
            if not self._in_doubt:
                await log.delete()
            raise

    async def _switch(self, copy: Copy) -> None:
        async with self._standstill():
            with anyio.move_on_after(STANDSTILL_SECONDS) as limit:
                await copy.finish()
            if limit.cancelled_caught:
                raise Outrun("The new stream did not answer in time.")
            try:
                await copy.commit()
            except BaseException:
                self._in_doubt = copy.committing
                raise
