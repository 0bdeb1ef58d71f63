"""The large values that clients are sending, or have sent and not yet used. Only the leader knows of them.

Nothing here is logged. A client keeps a value until its command is answered, and sends it again on `UploadLost`.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from epochboard.schemas import large, limits, wire
from epochboard.schemas.base import Json
from epochboard.schemas.commands import Staging
from epochboard.schemas.events import Event, Forgot
from epochboard.schemas.large import lost
from epochboard.schemas.records import Definition
from epochboard.schemas.refusals import Refusal, RefusalError, invalid
from epochboard.schemas.subjects import Sender

AGENT_BYTES = 2 * limits.MAX_UPLOADED_BYTES
AGENT_FILES = 32
"""How much one agent may have uploaded and not used, and how many values it may be in the middle of."""
BOARD_SHARES = 4
"""All agents together may have that many times as much."""
IDLE_SECONDS = 60.0
WHOLE_SECONDS = 600.0
"""A whole value waits longer, since its command may have others still to send."""

Key = tuple[Sender, str, str]
"""A sender, its client, and that client's id for the upload."""


@dataclass(eq=False, slots=True)
class Upload:
    key: Key
    size: int
    expires: float
    charge: int
    """What it counts against its agent's allowance."""
    received: int = 0
    hash: str = ""
    value: Json | None = None
    """What stands for it in a command, once the log has all of it."""
    shared: bool = False
    """Something else refers to the same value, so forgetting that would take this one's parts too."""
    forgotten: bool = False
    on_end: Callable[[], None] = lambda: None


class Uploads:
    def __init__(self) -> None:
        self.open: dict[Key, Upload] = {}
        self._bytes: Counter[str] = Counter()
        self._unfinished: dict[Key, Upload] = {}
        self._by_hash: dict[str, set[Upload]] = {}
        self._generation = 0

    def admit(self, key: Key, piece: wire.Upload, now: float) -> Upload:
        """The upload that a piece belongs to, which its first piece begins."""
        upload = self.open.get(key)
        if upload is None and not piece.start:
            upload = self._begin(key, piece, now)
        if upload is None:
            raise lost("this server does not have its start")
        if piece.size != upload.size or not 0 <= piece.start <= min(upload.received, upload.size - len(piece.data)):
            raise invalid(f"This upload has {upload.size} bytes, and its next piece starts at {upload.received}.")
        return upload

    def touch(self, upload: Upload, now: float) -> None:
        upload.expires = now + IDLE_SECONDS

    def _begin(self, key: Key, piece: wire.Upload, now: float) -> Upload:
        limits.check_name(piece.id, "an upload")
        most = limits.MAX_ARGUMENTS_BYTES if piece.tool else limits.MAX_VALUE_BYTES
        if not 0 < piece.size <= most:
            raise invalid(f"A value is at most {most} bytes of JSON; this one has {piece.size}.")
        agent, charge = key[0].agent, max(piece.size, limits.LARGE_BYTES)
        files = sum(sender.agent == agent for sender, *_ in self._unfinished)
        if files >= AGENT_FILES or len(self._unfinished) >= BOARD_SHARES * AGENT_FILES:
            message = f"Agent {agent!r} or the board has as many uploads under way as it may. Try again shortly."
            raise RefusalError(Refusal("Overloaded", message, retry_after=0.1))
        if self._bytes[agent] + charge > AGENT_BYTES or self._bytes.total() + charge > BOARD_SHARES * AGENT_BYTES:
            message = f"Agent {agent!r} or the board has as many unused uploads as it may. They expire in minutes."
            raise RefusalError(Refusal("Overloaded", message, retry_after=5.0))
        self._bytes[agent] += charge
        upload = self.open[key] = self._unfinished[key] = Upload(key, piece.size, now + IDLE_SECONDS, charge)
        return upload

    def identify(self, upload: Upload, hash: str) -> None:
        upload.hash = hash
        self._by_hash.setdefault(hash, set()).add(upload)

    def complete(self, upload: Upload, value: Json, now: float, *, logged: bool) -> None:
        """One that added nothing to the log is charged only for its memory."""
        upload.value, upload.expires = value, now + WHOLE_SECONDS
        del self._unfinished[upload.key]
        if not logged:
            self._bytes[upload.key[0].agent] -= upload.charge - limits.LARGE_BYTES
            upload.charge = limits.LARGE_BYTES

    def put_in(self, call: wire.Call, keys: Iterable[Key]) -> wire.Call:
        """The command with each upload in the place of its id."""
        named = {}
        for key in keys:
            upload = self.open.get(key)
            if upload is None or upload.value is None:
                raise lost("it has expired, or went to an earlier leader")
            if upload.shared and upload.forgotten:
                self.end(upload)
                raise lost("a compaction, or the forgetting of an equal value, may have taken it")
            named[msgspec.json.encode(key[2])] = upload

        def resolved(value: Json, container: object) -> Json:
            if (upload := None if isinstance(container, Definition) else named.get(bytes(value))) is None:
                return value
            if upload.size > limits.MAX_VALUE_BYTES and not isinstance(container, Staging):
                raise invalid(f"A value is at most {limits.MAX_VALUE_BYTES} bytes of JSON; this one has {upload.size}.")
            return upload.value or value

        return large.map_values(call, resolved)

    def decided(self, keys: Iterable[Key], now: float, refusal: Refusal | None) -> None:
        """What a refused command leaves in the log goes on counting against its agent for a while."""
        for upload in filter(None, map(self.open.get, keys)):
            if upload.value is None:
                continue
            for other in self._by_hash.get(upload.hash, ()):
                other.shared = True
            if refusal is None or refusal.code == "UploadLost":
                self.end(upload)
            else:
                self.touch(upload, now)

    def notice(self, events: Iterable[Event]) -> None:
        if self._by_hash and Forgot in map(type, events):
            for upload in self.open.values():
                upload.forgotten = bool(upload.hash)

    def notice_log(self, generation: int) -> None:
        """A compaction leaves behind the parts that nothing refers to yet."""
        if generation != self._generation:
            self._generation = generation
            for upload in self.open.values():
                upload.shared = upload.forgotten = bool(upload.hash)

    def expire(self, now: float) -> None:
        for upload in [each for each in self.open.values() if each.expires <= now]:
            self.end(upload)

    def end(self, upload: Upload) -> None:
        if self.open.get(upload.key) is upload:
            del self.open[upload.key]
            self._unfinished.pop(upload.key, None)
            self._bytes -= Counter({upload.key[0].agent: upload.charge})
            if upload.hash:
                self._by_hash[upload.hash].remove(upload)
                if not self._by_hash[upload.hash]:
                    del self._by_hash[upload.hash]
            upload.on_end()
