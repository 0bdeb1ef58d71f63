"""Which boards are loaded. One wakes for a request or a deadline, sleeps when it is idle, and fails alone.

A board that is not loaded is only a `Slot`. The server's one pulse drives all that is timed here.
"""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from time import monotonic

import structlog
from anyio.abc import TaskGroup
from sortedcontainers import SortedList

from epochboard.schemas.boards import Sleep
from epochboard.schemas.subjects import Sender
from epochboard.server.core.model.leases import FRESH_SECONDS, OUTAGE_SECONDS
from epochboard.server.errors import LogDamaged, ServerProblem
from epochboard.server.folder import DataFolder
from epochboard.server.hosting import descriptors
from epochboard.server.hosting.election import Peers
from epochboard.server.hosting.host import Host
from epochboard.server.hosting.lobby import Request
from epochboard.server.hosting.slot import Failure, Slot
from epochboard.server.hosting.surroundings import Surroundings
from epochboard.server.hosting.turning_away import TurningAway, creates
from epochboard.server.log import generations
from epochboard.server.log.stream import Log
from epochboard.server.transport.channel import Connection

logger = structlog.get_logger(__name__)

EARLY_SECONDS = OUTAGE_SECONDS
"""A board wakes so long before its deadline, to be loaded and led by then."""
MAX_LINGERING = 64
"""So many boards without a client stay loaded until their idle time is up. Memory, once taken, is seldom given back."""
MAX_UNKNOWN = 256
"""Names that are looked up at once."""
AT_ONCE = 16
"""Boards that are unloaded at once, and likewise loaded unasked."""
GRACE_SECONDS = 1.0
"""How long a busy board is safe from giving way, and a slow load holds up others."""


class Roster:
    def __init__(
        self, folder: DataFolder, writer: Connection, around: Surroundings, peers: Peers, tasks: TaskGroup
    ) -> None:
        self.slots: dict[str, Slot] = {}
        self.loaded: dict[str, Slot] = {}
        """Those with a task, from the opening of their log until their files are closed."""
        self.failed: dict[str, Slot] = {}
        self.loads = 0
        self.turning_away = TurningAway(around)
        self._folder, self._writer, self._around, self._peers, self._tasks = folder, writer, around, peers, tasks
        self._asked: dict[str, Slot] = {}
        self._unasked: dict[str, Slot] = {}
        """These two wait for room to be loaded in."""
        self._alarms: SortedList[tuple[float, str]] = SortedList()
        self._unknown: set[str] = set()
        self._changed = asyncio.Event()
        self._stopping = False
        self._warned = 0.0

    def receive(self, sender: Sender, client: str, data: bytes) -> None:
        board = sender.board
        if (slot := self.slots.get(board)) is None:
            if len(self._unknown) >= MAX_UNKNOWN:
                return
            self._unknown.add(board)
            slot = self.slots[board] = Slot(board)
        slot.heard, slot.asked = monotonic(), True
        host, failure = slot.host, slot.failure
        if host is not None and (failure is None or host.leading is not None):
            host.receive(sender, client, data)
        elif failure is not None and (host is not None or not failure.unopened):
            self._turn_away(slot, [(sender, client, data)])
        elif not (slot.deleting or self._peers.leader_of(board)):
            slot.keep((sender, client, data))
            self._ask(slot)

    def _ask(self, slot: Slot) -> None:
        if slot.board not in self.loaded and slot.board not in self._asked:
            self._unasked.pop(slot.board, None)
            self._asked[slot.board] = slot
            self.admit()

    async def load(self, board: str) -> None:
        """Returns once it is served here, or raises why it is not."""
        self._ask(slot := self.slot(board))
        await self.until(lambda: not self.is_waking(slot))
        if slot.failure is not None:
            raise ServerProblem(slot.failure.cause)

    def slot(self, board: str) -> Slot:
        """Of a board that is known to exist."""
        slot = self.slots.get(board) or self.slots.setdefault(board, Slot(board))
        slot.exists = True
        self._unknown.discard(board)
        return slot

    def wake(self, slot: Slot) -> None:
        """Has it loaded soon, unless it waits to be tried again."""
        under_way = slot.board in self.loaded or slot.board in self._asked
        if not (under_way or (slot.failure and slot.alarm) or self._around.options.read_only):
            self._unasked[slot.board] = slot

    def is_waking(self, slot: Slot) -> bool:
        """Whether it is on its way to being led or stood by for."""
        if slot.board in self.loaded:
            return slot.host is None or not slot.host.ready.is_set()
        return slot.board in self._asked or slot.board in self._unasked

    def lay_down(self, slot: Slot, sleep: Sleep) -> None:
        """Its log ends in this note."""
        slot.sleep = sleep
        untold = self._around.options.notify is not None and sleep.needs and not sleep.notifying
        until = sleep.since if untold else sleep.until
        self._set_alarm(slot, until and until - EARLY_SECONDS)

    def may_lead(self, board: str) -> bool:
        return self._peers.should_lead(board) and not self._rests(self.slots[board])

    def pulse(self, reachable: bool) -> None:
        for slot in self.loaded.values():
            if (host := slot.host) is not None:
                host.pulse(reachable)
                if host.term or (host.role == "standby" and self._peers.term_of(slot.board)):
                    slot.asked = False
                    self._recovered(slot)
                elif host.role == "standby" and self._rests(slot):
                    host.sleep()
        if reachable and not self._stopping and not self._around.options.read_only:
            self._unload_idle()
        while self._alarms and self._alarms[0][0] <= time.time():
            slot = self.slots[self._alarms[0][1]]
            self._set_alarm(slot, 0.0)
            self.wake(slot)
        self.admit()
        self.changed()

    def changed(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def stop(self) -> None:
        self._stopping = True
        for slot in self.loaded.values():
            if slot.host is not None:
                slot.host.stop()

    async def remove(self, board: str, life: int) -> None:
        """Deletes a board: its credentials, its logs, and this server's files."""
        await self.until(lambda: not self.slot(board).deleting)
        slot = self.slot(board)
        slot.deleting = True
        try:
            if self._around.broker is not None:
                await self._around.broker.revoke_board(board)
            if slot.host is not None:
                slot.host.stop()
            # A host that hangs on its log ends when that is gone.
            await generations.delete_board(self._writer, board, life)
            await self.until(lambda: board not in self.loaded)
            # Last, since files that are left show the next start that there is something to finish.
            await self._delete_files(board)
            self._forget(slot)
        except Exception:
            self._set_alarm(slot, 0.0)
            self.wake(slot)
            raise
        finally:
            slot.deleting = False
            self.changed()

    async def _delete_files(self, board: str) -> None:
        files = self._folder.board_dir(board)
        try:
            with suppress(FileNotFoundError):
                await asyncio.to_thread(shutil.rmtree, files)
        except OSError as error:
            raise ServerProblem(
                f"The log of the board {board} is deleted, but not {files} ({error.strerror or 'it is a link'}). "
                "Remove that by hand."
            ) from error

    def _rests(self, slot: Slot) -> bool:
        """Whether a standby's board was put to sleep by its leader, and nothing calls for a new one."""
        sleep = slot.host.note if slot.host else None
        if sleep is None or slot.asked or self._peers.leader_of(slot.board):
            return False
        return not sleep.until or sleep.until - EARLY_SECONDS > time.time()

    def _unload_idle(self) -> None:
        now, idle_after = monotonic(), self._around.options.sleep_after
        lingering = []
        for slot in self.loaded.values():
            host, silent = slot.host, now - slot.heard > min(FRESH_SECONDS, idle_after)
            if host is not None and host.term and not host.leaving and (silent or not host.has_sessions):
                lingering.append((slot.heard, slot.board, host))
        surplus, most = len(lingering) - MAX_LINGERING, AT_ONCE - self._leaving()
        for heard, _, host in sorted(lingering):
            if most <= 0 or (surplus <= 0 and now - heard < idle_after):
                break
            if host.is_idle_for(2 * EARLY_SECONDS + (0 if surplus > 0 else idle_after)):
                host.sleep()
                surplus, most = surplus - 1, most - 1

    def _leaving(self) -> int:
        return sum(slot.host is not None and slot.host.leaving for slot in self.loaded.values())

    def admit(self) -> None:
        """Loads the boards that wait, as far as there is room."""
        if self._stopping or not (self._asked or self._unasked):
            return
        now = monotonic()
        loading = [slot for slot in self.loaded.values() if slot.host is None or slot.host.replica is None]
        unasked = AT_ONCE - sum(now - slot.loaded_at < GRACE_SECONDS for slot in loading)
        wanted = [*islice(self._asked.values(), MAX_UNKNOWN), *islice(self._unasked.values(), max(unasked, 0))]
        # With nothing to give way, a try is the only hope, and its failure tells the board's clients why.
        room = max(descriptors.room() - len(loading), not self.loaded)
        for slot in wanted[:room]:
            self._dequeue(slot)
            if not slot.deleting:
                self._set_alarm(slot, 0.0)
                self.loaded[slot.board], slot.loaded_at = slot, now
                self._tasks.start_soon(self._run, slot, name=f"epochboard board {slot.board}")
        left = wanted[room:]
        # A standby is worth having only where there is room. Its leader's beats ask for it again.
        for slot in (spare := [slot for slot in left if self._peers.leader_of(slot.board)]):
            self._dequeue(slot)
        self._make_room(min(len(left) - len(spare), AT_ONCE))

    def _dequeue(self, slot: Slot) -> None:
        self._asked.pop(slot.board, None)
        self._unasked.pop(slot.board, None)

    def _make_room(self, boards: int) -> None:
        """The least recently used give way: first standbys, and last the boards that have clients or work."""
        if (boards := boards - self._leaving()) <= 0:
            return
        now, candidates = monotonic(), []
        for slot in self.loaded.values():
            host = slot.host
            if host is None or host.leaving or host.full or not (host.term or self._peers.leader_of(slot.board)):
                continue
            busy = bool(host.term) and (slot.asked or not host.is_idle_for(2 * EARLY_SECONDS))
            if not busy or now - slot.loaded_at > GRACE_SECONDS:
                candidates.append((bool(host.term), busy, host.has_sessions, slot.heard, slot.board, host))
        for *_, board, host in sorted(candidates)[:boards]:
            self.slots[board].asked = False
            if host.has_sessions and now - self._warned > 60:
                self._warned = now
                logger.warning("open_files_short", limit=descriptors.limit(), loaded=len(self.loaded))
            host.sleep()

    async def _run(self, slot: Slot) -> None:
        host, failure = None, None
        try:
            if (log := await self._open(slot)) is not None and not (self._stopping or slot.deleting):
                self.loads += 1
                self.slot(slot.board).sleep = None
                host = slot.host = Host(log, self._folder.board_dir(slot.board), self._around, checked=slot.checked)
                for request in slot.take_waiting():
                    host.receive(*request)
                await host.run()
        except Exception as error:
            failure = Failure(_cause_of(error), unopened=host is None)
            if not isinstance(error, ServerProblem):
                logger.exception("board_fault", board=slot.board)
        finally:
            del self.loaded[slot.board]
            slot.host = None
            self._around.role_changed()
        if host is not None:
            slot.checked = host.checked and failure is None
            slot.waiting[:0] = host.lobby.take_requests()
        if self._stopping or slot.deleting:
            return
        if failure is not None:
            self._fail(slot, failure)
        else:
            self._unloaded(slot, host)
        self.admit()

    async def _open(self, slot: Slot) -> Log | None:
        board, options = slot.board, self._around.options
        log = await Log.open(self._writer, board, replicas=options.replicas, create=False)
        if log is None and (files := self._folder.board_dir(board)).exists():
            if not await generations.finish_deleting(self._writer, board):
                # An empty stream would pass for the board on every server that has no such files.
                raise LogDamaged(
                    f"The broker has no log of the board {board}, which left files in {files}. Check the broker's "
                    "URL. Restore the board from a backup, or give it up with `epochboard board delete`."
                )
            await self._delete_files(board)
        if log is None and not options.read_only and any(map(creates, slot.waiting)):
            return await Log.open(self._writer, board, replicas=options.replicas, create=True)
        return log

    def _unloaded(self, slot: Slot, host: Host | None) -> None:
        if host is None:
            self.turning_away.add(slot.take_waiting())
            self._forget(slot)
            return
        self._recovered(slot)
        if host.note is not None:
            self.lay_down(slot, host.note)
        if (slot.waiting or slot.asked) and not self._peers.leader_of(slot.board):
            self._asked[slot.board] = slot
        elif host.note is None and not self._peers.leader_of(slot.board):
            self.wake(slot)

    def _fail(self, slot: Slot, failure: Failure) -> None:
        news = failure != slot.failure
        delay = slot.fail(failure)
        self.failed[slot.board] = self.slot(slot.board)
        self._set_alarm(slot, time.time() + delay)
        if news:
            logger.error("board_failed", board=slot.board, cause=failure.cause)
        self._turn_away(slot, slot.take_waiting())
        self._around.role_changed()

    def _recovered(self, slot: Slot) -> None:
        if slot.failure is not None:
            slot.failure = None
            del self.failed[slot.board]
            logger.info("board_recovered", board=slot.board)

    def _turn_away(self, slot: Slot, waiting: list[Request]) -> None:
        if slot.failure is not None and self._peers.all_failed(slot.board):
            self.turning_away.add(waiting, slot.failure.cause)

    def _forget(self, slot: Slot) -> None:
        self._set_alarm(slot, 0.0)
        self._dequeue(slot)
        self._unknown.discard(slot.board)
        self.failed.pop(slot.board, None)
        del self.slots[slot.board]

    def _set_alarm(self, slot: Slot, at: float) -> None:
        self._alarms.discard((slot.alarm, slot.board))
        slot.alarm = at
        if at:
            self._alarms.add((at, slot.board))


def _cause_of(error: Exception) -> str:
    if isinstance(error, ServerProblem):
        return str(error)
    if descriptors.free() < descriptors.PER_BOARD:
        return f"The server has run out of open files, at its limit of {descriptors.limit():,}. Raise it (ulimit -n)."
    said = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
    return f"It met a bug or an I/O error in the server ({type(error).__name__}{said}). The server's log has more."
