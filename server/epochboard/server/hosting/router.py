"""The boards of one server: their start and stop, the routing of each request, and what the servers tell each other.

A request whose reply subject is not in its sender's own inboxes is dropped unread: otherwise a client
could have this server publish into the log, or to the broker's API.
"""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from itertools import islice
from time import monotonic

import anyio
import structlog

from epochboard.schemas.subjects import SERVER, Sender, sender_of
from epochboard.server.broker import ManagedBroker
from epochboard.server.compaction.servers import Servers
from epochboard.server.core.model.leases import OUTAGE_SECONDS
from epochboard.server.errors import ServerProblem
from epochboard.server.folder import DataFolder
from epochboard.server.hosting.election import MAX_FAILED, SILENT_BEATS, Beat, Peers
from epochboard.server.hosting.responses import Responder
from epochboard.server.hosting.roster import Roster
from epochboard.server.hosting.server_calls import ServerCalls
from epochboard.server.hosting.surroundings import Surroundings
from epochboard.server.hosting.survey import survey
from epochboard.server.lifetimes import background
from epochboard.server.log import generations
from epochboard.server.log.generations import Generation
from epochboard.server.options import Options
from epochboard.server.transport.channel import CommandChannel, Connection

logger = structlog.get_logger(__name__)

START_SECONDS = 3.0
"""How long a start waits for the boards that were awake. One that takes longer must not keep the others down."""
STOP_SECONDS = 10.0
RESURVEY_SECONDS = 2.0
"""After an outage, the boards that are in use come first."""


@lru_cache(maxsize=8192)
def _address(subject: str, reply: str) -> tuple[Sender, str] | None:
    sender = sender_of(subject)
    client = sender.client_of(reply) if sender else None
    return (sender, client) if sender and client else None


class Boards:
    roster: Roster
    _calls: ServerCalls

    def __init__(
        self,
        folder: DataFolder,
        options: Options,
        broker: ManagedBroker | None,
        writer: Connection,
        channel: CommandChannel,
    ) -> None:
        self.name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Ends in the exception that makes it impossible to go on. A board's own is never one."""
        self.peers = Peers(writer, self.name, self._beat, self._heard)
        self._folder, self._options, self._writer, self._channel = folder, options, writer, channel
        self._around = Surroundings(
            self.name,
            options,
            broker,
            Responder(channel),
            lambda board: self.roster.may_lead(board),
            self._role_changed,
            lambda: monotonic() - self._steady_since,
            Servers(writer, folder, self._wake) if broker is None and not options.read_only else None,
        )
        self._serving = False
        self._starting: list[str] | None = None
        """The boards that the start has had loaded. None until it knows them."""
        self._deaf_pulses = 0
        self._pulsed = self._steady_since = monotonic()
        self._out_of_touch = asyncio.Event()
        self._led_elsewhere: set[str] = set()

    @property
    def connected(self) -> bool:
        """Whether requests can reach this server, and its appends the broker."""
        return self._channel.is_connected and self._writer.is_connected

    def still_starting(self) -> list[str] | None:
        """The boards that were awake at the start, and are still loading. None while their logs are looked through."""
        if self._starting is not None:
            roster = self.roster
            waking = (slot for board in self._starting if (slot := roster.slots.get(board)) and roster.is_waking(slot))
            self._starting = [slot.board for slot in waking if slot.failure is None]
        return self._starting

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """However it is left, no host writes afterwards. A server that only looks loads what it is asked for."""
        async with background() as tasks:
            roster = self.roster = Roster(self._folder, self._writer, self._around, self.peers, tasks)
            self._calls = ServerCalls(roster, self._folder, self._writer, self._around, self.peers, tasks)
            if self._around.servers is not None:
                await self._around.servers.enrol(tasks)
            self._serving = True
            try:
                tasks.start_soon(self.peers.run)
                tasks.start_soon(roster.turning_away.run)
                streams = await generations.by_board(self._writer)
                if self._options.read_only:
                    self._starting = []
                else:
                    tasks.start_soon(self._keep_surveying, streams)
                with anyio.move_on_after(START_SECONDS):
                    await roster.until(lambda: self.still_starting() == [])
                yield
            finally:
                await self._stop()

    def _wake(self, board: str) -> None:
        self.roster.wake(self.roster.slot(board))

    async def _keep_surveying(self, streams: dict[str, Generation]) -> None:
        await self._survey(streams)
        self._starting = [board for board, slot in self.roster.slots.items() if self.roster.is_waking(slot)]
        self.roster.admit()
        self.roster.changed()
        while self._around.contested:
            await self._out_of_touch.wait()
            await asyncio.sleep(RESURVEY_SECONDS)
            if monotonic() - self._steady_since >= RESURVEY_SECONDS:
                self._out_of_touch.clear()
                try:
                    await self._survey(await generations.by_board(self._writer))
                except* ServerProblem as problems:
                    logger.warning("boards_not_surveyed", cause=str(problems.exceptions[0]))
                    self._out_of_touch.set()

    async def _survey(self, streams: dict[str, Generation]) -> None:
        live = {board: stream for board, stream in streams.items() if stream.kind != "deleted"}
        known = {board for board, slot in self.roster.slots.items() if slot.exists}
        for board in known.union(self._folder.boards()) - live.keys():
            self.roster.wake(self.roster.slot(board))  # Opening it finds that it was deleted, or that its log is lost.
        await survey(live.values(), self.roster, self._folder, self._writer)

    async def _stop(self) -> None:
        self._serving = False
        self.roster.stop()
        with anyio.move_on_after(STOP_SECONDS):
            await self.roster.until(lambda: not self.roster.loaded)
        await self.peers.announce()

    def fail(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_exception(error)

    def receive(self, subject: str, reply: str, data: bytes) -> None:
        address = _address(subject, reply)
        if address is not None and self._serving:
            sender, client = address
            (self._calls if sender.board == SERVER else self.roster).receive(sender, client, data)

    def leads(self, subject: str, reply: str) -> bool:
        """Whether the request is for a board that is led here. `receive` then only queues it."""
        address = _address(subject, reply) if self._serving else None
        slot = address and self.roster.slots.get(address[0].board)
        return slot is not None and slot.host is not None and slot.host.leading is not None

    def _role_changed(self) -> None:
        self.roster.changed()
        if self._around.contested:
            self.peers.hurry()

    def _beat(self) -> Beat:
        # A server that no request reaches leaves its boards to the others. Alone, it has nobody to tell.
        if not self._around.contested or self._deaf_pulses >= SILENT_BEATS:
            return Beat(self.name, idle=True)
        hosts = [slot.host for slot in self.roster.loaded.values() if slot.host is not None]
        leads = {host.board: host.term for host in hosts if host.role == "leader"}
        ready = tuple(host.board for host in hosts if host.role == "standby" and not host.leaving)
        return Beat(self.name, leads, ready, tuple(islice(reversed(self.roster.failed), MAX_FAILED)))

    def _heard(self, beat: Beat) -> None:
        roster = self.roster
        if beat.server == self.name:
            self._pulse()
        elif self._around.contested and self._serving:
            for board, term in beat.leads.items():
                slot = roster.slot(board)
                if slot.host is None:
                    roster.wake(slot)
                elif 0 < slot.host.term < term:
                    slot.host.resign(f"{beat.server} has begun a later term")
        led = self.peers.led_elsewhere() if self._around.contested else set()
        for board in self._led_elsewhere - led:
            if (left := roster.slots.get(board)) is not None:
                roster.wake(left)  # If there was no room for a standby, only its log can say what became of it.
        self._led_elsewhere = led
        for slot in roster.loaded.values():
            if slot.host is not None and slot.host.role == "standby" and slot.board not in led:
                slot.host.nudge()

    def _pulse(self) -> None:
        self._around.responder.expire()
        self._deaf_pulses = 0 if self._channel.is_connected else self._deaf_pulses + 1
        last, self._pulsed = self._pulsed, monotonic()
        if self._deaf_pulses or self._pulsed - last > OUTAGE_SECONDS:
            self._steady_since = self._pulsed
            self._out_of_touch.set()
        self.roster.pulse(not self._deaf_pulses)
        if (board := self.peers.to_shed()) is not None and (host := self.roster.slots[board].host) is not None:
            host.resign("another server has fewer boards")
