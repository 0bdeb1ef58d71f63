"""Which server should lead which board. This is only a hint: the log's fence decides, whatever anyone believes.

Every server publishes a beat. Its own beats, coming back, are the pulse by which it counts others' silence,
so a server that is itself cut off or paused blames nobody.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable

import msgspec

from epochboard.schemas.base import Shape
from epochboard.schemas.subjects import PEERS, is_name
from epochboard.server.connections import Connection

BEAT_SECONDS = 0.1
SILENT_BEATS = 12
"""How many of its own beats a server hears, and none of a peer's, before it takes that peer for dead."""
LISTENING_BEATS = 3
_SUBJECT = f"{PEERS}.beat"


class Beat(Shape, frozen=True):
    server: str
    leads: tuple[str, ...] = ()
    ready: tuple[str, ...] = ()
    """The boards that it could take over at once."""


class Peers:
    def __init__(self, nc: Connection, server: str, own: Callable[[], Beat], heard: Callable[[Beat], None]) -> None:
        self._nc, self._server, self._own, self._heard = nc, server, own, heard
        self._beats = 0
        self._last_pulse = 0.0
        self._peers: dict[str, tuple[Beat, int]] = {}

    async def run(self) -> None:
        await self._nc.listen(_SUBJECT, self._hear)
        while True:
            await self.announce()
            await asyncio.sleep(BEAT_SECONDS)

    async def announce(self) -> None:
        await self._nc.tell(_SUBJECT, msgspec.json.encode(self._own()))

    def _hear(self, _subject: str, _reply: str, _headers: bytes, data: bytes) -> None:
        try:
            beat = msgspec.json.decode(data, type=Beat)
        except (msgspec.MsgspecError, ValueError):
            return
        if beat.server != self._server:
            if all(map(is_name, beat.leads + beat.ready)):
                self._peers[beat.server] = beat, self._beats
                self._heard(beat)
            return
        now = time.monotonic()
        if now - self._last_pulse >= BEAT_SECONDS / 2:
            self._beats, self._last_pulse = self._beats + 1, now
        self._peers = {name: peer for name, peer in self._peers.items() if self._beats - peer[1] < SILENT_BEATS}
        self._heard(beat)

    def should_lead(self, board: str) -> bool:
        """Nobody leads it, and of those that are ready this server ranks first for it."""
        beats = [beat for beat, _ in self._peers.values()]
        if self._beats < LISTENING_BEATS or any(board in beat.leads for beat in beats):
            return False
        ready = [self._server, *(beat.server for beat in beats if board in beat.ready)]
        return self._server == max(ready, key=lambda server: hashlib.sha256(f"{server} {board}".encode()).digest())
