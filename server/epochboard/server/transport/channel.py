"""The server's connections to the broker.

Commands arrive on a connection of their own, so nothing that a client sends shares a socket with the
log's writer. No error or log line from here holds a credential.
"""

import asyncio
import secrets
import ssl
from collections.abc import Callable
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from typing import Self

import anyio
import structlog
from nats import errors

from epochboard.dialing.dialer import TLS_ADVICE
from epochboard.dialing.login import Login
from epochboard.schemas.limits import MAX_MESSAGE_BYTES
from epochboard.schemas.subjects import INBOXES, REQUESTS
from epochboard.schemas.urls import BadUrl, BrokerUrl
from epochboard.server.errors import BrokerUnreachable, BrokerUnsuitable, ServerProblem
from epochboard.server.lifetimes import background
from epochboard.server.transport.connection import Connection, TooOld
from epochboard.server.transport.permissions import PROBES

__all__ = ["CommandChannel", "Connection", "open_connection"]

logger = structlog.get_logger(__name__)

CONNECT_PATIENCE = 5.0
PROBE_INTERVAL = 0.5
_SILENT_PROBES = 6
_DOUBTFUL_PROBES = 2
# Under a flood the answer to a ping waits behind the requests, so the command connection relies on its probes.
_COMMAND_PINGS = 5
_RETRY_DELAY = 0.05
# The broker closes a connection whose control line passes 4,096 bytes.
_MAX_SUBJECT = 512
_LEAST_PAYLOAD = MAX_MESSAGE_BYTES + 16 * 1024
_INBOX_PREFIX = f"{INBOXES}."


async def open_connection(url: str, *, name: str, patience: float = CONNECT_PATIENCE, ping: int = 1) -> Connection:
    """Connect to one of the comma-separated URLs within `patience` seconds, then stay connected.

    A node that misses three pings, `ping` seconds apart, is left.
    """
    try:
        address = BrokerUrl.parse(url)
        Login.read(address)
    except BadUrl as error:
        raise BrokerUnreachable(str(error)) from None
    brokers = ", ".join(address.servers)
    trouble: Exception | None = None
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            while True:
                connection = Connection(name)
                try:
                    await _connect(connection, address, ping)
                    return connection
                except BaseException as error:
                    trouble = connection.trouble or trouble
                    with anyio.CancelScope(shield=True):
                        await connection.close()
                    if isinstance(error, TooOld):
                        raise BrokerUnsuitable(f"The broker at {brokers} is too old: {error}") from None
                    if not isinstance(error, OSError | errors.Error):
                        raise
                    if isinstance(error, ssl.SSLError | errors.SecureConnWantedError):
                        raise BrokerUnreachable(
                            f"TLS with the broker at {brokers} failed: {error}. {TLS_ADVICE}"
                        ) from None
                    if "authorization violation" in str(error).lower():
                        raise BrokerUnreachable(
                            f"The broker at {brokers} refused the URL's user, password, creds or NKey. Correct it."
                        ) from None
                await asyncio.sleep(_RETRY_DELAY)
    raise BrokerUnreachable(
        f"No broker answers at {brokers} ({str(trouble or '') or 'timed out'}). Start it, or correct the URL."
    )


async def _connect(connection: Connection, url: BrokerUrl, ping: int) -> None:
    await connection.dial(
        url,
        url.servers,
        name=connection.name,
        error_cb=connection.note_error,
        reconnected_cb=connection.note_reconnect,
        allow_reconnect=False,  # so that a refusal raises instead of being retried for ever
        max_reconnect_attempts=-1,
        reconnect_time_wait=_RETRY_DELAY,
        pending_size=0,
        ping_interval=ping,
        max_outstanding_pings=3,
    )
    await connection.round_trip()
    if connection.max_payload < _LEAST_PAYLOAD:
        raise BrokerUnsuitable(
            f"The broker gives this user a max_payload of {connection.max_payload:,} bytes, which large batches and "
            "answers would pass. Raise it to 1MB, the default."
        )
    connection.options["allow_reconnect"] = True


class CommandChannel:
    """Requests in, replies out. Either can be lost with the connection: clients resend.

    `on_request(subject, reply, data)` is called from the read loop in order of arrival, so it must not
    block. It has to check that `reply` is one of the sender's own inboxes. Where `needs_no_task(subject, reply)`,
    it may be called outside any task, which is quicker.
    """

    def __init__(
        self,
        url: str,
        on_request: Callable[[str, str, bytes], None],
        *,
        needs_no_task: Callable[[str, str], bool] = lambda _subject, _reply: False,
        probe_interval: float = PROBE_INTERVAL,
    ) -> None:
        self._url = url
        self._on_request, self._needs_no_task = on_request, needs_no_task
        self._probe_interval = probe_interval
        self._probe = f"{PROBES}.{secrets.token_hex(8)}"
        self._heard = False
        self._silent = 0

    async def __aenter__(self) -> Self:
        self._connection = await open_connection(self._url, name="epochboard-commands", ping=_COMMAND_PINGS)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._close)
            await self._subscribe()
            (await stack.enter_async_context(background())).start_soon(self._watch)
            self._open = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    async def _close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._connection.close()

    @property
    def max_payload(self) -> int:
        return self._connection.max_payload

    @property
    def is_connected(self) -> bool:
        """Whether requests get through, which an open socket to a frozen node does not prove."""
        return self._connection.is_connected and (self._heard or self._silent < _DOUBTFUL_PROBES)

    def together(self) -> AbstractContextManager[None]:
        """Each write wakes the broker, so the answers to many clients share one."""
        return self._connection.together()

    async def send(self, subject: str, data: bytes) -> bool:
        """Publish to an inbox. False if it was dropped: too large, wrongly addressed, or no connection."""
        if len(data) > self._connection.max_payload:
            logger.error("reply_too_large", size=len(data), limit=self.max_payload)
            return False
        plain = subject.isprintable() and " " not in subject and len(subject) <= _MAX_SUBJECT
        if not (plain and subject.startswith(_INBOX_PREFIX)):
            logger.error("reply_outside_inboxes", subject=ascii(subject[:_MAX_SUBJECT]))
            return False
        return await self._connection.tell(subject, data)

    async def _subscribe(self) -> None:
        """Return once requests arrive. Only a message that comes back proves it: flush() does not."""
        connection = self._connection
        echoed = asyncio.Event()

        def hear_probe(*_: object) -> None:
            self._heard = True
            echoed.set()

        await connection.listen(f"{REQUESTS}.>", self._hear_request, self._hear_request_at_once)
        await connection.listen(self._probe, hear_probe)
        for _ in range(int(CONNECT_PATIENCE / _RETRY_DELAY)):
            await connection.tell(self._probe, b"")
            with anyio.move_on_after(_RETRY_DELAY):
                await echoed.wait()
            if connection.violation:
                raise connection.lacking_permission()
            if echoed.is_set():
                return
        raise BrokerUnreachable("The broker accepts connections but delivers no messages. Check its log.")

    def _hear_request(self, subject: str, reply: str, _headers: bytes, data: bytes) -> None:
        # Under load the probe waits behind requests, which prove just as well that the reader lives.
        self._heard = True
        try:
            self._on_request(subject, reply, data)
        except Exception:
            logger.exception("request_handler_failed", subject=subject)

    def _hear_request_at_once(self, subject: str, reply: str, data: bytes) -> bool:
        if now := self._needs_no_task(subject, reply):
            self._hear_request(subject, reply, b"", data)
        return now

    async def _watch(self) -> None:
        # Counting probes instead of seconds keeps a stalled event loop from condemning a sound connection.
        while True:
            self._heard = False
            await self._connection.tell(self._probe, b"")
            await asyncio.sleep(self._probe_interval)
            if dropped := self._connection.dropped:
                self._connection.dropped = 0
                logger.warning("malformed_requests_dropped", count=dropped)
            self._silent = 0 if self._heard else self._silent + 1
            if self._silent and self._silent % _SILENT_PROBES == 0:
                await self._replace()

    async def _replace(self) -> None:
        try:
            old, self._connection = (
                self._connection,
                await open_connection(self._url, name=self._connection.name, ping=_COMMAND_PINGS),
            )
            await old.close()
            await self._subscribe()
        except ServerProblem as problem:
            logger.warning("command_connection_down", cause=str(problem))
        else:
            self._silent = 0
            logger.warning("command_connection_replaced")
