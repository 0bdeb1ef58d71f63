"""What a rule works with: the state, the past, the time, who is asking, and a way to emit events."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args

import msgspec
from msgspec.structs import replace

from epochboard.schemas import access, events, versions
from epochboard.schemas.archive import MOVES_FRONTIER, R
from epochboard.schemas.changes import RecordChange
from epochboard.schemas.records import Grants, Record
from epochboard.schemas.wire import PROTOCOL
from epochboard.server.core.model.apply import apply
from epochboard.server.core.model.attempts import Attempts
from epochboard.server.core.model.endings import Endings
from epochboard.server.core.model.heat import Heat
from epochboard.server.core.model.history import History
from epochboard.server.core.model.leases import Presence
from epochboard.server.core.model.outreach import RECORDS, Outreach
from epochboard.server.core.model.quiet_tasks import QuietTasks
from epochboard.server.core.model.state import BrokenInvariant, State
from epochboard.server.core.model.wakeups import SETTINGS, Agenda, Topic, Wait

if TYPE_CHECKING:
    from epochboard.server.core.model.matrix import Matrix, Scores

T = TypeVar("T")
Work = Generator[None, None, T]
"""A look into the past that yields between its steps, so that a long one can give way to other calls."""

STEPS_AT_ONCE = 300
EXPIRY: Topic = ("expiry", "")
OPERATOR = Grants(operator=True)
# Sets of types, since `isinstance` of a struct is slow to say no.
_VERSIONED = frozenset(get_args(versions.VersionedEvent))
_TURN_EVENTS = frozenset(events.TurnEvent.__subclasses__())
_KEY_EVENTS = frozenset({events.Committed, events.Retracted, events.Staled, events.Expired, events.Forgot})


class Caller(msgspec.Struct, frozen=True, gc=False):
    agent: str
    grants: Grants
    issued: bool = False
    client: str = ""
    session: int = 0
    seq: int = 0
    by: str = ""
    protocol: int = PROTOCOL

    def acts_for(self, owner: str) -> bool:
        return access.acts_for(self.agent, self.grants, owner)


SEQUENCER = Caller("", OPERATOR)


class Unfinished(Exception):
    """A call needs a long look into the past. It is decided again once `work` has warmed the history."""

    def __init__(self, work: Work[object]) -> None:
        self.work = work


def topic(record: Record) -> Topic:
    return type(record).__name__, record.id


def _gone(event: events.Forgot | events.Redacted) -> list[tuple[str, bool]]:
    keys = [key for key, _ in event.versions]
    if isinstance(event, events.Redacted):
        return [(key, False) for key in (*keys, *event.keys)]
    wide = [] if event.prefix is None else [(event.prefix, True)]
    return wide + [(key, False) for key in (*keys, *(written.key for written in event.writes))]


class Decision:
    """One lives as long as a term. An emitted event applies at once, so later checks see it."""

    def __init__(self, state: State, history: History, now: float) -> None:
        self.state = state
        self.history = history
        self.presence = Presence(now)
        self.heat = Heat()
        self.forgotten: list[tuple[str, bool]] = []
        """What checkouts have yet to be told is gone: keys, and with True, prefixes."""
        self.copy_taint = "", 0, ""
        """A checkout, the epoch of a copy of it, and the taint of that copy."""
        self.matrices: dict[tuple[str, int], Matrix] = {}
        """By prefix and dimensions, the least recently searched first."""
        self.scored: dict[tuple[bytes, tuple[str, ...]], list[tuple[str, Matrix, int, list[Scores]]]] = {}
        self.agenda: Agenda[Topic] = Agenda()
        self.queries: Agenda[int] = Agenda()
        self.quiet = QuietTasks()
        self.attempts = Attempts()
        self.endings = Endings(state)
        self.outreach = Outreach()
        self.events: list[events.Event] = []
        self.copies: dict[str, int] | None = None
        """What the shell last found: for the log, and for each server or broker that is behind it, the epoch through
        which it has dropped what was redacted."""
        self.now = now
        self.caller = SEQUENCER
        self.calm_through = 0
        """While something is examined: the epoch through which nothing that it waited for changed."""
        self.resumed = False
        """The call has waited once already."""
        self.surveyed: object = None
        """What its `Unfinished` work returned, a moment ago."""

    @property
    def next_epoch(self) -> int:
        return self.state.epoch + 1

    def emit(self, new: events.Event) -> int:
        event: Any = new
        state, kind = self.state, type(new)
        if kind in _VERSIONED:
            event = self._following(event)
        if self.caller.by:
            event = replace(event, by=self.caller.by)
        apply(state, event)
        self.events.append(event)
        self.history.add(events.Logged(state.epoch, self.now, event))
        if self.quiet.trees:
            self.quiet.notice(state, event)
        if kind in _KEY_EVENTS:
            for written in event.writes:
                self.signal(("key", written.key))
                if written.expires:
                    self.agenda.wake(EXPIRY)
            if (wait := self.agenda.waits.get(EXPIRY)) and (not (due := state.index.expiring) or due[0][0] != wait.at):
                self.agenda.wake(EXPIRY)
        if kind not in _TURN_EVENTS:
            self._announce(event)
        elif self.queries.waits:
            self.queries.signal(("turn", event.turn), state.epoch - 1)
        return state.epoch

    def _following(self, event: versions.VersionedEvent) -> versions.VersionedEvent:
        record = event.record
        # A rule's copy may be behind. That matters only where the version is kept, so only then is the past asked.
        kind = type(record)
        stored = self.find(kind, record.id) if event.change in versions.QUIET else self.state.table(kind).get(record.id)
        if not (stored or record.version or event.follows):
            return event
        return replace(event, record=replace(record, version=0), follows=(stored or record).version)

    def _announce(self, event: events.Event) -> None:
        self.agenda.signal(RECORDS, 0)
        if self.state.checkouts and isinstance(event, events.Forgot | events.Redacted):
            self.forgotten += _gone(event)
            self.agenda.wake(("forgotten", ""))
        if isinstance(event, events.RecordEvent):
            self.agenda.wake(changed := topic(event.record))
            self.signal(changed)
            if type(event) is events.EffectChanged:
                for resource in event.record.resources:
                    self.queries.signal(("order", resource), self.state.epoch - 1)
                    if event.change in MOVES_FRONTIER:
                        self.signal(("outside", resource))
            elif type(event) is events.TaskChanged and not event.record.live:
                self.attempts.end(event.record)
        elif isinstance(event, events.Observed):
            self.signal(("outside", event.resource))
        elif isinstance(event, events.Configured):
            self.signal(SETTINGS)
        elif isinstance(event, events.Retracted | events.Forgot):
            for turn in event.turns:
                self.signal(("turn", turn))
            for commit in event.commits if type(event) is events.Retracted else ():
                self.agenda.signal(("commit", str(commit)), 0)

    def signal(self, changed: Topic) -> None:
        quiet = self.state.epoch - 1
        self.agenda.signal(changed, quiet)
        if self.queries.waits:
            self.queries.signal(changed, quiet)

    def save(self, record: R, change: RecordChange, reason: str = "") -> R:
        kind = events.EVENT_OF[type(record)]
        if change not in events.CHANGES_OF[kind]:  # It could be stored, but never read again.
            raise BrokenInvariant(f"{change!r} is no change of a {type(record).__name__}")
        self.emit(cast(events.Event, kind(agent=self.caller.agent, change=change, record=record, reason=reason)))
        return record

    def find(self, kind: type[R], id: str) -> R | None:
        """A record, live or past."""
        return self.state.table(kind).get(id) or self.history.record(kind, id)

    def get(self, kind: type[R], id: str) -> R:
        """A record that another one names, and that must therefore exist."""
        record = self.find(kind, id)
        if record is None:
            raise BrokenInvariant(f"there is no {kind.__name__} {id!r}")
        return record

    def survey(self, work: Work[T], *, patient: bool | None = None) -> T:
        """Runs `work`. Unless it is `patient`, it may raise `Unfinished`, so a rule calls it before it emits anything.

        By default a call gives way only once. Work that keeps its own result may give way again.
        """
        if patient is None:
            patient = self.resumed or self.caller is SEQUENCER
        steps = 0
        try:
            while patient or steps < STEPS_AT_ONCE:
                next(work)
                steps += 1
        except StopIteration as stop:
            return cast(T, stop.value)
        raise Unfinished(work)

    def lease(self, session: int, seconds: float) -> Wait | None:
        """What to wait for while a session's lease lasts; None once it has run out."""
        expiry = self.presence.expiry(session, seconds)
        if session not in self.state.sessions or self.presence.passed(expiry):
            return None
        return Wait([("session", str(session))], expiry)
