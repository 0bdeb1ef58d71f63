"""Starting and stopping a server: the folder's lock, the broker, the connections, and then the boards."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from epochboard.projections.sql import what_sqlite_lacks
from epochboard.schemas.admin import SettingsPatch
from epochboard.schemas.queries import GetStatus
from epochboard.schemas.records import Isolation, Settings
from epochboard.schemas.refusals import RefusalError
from epochboard.server.broker import ManagedBroker, find_binary
from epochboard.server.broker.nodes import CLUSTER_FILE
from epochboard.server.core.authority.settings import patched
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.status import status
from epochboard.server.errors import ServerProblem, naming_a_full_disk
from epochboard.server.folder import DataFolder
from epochboard.server.hosting.host import Host
from epochboard.server.hosting.metrics import BoardVitals, Census
from epochboard.server.hosting.router import Boards
from epochboard.server.lifetimes import in_own_task
from epochboard.server.options import Options
from epochboard.server.transport.channel import CommandChannel, open_connection


@dataclass(frozen=True)
class Server:
    """A running server. `url` is its target, with the operator's credential.

    Its health is worked out on demand, logs nothing, and must be read on the server's own loop.
    """

    url: str = field(repr=False)
    _boards: Boards = field(repr=False)
    _broker: ManagedBroker | None = field(repr=False)

    async def serve_forever(self) -> None:
        """Ends only by cancellation, or by raising what stopped the server."""
        await asyncio.shield(self._boards.failure)

    @property
    def broker_connected(self) -> bool:
        return self._boards.connected

    @property
    def has_failed(self) -> bool:
        return self._boards.failure.done()

    def obstacles(self) -> list[str]:
        """Why the server cannot take work, or take over. Empty if it can. Some boards may have failed even so."""
        roster, starting = self._boards.roster, self._boards.still_starting()
        found = [] if self.broker_connected else ["the broker is not connected"]
        found += ["the logs are being looked through"] if starting is None else []
        found += [f"board {board} is loading" for board in starting or ()]
        found += [f"board {host.board} has no room in its storage" for host in self._hosts() if host.full]
        found += [f"the log of board {host.board} takes no writes" for host in self._hosts() if host.log.stalled]
        if roster.failed and len(roster.failed) == sum(slot.exists for slot in roster.slots.values()):
            found.append("every board has failed")
        return found

    def vitals(self) -> list[BoardVitals]:
        return [_vitals(host) for host in self._hosts()]

    def census(self) -> Census:
        roster = self._boards.roster
        failed = {board: slot.failure.cause for board, slot in sorted(roster.failed.items()) if slot.failure}
        asleep = {board: slot.sleep for board, slot in roster.slots.items() if slot.sleep}
        needy = {board: sleep for board, sleep in asleep.items() if sleep.needs} if self._boards.peers.is_first else {}
        return Census(len(roster.loaded), roster.loads, len(asleep), failed, needy)

    async def load(self, board: str) -> None:
        """Returns once this server has the board loaded, or raises why it cannot."""
        await self._boards.roster.load(board)

    def _hosts(self) -> list[Host]:
        return [slot.host for _, slot in sorted(self._boards.roster.loaded.items()) if slot.host is not None]


def boards_of(server: Server) -> Boards:
    """For `epochboard.testing`. It is no part of the public surface."""
    return server._boards  # noqa: SLF001


def _vitals(host: Host) -> BoardVitals:
    replica = host.replica
    if replica is None or host.role not in ("leader", "standby"):
        return BoardVitals(host.board, host.role, False, host.meter, None, 0, 0, None)
    state, position = replica.state, replica.position
    now = status(Decision(state, replica.history, state.time), GetStatus()) if host.role == "leader" else None
    lag = max(position.epoch - replica.projector.epoch, 0)
    return BoardVitals(host.board, host.role, bool(host.full), host.meter, position.epoch, position.term, lag, now)


def embedded(folder: Path | str, *, isolation: Isolation | None = None) -> AbstractAsyncContextManager[Server]:
    """Runs a server, with a broker of its own, for the length of a script or a test."""
    log_warnings_only()
    return running(folder, Options(settings=SettingsPatch(isolation=isolation)))


def log_warnings_only() -> None:
    """Unless the program has set up structlog itself."""
    if not structlog.is_configured():
        structlog.configure(
            wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
            logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
            processors=[structlog.processors.add_log_level, *_PLAIN],
        )


# Tracebacks without their frames' variables, which may hold users' values.
_PLAIN: list[structlog.typing.Processor] = [structlog.processors.format_exc_info, structlog.processors.LogfmtRenderer()]


@asynccontextmanager
async def running(path: Path | str, options: Options) -> AsyncIterator[Server]:
    _check(options)
    if lack := what_sqlite_lacks():
        raise ServerProblem(lack)
    async with in_own_task(_serving(DataFolder(path), options)) as server:
        yield server
    if server.has_failed:
        await server.serve_forever()


@asynccontextmanager
async def _serving(folder: DataFolder, options: Options) -> AsyncIterator[Server]:
    server = None
    try:
        async with AsyncExitStack() as stack:
            await asyncio.to_thread(stack.enter_context, folder.lock())
            broker = None
            if options.nats is None:
                broker = await stack.enter_async_context(await own_broker(folder, options))
                urls = broker.writer_url, broker.responder_url, broker.operator_url
            else:
                urls = options.nats, options.responder or options.nats, options.operator or options.nats
            writer = await open_connection(urls[0], name="epochboard-log")
            stack.push_async_callback(writer.close)

            channel = CommandChannel(
                urls[1], lambda *request: boards.receive(*request), needs_no_task=lambda *to: boards.leads(*to)
            )
            boards: Boards = Boards(folder, options, broker, writer, channel)
            await stack.enter_async_context(channel)
            await stack.enter_async_context(boards.serving())
            if not options.read_only:
                with naming_a_full_disk(folder.path):
                    folder.publish_url(urls[2])
            server = Server(urls[2], boards, broker)
            yield server
    except Exception as error:
        if server is None:
            raise
        boards.fail(error)  # Whoever waits in `serve_forever` is in another task.


async def own_broker(folder: DataFolder, options: Options) -> ManagedBroker:
    if (folder.path / CLUSTER_FILE).exists():
        raise ServerProblem(f"{folder.path} holds a cluster. Run `epochboard cluster` on it, or name another folder.")
    binary = await asyncio.to_thread(find_binary, options.nats_server, say=lambda text: print(text, file=sys.stderr))
    if options.read_only:
        return ManagedBroker(folder, binary, private=True)
    return ManagedBroker(
        folder, binary, host=options.host, port=options.port, tls=options.tls, advertise=options.advertise
    )


def _check(options: Options) -> None:
    if not options.sleep_after > 0:
        raise ServerProblem(f"A board sleeps after more than 0 seconds; got {options.sleep_after:g}.")
    if options.nats is None and options.replicas != 1:
        raise ServerProblem("Replicas need a NATS cluster. Name one with --nats URL.")
    for patch in (options.settings, *options.boards.values()):
        if patch.isolation not in (None, "L0", "L1", "L2", "L3", "L4"):
            raise ServerProblem(f"The isolation level is one of L0 to L4; got {patch.isolation!r}.")
        try:
            patched(Settings(), patch)
        except RefusalError as error:
            raise ServerProblem(str(error)) from None
