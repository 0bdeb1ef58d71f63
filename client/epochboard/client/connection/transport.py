"""A connection to the broker that comes back for ever. With `dialing`, it alone depends on nats-py's internals.

nats-py does the handshake, the parsing and the pings. Each attempt has a client of its own, so nothing written
to one socket is ever replayed on the next. Sending and receiving are plain calls, with no queue that could overflow.
"""

import asyncio
import itertools
import random
import re
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from nats import errors
from nats.aio.client import Client

from epochboard.client.connection.target import Address, read_address
from epochboard.client.errors import EpochboardError, logger
from epochboard.dialing.dialer import TLS_ADVICE, Dialer
from epochboard.schemas.refusals import Refusal

_RETRY = 0.05
_SLOW_RETRY = 0.25
_DENIED_RETRY = 1.0
_SILENCE = 3.0
"""Longer than a standby takes to replace a dead sequencer."""
# While a server restarts, its folder may still name a port that another broker has taken.
_FOLDER_GRACE = 2.0
_NO_CERTIFICATE = re.compile("alert (bad certificate|certificate (required|expired)|unknown ca)")
_DENIED = Refusal(
    "Forbidden", "The broker refuses this credential: it is wrong, or has been revoked. Ask an operator for a new one."
)


class Listener(Protocol):
    def on_message(self, data: bytes) -> None: ...

    def on_no_responders(self) -> None: ...

    def on_connected(self) -> None: ...

    def on_denied(self, refusal: Refusal) -> None: ...


class _Socket(Dialer):
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self.listener = listener
        self.lost = asyncio.Event()
        self.trouble: Exception | None = None

    def write(self, data: bytes) -> None:
        if self._transport is not None:
            try:
                self._transport.write(data)
            except (OSError, RuntimeError) as error:
                self.lose(error)

    async def note(self, error: Exception) -> None:
        self.trouble = self.trouble or error

    def discard(self) -> None:
        """Unlike `close`, this cannot hang on a broker that has stopped reading."""
        self._status = Client.CLOSED
        for task in (self._reading_task, self._ping_interval_task, self._flusher_task):
            if task is not None:
                task.cancel()
        writer = getattr(self._transport, "_io_writer", None)
        if writer is not None:
            with suppress(OSError, RuntimeError):
                writer.transport.abort()

    def lose(self, error: Exception) -> None:
        self.trouble = self.trouble or error
        self.lost.set()

    def hear_at_once(self, sid: bytes, subject: bytes, reply: bytes, data: bytes) -> bool:
        if data:
            self.listener.on_message(data)
        return True

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if data:
            self.listener.on_message(data)
        elif headers and headers[9:12] == b"503":
            self.listener.on_no_responders()

    async def _process_err(self, err_msg: str) -> None:
        self.lose(errors.Error(err_msg.strip("'")))

    async def _process_op_err(self, e: Exception) -> None:
        self.lose(e)


class Transport:
    def __init__(self, address: Address, folder: Path | None, subject: str, inbox: str, listener: Listener) -> None:
        address.check_files()
        self.address = address
        self.denied: Refusal | None = None
        self.trouble = ""
        self._folder = folder
        self._subject = subject
        self._inbox = inbox
        self._head = f"PUB {subject} {inbox} ".encode()
        self._listener = listener
        self._socket: _Socket | None = None
        self._closed = False
        self._opened = 0.0
        self._task = asyncio.create_task(self._stay_connected(), name="epochboard-connection")

    @property
    def connected(self) -> bool:
        return self._socket is not None and not self._socket.lost.is_set()

    @property
    def max_payload(self) -> int:
        return self._socket.max_payload if self._socket else 0

    def send(self, data: bytes) -> None:
        if self._socket is not None:
            self._socket.write(b"%b%d\r\n%b\r\n" % (self._head, len(data), data))

    def move_if_silent(self, silence: float) -> None:
        """A node that is cut off from its cluster still answers pings, so silence alone moves on to the next."""
        if self._socket and len(self.address.servers) > 1 and min(silence, time.monotonic() - self._opened) > _SILENCE:
            self._socket.lose(errors.Error("no server answers through this broker"))

    def close(self) -> "asyncio.Task[None]":
        self._closed = True
        if self._socket is not None:
            self._socket.discard()
            self._socket = None
        self._task.cancel()
        return self._task

    async def _stay_connected(self) -> None:
        down_since = time.monotonic()
        for attempt in itertools.count(random.randrange(60)):
            socket = _Socket(self._listener)
            try:
                if await self._open(socket, self.address.servers[attempt % len(self.address.servers)]):
                    await socket.lost.wait()
                    down_since = time.monotonic()
            finally:
                self._socket = None
                socket.discard()
            if self._closed:
                return
            down = time.monotonic() - down_since
            self._diagnose(socket.trouble, down)
            await asyncio.sleep(_DENIED_RETRY if self.denied else _RETRY if down < 5 else _SLOW_RETRY)
            self._reread()

    async def _open(self, socket: _Socket, server: str) -> bool:
        try:
            await socket.dial(
                self.address,
                [server],
                error_cb=socket.note,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=2,
                ping_interval=2,
                max_outstanding_pings=3,
                pending_size=0,
            )
        except Exception as error:
            await socket.note(error)
            return False
        # Before Python 3.12, wait_for can swallow the cancellation that closes the connection.
        if self._closed:
            return False
        socket.trouble, self._opened = None, time.monotonic()
        socket.write(f"SUB {self._inbox} 1\r\n".encode())
        self._socket, self.denied, self.trouble = socket, None, ""
        self._listener.on_connected()
        return True

    def _diagnose(self, error: Exception | None, down: float) -> None:
        said = str(error).lower()
        self.trouble = str(error) or type(error).__name__
        logger.debug("No connection to the broker: %s", self.trouble)
        if "permissions violation" in said:
            message = f"The broker does not let this credential use {self._subject} and its inbox. Ask an operator."
            self.denied = Refusal("Forbidden", message)
        elif "authorization" in said or ("authentication" in said and "timeout" not in said):
            self.denied = _DENIED if self._folder is None or down >= _FOLDER_GRACE else None
        elif isinstance(error, ssl.SSLCertVerificationError | errors.SecureConnWantedError) or _NO_CERTIFICATE.search(
            said
        ):
            message = f"TLS with the broker failed: {self.trouble}. {TLS_ADVICE}"
            self.denied = Refusal("Unavailable", message) if len(self.address.servers) == 1 else None
        else:
            self.denied = None
        if self.denied is not None:
            self._listener.on_denied(self.denied)

    def _reread(self) -> None:
        if self._folder is not None:
            with suppress(EpochboardError):
                address = read_address(self._folder)
                if address is not None:
                    self.address = address
