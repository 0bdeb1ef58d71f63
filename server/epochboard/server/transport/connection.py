"""nats-py's client, made to last. With `framing` and `dialing`, this is all that depends on its internals.

It ends only when closed: whatever else happens, it reconnects. It never speaks to a broker that is
too old, buffers nothing while disconnected, and has no queue that could overflow in silence.
"""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import structlog
from nats import errors
from nats.aio.client import Srv

from epochboard.dialing.dialer import Dialer
from epochboard.server.errors import BrokerUnreachable, BrokerUnsuitable
from epochboard.server.transport.framing import GuardedParser, frame
from epochboard.server.transport.versions import MINIMUM, is_recent_enough

logger = structlog.get_logger(__name__)

NO_RESPONDERS = 503
_CLOSE_TIMEOUT = 2.0
_GATHERED_BYTES = 64 * 1024
STALL_SECONDS = 10.0
"""Longer than a cluster takes to elect a leader."""

Listener = Callable[[str, str, bytes, bytes], None]
"""Takes the subject, the reply subject, the header block and the data. It must not raise."""
AtOnce = Callable[[str, str, bytes], bool]
"""Is offered a message without headers outside any task, where anyio starts none. If False, the listener gets it."""


class Answer(NamedTuple):
    status: int
    data: bytes


_Question = tuple[str, asyncio.Future[Answer | None], float]
"""Its subject, its answer, and until when that is waited for."""


class TooOld(errors.Error):
    """One of nats-py's own errors, so that a reconnect moves on to the next broker."""


def status_of(headers: bytes) -> int:
    """The status that the broker put in a header block, or 0."""
    code = headers[9:12]
    return int(code) if headers[8:9] == b" " and code.isdigit() else 0


@contextmanager
def _keeping_cancellation() -> Iterator[None]:
    """nats-py catches CancelledError, as `wait_for` can before Python 3.12. A loop that lost it would never end."""
    before = _cancellations()
    try:
        yield
    except Exception:
        if _cancellations() <= before:
            raise
    if _cancellations() > before:
        raise asyncio.CancelledError


def _cancellations() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0


class Connection(Dialer):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.dropped = 0
        self.violation: str | None = None
        self.trouble: Exception | None = None
        self.on_interruption: set[Callable[[], None]] = set()
        self._ps = GuardedParser(self)
        self._listeners: dict[int, Listener] = {}
        self._at_once: dict[bytes, AtOnce] = {}
        self._questions: dict[str, _Question] = {}
        self._alarm: asyncio.TimerHandle | None = None
        """One serves all questions, since most are answered long before they would time out."""
        self._alarm_at = math.inf
        self._answers = f"{self.new_inbox()}."
        self._hears_answers = False
        self._tokens = itertools.count()
        self._gathering = False
        self._gathered: list[bytes] = []
        self._finished = False
        self._moved = 0.0

    @property
    def is_clustered(self) -> bool:
        return bool(self._server_info.get("cluster"))

    async def connect(self, *args: Any, **options: Any) -> None:
        with _keeping_cancellation():
            await super().connect(*args, **options)

    async def round_trip(self) -> None:
        """Return once all that the broker has said so far has been heard."""
        with _keeping_cancellation():
            await self.flush(timeout=int(_CLOSE_TIMEOUT))

    async def listen(self, subject: str, listener: Listener, at_once: AtOnce | None = None) -> int:
        """Subscribe, with `listener` called straight from the read loop. Returns an id for `unlisten`."""
        self._require_open()
        # subscribe() takes the next id before it first yields, and a message may arrive before it returns.
        sid = self._sid + 1
        self._listeners[sid] = listener
        if at_once is not None:
            self._at_once[b"%d" % sid] = at_once
        await self.subscribe(subject)
        return sid

    async def unlisten(self, sid: int) -> None:
        self._listeners.pop(sid, None)
        self._at_once.pop(b"%d" % sid, None)
        if (subscription := self._subs.get(sid)) is not None:
            with suppress(errors.Error, OSError):
                await subscription.unsubscribe()

    async def tell(self, subject: str, data: bytes, *, reply: str = "", headers: dict[str, str] | None = None) -> bool:
        """Publish if connected. True does not mean that the message arrives.

        It is written at once: `publish` leaves that to a task, which would wait behind the next batch's decisions.
        """
        if len(data) > self._max_payload and self.is_connected:
            raise errors.MaxPayloadError
        message = frame(subject, reply, headers, data)
        if self._gathering and len(message) < _GATHERED_BYTES:
            self._gathered.append(message)
            return self.is_connected
        return self._write(message)

    @contextmanager
    def together(self) -> Iterator[None]:
        """The small messages of this block, which must not wait for anything, leave in one write at its end."""
        self._gathering = True
        try:
            yield
        finally:
            self._gathering = False
            if self._gathered:
                self._write()

    def _write(self, *messages: bytes) -> bool:
        gathered, self._gathered = self._gathered, []
        writer = getattr(self._transport, "_io_writer", None)
        # After a reset, and until the read loop has seen it, `writelines` fails in ways that differ by event loop.
        if not self.is_connected or self._transport is None or (writer is not None and writer.is_closing()):
            return False
        # What nats-py has queued goes first, since it may be the subscription that the answer needs.
        queued, self._pending, self._pending_data_size = self._pending, [], 0
        try:
            self._transport.writelines([*queued, *gathered, *messages])
        except (OSError, RuntimeError):
            return False
        return True

    async def ask(
        self, subject: str, data: bytes, *, timeout: float, headers: dict[str, str] | None = None
    ) -> Answer | None:
        """Request. None means unknown: the time ran out, or the connection has just come back."""
        self._require_open()
        if not self._hears_answers:
            self._hears_answers = True
            await self.listen(f"{self._answers}*", self._hear_answer, self._hear_answer_at_once)
        loop = asyncio.get_running_loop()
        reply = f"{self._answers}{next(self._tokens)}"
        answer: asyncio.Future[Answer | None] = loop.create_future()
        self._questions[reply] = subject, answer, (deadline := loop.time() + timeout)
        if deadline < self._alarm_at:
            self._set_alarm(deadline)
        try:
            await self.tell(subject, data, reply=reply, headers=headers)
            return await answer
        finally:
            del self._questions[reply]

    async def move_if_stalled(self, since: float) -> None:
        """A node that is cut off from its cluster still answers pings. So a long wait draws a node afresh."""
        now = time.monotonic()
        if self.is_clustered and now - max(since, self._moved) > STALL_SECONDS:
            self._moved = now
            await self._process_op_err(errors.Error("JetStream does not answer on this node"))

    async def close(self) -> None:
        """Close for good. This neither raises nor hangs, whatever state the socket is in."""
        self._finished = True
        self._interrupt()
        self._set_alarm(math.inf)
        cancellations = _cancellations()
        try:
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                with _keeping_cancellation():
                    await super().close()
        except (OSError, RuntimeError, errors.Error):
            pass
        except asyncio.CancelledError:
            # nats-py cancels a reconnect, and with it the future of the socket's closing, which it then awaits.
            if _cancellations() > cancellations:
                raise
        finally:
            if self._transport:
                with suppress(OSError, RuntimeError):
                    self._transport.close()  # type: ignore[no-untyped-call]

    def hear_at_once(self, sid: bytes, subject: bytes, reply: bytes, data: bytes) -> bool:
        hear = self._at_once.get(sid)
        return hear is not None and hear(subject.decode(errors="replace"), reply.decode(errors="replace"), data)

    async def receive(self, sid: int, subject: str, reply: str, headers: bytes, data: bytes) -> None:
        listener = self._listeners.get(sid)
        if listener is not None:
            listener(subject, reply, headers, data)
            return
        try:
            await self._process_msg(sid, subject.encode(), reply.encode(), data, headers)
        except (ValueError, IndexError):
            self.dropped += 1

    async def note_error(self, error: Exception) -> None:
        # Every attempt to reconnect fails alike, many times a second.
        if repr(error) != repr(self.trouble) and self.options["allow_reconnect"] and not self._finished:
            logger.warning("connection_trouble", connection=self.name, cause=str(error) or repr(error))
        self.trouble = error

    async def note_reconnect(self) -> None:
        logger.info("connection_restored", connection=self.name)
        self.trouble = None
        self._interrupt()

    def _require_open(self) -> None:
        if self._finished or self.is_closed:
            raise BrokerUnreachable(f"The connection {self.name} is closed.")

    def _hear_answer(self, subject: str, _reply: str, headers: bytes, data: bytes) -> None:
        question = self._questions.get(subject)
        if question is not None and not question[1].done():
            question[1].set_result(Answer(status_of(headers) if headers else 0, data))

    def _hear_answer_at_once(self, subject: str, reply: str, data: bytes) -> bool:
        self._hear_answer(subject, reply, b"", data)
        return True

    def _set_alarm(self, at: float) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_at = at
        self._alarm = None if at == math.inf else asyncio.get_running_loop().call_at(at, self._ring)

    def _ring(self) -> None:
        now, later = max(asyncio.get_running_loop().time(), self._alarm_at), math.inf
        for _, answer, deadline in self._questions.values():
            if deadline <= now:
                _give_up(answer)
            else:
                later = min(later, deadline)
        self._set_alarm(later)

    def _interrupt(self) -> None:
        for _, answer, _ in self._questions.values():
            _give_up(answer)
        for callback in tuple(self.on_interruption):
            callback()

    async def _attempt_reconnect(self) -> None:
        # nats-py first waits until the old socket has taken all that was written, which a frozen node never does.
        if (writer := getattr(self._transport, "_io_writer", None)) is not None:
            with suppress(OSError, RuntimeError):
                writer.transport.abort()
        await super()._attempt_reconnect()

    async def _flush_pending(self, force_flush: bool = False) -> Any:
        with _keeping_cancellation():
            return await super()._flush_pending(force_flush)

    async def _connect_to_server(self, s: Srv) -> None:
        # Before Python 3.12, wait_for can swallow the cancellation that ends the loop of attempts.
        task = asyncio.current_task()
        if self._finished or (task is not None and task.cancelling()):
            raise asyncio.CancelledError
        await super()._connect_to_server(s)

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        if "version" in info and not is_recent_enough(info["version"]):
            raise TooOld(f"nats-server {info['version']} can lose acknowledged writes. Run {MINIMUM} or later.")
        await super()._process_info(info, initial_connection)

    async def _process_err(self, err_msg: str) -> None:
        said = err_msg.strip("'")
        error = errors.Error(said)
        await self.note_error(error)
        if "permissions violation" not in said:
            # nats-py would close for good.
            await self._process_op_err(error)
            return
        self.violation = said
        for subject, answer, _ in self._questions.values():
            if not answer.done() and (f'"{subject.lower()}"' in said or self._answers.lower() in said):
                answer.set_exception(self.lacking_permission())

    def lacking_permission(self) -> BrokerUnsuitable:
        return BrokerUnsuitable(
            f"The broker denies the connection {self.name} a right it needs ({self.violation}). "
            "Add that subject to its NATS user's permissions."
        )


def _give_up(answer: asyncio.Future[Answer | None]) -> None:
    if not answer.done():
        answer.set_result(None)
