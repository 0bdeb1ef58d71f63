"""A board's log: numbered messages of bytes in one JetStream stream.

An append names the position that it must follow, and the broker lets exactly one writer have it. That
fence checks a position and not a writer, so only one append is ever in flight. A missing answer means
unknown, never failed: the same bytes are sent again until the log itself shows who has the position.
No `Nats-Msg-Id` is sent, because a 2.10 cluster can acknowledge its retry without storing it.
"""

import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

import msgspec
import structlog
from nats.aio.client import Client

from epochboard.schemas.batches import continued_in
from epochboard.schemas.subjects import is_name
from epochboard.server.errors import BrokerUnsuitable, LogDamaged, RestoreUnfinished, StorageFull
from epochboard.server.log import generations, nodes, packing
from epochboard.server.log.consumer import Cursor
from epochboard.server.log.generations import Generation
from epochboard.server.log.stream_config import RESTORING, compression, stream_config, unsafe_settings
from epochboard.server.transport import jetstream
from epochboard.server.transport.connection import NO_RESPONDERS, Connection
from epochboard.server.transport.jetstream import ApiError, Backoff, Doubt

logger = structlog.get_logger(__name__)

# Spelled any other way, or left empty, this header turns the fence off.
_FENCE = "Nats-Expected-Last-Sequence"
# The broker counts headers in max_payload and nats-py does not.
_HEADER_ROOM = 128
# A stream's name is the name of its folder.
_FOLDERS_IGNORE_CASE = sys.platform == "darwin"
_SILENCES_PER_WARNING = 3
_LONE_TIMEOUT = 0.2
_STALL_SECONDS = 2.0
_IGNORED_APPENDS = 3
_FEW_MESSAGES = 128
_PART_BYTES = 512 * 1024


class Deposed(Exception):
    """Another writer has the position. What this one decided since its last append never happened."""


class Superseded(Deposed):
    """This stream is not the board's log any more: it was compacted into another, or the board was deleted."""


class _Ack(msgspec.Struct, frozen=True, gc=False):
    stream: str = ""
    seq: int = 0
    duplicate: bool = False
    error: ApiError | None = None


_decode_ack = msgspec.json.Decoder(_Ack).decode


async def list_boards(nc: Client) -> list[str]:
    return [board for board, last in (await generations.by_board(_hardened(nc))).items() if last.kind != "deleted"]


class Log:
    """Every method waits out an absent broker for as long as it takes, and can be cancelled."""

    def __init__(
        self,
        nc: Connection,
        board: str,
        generation: Generation | None = None,
        replicas: int = 1,
        *,
        packs: bool = False,
    ) -> None:
        self.board = board
        self.generation = generation or Generation(board)
        self._nc, self._replicas = nc, replicas
        self._stream, self._subject = self.generation.stream, self.generation.subject
        self._appending = False
        self._ignored: tuple[int, int] | None = None
        self._times_ignored = 0
        self._unanswered_since: float | None = None
        self._packs = packs
        self._latest: tuple[int, int | None] = 0, None
        """The last message that it has seen, and what packing has saved up to there. None until packing has begun."""

    @classmethod
    async def open(cls, nc: Client, board: str, *, replicas: int = 1, create: bool) -> "Log | None":
        """The board's log, or None if it has none and `create` is false."""
        if not is_name(board):
            raise ValueError(f"{board!r} is not a board name")
        nc = _hardened(nc)
        while True:
            generation, found = await generations.latest(nc, board) or (None, jetstream.Response())
            if generation is None or generation.kind == "deleted":
                if not create:
                    return None
                await _refuse_twin(nc, board)
                await _create(nc, generations.first_after(board, generation), replicas)
                continue
            _require_usable(generation, found, replicas)
            copies = found.config.get("num_replicas", 1)
            log = cls(nc, board, generation, replicas, packs=copies > 1)
            # A compaction was cut short after its commit point.
            successor = Generation.parse(continued_in(await generations.last_message(nc, generation)))
            if successor is None:
                wanted = compression(copies)
                if found.config.get("compression", "none") != wanted["compression"]:
                    # One try: a cluster that has no leader for its settings can still serve the log.
                    await jetstream.attempt(nc, f"STREAM.UPDATE.{generation.stream}", found.config | wanted)
                return log
            with suppress(Superseded):
                await cls(nc, board, successor, replicas).adopt()

    @classmethod
    @asynccontextmanager
    async def restoring(cls, nc: Client, board: str, replicas: int) -> AsyncIterator["Log"]:
        """A new log, or one whose restore was cut short. No server opens it until the block has ended well."""
        nc = _hardened(nc)
        await _refuse_twin(nc, board)
        await _refuse_fewer_copies(nc, board, replicas)
        last, _ = await generations.latest(nc, board) or (None, None)
        generation = last if last and last.kind != "deleted" else generations.first_after(board, last)
        stream, config = generation.stream, stream_config(generation, replicas, restoring=True)
        found = await jetstream.call(nc, f"STREAM.CREATE.{stream}", config, first_use=True)
        if found.error and found.error.err_code == jetstream.NAME_IN_USE:
            raise BrokerUnsuitable(
                f"There is a board named {board} here already, and a restore never overwrites one. "
                "Restore into an empty folder, or under another name with --board."
            )
        if not found.error:
            yield cls(nc, board, generation, replicas, packs=replicas > 1)
            found = await jetstream.call(nc, f"STREAM.UPDATE.{stream}", stream_config(generation, replicas))
        if found.error:
            raise found.error.problem(f"restore the stream {stream}")

    async def current(self) -> "Log | None":
        """The board's log now, after a compaction or a deletion. None if the board is gone."""
        return await Log.open(self._nc, self.board, replicas=self._replicas, create=False)

    async def draft(self, term: int, token: str) -> "Log":
        """An empty stream to compact this one into, with whatever limits and placement an operator gave this one."""
        generation, config = self.generation.successor(term, token), (await self._call("STREAM.INFO")).config
        config |= stream_config(generation, config.get("num_replicas", 1)) | {"description": generations.DRAFT}
        found = await jetstream.call(self._nc, f"STREAM.CREATE.{generation.stream}", config)
        if found.error:
            raise found.error.problem(f"create the stream {generation.stream}")
        return Log(self._nc, self.board, generation, self._replicas, packs=config["num_replicas"] > 1)

    async def adopt(self) -> None:
        """Marks a draft as the log, once the log before names it. Only then can that one be deleted."""
        config = (await self._call("STREAM.INFO")).config
        if config.get("description") == generations.DRAFT:
            await self._call("STREAM.UPDATE", config | {"description": ""})

    async def delete(self) -> None:
        await generations.delete(self._nc, self.generation)

    async def delete_outlived(self, term: int) -> list[str]:
        """Deletes the board's earlier logs, and earlier leaders' drafts. This log must hold the start of `term`.

        A stream stays while one of its nodes is away. Those nodes are returned.
        """
        away: list[str] = []
        streams = await generations.listed(self._nc, self.board)
        for each in (each for each in streams if self.generation.outlives(each, term)):
            await self.adopt()
            if absent := await nodes.absent(self._nc, each.stream):
                away += absent
            else:
                await generations.delete(self._nc, each)
        return away

    async def nodes_behind(self) -> list[str]:
        """Those that may not have carried out a deletion yet."""
        replicas = (await self._call("STREAM.INFO")).config.get("num_replicas", 1)
        return await nodes.behind(self._nc, self.board, replicas)

    async def require_current(self) -> None:
        """What looks like damage may be a stream that was deleted in good order."""
        latest, _ = await generations.latest(self._nc, self.board) or (self.generation, None)
        if latest != self.generation and latest.number >= self.generation.number:
            raise Superseded(f"The log of the board {self.board} has moved on from {self._stream}.")

    async def size(self) -> int:
        """In bytes, before compression."""
        return (await self._call("STREAM.INFO")).state.bytes + (self._latest[1] or 0)

    @property
    def max_message_bytes(self) -> int:
        return self._nc.max_payload - _HEADER_ROOM

    @property
    def stalled(self) -> bool:
        """An append waits in vain, as it does while most nodes of a cluster are away or have full disks."""
        return self._unanswered_since is not None and time.monotonic() - self._unanswered_since > _STALL_SECONDS

    @property
    def remedy(self) -> str:
        """What to do if it is damaged."""
        if self._nc.is_clustered:
            return "Other nodes may hold good copies: see the runbook before you restore from a backup."
        return "Restore the board from a backup into an empty folder; see the runbook."

    async def append(self, data: bytes, after: int) -> None:
        """Return once message `after + 1` is known to be `data`.

        Equal bytes count as one's own, so rival writers must never send the same. After a cancellation
        or `StorageFull`, the message may or may not be stored.
        """
        if len(data) > self.max_message_bytes or after < 0:
            raise ValueError(f"cannot append {len(data)} bytes after {after}: at most {self.max_message_bytes}")
        if self._appending:
            raise RuntimeError("a second append in flight would get past the fence")
        self._appending = True
        try:
            message = await self._packed(data)
            ack = await self._send(message, after)
            if not self._confirms(ack, after):
                self._unanswered_since = time.monotonic()
                await self._resolve(message, after, ack)
            if message is not data:
                self._latest = after + 1, packing.saved_through(message)
            else:
                self._latest = after + 1, 0 if self._packs and not packing.is_format_1(data) else None
        finally:
            self._unanswered_since = None
            self._appending = False

    async def last_sequence(self) -> int:
        return (await self._call("STREAM.INFO")).state.last_seq

    def doubt(self) -> Doubt:
        """For what looks like damage: a node that has just lost the lead can still answer from its old copy."""
        return Doubt(self._nc)

    async def get(self, sequence: int) -> bytes | None:
        if sequence < 1:
            return None
        response = await self._call("STREAM.MSG.GET", {"seq": sequence})
        return None if response.error else self._unpacked(sequence, response.message.data)

    async def read(self, after: int, *, until: int | None = None) -> AsyncGenerator[list[tuple[int, bytes]], None]:
        """Every message past `after`, once and in order, in chunks that are never empty.

        It ends with message `until`, which must exist already. Without `until` it follows the log.
        """
        # A cluster has to agree on a new consumer, and may place it on a dead node. A takeover cannot wait for that.
        while self._nc.is_clustered and until is not None and 0 < until - after <= _FEW_MESSAGES:
            if (data := await self.get(after + 1)) is None:
                break
            after += 1
            yield [(after, data)]
        backoff, refusals = Backoff(), Doubt(self._nc)
        while until is None or after < until:
            await self._require_intact(after, until or after)
            async with Cursor(self._nc, self._stream, after, until) as cursor:
                while (chunk := await cursor.next_chunk()) is not None:
                    if chunk:
                        after, backoff = chunk[-1][0], Backoff()
                        # Lazily, since a chunk can unpack to a thousand times its size.
                        unpacked = ((sequence, self._unpacked(sequence, message)) for sequence, message in chunk)
                        for some in slices(unpacked, _PART_BYTES):
                            yield some
                        if after == until:
                            return
                    elif await self.last_sequence() != after:
                        # Silence is not the end of the log: the next message may be lost.
                        await self._require_intact(after, after)
                        if self._nc.is_clustered:
                            # Or this consumer's replica is behind. The next may be placed on another.
                            break
            # A cluster with nodes away has no place for a consumer, which is no reason to stop.
            if cursor.error and cursor.error.err_code != jetstream.NO_STREAM and not self._short_of_nodes(cursor.error):
                await refusals.insist(cursor.error.problem(f"read the stream {self._stream}"))
            else:
                refusals = Doubt(self._nc)
                await backoff.wait()

    async def _packed(self, data: bytes) -> bytes:
        """Packing begins after a plain message whose format release 0.1 refuses. Then it goes on, to keep the count."""
        if (saved := self._latest[1]) is None:
            return data
        return packed if len(packed := await packing.pack(data, saved)) <= self.max_message_bytes else data

    def _unpacked(self, sequence: int, message: bytes) -> bytes:
        if sequence > self._latest[0]:
            self._latest = sequence, packing.saved_through(message)
        return packing.unpack(message)

    def _short_of_nodes(self, error: ApiError) -> bool:
        return self._nc.is_clustered and error.err_code in jetstream.NO_PLACE

    async def _send(self, data: bytes, after: int) -> _Ack | None:
        """None if there was no answer; an empty ack if no stream listened."""
        # A lone broker has no election to wait for, and its silence may mean a full disk.
        timeout = jetstream.REQUEST_TIMEOUT if self._nc.is_clustered else _LONE_TIMEOUT
        answer = await self._nc.ask(self._subject, data, headers={_FENCE: str(after)}, timeout=timeout)
        if answer is None:
            return None
        return _Ack() if answer.status == NO_RESPONDERS else _decode_ack(answer.data)

    def _confirms(self, ack: _Ack | None, after: int) -> bool:
        if ack is None or ack.error or ack.duplicate:
            return False
        return ack.seq == after + 1 and ack.stream == self._stream

    async def _resolve(self, data: bytes, after: int, ack: _Ack | None) -> None:
        backoff, silences, since = Backoff(), 0, time.monotonic()
        while not self._confirms(ack, after):
            await self._nc.move_if_stalled(since)
            if ack is None and self._nc.is_clustered:
                silences += 1
                if silences % _SILENCES_PER_WARNING == 0:
                    logger.warning("append_unanswered", board=self.board, hint="nodes away, or their disks full")
            elif ack == _Ack() and self._nc.is_clustered and time.monotonic() - since < jetstream.CLUSTER_GRACE:
                # An election. Sending again notices its end at once, whereas a question would have to time out.
                await backoff.wait()
            elif (stored := await self.get(after + 1)) is None:
                await self._require_intact(after, after)
                if ack is None:
                    self._note_ignored(after)
                else:
                    self._raise_if_final(ack, after)
                    await backoff.wait()
            elif stored == packing.unpack(data):
                return
            else:
                raise Deposed(f"Another server wrote message {after + 1} of the board {self.board}.")
            ack = await self._send(data, after)

    def _note_ignored(self, after: int) -> None:
        """After a failed write, nats-server 2.14 and later answer questions about a stream, but no append to it.

        A message can be lost with its connection, so only those on one connection count. A slow disk delays the
        question too, which then finds the message.
        """
        ignored = after, self._nc.stats["reconnects"]
        self._times_ignored = self._times_ignored + 1 if ignored == self._ignored else 1
        self._ignored = ignored
        if self._times_ignored >= _IGNORED_APPENDS:
            raise StorageFull(
                f"The broker ignores writes to the board {self.board}, as it does once its disk is full or has failed. "
                "Free some space. A broker that you run yourself must then be restarted."
            )

    def _raise_if_final(self, ack: _Ack, after: int) -> None:
        if ack.error is None:
            if ack.seq and not (ack.seq == after + 1 and ack.stream == self._stream):
                raise LogDamaged(
                    f"The broker stored message {after + 1} of {self._stream} as message {ack.seq} of "
                    f"{ack.stream}, ignoring the fence. Check its subject mappings. {self.remedy}"
                )
        elif not ack.error.may_pass and ack.error.err_code not in jetstream.WRONG_LAST_SEQUENCE:
            raise ack.error.problem(f"store message {after + 1} of the board {self.board}")

    async def _require_intact(self, after: int, length: int) -> None:
        """Raise unless the log has `length` messages, and the one past `after` is there or still to come."""
        doubt = Doubt(self._nc)
        while True:
            last = await self.last_sequence()
            if last < length:
                damage = f"ends at message {last}, but had {length}"
            elif last > after and await self.get(after + 1) is None:
                damage = f"has lost message {after + 1}"
            else:
                return
            await doubt.insist(LogDamaged(f"The log of the board {self.board} {damage}. {self.remedy}"))

    async def _call(self, endpoint: str, request: object = None) -> jetstream.Response:
        doubt = Doubt(self._nc)
        while True:
            response = await jetstream.call(self._nc, f"{endpoint}.{self._stream}", request)
            error = response.error
            if response.config.get("description") == generations.MOVED:
                raise Superseded(f"The log of the board {self.board} has moved on from {self._stream}.")
            if error is None or error.err_code == jetstream.NO_MESSAGE:
                return response
            if error.err_code == jetstream.NO_STREAM:
                await self.require_current()
                await doubt.insist(LogDamaged(f"The stream {self._stream} is gone. {self.remedy}"))
            else:
                await doubt.insist(error.problem(f"read the stream {self._stream}"))


def _hardened(nc: Client) -> Connection:
    if not isinstance(nc, Connection):
        raise TypeError("a log needs a connection from open_connection()")
    return nc


async def _create(nc: Connection, generation: Generation, replicas: int) -> None:
    found = await jetstream.call(nc, f"STREAM.CREATE.{generation.stream}", stream_config(generation, replicas))
    if found.error and found.error.err_code == jetstream.NAME_IN_USE:
        # Someone was quicker, unless it is a stream that no listing of logs shows.
        found = await jetstream.call(nc, f"STREAM.INFO.{generation.stream}")
        if found.config.get("description") == generations.MOVED and not await generations.listed(nc, generation.board):
            raise LogDamaged(f"The log of the board {generation.board} was compacted, and its stream is gone.")
        if found.config.get("description") != generations.MOVED:
            _require_usable(generation, found, replicas)
    elif found.error:
        raise found.error.problem(f"open the stream {generation.stream}")


def _require_usable(generation: Generation, found: jetstream.Response, replicas: int) -> None:
    board, stream = generation.board, generation.stream
    if found.error:
        raise found.error.problem(f"open the stream {stream}")
    if found.config.get("description") == RESTORING:
        raise RestoreUnfinished(f"The restore of the board {board} has not ended. Run `epochboard restore` again.")
    if wrong := unsafe_settings(found.config, generation, replicas):
        raise BrokerUnsuitable(f"The stream {stream} could lose history: {'; '.join(wrong)}. Correct its settings.")


async def _refuse_twin(nc: Connection, board: str) -> None:
    for other in await list_boards(nc) if _FOLDERS_IGNORE_CASE else ():
        if other != board and other.lower() == board.lower():
            raise BrokerUnsuitable(
                f"The boards {board} and {other} would share a folder on this file system. Pick another name."
            )


async def _refuse_fewer_copies(nc: Connection, board: str, replicas: int) -> None:
    """Servers do not start while a log has fewer copies than they ask for, and the other logs show how many that is."""
    lasts = (await generations.by_board(nc)).values() if nc.is_clustered else ()
    others = [other for other in lasts if other.board != board and other.kind != "deleted"]
    streams = [await jetstream.call(nc, f"STREAM.INFO.{other.stream}") for other in others]
    usual = min((each.config.get("num_replicas", 1) for each in streams if not each.error), default=1)
    if replicas < usual:
        raise BrokerUnsuitable(f"Every board here has {usual} copies or more. Restore with --replicas {usual}.")


def slices(messages: Iterable[tuple[int, bytes]], enough: int) -> Iterator[list[tuple[int, bytes]]]:
    """Each ends with the message that brings it to `enough` bytes. No message is taken before its slice is wanted."""
    some, size = [], 0
    for message in messages:
        some.append(message)
        if (size := size + len(message[1])) >= enough:
            yield some
            some, size = [], 0
    if some:
        yield some
