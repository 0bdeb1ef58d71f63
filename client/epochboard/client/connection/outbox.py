"""A client's calls, from their numbering to their outcome. No I/O: time and responses are inputs.

- A command keeps its number and bytes for as long as any copy of it may have run.
- The watermark never passes a command that is unanswered, or that is parked to be asked about again.
- A change is only ever sent in one session, unless every earlier copy is known not to have run.
- A change is called not applied only if no copy of it can have run. Otherwise its outcome is a `Doubt`.
- A command with large values leaves only once the server has them all, and under a new number each time it has.

A driver calls `add`, sends what `requests` returns while it is connected, feeds `receive`, `reconnected` and
`bounced`, calls `tick` often, and after each of these collects `take_finished`.
"""

import math

import msgspec

from epochboard.client.connection import fetching, replies
from epochboard.client.connection.pending import FIRST_RESEND, LAST_RESEND, SOON, Doubt, Pending
from epochboard.client.connection.uploading import Uploading
from epochboard.client.connection.uploads import Uploads
from epochboard.schemas import assignments, commands, searches
from epochboard.schemas.base import Json
from epochboard.schemas.limits import (
    LARGE_BYTES,
    MAX_CALLS_PER_REQUEST,
    MAX_COMMAND_BYTES,
    MAX_MESSAGE_BYTES,
    MAX_WAIT,
)
from epochboard.schemas.queries import Heartbeat, Pulse
from epochboard.schemas.records import Priority
from epochboard.schemas.refusals import Refusal, invalid
from epochboard.schemas.wire import PROTOCOL, Call, Command, Numbered, Request, Response

FAST_BEAT = 0.25
SLOW_BEAT = 1.0
MARK_BYTES = 1 << 20
"""After so many bytes of answers it repeats the server's mark at once, since more may be waiting for that."""

_READS = {
    commands.Read,
    assignments.Receive,
    searches.Search,
    commands.Observe,
    commands.ListTools,
    commands.Intend,
    commands.Check,
    commands.Rebase,
}
_REQUEST_OVERHEAD = 160
_CALL_OVERHEAD = 40
_UPLOAD_OVERHEAD = 28
_REPLACED = Refusal(
    "InvalidInput",
    "This connection's board was deleted, and a new one has taken its name. Connect again to use that one.",
    no_board=True,
)
_encode = msgspec.json.Encoder().encode


def _size(body: Json | bytes, uploading: Uploading | None) -> int:
    return len(body) + (len(uploading.ids) * _UPLOAD_OVERHEAD if uploading else 0)


class Outbox:
    def __init__(self, *, session: bool = True) -> None:
        self.wants_session = session
        self.creates = True
        """Whether its greeting may create the board."""
        self.session = 0
        self.term = 0
        self.failure = ""
        """Why the board has failed, if the last heartbeat was told that it has."""
        self.lease = math.inf
        """The board's shortest lease, as the last heartbeat gave it."""
        self.leases: dict[object, float] = {}
        """Those of this client's tasks and workers, under any names."""
        self.calls: dict[int, Pending] = {}
        self._commands: dict[int, Pending] = {}
        self._queue: list[Pending] = []
        self._uploads = Uploads(self)
        self._finished: list[Pending] = []
        self._seq = 0
        self._life: int | None = None
        """Of the board that gave it its first session. It never works on a later one."""
        self._hello: Pending | None = None
        self._beat: Pending | None = None
        self._last_beat = -math.inf
        self._silent_since: float | None = None
        self._absent = False
        self._offset = math.inf
        self._mark = 0
        self._unmarked_bytes = 0

    @property
    def watermark(self) -> int:
        return next(iter(self._commands), self._seq + 1) - 1

    @property
    def has_requests(self) -> bool:
        return bool(self._queue)

    @property
    def beat_interval(self) -> float:
        return min(SLOW_BEAT, self.lease / 4, min(self.leases.values(), default=math.inf) / 4)

    def silence(self, now: float) -> float:
        """How long it has been asking without any response."""
        return 0.0 if self._silent_since is None else now - self._silent_since

    def server_time(self, now: float) -> float:
        """The latest that the server's clock can show."""
        return now + self._offset

    def add(
        self, call: Call, now: float, timeout: float = math.inf, priority: Priority = "normal", keep: bool = False
    ) -> Pending:
        """Queues a call. `timeout` is counted on top of a query's own wait."""
        body, uploading = _encode(call), None
        if len(body) > LARGE_BYTES:
            if isinstance(call, Command) and (found := Uploading(call)).ids:
                body, uploading = _encode(found.call), found
            if (size := _size(body, uploading)) > MAX_COMMAND_BYTES:
                raise invalid(f"A command is at most {MAX_COMMAND_BYTES} bytes; this one has {size}. Split it.")
        if isinstance(call, Command):
            harmless = type(call) in _READS or getattr(call, "dry_run", False)
            pending = Pending(Json(body), "read" if harmless else "change", priority, now, timeout, keep)
        else:
            pending = Pending(Json(body), "query", priority, now, timeout)
            pending.wait = min(getattr(call, "wait", 0.0), MAX_WAIT)
        self._number(pending)
        if uploading is not None:
            pending.uploading = uploading
            self._uploads.begin(pending, uploading)
        return pending

    def drop(self, pending: Pending) -> None:
        """Gives up on a call. Once the next watermark arrives, it can no longer run."""
        self.calls.pop(pending.seq, None)
        self._commands.pop(pending.seq, None)
        pending.parked = pending.queued = False
        if pending.uploading is not None:
            self._uploads.forget(pending)
        if pending is self._hello:
            self._hello = None
        elif pending is self._beat:
            self._beat = None

    def resume(self, pending: Pending, now: float, timeout: float) -> None:
        """Asks again about a parked command, under its own number, or gives one that is still out more time."""
        pending.started, pending.timeout = now, timeout
        if pending.parked:
            pending.parked, pending.outcome, pending.backoff = False, None, FIRST_RESEND
            self._enqueue(pending)

    def take_finished(self) -> list[Pending]:
        finished, self._finished = self._finished, []
        return finished

    def requests(self, now: float, limit: int = MAX_MESSAGE_BYTES) -> list[bytes]:
        """The messages to send now. Every call in them counts as having left."""
        if self.wants_session and not self.session:
            return self._greeting(now)
        queue, self._queue = self._queue, []
        room = min(limit, MAX_MESSAGE_BYTES) - _REQUEST_OVERHEAD
        batches: list[list[Numbered]] = []
        free = 0
        for pending in queue:
            if not pending.queued:
                continue
            if pending.kind == "change":
                if pending.session != self.session and pending.may_have_run:
                    self.finish(pending, Doubt("the session ended before its answer came"))
                    continue
                if self._absent and not pending.may_have_run:
                    # Nobody is listening. Kept back, it can still be called surely not applied.
                    self._queue.append(pending)
                    continue
            size = (_size(pending.body, pending.uploading) if pending.uploading else len(pending.body)) + _CALL_OVERHEAD
            if size > room:
                message = f"This call has {size} bytes, and the broker's max_payload is {limit}. Raise it to 1 MiB."
                self._fail(pending, Refusal("InvalidInput", message))
                continue
            if size > free or len(batches[-1]) == MAX_CALLS_PER_REQUEST:
                batches.append([])
                free = room
            free -= size
            batches[-1].append(self._leave(pending, now))
        if batches and self._silent_since is None:
            self._silent_since = now
        watermark = self.watermark
        return [_encode(Request(PROTOCOL, calls, self.session, watermark, self._mark)) for calls in batches]

    def receive(self, response: Response, now: float) -> None:
        self._silent_since = None
        latest, replaced = None, self._life is not None and response.life > self._life
        for answer in response.answers:
            self._unmarked_bytes += len(answer.body)
            pending = self.calls.get(answer.seq)
            if pending is None:
                if answer.seq == 0 and answer.status == "refused":
                    self._request_refused(replies.read(answer.body, Refusal))
                continue
            sent = pending.first_sent
            if sent is not None and (latest is None or sent > latest):
                latest = sent
            if replaced:
                self._refused(pending, _REPLACED, now)
            elif answer.status == "ok":
                self._answered(pending, answer.body, now)
            elif answer.status == "refused":
                self._refused(pending, replies.read(answer.body, Refusal), now)
            elif answer.status == "large":
                fetching.begin(self, pending, answer, now)
        if self._life is None and self.session:
            self._life, self.creates = response.life, False
        if latest is not None and response.term:
            self._set_clock(response.time - now, response.time - latest)
        if response.term > self.term:
            self._mark = 0
        if response.mark:
            self._mark = response.mark
            if self._unmarked_bytes >= MARK_BYTES:
                self._unmarked_bytes = 0
                self.beat(now)
        if response.term > self.term or self._absent:
            self.term = max(self.term, response.term)
            self.reconnected(now)

    def reconnected(self, now: float) -> None:
        """Whatever was on its way may be lost, and so may waiting queries."""
        self._absent = False
        for pending in self.calls.values():
            if pending.unanswered and not pending.parked:
                pending.backoff = FIRST_RESEND
                if pending.wait and self._silent_since is None:
                    pending.started = now
                self._enqueue(pending)

    def bounced(self, now: float) -> None:
        """The broker found nobody to give a request to. Probes go on, and the first response resends the rest."""
        self._absent = True
        for probe in (self._hello, self._beat):
            if probe is not None:
                probe.due = min(probe.due, now + SOON)

    def excuse(self, seconds: float) -> None:
        """This process stood still for so long, which says nothing about the server."""
        if self._silent_since is not None:
            self._silent_since += seconds
        for pending in self.calls.values():
            pending.started += seconds
            pending.due += seconds

    def tick(self, now: float) -> None:
        """Times calls out, and queues resends and heartbeats."""
        overdue = waiting = False
        silent = self.silence(now)
        for pending in list(self.calls.values()):
            if pending.parked:
                continue
            if pending.uploading is not None:
                self._uploads.excuse(pending)
            age = now - pending.started
            if age >= pending.timeout and (age >= pending.timeout + pending.wait or silent >= pending.timeout):
                self._time_out(pending)
                continue
            # A last copy that could not be answered in time would turn "not applied" into a doubt.
            if now >= pending.due and (pending.may_have_run or age + SOON < pending.timeout + pending.wait):
                self._enqueue(pending)
            waiting = True
            overdue = overdue or age >= pending.wait + FAST_BEAT
        if self.session or (waiting and not self.wants_session):
            interval = min(self.beat_interval, FAST_BEAT) if overdue else self.beat_interval
            if now - self._last_beat >= interval:
                self.beat(now)

    def beat(self, now: float) -> Pending:
        self._last_beat = now
        if self._beat is None:
            self._beat = self.add(Heartbeat(), now, priority="interactive")
        else:
            self._enqueue(self._beat)
        return self._beat

    def fail_all(self, refusal: Refusal) -> None:
        """Ends every call that is out."""
        for pending in list(self.calls.values()):
            if not pending.parked:
                self._fail(pending, refusal)

    def finish(self, pending: Pending, outcome: Json | Refusal | Doubt) -> None:
        self.drop(pending)
        pending.outcome = outcome
        if pending.feeds is None:
            self._finished.append(pending)
        else:
            self._uploads.piece_ended(pending.feeds, pending, outcome)

    def renumber(self, pending: Pending) -> None:
        """Starts a call afresh, so that no late answer from the old session is taken for the new one's."""
        self.drop(pending)
        if pending.restate is not None:
            pending.body = Json(_encode(pending.restate()))
        pending.unanswered = pending.doubtful = False
        pending.first_sent, pending.due, pending.backoff = None, math.inf, FIRST_RESEND
        self._number(pending)

    def keep_back(self, command: Pending) -> None:
        """Until it is renumbered, it is not sent, and the watermark may pass it."""
        self.renumber(command)
        del self._commands[command.seq]
        command.queued = False

    def _number(self, pending: Pending) -> None:
        self._seq = pending.seq = self._seq + 1
        self.calls[pending.seq] = pending
        if pending.kind != "query":
            self._commands[pending.seq] = pending
        pending.queued = True
        self._queue.append(pending)

    def _enqueue(self, pending: Pending) -> None:
        if not pending.queued:
            pending.queued, pending.due = True, math.inf
            self._queue.append(pending)

    def _leave(self, pending: Pending, now: float) -> Numbered:
        if pending.first_sent is None:
            pending.first_sent = now
        else:
            pending.doubtful = pending.may_have_run
            pending.backoff = min(pending.backoff * 2, LAST_RESEND)
        pending.queued, pending.unanswered, pending.session = False, True, self.session
        pending.due = now + pending.wait + pending.backoff
        return Numbered(pending.seq, pending.body, pending.priority, pending.uploading.ids if pending.uploading else ())

    def _greeting(self, now: float) -> list[bytes]:
        self._queue = [pending for pending in self._queue if pending.queued]
        if self._hello is None and self._queue:
            self._hello = self.add(commands.Hello(self.creates), now, priority="interactive")
        if self._hello is None or not self._hello.queued:
            return []
        self._hello.backoff = FIRST_RESEND / 2
        return [_encode(Request(PROTOCOL, [self._leave(self._hello, now)]))]

    def _fail(self, pending: Pending, refusal: Refusal) -> None:
        in_doubt = pending.kind == "change" and pending.may_have_run
        self.finish(pending, Doubt(refusal.message.rstrip(".")) if in_doubt else refusal)

    def _time_out(self, pending: Pending) -> None:
        declined = (self._hello or pending).declined or (self._beat.declined if self._beat else "")
        cause = declined or f"The server did not answer within {pending.timeout:g} seconds."
        if pending.kind != "change" or not pending.may_have_run:
            advice = "Nothing was applied. Check that `epochboard serve` is running, and try again."
            self.finish(pending, Refusal("Unavailable", f"{cause} {advice}"))
            return
        said = f' (the server said: "{declined}")' if declined else ""
        doubt = Doubt(f"no answer came within {pending.timeout:g} seconds{said}")
        if pending.keep:
            pending.parked, pending.queued, pending.large, pending.outcome = True, False, None, doubt
            self._finished.append(pending)
        else:
            self.finish(pending, doubt)

    def _answered(self, pending: Pending, body: Json, now: float) -> None:
        if pending is self._hello:
            self.session = msgspec.json.decode(body)["epoch"]
        elif pending is self._beat:
            self.lease, self.failure = replies.read(body, Pulse).lease, ""
        elif pending.parent is not None:
            fetching.take_piece(self, pending, pending.parent, body, now)
        elif pending.feeds is not None:
            self._uploads.piece_arrived(pending.feeds, now)
        self.finish(pending, body)

    def _refused(self, pending: Pending, refusal: Refusal, now: float) -> None:
        if pending.parent is not None:
            fetching.refused(self, pending, pending.parent, now)
        elif refusal.code == "Unavailable" or (refusal.code == "Overloaded" and self._is_own(pending)):
            pending.unanswered, pending.declined = False, refusal.message
            if pending.feeds is not None:
                pending.feeds.declined = refusal.message
            pending.due = now + max(refusal.retry_after, min(pending.backoff / 4, FAST_BEAT))
            if refusal.failed:
                self._board_failed(pending, refusal)
        elif pending is self._hello:
            self.fail_all(refusal)
        elif refusal.no_board:
            self._board_gone(pending, refusal, now)
        elif refusal.code == "SessionExpired" and self.wants_session:
            self._session_expired(pending, now)
        elif refusal.code == "UploadLost" and pending.uploading is not None:
            if pending.parked:
                self.finish(pending, Refusal("Unavailable", "Its upload was lost. Nothing was applied: try again."))
            else:
                self._uploads.begin(pending, pending.uploading)
        else:
            self.finish(pending, refusal)

    def _board_failed(self, refused: Pending, refusal: Refusal) -> None:
        """Callers are told at once. Only a change in doubt has something to gain by waiting out its timeout."""
        told = [refused]
        if refused is self._beat:
            # It speaks for the calls before it, of which a waiting query is not due again for a long time.
            self.failure = refusal.message
            told = [each for each in self.calls.values() if each.started <= self._last_beat]
        for each in told:
            in_doubt = each.kind == "change" and each.may_have_run
            if each.timeout < math.inf and not (in_doubt or each.parked):
                self.finish(each, refusal)

    def _board_gone(self, pending: Pending, refusal: Refusal, now: float) -> None:
        if pending is self._beat:
            self.reconnected(now)  # Waiting queries went with the board.
        pending.unanswered = False
        self._fail(pending, refusal)

    def _is_own(self, pending: Pending) -> bool:
        """No caller made it, so none would make it again."""
        return pending is self._hello or pending.feeds is not None

    def _session_expired(self, pending: Pending, now: float) -> None:
        if pending.kind == "change":
            # Only a prompt refusal shows that it never ran: a doubled message can arrive after the session's end.
            late = pending.first_sent is not None and now - pending.first_sent >= min(self.lease, SLOW_BEAT)
            if pending.doubtful or late:
                self.finish(pending, Doubt("the session ended before its answer came"))
            elif pending.parked:
                self.finish(pending, Refusal("Unavailable", "The session had ended. Nothing was applied: try again."))
            else:
                self.renumber(pending)
        if pending.session != self.session or not self.session:
            return
        self.session = 0
        for other in list(self.calls.values()):
            if other is self._beat:
                self.drop(other)
            elif other.parked or other.first_sent is None:
                continue
            elif other.kind != "change" or not other.may_have_run:
                self.renumber(other)
        self.beat(now)

    def _request_refused(self, refusal: Refusal) -> None:
        if refusal.code not in ("Unavailable", "Overloaded", "SessionExpired"):
            self.fail_all(refusal)

    def _set_clock(self, least: float, most: float) -> None:
        """The server stamped a response between the call's leaving and now, which bounds the clocks' offset."""
        if most < self._offset:
            self._offset = most
        elif least > self._offset:
            self._offset = min(most, least + SLOW_BEAT)
