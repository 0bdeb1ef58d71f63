"""What approvers and operators do to a board. The log records who acted, and why."""

from typing import Literal

from epochboard.schemas.base import NULL, Json, Shape
from epochboard.schemas.batches import Position
from epochboard.schemas.commands import Act
from epochboard.schemas.records import Amounts, ApprovalRule, Grants, Isolation, Settings
from epochboard.schemas.repairs import RepairAct
from epochboard.schemas.wire import Chore

MAY_BE_NONE = ("retention", "key_retention")
"""The settings that "none" switches off."""


class SettingsPatch(Shape, frozen=True, forbid_unknown_fields=True):
    """The settings to change; None leaves one as it is. Rules in `approval` are merged in by tool."""

    isolation: Isolation | None = None
    approval: dict[str, ApprovalRule] | None = None
    approval_ttl: float | None = None
    reach_limit: int | None = None
    lease: float | None = None
    session_lease: float | None = None
    max_hold: float | None = None
    max_turn_age: float | None = None
    max_turns: int | None = None
    max_waiters: int | None = None
    max_children: int | None = None
    max_depth: int | None = None
    max_attempts: int | None = None
    max_reactions: int | None = None
    patience: float | None = None
    erase_within: float | None = None
    retention: float | Literal["none"] | None = None
    key_retention: float | Literal["none"] | None = None


class Configure(Act, frozen=True):
    patch: SettingsPatch
    reason: str = ""


class Pause(Act, frozen=True):
    """Stops or restarts the dispatch of one tool's effects, or with no tool of all."""

    paused: bool
    tool: str = ""
    reason: str = ""


class Paused(Settings, frozen=True):
    unchanged: bool = False
    """Things already stood as it asked."""


class Grant(Act, frozen=True):
    """Sets the grants of an issued credential."""

    agent: str
    grants: Grants
    reason: str = ""


class Revoke(Act, frozen=True):
    agent: str
    reason: str = ""


class Fund(Act, frozen=True):
    """Creates an account, or sets some limits of a budget (`account:NAME` or `task:ID`)."""

    budget: str
    limits: Amounts
    reason: str = ""


class Decide(Act, frozen=True):
    """`id` names the approval, or its effect."""

    id: str
    approve: bool
    reason: str = ""
    expect: int = 0
    """The version that the caller saw, or 0 to act on whatever is there. Likewise below."""


class Resolve(Act, frozen=True):
    """Says what became of an effect of unknown outcome, named by id, key, alias or obligation."""

    effect: str
    happened: bool
    reason: str
    result: Json = NULL
    expect: int = 0


class Repair(Act, frozen=True):
    """Acts on an obligation, or on an effect named by id, key or alias.

    `undo` orders the undo of a done effect, drops a waiting one, or carries out a held retraction.
    `retry` queues an escalated obligation again, or releases an overdue deferred effect.
    `waive` closes an obligation and lets things stand.
    """

    id: str
    act: RepairAct
    reason: str = ""
    expect: int = 0


class Forget(Act, frozen=True):
    key: str | None = None
    prefix: str | None = None
    reason: str = ""
    dry_run: bool = False
    expect: str = ""


class Erase(Act, frozen=True):
    """Names a subject, a key or a prefix. It is logged even if it finds nothing."""

    subject: str | None = None
    key: str | None = None
    prefix: str | None = None
    reason: str = ""
    dry_run: bool = False
    expect: str = ""


class Credential(Chore, frozen=True):
    """Makes the broker's credential match the agent's record: a new one if granted, none if revoked."""

    agent: str


class Issued(Shape, frozen=True, omit_defaults=False):
    url: str
    """Empty after a revocation, and on a broker that the server does not manage."""
    permissions: str
    """What to add to the configuration of such a broker."""


class Replay(Chore, frozen=True):
    """Starts or polls a replay of the whole log; `id` is the caller's name for this run.

    `rebuild` swaps the result in. `verify` compares it with the live projections and throws it away.
    """

    id: str
    purpose: Literal["rebuild", "verify"]


class Progress(Shape, frozen=True, omit_defaults=False):
    epoch: int
    total: int
    finished: bool = False
    seconds: float = 0.0
    position: Position | None = None
    differences: tuple[str, ...] = ()
    """How the projections that were live differed from the fresh replay."""
    problem: str = ""
    """Why it stopped short, such as a broken chain."""


class Compact(Chore, frozen=True):
    """Starts or polls a compaction; `id` is the caller's name for this run."""

    id: str


class Compaction(Shape, frozen=True, omit_defaults=False):
    finished: bool = False
    generation: int = 0
    """How many compactions the log has been through."""
    horizon: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    """The log's size, before compression."""
    seconds: float = 0.0


class Export(Chore, frozen=True):
    """The log's own messages past stream sequence `after`, as many as fit one answer."""

    after: int = 0
    generation: int = 0
    """Of the log that the caller began to read."""


class Exported(Shape, frozen=True):
    messages: list[bytes]
    end: Position
    """Where the log's last whole batch ends now."""
