"""One board on one server: load it, stand by until it is this server's turn, lead it, and load it again if need be."""

import asyncio
import secrets
from pathlib import Path
from typing import Literal

import anyio
import structlog

from epochboard.projections.store import ProjectionDamaged, Projections
from epochboard.schemas.batches import Position
from epochboard.schemas.boards import Sleep
from epochboard.schemas.subjects import Sender
from epochboard.server.compaction.compactor import Compactor
from epochboard.server.compaction.confirming import Confirmer
from epochboard.server.core.sequencer import Poisoned
from epochboard.server.errors import LogDamaged, StorageFull, naming_a_full_disk
from epochboard.server.hosting.clock import Clock
from epochboard.server.hosting.lobby import Lobby
from epochboard.server.hosting.metrics import Meter
from epochboard.server.hosting.shell_calls import Errands
from epochboard.server.hosting.surroundings import Surroundings
from epochboard.server.hosting.term import Term
from epochboard.server.hosting.webhooks import Courier
from epochboard.server.lifetimes import background
from epochboard.server.log import integrity, reader
from epochboard.server.log.stream import Deposed, Log, Superseded
from epochboard.server.replica.replica import Replica

logger = structlog.get_logger(__name__)


class Host:
    def __init__(self, log: Log, folder: Path, around: Surroundings, *, checked: bool = False) -> None:
        self.board = log.board
        self.log = log
        """What the next load reads. All else reaches the log through the replica that was loaded from it."""
        self.role: Literal["loading", "standby", "leader", "stopped"] = "loading"
        self.term = 0
        """The term that this server leads, once the log has stored its beginning."""
        self.meter = Meter(log.board)
        self.replica: Replica | None = None
        self.leading: Term | None = None
        self.lobby = Lobby(contested=around.contested)
        self.ready = asyncio.Event()
        """Set once the board is loaded and, unless others may lead it, being served."""
        self.leaving = False
        """It has been told to stop or to sleep."""
        self.checked = checked or around.options.read_only
        """Whether the whole log has been read. An operator may look at what is left of a damaged one."""
        self._folder, self._around = folder, around
        self._clock = Clock()
        self._nudged = asyncio.Event()
        self._sleeping = self._resigning = False
        self._errands: Errands | None = None
        self._poisoned: set[tuple[Sender, str, int]] = set()
        self._logger = logger.bind(board=self.board, server=around.name)

    @property
    def full(self) -> str:
        """Why the log cannot be appended to. Empty while there is room."""
        return self.leading.full if self.leading else ""

    @property
    def note(self) -> Sleep | None:
        """If the log ends with the board falling asleep."""
        return self.replica.sleep if self.replica else None

    @property
    def has_sessions(self) -> bool:
        return self.replica is not None and bool(self.replica.state.sessions)

    def is_idle_for(self, seconds: float) -> bool:
        """Whether it leads, and would do nothing for so long if no request came."""
        term, errands = self.leading, self._errands
        if term is None or errands is None or term.full or errands.under_way or not self.checked:
            return False
        return term.sequencer.next_deadline > self._clock.now() + seconds and not term.busy

    def receive(self, sender: Sender, client: str, data: bytes) -> None:
        if self.leading is not None and not self._sleeping:
            self.leading.receive(sender, client, data)
        else:
            self.lobby.receive(sender, client, data, self._clock.now())

    def pulse(self, reachable: bool) -> None:
        if self.leading is not None:
            self.leading.pulse(reachable)

    def nudge(self) -> None:
        """It may be this server's turn."""
        self._nudged.set()

    def resign(self, reason: str) -> None:
        """Stands by again, once the batch in flight is stored and answered."""
        if self.leading is not None and not self._resigning:
            self._logger.info("resigning", reason=reason)
            self._resigning = True
            self.leading.end()

    def sleep(self) -> None:
        """Like `stop`, and a leader leaves a note in the log. What arrives from now on waits in the lobby."""
        self._sleeping = True
        self.stop()

    def stop(self) -> None:
        """`run` returns once the batch in flight is stored and answered."""
        self.leaving = True
        self.nudge()
        if self.leading is not None:
            self.leading.end(even_if_full=True)

    async def run(self) -> None:
        try:
            with naming_a_full_disk(self._folder):
                await self._run()
        finally:
            self.role = "stopped"

    async def _run(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with anyio.CancelScope(shield=True):
            projections = await Projections.open(self._folder / "projections.sqlite")
        try:
            while not self.leaving:
                try:
                    await self._load_and_serve(projections)
                except Superseded:
                    self._logger.info("log_moved")
                except Deposed:
                    self._logger.info("deposed")
                except LogDamaged:
                    if not self._around.options.read_only:
                        integrity.note_damage(self._folder, self.replica.position if self.replica else Position())
                    raise
                except StorageFull:
                    if not self.leaving:
                        raise
                except (ProjectionDamaged, Poisoned) as error:
                    await self._recover(error, projections)
                if not self.leaving:
                    if (log := await self.log.current()) is None:
                        return
                    self.log = log
        finally:
            self.role = "stopped"
            with anyio.CancelScope(shield=True):
                await projections.close()

    async def _recover(self, error: ProjectionDamaged | Poisoned, projections: Projections) -> None:
        if isinstance(error, Poisoned) and not isinstance(error.__cause__, ProjectionDamaged):
            self._logger.error("invariant_broken", exc_info=error)
            self._poisoned.add(error.identity)
        else:
            self._logger.warning("projections_damaged", action="rebuilding them from the log")
            await projections.reset()

    async def _load_and_serve(self, projections: Projections) -> None:
        self.role, self._resigning = "loading", False
        async with background() as snapshots:
            replica = self.replica = await Replica.open(self.log, self._folder, projections, snapshots)
            if replica.sleep is None:
                replica.sleep = reader.sleep_note(await replica.log.get(replica.position.sequence) or b"")
            may_serve = asyncio.Event()
            try:
                async with background() as tasks:
                    tasks.start_soon(self._check, replica, may_serve)
                    tasks.start_soon(replica.projector.run)
                    await self._serve(replica, may_serve)
                await replica.projector.try_flush()
            finally:
                await replica.close(save=self.leaving or self._resigning)

    async def _check(self, replica: Replica, may_serve: asyncio.Event) -> None:
        """On a cluster, reading may have to wait for absent nodes, so serving goes ahead."""
        if not self.checked:
            self.checked = await integrity.check_if_noted(replica.log, replica.position, self._folder)
        if self.checked or self._around.contested:
            may_serve.set()
        if not self.checked:
            await integrity.check(replica.log, replica.position, may_serve)
            self.checked = True

    async def _serve(self, replica: Replica, may_serve: asyncio.Event) -> None:
        try:
            await may_serve.wait()
            if self._around.contested:
                await self._stand_by(replica)
            if not self.leaving:
                await self._lead(replica)
        finally:
            self.leading, self._errands, self.term = None, None, 0
            self.role = "stopped" if self.leaving else "loading"
            self._around.role_changed()

    async def _stand_by(self, replica: Replica) -> None:
        """Follows the log until it is this server's turn, or the server stops."""
        self.role = "standby"
        self._logger.info("standing_by", epoch=replica.state.epoch)
        self.ready.set()
        self._around.role_changed()
        while True:
            async with background() as tasks:
                tasks.start_soon(replica.follow, None)
                while not (self.leaving or self._around.should_lead(self.board)):
                    self._nudged.clear()
                    await self._nudged.wait()
            if self.leaving:
                return
            await replica.follow(await replica.log.last_sequence())
            # That may have waited out an outage, in which another server took the board.
            if self._around.should_lead(self.board):
                return

    async def _lead(self, replica: Replica) -> None:
        around, state = self._around, replica.state
        term = Term(replica, around, self._clock, self.meter, self.ready.set)
        if replica.sleep is not None:
            term.sequencer.woke(replica.sleep, self._clock.now() - around.steady_for())
        term.sequencer.poisoned = self._poisoned
        if not around.options.read_only:
            term.sequencer.lead(around.name, secrets.token_hex(16), around.options.settings_for(self.board))
        self.role, self.leading = "leader", term
        around.role_changed()
        for request in self.lobby.take_requests():
            term.receive(*request)
        async with background() as tasks:
            confirmer = Confirmer(replica, around.servers, around.broker, term.sequencer.found_copies, term.wake, tasks)
            compactor = (
                None if around.options.read_only else Compactor(replica, confirmer, self._clock.now, term.wake, tasks)
            )
            errands = self._errands = Errands(
                replica, around, term.respond, tasks, term.receiver, compactor, term.share
            )
            if (webhook := around.options.notify) is not None and not around.options.read_only:
                term.after_step = Courier(webhook, self.board, term.sequencer, term.wake, tasks).send_what_is_due
            await term.step(errands)
            self._logger.info("leading", term=state.term, epoch=state.epoch, isolation=state.settings.isolation)
            self.term = state.term
            self.ready.set()
            around.role_changed()
            await term.announce(self.lobby.take_overheard(self._clock.now()))
            await term.run(errands)
            if self._sleeping and not around.options.read_only:
                await term.fall_asleep(errands)
                self._logger.info("asleep", epoch=state.epoch)
