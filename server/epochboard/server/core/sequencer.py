"""One leader's term, without I/O: requests go in, and out comes what to persist and then what to send.

The driver calls `step`, stores its batch, and only then sends its answers and takes the next step. So no
answer shows what the log has not acknowledged. If the batch cannot be stored, the state is ahead of
the log: the driver throws both away and loads them again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeVar, cast

import msgspec

from epochboard.schemas import limits
from epochboard.schemas.admin import SettingsPatch
from epochboard.schemas.assignments import Receive
from epochboard.schemas.attention import Letter
from epochboard.schemas.base import Json, Shape
from epochboard.schemas.batches import FORMAT, Batch, Position, Receipt
from epochboard.schemas.boards import Sleep
from epochboard.schemas.commands import Act, Hello, Read
from epochboard.schemas.events import Configured, TermBegan
from epochboard.schemas.large import Part
from epochboard.schemas.protocols import spoken
from epochboard.schemas.queries import Heartbeat
from epochboard.schemas.records import Notice
from epochboard.schemas.refusals import Refusal, RefusalError, fault
from epochboard.schemas.reports import Viewer
from epochboard.schemas.searches import Search
from epochboard.schemas.subjects import Sender
from epochboard.schemas.wire import PROTOCOL, Answer, Call, Command, Fetch, Upload
from epochboard.server.core import notices, reactions, sleeping
from epochboard.server.core.authority import settings
from epochboard.server.core.authority.grants import forbidden, grants_of
from epochboard.server.core.erasure.erasures import COPIES
from epochboard.server.core.intake import requests
from epochboard.server.core.intake.admission import Admission, Pending
from epochboard.server.core.intake.lanes import Lane, lane_of
from epochboard.server.core.intake.uploads import Uploads
from epochboard.server.core.intake.waiting_queries import Parking
from epochboard.server.core.intake.windows import BULKY_BYTES, Address, Windows
from epochboard.server.core.model.apply import remember, sweep
from epochboard.server.core.model.decision import SEQUENCER, Caller, Decision, Unfinished, Work
from epochboard.server.core.model.history import History
from epochboard.server.core.model.state import BrokenInvariant, Session, State
from epochboard.server.core.model.wakeups import NotYet
from epochboard.server.core.rules import RULES

MAX_LAG = 200_000
"""How many epochs the projections may fall behind before only recovery work is admitted."""
MAX_OUTCOMES = 100_000
MAX_REFUSED_UNSEEN = 4096
SURVEY_STEPS = 200
"""How much of a long look into the past is done between two batches."""

T = TypeVar("T")
_encode = msgspec.json.Encoder().encode

# Without a session a new worker could take up no undo, however much room is kept for that.
_RECOVERY = frozenset({Hello, *(kind for kind, rule in RULES.items() if rule.recovery)})
_UNREMEMBERED = frozenset({Read, Receive, Search})
_ONCE = frozenset(kind for kind in RULES if issubclass(kind, Command) and kind is not Hello)
"""The calls that have one outcome in their session, however often they are sent."""
# Sets of types, since `isinstance` of a struct is slow to say no.
_COMMANDS = frozenset(kind for kind in RULES if issubclass(kind, Command))
_ACTS = frozenset(kind for kind in RULES if issubclass(kind, Act))
_DRY_RUNS = frozenset(kind for kind in RULES if "dry_run" in kind.__struct_fields__)
_REASONED = frozenset(kind for kind in RULES if "reason" in kind.__struct_fields__)


@dataclass(slots=True)
class Errand:
    """An allowed call that the shell carries out: a report, a chore, an upload or a fetch."""

    address: Address
    seq: int
    call: Call
    viewer: Viewer
    protocol: int


@dataclass(slots=True)
class Output:
    batch: Batch
    """To be stored first, unless it is `empty`."""
    answers: dict[Address, list[Answer]] = field(default_factory=lambda: defaultdict(list))
    errands: list[Errand] = field(default_factory=list)
    reveals: bool = False
    """It shows state. Where another server may have taken over, even an empty batch must then be stored."""
    faults: list[Exception] = field(default_factory=list)
    """Bugs that a call ran into before it changed anything. It was refused."""

    @property
    def empty(self) -> bool:
        return not (self.batch.events or self.batch.receipts or self.batch.parts)


class Poisoned(BrokenInvariant):
    """A call broke an invariant after it had begun to change the state. Nothing of its batch was stored."""

    def __init__(self, pending: Pending) -> None:
        super().__init__(f"{type(pending.call).__name__} from {pending.sender.agent!r} broke an invariant")
        self.identity = pending.identity


class Sequencer:
    def __init__(self, state: State, history: History, now: float, *, read_only: bool = False) -> None:
        self.state = state
        self._d = Decision(state, history, max(now, state.time))
        self._read_only = read_only
        self._admission = Admission()
        self._parking = Parking(self._d)
        self.uploads = Uploads()
        self.outreach = self._d.outreach
        self.windows = Windows(state)
        self._open: set[tuple[Sender, str, int]] = set()
        """The calls that are queued or waiting, so that a resend does not join them."""
        self._turned_away: list[tuple[Pending, Refusal]] = []
        self._surveys: list[tuple[Pending, Work[object]]] = []
        self._opening: Callable[[], None] | None = None
        self._out = Output(Batch(FORMAT, 0, 0, 0.0, "", []))
        self.poisoned: set[tuple[Sender, str, int]] = set()
        self.stopwatch: Callable[[], float] = lambda: 0.0
        """Measures work. It sways only which batch a call goes into, never how it is decided."""
        self.alter: Callable[[Call], Call] | None = None
        """Set by `epochboard.testing`, to have a worker's report arrive as another."""

    def lead(self, leader: str, nonce: str, patch: SettingsPatch | None = None) -> None:
        """The next step opens a term, and changes the settings that `patch` names."""
        d = self._d
        configured = settings.patched(self.state.settings, patch) if patch else self.state.settings

        def begin() -> None:
            d.emit(TermBegan("", self.state.term + 1, leader, nonce))
            if configured != self.state.settings:
                d.emit(Configured("", configured, "the server's settings say so"))
            reactions.examine_everything(d)

        self._opening = begin

    def pulse(self, now: float) -> None:
        """Proof that messages reach this server, and so that a silent client is really silent."""
        self._d.presence.pulse(max(now, self._d.now))
        self.uploads.expire(now)

    def skip(self, now: float, seconds: float) -> None:
        self._d.presence.skip(now, seconds)

    def woke(self, sleep: Sleep, listening_since: float) -> None:
        """The term before ended with this note."""
        self._d.presence.woke(sleep.silent, listening_since)

    def fall_asleep(self, now: float, position: Position) -> Output:
        """The term's last batch. No step may follow it."""
        d, state = self._d, self.state
        d.now = max(now, d.now)
        return Output(Batch(FORMAT, state.term, state.epoch + 1, d.now, position.hash, [], sleep=sleeping.note(d)))

    @property
    def next_ring(self) -> float:
        """When a step would first do something unasked."""
        return min(self._d.agenda.next_ring(), self._d.queries.next_ring())

    @property
    def next_deadline(self) -> float:
        """Likewise, but for what only a board that is awake has to look after."""
        return min(sleeping.next_deadline(self._d), self._d.queries.next_ring())

    def found_copies(self, copies: dict[str, int]) -> None:
        """Which copies of the board have dropped what was erased: see `Decision.copies`."""
        self._d.copies = copies
        self._d.agenda.signal(COPIES, 0)

    def letter(self, notice: Notice) -> Letter:
        """For a notice in the outbox."""
        return notices.letter(self._d, notice)

    def delivered(self, notice: Notice, error: str) -> None:
        """The next step logs how the sending of a notice in the outbox went."""
        self.outreach.reports[notice.id] = notice.message, error
        self._d.agenda.wake(("Notice", notice.id))

    @property
    def busy(self) -> bool:
        """Whether a step would do something even if no time had passed."""
        waiting = self._admission.waiting(self._lagging) or self._turned_away or self._surveys
        return bool(waiting or self._opening or self._d.queries.due or (self.windows.by_client and self.windows.ready))

    def work_in_slices(self, sliced: bool) -> None:
        """Like the stopwatch, it sways only which batch a call goes into."""
        self._admission.sliced = sliced

    def log_waited(self, seconds: float) -> None:
        """Likewise."""
        self._admission.log_waited(seconds)

    def wants_more_from(self, sender: Sender) -> bool:
        return self._lagging or not self._admission.has_a_slice_of(sender)

    def can_wait(self, now: float) -> bool:
        """Whether the next step would serve only work that yields, and so is better put off for a moment."""
        others = self._surveys or self._opening or self._d.queries.due
        return self._admission.only_yielding(now) and not others

    @property
    def _lagging(self) -> bool:
        return self.state.epoch - self._d.history.projected > MAX_LAG

    def receive(self, sender: Sender, client: str, data: bytes, now: float) -> None:
        """Takes a request. It only queues, so it may be called while a batch is in flight."""
        if not self._admission.worth_reading(sender, len(data), now):
            return
        request = requests.read(data)
        session = self._session(sender, client, request.session)
        if session is not None:
            presence = self._d.presence
            presence.watermarks[session.id] = max(presence.watermarks.get(session.id, 0), request.watermark)
            if presence.hear(session.id, max(now, self._d.now)):
                self._d.agenda.signal(("session", str(session.id)), 0)
        address, windows = (sender, client), self.windows
        windows.hear(address, request.mark, now)
        calls, open_calls, session_id, protocol = [], self._open, request.session, request.protocol
        on_their_way, state = windows.on_their_way(address), self.state
        for seq, call, priority, size, uploads in request.calls:
            identity = sender, client, seq
            if not isinstance(call, Call):
                self._turn_away(Pending(sender, client, 0, None, seq, Heartbeat(), 0, priority, identity), call)
            elif identity not in open_calls and seq not in on_their_way:
                open_calls.add(identity)
                lane: Lane = "recovery" if type(call) in _RECOVERY else lane_of(state, call, priority)
                calls.append(
                    Pending(sender, client, session_id, session, seq, call, size, lane, identity, protocol, uploads)
                )
        for pending in self._admission.offer(calls, len(data)):
            open_calls.remove(pending.identity)
            message = f"The board has more {pending.lane} work than it can take. Try again shortly."
            retry_after = self._admission.retry_after(pending.lane, now)
            self._turn_away(pending, Refusal("Overloaded", message, retry_after=retry_after))

    def _turn_away(self, pending: Pending, refusal: Refusal) -> None:
        # Past the bound, silence: a client that is not flooding sends again.
        if len(self._turned_away) < MAX_REFUSED_UNSEEN:
            self._turned_away.append((pending, refusal))

    def _session(self, sender: Sender, client: str, id: int) -> Session | None:
        session = self.state.sessions.get(id)
        if session is None or session.client != client or session.agent != sender.agent:
            return None
        return session if session.issued == (sender.role == "agent") else None

    def step(self, now: float, position: Position, parts: Sequence[Part] = ()) -> Output:
        """Decides what has gathered. `position` is where the last stored batch ended."""
        d, state = self._d, self.state
        if position.epoch != state.epoch:
            raise BrokenInvariant(f"the state is at epoch {state.epoch}, and the log at {position.epoch}")
        d.now = max(now, d.now)
        before, state.time = state.time, d.now
        d.events = []
        self.uploads.notice_log(position.origin.generation)
        term = state.term + (self._opening is not None)
        out = self._out = Output(Batch(FORMAT, term, state.epoch + 1, d.now, position.hash, d.events, [], [*parts]))

        if self._opening is not None:
            self._opening()
            self._opening = None
        if not self._read_only:
            d.agenda.ring(d.now, 0)
            if d.agenda.due:
                reactions.examine_woken(d)
        turned_away, self._turned_away = self._turned_away, []
        for pending, refusal in turned_away:
            if pending.identity not in self._open:
                self._handle(pending, refusal)
        windows = self.windows
        for pending in windows.begin_step(d.now):
            self._open.discard(pending.identity)
        for pending in self._for_a_share(windows.due()) if windows.by_client else ():
            self._handle(pending)
        for pending in self._admission.within_shares(self._admission.take(d.now, self._lagging), self.stopwatch):
            if not (windows.by_client and self._waits_for_room(pending)):
                self._handle(pending)
        if self._surveys:
            self._continue_survey()
        for pending, expired in self._for_a_share(self._parking.due()) if d.queries.waits or d.queries.due else ():
            if expired or not self._waits_for_room(pending):
                self._handle(pending, resumed=True, expired=expired)
        d.caller = SEQUENCER
        self.uploads.notice(d.events)

        if out.batch.events or out.batch.receipts:
            sweep(state)
        else:
            state.time = before
        return out

    def _for_a_share(self, due: Iterator[T]) -> Iterator[T]:
        """What is left stays due, for the next step."""
        until = self.stopwatch() + self._admission.share_seconds
        for each in due:
            yield each
            if self.stopwatch() >= until:
                return

    def _waits_for_room(self, pending: Pending) -> bool:
        waits = self.windows.must_wait(pending)
        if waits and not self.windows.queue(pending, self._d.now):
            self._open.discard(pending.identity)
        return waits

    def _continue_survey(self) -> None:
        pending, work = self._surveys[0]
        until = self.stopwatch() + self._admission.share_seconds
        for _ in takewhile(lambda _: self.stopwatch() < until, range(SURVEY_STEPS)):
            try:
                next(work)
            except Exception as end:
                # It is finished, or at a fault that deciding the call meets again and reports as that call's own.
                del self._surveys[0]
                self._d.surveyed = end.value if isinstance(end, StopIteration) else None
                self._handle(pending, resumed=True)
                self._d.surveyed = None
                self._d.history.pin(bool(self._surveys))
                return

    def _handle(
        self, pending: Pending, refusal: Refusal | None = None, resumed: bool = False, expired: bool = False
    ) -> None:
        d, state, kind, seq = self._d, self.state, type(pending.call), pending.seq
        self._open.discard(pending.identity)
        session = pending.own_session if pending.session in state.sessions else None
        if session is not None and kind in _ONCE:
            if seq in session.outcomes:
                return self._answer(pending, *session.outcomes[seq])
            if seq <= session.watermark or seq <= d.presence.watermarks.get(session.id, 0):
                return None

        epoch, d.resumed = state.epoch, resumed
        try:
            reply = refusal or self._decide(pending, session, expired)
            if d.agenda.due and not self._read_only:
                reactions.examine_woken(d)
        except RefusalError as error:
            if self.state.epoch != epoch:
                raise Poisoned(pending) from error
            reply = error.refusal
        except Unfinished as unfinished:
            d.history.pin(True)
            self._surveys.append((pending, unfinished.work))
            reply = None
            self._open.add(pending.identity)
        except Exception as error:
            if self.state.epoch != epoch:
                raise Poisoned(pending) from error
            self._out.faults.append(error)
            reply = fault(f"{_FAULT} ({type(error).__name__}). It changed nothing. The server's log has more.")
        if reply is None:
            return None
        if pending.uploads:
            self.uploads.decided(pending.upload_keys, d.now, reply if isinstance(reply, Refusal) else None)

        # A session has one client, so its receipts too are kept in that client's terms.
        refused, protocol = type(reply) is Refusal, pending.protocol
        body = Json(_encode(reply if protocol == PROTOCOL else spoken(reply, protocol)))
        # A read's outcome is its epoch, which its turn remembers; a dry run changes nothing.
        if (
            session is not None
            and kind in _ONCE
            and (refused or not (kind in _UNREMEMBERED or (kind in _DRY_RUNS and cast(Any, pending.call).dry_run)))
        ):
            self._remember(session, seq, refused, body)
        return self._answer(pending, refused, body)

    def _decide(self, pending: Pending, session: Session | None, expired: bool) -> Shape | None:
        """None if the answer comes later."""
        d, call, sender = self._d, pending.call, pending.sender
        kind, issued = type(call), sender.role == "agent"
        grants = grants_of(self.state, sender.agent, issued)
        if grants is None:
            return Refusal("Forbidden", f"The credential of {sender.agent!r} is revoked, or was never granted here.")
        if self._read_only and isinstance(call, Command | Upload):
            return Refusal("Unavailable", "This board is open only to be looked at. Start `epochboard serve`.")
        if session is None and kind is not Hello and (pending.session or kind in _COMMANDS):
            return Refusal("SessionExpired", "The board does not know this session, so the call did not run.")
        if by := cast(Act, call).by if kind in _ACTS else "":
            limits.check_key(by, "person's name in by")
        d.caller = Caller(
            sender.agent, grants, issued, pending.client, pending.session, pending.seq, by, pending.protocol
        )
        rule = RULES[kind]
        if rule.role != "agent" and not (grants.operator or (rule.role == "approver" and grants.approver)):
            raise forbidden(d, f"use {type(call).__name__}, which is for {rule.role}s", f"--{rule.role}")
        if self.poisoned and pending.identity in self.poisoned:
            return _POISON
        if rule.decide is None:
            viewer = Viewer(sender.agent, grants)
            self._out.errands.append(Errand((sender, pending.client), pending.seq, call, viewer, pending.protocol))
            self._out.reveals = True
            if type(call) is Fetch:
                self.windows.expect_piece((sender, pending.client), pending.seq, d.now)
            return None
        if kind in _REASONED:
            limits.check_text(cast(Any, call).reason, "reason")
        if pending.uploads:
            self.uploads.notice(d.events)
            call = self.uploads.put_in(call, pending.upload_keys)
        reply = rule.decide(d, call if self.alter is None else self.alter(call))
        if type(reply) is not NotYet:
            return reply  # type: ignore[return-value]
        if expired or not self._parking.park(pending, reply):
            return reply.reply
        self._open.add(pending.identity)
        return None

    def _remember(self, session: Session, seq: int, refused: bool, body: Json) -> None:
        watermark = self._d.presence.watermarks.get(session.id, 0)
        if len(session.outcomes) >= MAX_OUTCOMES:
            watermark = max(watermark, min(sorted(session.outcomes)[MAX_OUTCOMES // 2], seq - 1))
        if session.id in self.state.sessions and not self._read_only:
            receipt = Receipt(session.id, seq, watermark, refused, body)
            self._out.batch.receipts.append(receipt)
            remember(self.state, receipt)

    def _answer(self, pending: Pending, refused: bool, body: Json) -> None:
        out, address = self._out, (pending.sender, pending.client)
        if len(body) >= BULKY_BYTES or self.windows.by_client:
            self.windows.count(address, pending.seq, len(body), self._d.now)
        out.answers[address].append(Answer(pending.seq, "refused" if refused else "ok", body))
        if not out.reveals and (type(pending.call) is not Heartbeat or (refused and pending.session)):
            out.reveals = True


_FAULT = "This call ran into a bug or an I/O error in the server"
# Each new copy of such a call makes the board load again, so it is asked for seldom.
_POISON = fault(f"{_FAULT}. It changed nothing. The server's log has more.", retry_after=30.0)
