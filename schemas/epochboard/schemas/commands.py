"""The calls that agents change a board with, and their replies."""

from typing import Any, Literal

from epochboard.schemas.base import NULL, Json, Shape
from epochboard.schemas.footprints import Branch, Cause, Claim, Tentative, Version, Write
from epochboard.schemas.records import Allow, Amounts, Definition, PlanChoice, Priority, Task, Tool
from epochboard.schemas.refusals import FailureCode
from epochboard.schemas.wire import Command


class Hello(Command, frozen=True):
    """Opens a session, and for an operator creates the board. Sent with session 0. `Done.epoch` is the session."""

    create: bool = True


class Once(Shape, frozen=True):
    """Names a request, so that it has one outcome whichever of its agent's sessions sends it. Both are logged.

    A later command with this `key` gets the first one's reply, or `KeyReused` if it has another `digest`.
    """

    key: str
    digest: str


class Remember(Command, frozen=True):
    """Gives the name that was first sent under `once`. With no name, it only asks."""

    once: Once
    name: str = ""


class Remembered(Shape, frozen=True):
    name: str


class Act(Command, frozen=True, kw_only=True):
    """A command that a backend may give for a person."""

    by: str = ""
    """That person. Its events carry this beside the agent. The board does not check it, and it grants nothing."""
    once: Once | None = None


class Goodbye(Command, frozen=True):
    """Ends the session: its turns abort, its tasks are suspended, its workers and cursors go."""


class Held(Shape, frozen=True):
    """A task as its holder names it."""

    id: str
    fence: int


class TurnCommand(Command, frozen=True, kw_only=True):
    """The first of these opens the turn. Any session of the same agent may carry it on."""

    turn: str
    """Made up by the client, unique on the board: 1 to 64 letters, digits, '_' or '-'."""
    known: bool | int = False
    """The earliest epoch at which the server has said that it logged something of this turn; or true, if it has only
    said that the turn is open. If the turn has ended since, `TurnExpired`, even if a late call has opened it again."""
    task: Held | None = None


class Read(TurnCommand, frozen=True):
    """Records a read of keys, or of a prefix.

    With `tighten`, nothing is fetched: keys or a prefix that the turn read with `growth` become strict,
    as of when it read them.
    """

    keys: tuple[str, ...] = ()
    prefix: str | None = None
    growth: bool = False
    allow_stale: bool = False
    tighten: bool = False
    expected: tuple[str, ...] = ()
    """Keys that the turn will probably write. If one that it reads is hot, all the hot ones are reserved first."""


class Seen(Shape, frozen=True):
    at: int
    found: list[Version] = []
    """Keys that are missing are left out."""
    more: bool = False
    """`found` is only the start, or empty: get the rest with `Get` or `Scan` at `at`."""
    queued: bool = False
    """Nothing was read, as the turn is queued for `expected` keys: wait with `AwaitGrant`, and read again."""


class Observe(TurnCommand, frozen=True):
    """Records a read of an outside resource. `Busy` with `effect` while one is unsettled there.

    `since` is the board's epoch from before the fingerprint was taken (see `AwaitQuiet`). If the frontier
    has moved since, the fingerprint may be out of date, and the answer is `Busy` too. 0 skips that check.
    """

    resource: str
    fingerprint: str
    since: int = 0
    unseen: bool = False
    """In place of a fingerprint: the turn writes over the resource unread, and found that it has changed."""


class ListTools(TurnCommand, frozen=True):
    """Lists the tools that the turn may call, and pins them."""


class Tools(Shape, frozen=True):
    tools: list[Tool]
    at: int = 0


class Intend(TurnCommand, frozen=True):
    """Adds to the turn's reservation, or with nothing at all gives it up.

    `likely` keys are reserved exclusively where the agent may write them, and shared otherwise.
    `replaces` aborts an earlier attempt in the same decision, and takes on its taint. If that one has already
    expired, `TurnExpired`.
    """

    claim: Claim
    likely: tuple[str, ...] = ()
    replaces: str = ""
    taken_back: int = 0
    """If that attempt committed, and its commit no longer stands: the epoch of the commit."""


class Granted(Shape, frozen=True):
    granted: bool
    """If not, the turn is queued: wait with `AwaitGrant`."""
    at: int = 0
    """The epoch at which the turn opened, or 0 if it has not."""


class Staging(Shape, frozen=True):
    """An effect as a commit asks for it."""

    tool: str
    args: Json
    fingerprint: str = ""
    """Of the definition that the caller holds; "" if it named the tool."""
    key: str = ""
    position: str = ""
    """Its place in the task's attempt, such as "pay#2". If it has no key, this is its identity."""
    resources: tuple[str, ...] = ()
    cost: Amounts = {}
    basis: tuple[str, ...] | None = None
    """Keys that replace the turn's reads. One that the turn did not read counts as of this commit."""
    watch_basis: float = 0.0
    deferred: bool = False
    parallel: bool = False
    branch: Branch | None = None
    in_doubt: bool = False
    """Its caller cannot tell whether it is the effect at `position`, so it is refused and a person is told."""
    attended: bool = False
    """Its caller will run it, through `Serve.attends`."""
    conversation: str = ""
    """The id of the thread or conversation that an attended call was made in."""


class Commit(TurnCommand, frozen=True):
    """After any refusal the turn is still open, if it was: rebase it, or abort it.

    `Busy` with `effect` means that an effect with the same key has an open obligation: wait for it with
    `AwaitEffect(settled=True)`, then commit again.
    """

    writes: tuple[Write, ...] = ()
    effects: tuple[Staging, ...] = ()
    planned: dict[str, str] = {}
    """Tools that the turn counts on without staging them, with their fingerprints or ""."""
    cause: Cause | None = None
    max_loops: int = 8
    step: str = ""
    """The turn's name in its task. `Step` then gives `result`, so that a resumed task can skip the turn."""
    result: Json = NULL
    call: bool = False
    """The turn only makes a call for its task, so its effect's basis is what the task's previous turn read."""
    handed: tuple[str, ...] = ()
    """Effects whose results the turn was handed. Their commits become its parents."""
    subject: str = ""
    """Whose data it handles, beside its task's subjects. Only a keyed hash of it is logged."""
    starts: tuple["Starting", ...] = ()
    handles: Held | None = None
    """The assignment whose change this commit handles, with its fence."""
    tentative: Tentative | None = None
    trace: str = ""
    """A W3C `traceparent`."""
    once: Once | None = None


class Outcome(Shape, frozen=True):
    epoch: int
    """0 if it writes what another turn has reserved. It is then queued: `AwaitGrant`, and commit again."""
    effects: tuple[str, ...] = ()
    """The id for each staging: a new effect, or the earlier one with its key."""


class Check(TurnCommand, frozen=True):
    """Refuses the turn now if a commit that puts `puts` and uses `planned` would be refused."""

    puts: tuple[str, ...] = ()
    planned: dict[str, str] = {}


class Rebase(TurnCommand, frozen=True):
    """Moves the turn to the versions shown by its refusal at epoch `refusal`."""

    refusal: int


class Abort(TurnCommand, frozen=True):
    """Succeeds also if the turn is gone."""


class HoldCursor(Command, frozen=True):
    """Takes a cursor, creating it at `start` (an epoch; None for now). `Busy` if it is held."""

    cursor: str
    holder: str
    prefix: str
    start: int | None = None


class MoveCursor(Command, frozen=True):
    """Moves a held cursor forward to a change, and lets go of it if `release`. `Fenced` if lost."""

    cursor: str
    holder: str
    epoch: int = 0
    index: int = 0
    release: bool = False


class DropCursor(Act, frozen=True):
    """Deletes a cursor, so that it no longer holds back the horizon."""

    cursor: str
    reason: str = ""


class Retract(Act, frozen=True):
    """`expect` is the digest of a dry run's reach."""

    epoch: int
    reason: str
    dry_run: bool = False
    expect: str = ""


class Register(Command, frozen=True):
    """Changes nothing if the definition is already the registered one."""

    definition: Definition


class Unregister(Command, frozen=True):
    tool: str


class Serve(Command, frozen=True):
    """Announces a worker, or that it is draining or gone. Never changes a definition."""

    worker: str
    tools: dict[str, str]
    slots: int = 64
    lease: float = 10.0
    state: Literal["serving", "draining", "gone"] = "serving"
    received: int | None = None
    """With `gone`: the highest fence among the jobs that reached it. Those above it never started."""
    attends: str = ""
    """An effect's id. The worker takes that effect's forward calls, and no other job."""
    repairs_only: bool = False
    """The worker takes undos, confirms and reconciles, but no forward call."""
    tasks: dict[str, int] = {}
    """Its task functions, each with its attempts. Likewise `triggers`. Each kind gets `slots` anew."""
    triggers: dict[str, int] = {}
    ahead: int = 0
    """How many changes it takes beyond `slots`, to receive and commit while its slots are busy with others."""


class Finish(Command, frozen=True):
    """A worker's report on a job. It is recorded even if it is late, from any session.

    `done`: the handler returned, or the reconciler found that it happened. `failed`: it surely did not
    happen. `unknown`: a timeout, any other exception, or a reconciler that is unsure. `not_found`: from a
    reconciler. `unstarted`: the handler was never called. `error` is logged, so it holds no values.

    `interrupted`: the handler stopped part way to ask something. `resumed` follows it, once that may go on.
    """

    job: str
    fence: int
    outcome: Literal["done", "failed", "unknown", "not_found", "unstarted", "interrupted", "resumed"]
    result: Json = NULL
    error: str = ""
    interrupted: bool = False
    """With `failed`: the handler stopped to ask something, and its caller will go on with a new effect."""
    partial: bool = False
    """With `done`: null stands in `result` for what could not be kept."""


class Alias(Command, frozen=True):
    effect: str
    alias: str


class Withdraw(Command, frozen=True):
    """Drops the attended effects of a task's tree that are still waiting, since nobody will come back for them."""

    task: str


class Withdrawn(Shape, frozen=True):
    effects: tuple[str, ...]


class OpenTask(Command, frozen=True):
    """Takes hold of a task. On `Busy`, wait with `AwaitTask` and ask again."""

    id: str
    parent: Held | None = None
    goal: str = ""
    budget: Amounts | None = None
    account: str = ""
    deadline: float = 0.0
    """Seconds since 1970."""
    priority: Priority | None = None
    """None: its parent's, or "normal"."""
    allow: Allow | None = None
    delegates: tuple[str, ...] = ()
    lease: float = 30.0
    on_invalidate: Literal["hold", "rollback"] = "hold"
    recover: Literal["resume", "rollback"] = "resume"
    max_children: int | None = None
    max_depth: int | None = None
    max_attempts: int | None = None
    opening: int = 0
    """How often the parent's present holder has opened this child already, or heard its failure again."""
    subject: str = ""
    """Whose data it handles, beside its parent's subjects. Only a keyed hash of it is logged."""
    metadata: dict[str, Any] = {}


class Starting(Shape, frozen=True):
    """A start as a commit asks for it. Of `task`, its worker sets `lease`, `on_invalidate` and `recover`."""

    handler: str
    args: Json
    task: OpenTask


class Opened(Shape, frozen=True):
    task: Task
    resumed: bool


class CloseTask(Command, frozen=True):
    """`rollback` and `keep` both leave it failed."""

    task: Held
    how: Literal["complete", "rollback", "keep", "suspend"]
    reason: str = ""
    raised: str = ""
    """The class of the exception that fails it, as `module:name`."""
    failure: FailureCode | None = None
    """That exception's code, if it has one of these."""
    result: Json = NULL
    """With `complete`, of a started task."""


class Cancel(Act, frozen=True):
    task: str
    rollback: bool = False
    reason: str = ""
    dry_run: bool = False
    expect: str = ""
    version: int = 0
    """Of the task as the caller saw it, or 0."""


class Invalidate(Act, frozen=True):
    """`effect` is an id, a key or an alias."""

    effect: str
    reason: str
    dry_run: bool = False
    expect: str = ""


class Reserve(Command, frozen=True):
    """`BudgetExceeded` with `settling` if only others' holds are in the way: see `AwaitRoom`."""

    task: Held
    amounts: Amounts
    model: str = ""
    choice: PlanChoice | None = None


class Settle(Command, frozen=True):
    """A unit that `spent` leaves out is spent in full."""

    hold: str
    spent: Amounts = {}
    tokens: int | None = None
    latency: float | None = None
