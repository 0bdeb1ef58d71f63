"""What a board is now. It follows live state, not history, and only `apply` changes it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, get_args

import msgspec
from sortedcontainers import SortedList

from epochboard.schemas import records
from epochboard.schemas.archive import END, R
from epochboard.schemas.base import Json
from epochboard.schemas.events import EVENT_OF, Redacted, Refused
from epochboard.schemas.footprints import Claim, Mark, Origin, RestsOn
from epochboard.server.core.model.indexes import Indexes

_LEVELS = {name: int(name[1]) for name in get_args(records.Isolation)}


class BrokenInvariant(Exception):
    """The core contradicts itself. Its state cannot be trusted, and must be loaded again from the log."""


class Cell(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A key's value and its frontier. With no value it is a tombstone."""

    value: bytes | None
    """Items appended since this was put are in `State.tails`. `lookups.page` gives the whole value."""
    epoch: int
    agent: str
    base: int
    """The epoch of its last change other than an append."""
    born: int
    """When the key last came to exist, and `died` when it ceased to before that."""
    died: int = 0
    foreign: int = 0
    """The last change that was not made by `writer`, the task that made the latest."""
    writer: str = ""
    origin: Origin = "model"
    taint: str = ""
    rests_on: RestsOn = ()
    expires: float = 0.0
    derived: int = 0
    stale: bool = False
    recalled: int = 0
    """The retraction that brought back a large value, which stays in the history. `value` only stands in for it."""
    vectors: tuple[bytes, ...] = ()

    @property
    def fresh(self) -> int:
        """Its place in `State.sources`, if it is derived and not stale."""
        return 0 if self.stale else self.derived


def writer_of_checkout(id: str) -> str:
    """For `Cell.writer`. No task has such an id."""
    return f"\n{id}"


class Tail(msgspec.Struct, array_like=True, gc=False):
    """A list's appended items, and the commit of each. It only grows: taking items out makes a new one."""

    items: list[bytes] = []
    commits: list[int] = []

    def has(self, commit: int) -> bool:
        return bisect_left(self.commits, commit) < bisect_right(self.commits, commit)

    def without(self, commits: tuple[int, ...]) -> "Tail":
        kept, start = Tail(), 0
        for commit in (*sorted(commits), END):
            end = bisect_left(self.commits, commit)
            kept.items += self.items[start:end]
            kept.commits += self.commits[start:end]
            start = bisect_right(self.commits, commit)
        return kept


class Outside(msgspec.Struct, frozen=True, gc=False):
    """The frontier of an outside resource."""

    epoch: int = 0
    agent: str = ""
    fingerprint: str = ""
    """Empty once an effect has touched it, until someone looks."""
    touched: int = 0
    writer: str = ""


class Barrier(msgspec.Struct, frozen=True):
    """What was forgotten or erased at an epoch, and is closed to turns that started earlier."""

    epoch: int
    keys: frozenset[str]
    prefix: str | None
    subject: str = ""

    def covers(self, key: str) -> bool:
        return key in self.keys or (self.prefix is not None and key.startswith(self.prefix))


class Turn(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    agent: str
    session: int
    opened: int
    opened_at: float
    task: str = ""
    start: int = 0
    """The epoch of its first read or granted intent."""
    thinking_since: float = 0.0
    waited: float = 0.0
    """Seconds in queues that it has left, since it was last refused."""
    waited_first: float = 0.0
    """The part of its waiting that came before `thinking_since`."""
    waiting_since: float = 0.0
    marks: list[Mark] = []
    superseded: tuple[Mark, ...] = ()
    inherited: tuple[Mark, ...] = ()
    """What the attempts that it replaces saw. Its commit does not rest on that, but its draft may repeat it."""
    asked: dict[int, int] = {}
    """The epoch of each read, by the number of its call, so that a resent read gets the same answer."""
    parents: tuple[int, ...] = ()
    taint: str = ""
    rests_on: RestsOn = ()
    stale: bool = False
    unwitting: bool = False
    tools_at: int = 0
    claim: Claim | None = None
    reserved_at: float = 0.0
    queued_at: int = 0
    retracted_at: int = 0
    """The retraction that took something it read."""
    forgot: bool = False
    refusal: Refused | None = None
    refused_at: int = 0
    rebases: int = 0
    rewrite: dict[str, int] = {}
    """For each key that a rebase moved, how many rebases a write to it must have seen."""
    searches: tuple[int, ...] = ()
    """Their epochs. The queries are user data, and stay in the history."""

    def waiting(self, now: float) -> float:
        return self.waited + (now - self.waiting_since if self.queued_at else 0.0)

    def generating(self, now: float) -> float:
        return max(0.0, now - self.thinking_since - self.waiting(now) + self.waited_first) if self.start else 0.0

    @property
    def seen(self) -> tuple[Mark, ...]:
        """All that its commit could rest on: its reads, old and new, and what a rebase would move them to."""
        return (*self.marks, *self.superseded, *(self.refusal.advance if self.refusal else ()))


class Session(msgspec.Struct, omit_defaults=True):
    id: int
    client: str
    agent: str
    issued: bool
    watermark: int = 0
    outcomes: dict[int, tuple[bool, Json]] = {}
    """Whether each command above the watermark was refused, and its reply."""


class State:
    def __init__(self) -> None:
        self.epoch = 0
        self.time = 0.0
        self.term = 0
        self.leader = ""
        self.nonce = ""
        self.secret = ""
        """The first term's nonce. It keys the hashes of subjects and of erased business keys."""
        self.settings = records.Settings()

        self.cells: dict[str, Cell] = {}
        self.tails: dict[str, Tail] = {}
        self.sources: dict[int, tuple[Mark, ...]] = {}
        """By commit, what its derived entries were made from, while any of them is fresh."""
        self.groups: dict[int, dict[str | int, None]] = {}
        """By the epoch of a `Grouped`, its members that are still unfinished, while there are any."""
        self.keys: SortedList[str] = SortedList()
        self.graves: dict[str, int] = {}
        """The tombstones' epochs, oldest first."""
        self.pruned = 0
        """Deletions up to this epoch may have left no tombstone."""
        self.swept = 0.0
        self.barriers: list[Barrier] = []
        self.redacting: list[tuple[int, Redacted]] = []
        """Of the batch under way. Its end takes them to the sessions' outcomes."""
        self.outside: dict[str, Outside] = {}

        self.sessions: dict[int, Session] = {}
        self.turns: dict[str, Turn] = {}
        """Oldest first."""
        self.records: dict[type[records.Record], dict[str, Any]] = {kind: {} for kind in EVENT_OF}
        self.tasks = self.table(records.Task)
        self.effects = self.table(records.Effect)
        self.obligations = self.table(records.Obligation)
        self.workers = self.table(records.Worker)
        self.tools = self.table(records.Tool)
        self.triggers = self.table(records.Trigger)
        self.assignments = self.table(records.Assignment)
        self.checkouts = self.table(records.Checkout)
        self.agents = self.table(records.Agent)
        self.index = Indexes()

    def table(self, kind: type[R]) -> dict[str, R]:
        """The live records of a kind."""
        return self.records[kind]

    @property
    def level(self) -> int:
        return _LEVELS[self.settings.isolation]

    def under(self, prefix: str, after: str = "") -> Iterator[str]:
        """In order, the keys and tombstones under a prefix and above `after`."""
        for key in self.keys.irange(max(prefix, after)):
            if not key.startswith(prefix):
                return
            if key != after:
                yield key

    def above(self, task: records.Task) -> list[records.Task]:
        """Its live ancestors, but for those that have begun a new attempt since it was opened."""
        return [each for each in map(self.tasks.get, task.ancestors) if each and each.began <= task.fence]

    def unfinished(self, rests_on: RestsOn) -> RestsOn:
        """The tasks whose commits could still be rolled back unasked, and the groups with such a task, each once."""
        found: dict[str | int, None] = {}
        for each in rests_on:
            if each in self.tasks or each in self.groups:
                found[each] = None
        return tuple(found)

    def tasks_in(self, rests_on: RestsOn) -> Iterator[str]:
        """The unfinished tasks that it stands for, and some perhaps twice. Of a group, the latest come first."""
        pending: list[Iterator[str | int]] = [iter(self.unfinished(rests_on))]
        seen: set[int] = set()
        while pending:
            each = next(pending[-1], None)
            if each is None:
                pending.pop()
            elif isinstance(each, str):
                yield each
            elif each not in seen:
                seen.add(each)
                pending.append(reversed(self.groups[each]))
