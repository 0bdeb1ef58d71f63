"""nats-py's client, given every way into a broker that a URL can name.

The URL's files are read again for each attempt, so a renewed certificate or creds file needs no restart.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from nats import errors
from nats.aio.client import DEFAULT_BUFFER_SIZE, Client, Srv
from nats.protocol.parser import AWAITING_CONTROL_LINE

from epochboard.dialing.login import Login
from epochboard.schemas.subjects import sender_of_user
from epochboard.schemas.urls import BadUrl, BrokerUrl

if TYPE_CHECKING:
    from epochboard.dialing.websocket import WebSocket

TLS_ADVICE = "Check the URL's scheme, its host, its ca=, and its cert= if the broker wants one."
_NO_GREETING = "it sent no greeting, so it is frozen or the URL needs ?tls_first=true or ws://"
_AT_ONCE_BYTES = 64 * 1024
"""A flood goes through the read loop, whose buffer stops the socket from being read out in one turn of the loop."""


def offer_messages(data: bytes, hear: Callable[[bytes, bytes, bytes, bytes], bool]) -> bytes:
    """Gives `hear` each whole message at the start, until it declines: see `hear_at_once`. Returns the rest."""
    start = 0
    while data.startswith(b"MSG ", start) and (body := data.find(b"\n", start) + 1):
        fields = data[start : body - 2].split(b" ")
        if len(fields) < 4 or not fields[-1].isdigit() or (end := body + int(fields[-1])) + 2 > len(data):
            break
        if not hear(fields[2], fields[1], fields[3] if len(fields) == 5 else b"", data[body:end]):
            break
        start = end + 2
    return data[start:]


class Dialer(Client):
    url: BrokerUrl
    _websocket: "WebSocket | None" = None

    async def dial(self, url: BrokerUrl, servers: Sequence[str], **options: Any) -> None:
        self.url = url
        if url.password is not None:
            options |= {"user": url.user, "password": url.password}
        # Beside another proof, an issued name only says who we are. Any other lone word is a token.
        elif not ((url.creds or url.nkey or url.cert) and sender_of_user(url.user or "")):
            options["token"] = url.user
        await self.connect(list(servers), tls_handshake_first=url.tls_first, **options)

    async def _connect_to_server(self, s: Srv) -> None:
        self._log_in_afresh()
        if s.uri.scheme not in ("ws", "wss"):
            await super()._connect_to_server(s)
            return
        from epochboard.dialing.websocket import WebSocket  # Few need it, and every command would wait for its import.

        if self._transport is not None:
            self._transport.close()  # type: ignore[no-untyped-call]
        self._transport = self._websocket = websocket = WebSocket(s.uri)
        self._transport_encrypted = False
        await websocket.connect(s.uri, DEFAULT_BUFFER_SIZE, self.options["connect_timeout"])

    def _log_in_afresh(self) -> None:
        try:
            login = Login.read(self.url)
        except BadUrl as error:
            raise errors.Error(str(error)) from None  # A file that is being replaced may be whole at the next attempt.
        if login.tls is not None:
            self.options["tls"], self._tls_required = login.tls, True
        if login.seed is not None:
            self._signature_cb, self._public_nkey = login.sign, login.public_key
        if (jwt := login.jwt) is not None:
            self._user_jwt_cb = lambda: jwt

    async def _process_connect_init(self) -> None:
        if self._websocket is not None:
            tls = self.ssl_context if self._tls_required else None
            await self._websocket.open(tls, self.options["connect_timeout"])
            self._transport_encrypted = tls is not None
        greeted = self._server_info
        try:
            await super()._process_connect_init()
        except TimeoutError:
            if self._server_info is greeted and not self._transport_encrypted:
                raise errors.Error(_NO_GREETING) from None
            raise

    def hear_at_once(self, sid: bytes, subject: bytes, reply: bytes, data: bytes) -> bool:
        """Offers a message without headers as it arrives, outside any task. If False, the read loop gets it."""
        return False

    async def _read_loop(self) -> None:
        """Waking this task costs more than a small message does, so those that arrive whole need not pass it."""
        reader: Any = getattr(self._transport, "_io_reader", None)
        if reader is None or self._websocket is not None:
            return await super()._read_loop()
        queue, queued, parser = reader.feed_data, reader._buffer, self._ps  # noqa: SLF001

        def feed_data(data: bytes) -> None:
            between_messages = not (queued or parser.buf) and parser.state == AWAITING_CONTROL_LINE
            if between_messages and len(data) < _AT_ONCE_BYTES:
                data = offer_messages(data, self.hear_at_once)
            if data:
                queue(data)

        reader.feed_data = feed_data
        try:
            await super()._read_loop()
        finally:
            del reader.feed_data

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's own limit is told only after the login.
        self._max_payload = info.get("max_payload", self._max_payload)
        await super()._process_info(info, initial_connection)
