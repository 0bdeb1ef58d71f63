"""The shell around the outbox: it gives it the time and the broker, and wakes those who wait.

All calls of one event-loop tick leave together. One timer serves every resend, timeout and heartbeat.
Cancelling a caller never recalls a command that has been queued: it still gets its one outcome.
"""

import asyncio
import itertools
import math
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Protocol, TypeVar

import msgspec

from epochboard.client.connection import replies
from epochboard.client.connection.outbox import Outbox
from epochboard.client.connection.pending import Doubt, Pending
from epochboard.client.connection.target import Address, Target, locate, read_address
from epochboard.client.errors import CommitUnknown, InvalidInput, Overloaded, ServerFault, Unavailable, error_of, logger
from epochboard.client.values import check_priority, check_seconds
from epochboard.schemas.base import Json, Ready
from epochboard.schemas.commands import Goodbye
from epochboard.schemas.queries import Pulse
from epochboard.schemas.records import Priority
from epochboard.schemas.refusals import Refusal, RefusalError
from epochboard.schemas.subjects import SERVER, Sender
from epochboard.schemas.wire import Call, Command, Response

R = TypeVar("R")

BRIEFLY = 2.0
"""How long tidying up waits for a server that may be away."""
WAIT_SLICE = 5.0
"""A resent wait starts over, so a bounded wait is asked for in slices, to overshoot by little."""

_SWEEP = 0.05
_STALL = 1.0
_SLICES, _LEAST_SLICE, _MOST_SLICE = 2, 8, 96
_CLOSED = Refusal("Unavailable", "The connection is closed. Use the board inside its `async with connect(...)`.")


class Service(Protocol):
    async def close(self) -> None: ...


class Link:
    def __init__(
        self, address: Address, folder: Path | None, sender: Sender, timeout: float, priority: Priority, session: bool
    ) -> None:
        # nats-py takes a quarter of the client's start, and a program that never connects need not wait for it.
        from epochboard.client.connection.transport import Transport

        self.sender = sender
        self.timeout = timeout
        self.priority = priority
        self.place = (address.servers, sender.board)
        self.client = secrets.token_hex(10)
        self.loop = asyncio.get_running_loop()
        self.outbox = Outbox(session=session)
        self.closed = False
        self.services: dict[str, Service] = {}
        """What runs for as long as the connection does, by name. Each is closed while the session still stands."""
        self._ids = itertools.count(1)
        self._deferred: deque[Callable[[], object]] = deque()
        self._sleepers: deque[asyncio.Future[None]] = deque()
        """Waiters whose call has ended. Not the calls themselves: one may be resumed before its slice comes."""
        self._flushing = self._waking = False
        self._swept = monotonic()
        self._transport = Transport(address, folder, sender.subject, sender.inboxes + self.client, self)
        self._timer = self.loop.call_later(_SWEEP, self._sweep)

    def __repr__(self) -> str:
        return f"<Link {self.sender.agent} on {self.sender.board}>"

    @property
    def password(self) -> str | None:
        """For keeping it out of what other programs are given."""
        return self._transport.address.password

    @property
    def connected(self) -> bool:
        return self._transport.connected

    @asynccontextmanager
    async def to_server(self, agent: str) -> AsyncIterator["Link"]:
        """Another link to the same broker, for an operator's calls to the server itself."""
        link = Link(self._transport.address, None, Sender(SERVER, "operator", agent), self.timeout, "normal", False)
        try:
            yield link
        finally:
            await link.close()

    def new_id(self) -> str:
        """A name that is unique on the board, for a turn, a worker or a cursor's holder."""
        return f"{self.client}-{next(self._ids)}"

    def server_time(self) -> float:
        """The latest that the server's clock can show."""
        return self.outbox.server_time(monotonic())

    async def call(
        self, call: Call, reply: type[R], *, priority: Priority | None = None, timeout: float | None = None
    ) -> R:
        """The reply, or its refusal as an error. `timeout` is on top of a query's own wait, and may be infinite."""
        pending = self.submit(call, priority, timeout)
        await pending.waiter
        return self.reply(pending, reply)

    def submit(
        self, call: Call, priority: Priority | None = None, timeout: float | None = None, keep: bool = False
    ) -> Pending:
        """Queues a call. Await its `waiter`, then take its `reply`."""
        if self._deferred:
            self._run_deferred()
        if refusal := _CLOSED if self.closed else self._transport.denied:
            raise error_of(refusal)
        if not self.outbox.wants_session and isinstance(call, Command):
            raise InvalidInput(f"{type(call).__name__} needs a session, and this link only looks.")
        timeout = self.timeout if timeout is None else timeout
        try:
            pending = self.outbox.add(call, monotonic(), timeout, priority or self.priority, keep)
        except RefusalError as error:
            raise error_of(error.refusal) from None
        except UnicodeEncodeError:
            raise InvalidInput("An argument has a lone surrogate, which JSON cannot carry.") from None
        except (TypeError, OverflowError) as error:
            raise InvalidInput(f"An argument has the wrong type: {error}.") from None
        pending.waiter = self.loop.create_future()
        if not self._flushing:
            self._schedule()
        return pending

    def reply(self, pending: Pending, reply: type[R]) -> R:
        outcome = pending.outcome
        if isinstance(outcome, Json):
            try:
                return replies.read(outcome, reply)
            except msgspec.DecodeError:
                kind = CommitUnknown if pending.kind == "change" else ServerFault
                raise kind("The server's reply cannot be read. Upgrade the client, or report this as a bug.") from None
        if isinstance(outcome, Refusal):
            if outcome.code == "Unavailable" and self._transport.trouble and not self._transport.denied:
                brokers = ", ".join(self._transport.address.servers)
                raise Unavailable(f"{outcome.message} (No connection to {brokers}: {self._transport.trouble})")
            raise error_of(outcome)
        cause = outcome.cause if outcome else "no answer has come"
        raise CommitUnknown(f"The command may or may not have been applied: {cause}. Look before you repeat it.")

    def resume(self, pending: Pending, timeout: float | None = None) -> "asyncio.Future[None]":
        """A new waiter for a command whose caller timed out or was cancelled."""
        waiter = pending.waiter = self.loop.create_future()
        if not self.closed and not self._transport.denied:
            self.outbox.resume(pending, monotonic(), self.timeout if timeout is None else timeout)
            self._schedule()
        if pending.outcome is not None:
            waiter.set_result(None)
        return waiter

    def post(self, call: Call, *, repeatable: bool = True) -> "asyncio.Future[Pending]":
        """Sends a command until it lands, through any outage and whatever becomes of its caller.

        One that is `repeatable` is also sent again when its session ended with its outcome unknown, and after a
        fault of the server's.
        """
        landed: asyncio.Future[Pending] = self.loop.create_future()
        self._post(call, repeatable, landed)
        return landed

    def _post(self, call: Call, repeatable: bool, landed: "asyncio.Future[Pending]") -> None:
        if refusal := _CLOSED if self.closed else self._transport.denied:
            pending = Pending(Json(), "change", "normal", 0.0, 0.0)
            pending.outcome = refusal
            self._posted(call, repeatable, landed, pending)
        else:
            pending = self.submit(call, "interactive", math.inf)
            pending.waiter.add_done_callback(lambda _: self._posted(call, repeatable, landed, pending))

    def _posted(self, call: Call, repeatable: bool, landed: "asyncio.Future[Pending]", pending: Pending) -> None:
        outcome, sent_again = pending.outcome, ("Overloaded", "ServerFault") if repeatable else ("Overloaded",)
        if isinstance(outcome, Refusal) and outcome.code in sent_again:
            self.loop.call_later(max(outcome.retry_after, _SWEEP), self._post, call, repeatable, landed)
        elif isinstance(outcome, Doubt) and repeatable:
            self._post(call, repeatable, landed)
        elif not landed.done():
            landed.set_result(pending)

    async def insist(self, call: Call, reply: type[R], *, patience: float | None = None, repeatable: bool = True) -> R:
        """Posts a command, and waits a while for its reply."""
        landed = self.post(call, repeatable=repeatable)
        await asyncio.wait([landed], timeout=self.timeout if patience is None else patience)
        if not landed.done():
            raise CommitUnknown(
                f"The server has not answered {type(call).__name__}. It is sent again while this connection is open."
            )
        return self.reply(landed.result(), reply)

    async def acquire(
        self,
        call: Call,
        reply: type[R],
        release: Callable[[R], Call],
        *,
        priority: Priority | None = None,
        timeout: float | None = None,
    ) -> R:
        """Calls for something that the session would keep for ever, and lets it go if the caller has left."""

        def let_go(_: object) -> None:
            if isinstance(pending.outcome, Json):
                self.post(release(self.reply(pending, reply)))

        pending = self.submit(call, priority, timeout, keep=True)
        try:
            await pending.waiter
            return self.reply(pending, reply)
        except (asyncio.CancelledError, CommitUnknown):
            if pending.may_have_run:
                self.resume(pending, math.inf).add_done_callback(let_go)
            else:
                self.outbox.drop(pending)
            raise

    async def persist(self, call: Call, reply: type[R], *, priority: Priority | None = None) -> R:
        """A call that rides out any outage, any load and any fault of the server's."""
        while True:
            try:
                return await self.call(call, reply, priority=priority, timeout=math.inf)
            except (Overloaded, ServerFault) as error:
                if isinstance(error, ServerFault):
                    logger.warning("%s will be sent again: %s", type(call).__name__, error)
                await asyncio.sleep(max(error.retry_after, _SWEEP))

    async def until(self, query: Callable[[float], Call], deadline: float, priority: Priority | None = None) -> Ready:
        """Asks a waiting query until it is ready, needs a person, or `deadline` passes on the monotonic clock."""
        while True:
            try:
                answer = await self.call(query(slice_until(deadline)), Ready, priority=priority)
            except Overloaded as error:
                answer = Ready(False)
                await asyncio.sleep(min(max(error.retry_after, _SWEEP), slice_until(deadline)))
            if answer.ready or answer.reason or monotonic() >= deadline:
                return answer

    def defer(self, action: Callable[[], object]) -> None:
        """For finalizers, which run on any thread and in the middle of anything. It goes before the next call."""
        if not self.closed:
            self._deferred.append(action)
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(self._run_deferred)

    def defer_post(self, call: Call) -> None:
        self.defer(partial(self.post, call))

    async def close(self) -> None:
        if self.closed:
            return
        try:
            await asyncio.gather(*(service.close() for service in self.services.values()))
            if self.outbox.session and self.connected:
                goodbye = self.submit(Goodbye(), "interactive", min(self.timeout, BRIEFLY))
                self._flush()
                await goodbye.waiter
        finally:
            self.closed = True
            self._timer.cancel()
            connection = self._transport.close()
            self.outbox.fail_all(_CLOSED)
            self._wake()
        await asyncio.wait([connection], timeout=BRIEFLY)

    def on_message(self, data: bytes) -> None:
        failure = self.outbox.failure
        try:
            self.outbox.receive(replies.read(data, Response), monotonic())
        except (msgspec.MsgspecError, ValueError, RecursionError):
            logger.warning("Dropped a response that this release cannot read. Is the server newer than the client?")
        if self.outbox.failure not in (failure, ""):
            logger.warning("%s Watches and workers wait for it to come back.", self.outbox.failure)
        self._wake()
        if self.outbox.has_requests:
            self._schedule()

    def on_no_responders(self) -> None:
        self.outbox.bounced(monotonic())

    def on_connected(self) -> None:
        self.outbox.reconnected(monotonic())
        self._schedule()

    def on_denied(self, refusal: Refusal) -> None:
        self.outbox.fail_all(refusal)
        self._wake()

    def _run_deferred(self) -> None:
        actions = [self._deferred.popleft() for _ in range(len(self._deferred))]
        for action in actions:
            action()

    def _schedule(self) -> None:
        if not self._flushing:
            self._flushing = True
            self.loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = False
        if self._transport.connected:
            for request in self.outbox.requests(monotonic(), self._transport.max_payload):
                self._transport.send(request)
        self._wake()

    def _wake(self) -> None:
        self._sleepers += [pending.waiter for pending in self.outbox.take_finished() if pending.waiter is not None]
        if self._sleepers and not self._waking:
            self._wake_some()

    def _wake_some(self) -> None:
        """Callers that all woke together would all call together, and client and server would work by turns.

        So a large answer wakes them in slices, and the server has one slice's calls while the next is at work.
        """
        sleepers = self._sleepers
        most = min(max(_LEAST_SLICE, -(-(len(sleepers) + len(self.outbox.calls)) // _SLICES)), _MOST_SLICE)
        for _ in range(len(sleepers) if self.closed else min(most, len(sleepers))):
            if not (waiter := sleepers.popleft()).done():
                waiter.set_result(None)
        self._waking = bool(sleepers)
        if sleepers:
            # One tick for the callers to run, and one for their calls to leave.
            self.loop.call_soon(self.loop.call_soon, self._wake_some)

    def _sweep(self) -> None:
        now, outbox = monotonic(), self.outbox
        if now - self._swept > _STALL:
            outbox.excuse(now - self._swept - _STALL)
        self._swept = now
        hurry = not self.connected
        for pending in list(outbox.calls.values()):
            if pending.kind == "query" and pending.waiter is not None and pending.waiter.cancelled():
                outbox.drop(pending)
            hurry = hurry or not pending.wait
        self._timer = self.loop.call_later(min(_SWEEP if hurry else 4 * _SWEEP, outbox.beat_interval / 4), self._sweep)
        outbox.tick(now)
        self._transport.move_if_silent(outbox.silence(now))
        self._flush()


def slice_until(deadline: float) -> float:
    return max(0.0, min(WAIT_SLICE, deadline - monotonic()))


async def _address_in(folder: Path, timeout: float) -> Address:
    deadline = monotonic() + timeout
    while (address := read_address(folder)) is None:
        if monotonic() >= deadline:
            raise Unavailable(f"No server has started in {folder}. Run `epochboard serve --data` with that folder.")
        await asyncio.sleep(_SWEEP)
    return address


@asynccontextmanager
async def open_link(
    target: Target = None,
    *,
    agent: str | None = None,
    board: str | None = None,
    timeout: float = 30.0,
    session: bool = True,
    priority: Priority = "normal",
    create: bool = True,
) -> AsyncIterator[Link]:
    """Without `session` nothing is logged and nothing is asked until the first call, which can only look."""
    timeout = math.inf if timeout == math.inf else check_seconds(timeout, "timeout")
    place = locate(target)
    address, folder = (place, None) if isinstance(place, Address) else (await _address_in(place, timeout), place)
    link = Link(address, folder, address.sender(agent, board), timeout, check_priority(priority), session)
    link.outbox.creates = create
    try:
        if session:
            beat = link.outbox.beat(monotonic())
            await link.resume(beat)
            link.reply(beat, Pulse)
        yield link
    finally:
        await link.close()
