"""Which calls go into the next batch. Agents take turns, and under load background work yields first.

Every queue has a bound. Recovery (renewals, reports, undo) has a queue of its own, so it always moves.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter

import msgspec

from epochboard.schemas.subjects import Sender
from epochboard.schemas.wire import Call
from epochboard.server.core.intake.lanes import Lane
from epochboard.server.core.model.state import Session

BATCH_CALLS = 1024
BATCH_BYTES = 2 * 1024 * 1024
YIELDING_CALLS: dict[Lane, int] = {"normal": 128, "new": 64, "background": 4}
"""A lane's share of a batch while more urgent work is about: small batches keep that work quick."""
URGENCY_SECONDS = 1.0
NEW_CALLS, SECONDS_PER_NEW_CALL = 96, 20e-6
"""How many calls a batch takes from `new`: so many, or one for each such time that the last waited for a slow log."""
SHARE_SECONDS = 0.025
"""How long one agent's calls in one lane may take in one batch. Calls differ in cost a thousandfold."""
SLICE_CALLS, SLICE_SECONDS = 64, 0.001
"""In place of those, while the board gives way to others on its server."""
MAX_CALLS: dict[Lane, int] = {**dict.fromkeys(("recovery", "interactive", "normal", "new"), 20_000), "background": 256}
MAX_BYTES = 32 * 1024 * 1024
"""Those two bounds are for each agent in each lane. All agents together may have four times as much."""

FLOOD_REFUSALS, FLOOD_SECONDS, SMALL_REQUEST_BYTES = 4096, 1.0, 4096
"""An agent that has so many calls turned away in that time has only its small requests read for the rest of it."""


class Pending(msgspec.Struct, gc=False):
    """A call on its way to an answer."""

    sender: Sender
    client: str
    session: int
    own_session: Session | None
    """That session, if it stood when the call came and is its sender's."""
    seq: int
    call: Call
    size: int
    lane: Lane
    identity: tuple[Sender, str, int]
    """Its sender, client and number."""
    protocol: int = 1
    uploads: tuple[str, ...] = ()

    @property
    def upload_keys(self) -> list[tuple[Sender, str, str]]:
        return [(self.sender, self.client, id) for id in self.uploads]


_YIELDS_TO: dict[Lane, tuple[Lane, ...]] = {
    "interactive": (),
    "normal": ("interactive",),
    "new": ("interactive",),
    "background": ("interactive", "normal", "new"),
}
"""In the order in which a batch takes them."""
_calls = attrgetter("calls")
_size, _lane, _share = attrgetter("size"), attrgetter("lane"), attrgetter("sender", "lane")


class _Queue:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_sender: dict[Sender, deque[Pending]] = {}
        self._bytes: dict[Sender, int] = {}
        self.calls = 0
        self._size = 0

    def offer_all(self, calls: list[Pending], size: int) -> list[Pending]:
        """Takes calls of one sender, of at most `size` bytes together. Returns those that find no room."""
        if self.calls + len(calls) > self._limit or self._size + size > MAX_BYTES:
            return [pending for pending in calls if not self._offer(pending)]
        sender, size = calls[0].sender, sum(map(_size, calls))
        self._by_sender.setdefault(sender, deque()).extend(calls)
        self._bytes[sender] = self._bytes.get(sender, 0) + size
        self.calls += len(calls)
        self._size += size
        return []

    def _offer(self, pending: Pending) -> bool:
        own = self._by_sender.get(pending.sender)
        if own is None:
            if self.calls >= 8 * self._limit or self._size >= 8 * MAX_BYTES:
                return False
            own = self._by_sender[pending.sender] = deque()
            self._bytes[pending.sender] = 0
        else:
            over_own = len(own) >= self._limit or self._bytes[pending.sender] >= MAX_BYTES
            if over_own or self.calls >= 4 * self._limit or self._size >= 4 * MAX_BYTES:
                return False
        own.append(pending)
        self._bytes[pending.sender] += pending.size
        self.calls += 1
        self._size += pending.size
        return True

    def queued(self, sender: Sender) -> int:
        return len(self._by_sender.get(sender, ()))

    def put_back(self, pending: Pending) -> None:
        self._by_sender.setdefault(pending.sender, deque()).appendleft(pending)
        self._bytes[pending.sender] = self._bytes.get(pending.sender, 0) + pending.size
        self.calls += 1
        self._size += pending.size

    def take(self, most: int) -> list[Pending]:
        taken: list[Pending] = []
        if self.calls <= most and self._size <= BATCH_BYTES:
            for own in self._by_sender.values():
                taken += own
            self._by_sender, self._bytes, self.calls, self._size = {}, {}, 0, 0
            return taken
        size = 0
        while self._by_sender and len(taken) < most and size < BATCH_BYTES:
            share = max((most - len(taken)) // len(self._by_sender), 1)
            sender = next(iter(self._by_sender))
            own, before = self._by_sender.pop(sender), size
            for _ in range(min(share, len(own))):
                taken.append(pending := own.popleft())
                size += pending.size
                if size >= BATCH_BYTES:
                    break
            if own:
                self._by_sender[sender] = own
                self._bytes[sender] -= size - before
            else:
                del self._bytes[sender]
        self.calls -= len(taken)
        self._size -= size
        return taken


class Admission:
    def __init__(self) -> None:
        self._lanes = {lane: _Queue(limit) for lane, limit in MAX_CALLS.items()}
        self._last_seen: dict[Lane, float] = {}
        self._refused: Counter[Sender] = Counter()
        self._counting_since = 0.0
        self._most_new = NEW_CALLS
        self.sliced = False
        """Whether batches are to be quick, for other boards' sake."""

    @property
    def share_seconds(self) -> float:
        return SLICE_SECONDS if self.sliced else SHARE_SECONDS

    def log_waited(self, seconds: float) -> None:
        """The server had nothing to do for so long while a batch was stored. One slow append proves little."""
        self._most_new = max(NEW_CALLS, min(int(seconds / SECONDS_PER_NEW_CALL), 2 * self._most_new, BATCH_CALLS))

    def has_a_slice_of(self, sender: Sender) -> bool:
        """Background work does not count: it may be waiting for this sender's other calls to go first."""
        return sum(queue.queued(sender) for lane, queue in self._lanes.items() if lane != "background") >= SLICE_CALLS

    def worth_reading(self, sender: Sender, size: int, now: float) -> bool:
        """Decoding a flood only to refuse it would keep others' requests waiting in the socket. Clients send again."""
        if now - self._counting_since >= FLOOD_SECONDS:
            self._refused.clear()
            self._counting_since = now
        return size <= SMALL_REQUEST_BYTES or self._refused[sender] < FLOOD_REFUSALS

    def offer(self, calls: list[Pending], size: int) -> list[Pending]:
        """Takes the calls of one request, which had `size` bytes. Returns those that find no room."""
        refused: list[Pending] = []
        for lane, run in groupby(calls, _lane):
            refused += self._lanes[lane].offer_all(list(run), size)
        if refused:
            self._refused[refused[0].sender] += len(refused)
        return refused

    def within_shares(self, taken: list[Pending], stopwatch: Callable[[], float]) -> Iterator[Pending]:
        """Times what is done with each call. Those of an agent that has had its share go back, in their order."""
        spent: dict[tuple[Sender, Lane], float] = {}
        later: list[Pending] = []
        seconds = self.share_seconds
        for share, run in groupby(taken, _share):
            now = stopwatch()
            origin = now - spent.get(share, 0.0)
            for pending in run:
                if now - origin >= seconds:
                    later.append(pending)
                else:
                    yield pending
                    now = stopwatch()
            spent[share] = now - origin
        for pending in reversed(later):
            self._lanes[pending.lane].put_back(pending)

    def waiting(self, recovery_only: bool = False) -> int:
        return self._lanes["recovery"].calls if recovery_only else sum(map(_calls, self._lanes.values()))

    def only_yielding(self, now: float) -> bool:
        """Whether all that waits is background work, while interactive work is about."""
        return 0 < self._lanes["background"].calls == self.waiting() and self._about("interactive", now)

    def retry_after(self, lane: Lane, now: float) -> float:
        """A queue that yields drains slowly, and refusing its callers again costs the work that it yields to."""
        return 2.0 if lane == "background" and self._about("interactive", now) else 0.25

    def _about(self, lane: Lane, now: float) -> bool:
        return lane in self._last_seen and now - self._last_seen[lane] < URGENCY_SECONDS

    def take(self, now: float, recovery_only: bool) -> list[Pending]:
        most = SLICE_CALLS if self.sliced else BATCH_CALLS
        lanes = self._lanes
        taken = lanes["recovery"].take(most) if lanes["recovery"].calls else []
        if recovery_only:
            return taken
        for lane, more_urgent in _YIELDS_TO.items():
            if lanes[lane].calls:
                share = min(most, self._most_new) if lane == "new" else most
                for other in more_urgent:
                    if self._about(other, now):
                        share = min(share, YIELDING_CALLS[lane])
                taken += lanes[lane].take(share)
                self._last_seen[lane] = now
        return taken
