"""Everything that the log holds. An event states its outcome, so replaying one decides nothing.

An event's epoch and time come from its place in a batch. `agent` is who acted; "" is the sequencer.
A decision with much to say is several events of one batch: see `in_parts`.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, get_args

import msgspec

from epochboard.schemas import changes as kinds
from epochboard.schemas import records
from epochboard.schemas.base import NULL, Shape
from epochboard.schemas.footprints import Cause, Claim, Mark, RestsOn, Searched, Tentative, Written
from epochboard.schemas.refusals import Code, Moved
from epochboard.schemas.user_data import Reason, UserJson, UserReference

PART_BYTES = 512 * 1024


class _OnBehalf(Shape, frozen=True, kw_only=True):
    by: str = ""
    """The person whom `agent` says that it acted for."""


class BaseEvent(_OnBehalf, frozen=True, tag_field="kind"):
    agent: str

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class TermBegan(BaseEvent, frozen=True, tag="term"):
    """A new leader's first record, which decides the fate of whatever its predecessor had in flight."""

    term: int
    leader: str
    nonce: str
    """Random, so that ids made in this term differ from those of a copy restored from a backup."""


class Configured(BaseEvent, frozen=True, tag="settings"):
    settings: records.Settings
    reason: Reason = ""


class SessionOpened(BaseEvent, frozen=True, tag="session"):
    """The session's id is this event's epoch."""

    client: str
    issued: bool = False


class SessionClosed(BaseEvent, frozen=True, tag="session_end"):
    session: int
    reason: Reason = ""


class Answered(BaseEvent, frozen=True, tag="answer"):
    """The reply to a command that had a `Once`, as JSON without user data. A long one is several events."""

    key: str
    digest: str
    reply: str


class TurnEvent(BaseEvent, frozen=True):
    """The first of these with a new `turn` opens that turn."""

    turn: str
    session: int


class WasRead(TurnEvent, frozen=True, tag="read"):
    marks: tuple[Mark, ...]
    seq: int = 0
    task: str = ""
    taint: str = ""
    rests_on: RestsOn = ()
    parents: tuple[int, ...] = ()
    """Commits whose effects made an outside resource that was read."""
    stale: bool = False
    """It read a stale entry."""
    unwitting: bool = False
    """It did so without `allow_stale`, and the isolation level let it."""
    tools: bool = False
    """It listed the registry."""
    assignment: str = ""
    """It was shown this one's change, or the result of its task."""
    past: tuple[Mark, ...] = ()
    """That change, as a read of its key that nothing makes stale."""
    search: Searched | None = None
    since: int = 0
    """The turn started at this earlier epoch, on a device."""
    retracted: int = 0
    """What it read there rests on a commit that was retracted at this epoch."""


class Queued(TurnEvent, frozen=True, tag="queue"):
    """The turn gave up what it held, and waits for this claim."""

    claim: Claim
    task: str = ""
    taint: str = ""
    """Of the attempt that it replaces, whose draft and conflict it was handed. Likewise in `Reserved`."""


class Reserved(TurnEvent, frozen=True, tag="intent"):
    claim: Claim
    task: str = ""
    taint: str = ""


class Released(TurnEvent, frozen=True, tag="release"):
    reason: Reason = ""


class Refused(TurnEvent, frozen=True, tag="refusal"):
    """A routine outcome, not an error. The turn stays open."""

    code: Code
    message: str
    changes: tuple[Moved, ...] = ()
    task: str = ""
    wasted: float = 0.0
    """Seconds of generation lost: since the turn started, or was last refused."""
    advance: tuple[Mark, ...] = ()
    """The reads that a rebase would move to the versions shown here."""
    taint: str = ""
    rests_on: RestsOn = ()
    stale: bool = False
    waited: float = 0.0
    """Seconds behind other turns' intents, which `wasted` leaves out."""


class Rebased(TurnEvent, frozen=True, tag="rebase"):
    marks: tuple[Mark, ...]
    task: str = ""


class Aborted(TurnEvent, frozen=True, tag="abort"):
    reason: Reason = ""
    task: str = ""
    successor: str = ""
    """The attempt that replaces it, and is handed its draft and its conflict."""


class Anomaly(Shape, frozen=True):
    """What the board's isolation level let through."""

    code: Code
    changes: tuple[Moved, ...] = ()


class Committed(TurnEvent, frozen=True, tag="commit"):
    reads: tuple[Mark, ...] = ()
    writes: tuple[Written, ...] = ()
    superseded: tuple[Mark, ...] = ()
    """Reads from before a rebase. They still count for lineage."""
    start: int = 0
    """The epoch at which the turn started; 0 if it started with this commit."""
    seconds: float = 0.0
    parents: tuple[int, ...] = ()
    """The parents that its reads do not give: its task's previous commit, and effects whose results it got."""
    cause: Cause | None = None
    chain: dict[str, int] = {}
    """How often its chain of causes passes through each agent, this commit not counted."""
    task: str = ""
    call: bool = False
    """It is a `task.call`, not a turn that the agent thought in."""
    step: str = ""
    result: UserJson = NULL
    """The recorded result of a named turn."""
    arguments: tuple[UserJson, ...] = ()
    """Of the effects that it stages, which follow as events of their own in the same decision."""
    tools: dict[str, str] = {}
    """The fingerprints of the tools it used, as it knew them."""
    taint: str = ""
    rests_on: RestsOn = ()
    anomalies: tuple[Anomaly, ...] = ()
    max_loops: int = 8
    """The turn's own bound on `chain`, so that the log alone tells whether it kept to it."""
    root: int = 0
    """The change at which its chain of causes starts."""
    reaction: int = 0
    """If that chain passes through its own agent, its number among such commits with the same root."""
    handed: tuple[str, ...] = ()
    """The earlier effects whose results it got, by awaiting them or by repeating them."""
    on_reads: tuple[int, ...] = ()
    """Which of its effects were given no basis, and so rest on what was read."""
    subjects: tuple[str, ...] = ()
    """Whose data it handles, its task's included, as keyed hashes."""
    searches: tuple[int, ...] = ()
    """The epochs of its searches."""
    tentative: Tentative | None = None
    trace: str = ""
    """The W3C `traceparent` of its turn's span, for the workers that it sets off."""


class Retracted(BaseEvent, frozen=True, tag="retraction"):
    named: tuple[int, ...]
    commits: tuple[int, ...]
    writes: tuple[Written, ...]
    reason: Reason
    turns: tuple[str, ...] = ()
    """Open turns that read from those commits."""
    more: bool = False
    """The next event goes on with this retraction. All its commits come before its first write."""


class Grouped(BaseEvent, frozen=True, tag="group"):
    """A long `rests_on` gets a name, which is this event's epoch. These now rest on that name alone."""

    members: RestsOn
    keys: tuple[str, ...] = ()
    turn: str = ""
    task: str = ""


class Staled(BaseEvent, frozen=True, tag="stale"):
    """Derived entries whose sources changed at `cause`, with all derived from them."""

    writes: tuple[Written, ...]
    cause: int


class Expired(BaseEvent, frozen=True, tag="expiry"):
    """Entries that outlived their time to live, as deletions."""

    writes: tuple[Written, ...]


class Forgot(BaseEvent, frozen=True, tag="forget"):
    """Projections redact the whole history of each key in `writes`, and what the other fields name."""

    writes: tuple[Written, ...]
    prefix: str | None = None
    versions: tuple[tuple[str, int], ...] = ()
    """Old derived values, by key and epoch, of keys that have since been written afresh."""
    results: tuple[int, ...] = ()
    """Commits whose recorded result may repeat what was forgotten."""
    turns: tuple[str, ...] = ()
    reason: Reason = ""


class Redacted(BaseEvent, frozen=True, tag="redaction"):
    """Names the user data that an erasure takes from earlier events. `redaction.Filter` says what that does."""

    erasure: str
    keys: tuple[str, ...] = ()
    """Every change to these loses its value."""
    versions: tuple[tuple[str, int], ...] = ()
    """So do these changes, by key and epoch."""
    events: tuple[int, ...] = ()
    """These lose all their user data, other than writes and arguments."""
    arguments: tuple[tuple[int, int], ...] = ()
    """By commit and index."""
    records: tuple[tuple[str, str], ...] = ()
    """Every event of these records, by kind and id, loses all its user data."""
    quoting: tuple[tuple[str, str], ...] = ()
    """Every event of these loses its reasons."""
    subject: str = ""
    """Turns that had started by now cannot commit with this subject."""


class Observed(BaseEvent, frozen=True, tag="observe"):
    """Someone saw a fingerprint of an outside resource that the board did not know."""

    resource: str
    fingerprint: str
    moved: bool = False
    """It differs from the last one, and no effect explains that: the frontier moves."""


class RecordEvent(BaseEvent, frozen=True):
    """A record as it stands after `change`. The `reason` is for people: no code may depend on it."""

    change: kinds.RecordChange
    if TYPE_CHECKING:
        record: records.Record
        reason: Reason = ""


class AgentChanged(RecordEvent, frozen=True, tag="agent"):
    change: kinds.AgentChange
    record: records.Agent
    reason: Reason = ""


class CursorChanged(RecordEvent, frozen=True, tag="cursor"):
    change: kinds.CursorChange
    record: records.Cursor
    reason: Reason = ""


class TriggerChanged(RecordEvent, frozen=True, tag="trigger"):
    change: kinds.TriggerChange
    record: records.Trigger
    reason: Reason = ""


class AssignmentChanged(RecordEvent, frozen=True, tag="assignment"):
    change: kinds.AssignmentChange
    record: records.Assignment
    reason: Reason = ""
    value: UserJson = NULL
    """A task's arguments when it is `queued`, and its result when it is `done`."""


class CheckoutChanged(RecordEvent, frozen=True, tag="checkout"):
    change: kinds.CheckoutChange
    record: records.Checkout
    reason: Reason = ""


class ToolChanged(RecordEvent, frozen=True, tag="tool"):
    change: kinds.ToolChange
    record: records.Tool
    reason: Reason = ""


class WorkerChanged(RecordEvent, frozen=True, tag="worker"):
    change: kinds.WorkerChange
    record: records.Worker
    reason: Reason = ""


class TaskChanged(RecordEvent, frozen=True, tag="task"):
    change: kinds.TaskChange
    record: records.Task
    reason: Reason = ""
    follows: int = 0
    """The record's version before this event. Likewise for effects, obligations and approvals."""
    child: str = ""
    """With `branched`: the child that was opened."""


class EffectChanged(RecordEvent, frozen=True, tag="effect"):
    change: kinds.EffectChange
    record: records.Effect
    reason: Reason = ""
    result: UserJson = NULL
    alias: UserReference = ""
    follows: int = 0


class ObligationChanged(RecordEvent, frozen=True, tag="obligation"):
    change: kinds.ObligationChange
    record: records.Obligation
    reason: Reason = ""
    follows: int = 0


class ApprovalChanged(RecordEvent, frozen=True, tag="approval"):
    change: kinds.ApprovalChange
    record: records.Approval
    reason: Reason = ""
    follows: int = 0


class ErasureChanged(RecordEvent, frozen=True, tag="erasure"):
    change: kinds.ErasureChange
    record: records.Erasure
    reason: Reason = ""


class NoticeChanged(RecordEvent, frozen=True, tag="notice"):
    change: kinds.NoticeChange
    record: records.Notice
    reason: Reason = ""


class BudgetChanged(RecordEvent, frozen=True, tag="budget"):
    change: kinds.BudgetChange
    record: records.Budget
    reason: Reason = ""


class HoldChanged(RecordEvent, frozen=True, tag="hold"):
    change: kinds.HoldChange
    record: records.Hold
    reason: Reason = ""


KeyEvent = Committed | Retracted | Staled | Expired | Forgot
"""The events that change keys. Each has `writes`."""

Event = (
    TermBegan
    | Configured
    | SessionOpened
    | SessionClosed
    | Answered
    | WasRead
    | Queued
    | Reserved
    | Released
    | Refused
    | Rebased
    | Aborted
    | KeyEvent
    | Grouped
    | Redacted
    | Observed
    | AgentChanged
    | CursorChanged
    | CheckoutChanged
    | TriggerChanged
    | AssignmentChanged
    | ToolChanged
    | WorkerChanged
    | TaskChanged
    | EffectChanged
    | ObligationChanged
    | ApprovalChanged
    | ErasureChanged
    | NoticeChanged
    | BudgetChanged
    | HoldChanged
)

EVENT_OF: dict[type[records.Record], type[RecordEvent]] = {
    records.Agent: AgentChanged,
    records.Cursor: CursorChanged,
    records.Checkout: CheckoutChanged,
    records.Trigger: TriggerChanged,
    records.Assignment: AssignmentChanged,
    records.Tool: ToolChanged,
    records.Worker: WorkerChanged,
    records.Task: TaskChanged,
    records.Effect: EffectChanged,
    records.Obligation: ObligationChanged,
    records.Approval: ApprovalChanged,
    records.Erasure: ErasureChanged,
    records.Notice: NoticeChanged,
    records.Budget: BudgetChanged,
    records.Hold: HoldChanged,
}
KIND_OF = {record: str(event.__struct_config__.tag) for record, event in EVENT_OF.items()}
"""The kind of its events, which is how the log names a type of record."""
CHANGES_OF = {event: frozenset(get_args(event.__annotations__["change"])) for event in EVENT_OF.values()}


class Logged(Shape, frozen=True):
    """An event in its place."""

    epoch: int
    time: float
    event: Event


def in_parts(**fields: Iterable[Any]) -> list[dict[str, Any]]:
    """Spreads lists, in their order, over the fields of as many events as keep each to about `PART_BYTES`."""
    parts: list[dict[str, list[Any]]] = [{name: [] for name in fields}]
    size = 0
    for name, items in fields.items():
        for item in items:
            if size >= PART_BYTES:
                parts.append({name: [] for name in fields})
                size = 0
            parts[-1][name].append(item)
            size += len(msgspec.json.encode(item)) + 1
    return [{name: tuple(items) for name, items in part.items()} for part in parts]
