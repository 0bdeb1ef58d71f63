"""A call that is on its way, and what may be done with it. No I/O."""

import math
from collections.abc import Callable
from typing import Any, Literal, Protocol

import msgspec

from epochboard.client.connection.uploading import Uploading
from epochboard.schemas.base import Json
from epochboard.schemas.records import Priority
from epochboard.schemas.refusals import Refusal
from epochboard.schemas.wire import Call, Large

FIRST_RESEND = 0.5
LAST_RESEND = 4.0
SOON = 0.1

Kind = Literal["change", "read", "query"]
"""A read is a command that touches only its own turn, so that running it twice does no harm."""


class Doubt(msgspec.Struct, frozen=True):
    """The outcome of a change that may or may not have run."""

    cause: str


class Pending(msgspec.Struct, eq=False):
    """One call. `outcome` is None while it is out, and then the reply's body, a refusal or a doubt."""

    body: Json
    kind: Kind
    priority: Priority
    started: float
    timeout: float
    keep: bool = False
    outcome: Json | Refusal | Doubt | None = None
    waiter: Any = None
    """The driver's own."""
    parked: bool = False
    """It timed out in doubt and `keep` was set: it is not resent, and pins the watermark until resumed or dropped."""
    seq: int = 0
    session: int = 0
    wait: float = 0.0
    queued: bool = False
    due: float = math.inf
    backoff: float = FIRST_RESEND
    first_sent: float | None = None
    unanswered: bool = False
    """Its latest copy has had no answer."""
    doubtful: bool = False
    """An earlier copy never had one."""
    declined: str = ""
    large: Large | None = None
    pieces: list[bytes] = []
    parent: "Pending | None" = None
    uploading: Uploading | None = None
    feeds: "Pending | None" = None
    """For a piece of an upload: the command that waits for it."""
    restate: Callable[[], Call] | None = None
    """What to send in its place in a later session, if its caller may have learned more by then."""

    @property
    def may_have_run(self) -> bool:
        return self.unanswered or self.doubtful


class Calls(Protocol):
    """The `Outbox`, as uploads and fetches use it for their pieces."""

    calls: dict[int, Pending]

    def add(self, call: Call, now: float, *, priority: Priority) -> Pending: ...

    def drop(self, pending: Pending) -> None: ...

    def finish(self, pending: Pending, outcome: Json | Refusal | Doubt) -> None: ...

    def renumber(self, pending: Pending) -> None: ...

    def keep_back(self, command: Pending) -> None: ...
