"""All that a turn knows, and the phases that it passes through. No I/O.

From the moment that its commit may have left until the answer comes, a turn is `committing`, and cannot be changed.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from epochboard.client import tracing
from epochboard.client.errors import Conflict, InvalidInput
from epochboard.client.staged import Staged
from epochboard.client.turns.footprint import Footprint
from epochboard.client.turns.habits import Habits
from epochboard.client.turns.positions import Positions
from epochboard.schemas.base import NULL, Json
from epochboard.schemas.commands import Commit, Held, MoveCursor, Outcome, Starting, Tools, TurnCommand
from epochboard.schemas.footprints import Cause, Tentative, Version, Write

Phase = Literal["open", "committing", "committed", "aborted"]
Event = Literal["send", "accept", "decline", "abort", "reopen", "take back"]

TRANSITIONS: Mapping[tuple[Phase, Event], Phase] = {
    ("open", "send"): "committing",
    ("open", "abort"): "aborted",
    ("committing", "accept"): "committed",
    # Refused, or queued for a key.
    ("committing", "decline"): "open",
    # Only once it is sure that the commit did not run.
    ("committing", "abort"): "aborted",
    # Its files could not be written. It is reopened for `run`, which ends its own attempts.
    ("committed", "reopen"): "open",
    ("committed", "take back"): "aborted",
}


class TurnState(msgspec.Struct, eq=False):
    id: str
    held: Held | None
    began: int
    """In nanoseconds since 1970, to compare with the times of files."""
    footprint: Footprint = msgspec.field(default_factory=Footprint)
    phase: Phase = "open"
    epoch: int | None = None
    taken_back: int = 0
    """The epoch of its commit, if that no longer stands."""
    known: bool | int = False
    """Whether the server has answered for this turn: if it has given any, the earliest epoch of the turn's events."""
    touched: bool = False
    """It may have heard of it."""
    awaited: bool = False
    """A caller is inside `commit`."""
    retried: bool = False
    """It is an attempt of `run`, which waits out `Overloaded` and ends it, so that the next can take its place."""
    deadline: float | None = None
    """Until when its commit waits for an effect in its way."""
    ended_by: Conflict | None = None
    unwritten: Exception | None = None
    """Why its files were not written, after its commit was accepted."""
    shown: tuple[int, dict[str, Version | None]] | None = None
    """The epoch of the latest conflict, and the keys as it showed them."""
    rebases: int = 0
    tools: Tools | None = None
    positions: Positions | None = None
    staged: tuple[Staged, ...] = ()
    planned: dict[str, str] = {}
    handed: tuple[str, ...] = ()
    """The effects whose results it was given."""
    habits: Habits | None = None
    """Those of its function, if it may reserve keys by them."""
    cause: Cause | None = None
    then: MoveCursor | None = None
    """Sent once it has committed."""
    max_loops: int = 8
    subject: str = ""
    step: str = ""
    """Its name in its task."""
    result: Json = NULL
    starts: tuple[Starting, ...] = ()
    handles: Held | None = None
    """The assignment whose change it handles."""
    tentative: Tentative | None = None
    """The device's turn that it submits."""
    is_call: bool = False
    """It is the turn that `task.call` makes."""

    def __repr__(self) -> str:
        return f"<TurnState {self.id} {self.phase}>"

    @property
    def ended(self) -> bool:
        return self.phase == "committed" or self.phase == "aborted"

    def move(self, event: Event) -> None:
        phase = TRANSITIONS.get((self.phase, event))
        if phase is None:
            self.require_open()
            raise InvalidInput("This turn's commit has not been sent.")
        self.phase = phase

    def require_open(self) -> None:
        if self.phase == "committing":
            raise InvalidInput("This turn's commit is under way. Await `commit()` to learn its outcome.")
        if self.phase != "open":
            raise InvalidInput(f"This turn has been {self.phase}. Start a new one.")

    def heard(self, epoch: int = 0) -> None:
        """The server has answered for this turn: with an `epoch`, that it logged something of the turn there."""
        if epoch and (self.known is True or not 0 < self.known < epoch):
            self.known = epoch
        elif not self.known:
            self.known = True

    def restated(self, call: TurnCommand) -> TurnCommand:
        """A call as it would be made now."""
        return msgspec.structs.replace(call, known=self.known)

    def hand(self, effect: str) -> None:
        if self.phase == "open" and effect not in self.handed:
            self.handed += (effect,)

    def tools_used(self) -> dict[str, str]:
        """The fingerprint of each tool that it plans or stages."""
        staged = {each.staging.tool: each.staging.fingerprint for each in self.staged}
        return staged | {tool: known or staged.get(tool, "") for tool, known in self.planned.items()}

    def commit(self) -> Commit:
        """The command that would commit it now."""
        if self.phase != "open":
            self.require_open()
        writes: list[Write] = []
        for of_key in self.footprint.writes.values():
            writes += of_key
        return Commit(
            tuple(writes),
            tuple([each.staging for each in self.staged]) if self.staged else (),
            self.planned,
            self.cause,
            self.max_loops,
            self.step,
            self.result,
            self.is_call,
            self.handed,
            self.subject,
            starts=self.starts,
            handles=self.handles,
            trace=tracing.traceparent(),
            tentative=self.tentative,
            turn=self.id,
            known=self.known,
            task=self.held,
        )

    def sent(self) -> None:
        self.move("send")
        self.touched = True

    def answered(self, outcome: Outcome | None) -> None:
        """Takes the answer to its commit, or None for a refusal."""
        self.move("accept" if outcome is not None and outcome.epoch else "decline")
        if outcome is None:
            return
        self.known = self.known or True
        if outcome.epoch:
            self.epoch = outcome.epoch
            if self.staged:
                for each, effect in zip(self.staged, outcome.effects, strict=True):
                    each.id = effect

    def abort(self) -> None:
        self.move("abort")
        self._unstage()

    def rebase(self, shown: Mapping[str, Version | None]) -> None:
        """Moves what it read to these versions. Keeps its writes, and drops its effects."""
        footprint = self.footprint
        for key, version in shown.items():
            if footprint.growth(key) is None:
                continue
            if version is None:
                footprint.versions.pop(key, None)
            else:
                footprint.versions[key] = version
        self.shown = None
        self.rebases += 1
        self._unstage()

    def stage_first(self, effects: Sequence[Staged], instead_of: Sequence[Staged]) -> None:
        self.staged = (*effects, *(each for each in self.staged if each not in instead_of))

    def draft(self) -> dict[str, object]:
        return self.footprint.draft()

    def commits_more_than_one_effect(self) -> bool:
        return bool(self.footprint.writes or self.step or self.starts or len(self.staged) > 1)

    def take_back(self) -> None:
        """Its commit was accepted, and no longer stands."""
        self.move("reopen" if self.retried else "take back")
        self.taken_back, self.epoch = self.epoch or 0, None

    def _unstage(self) -> None:
        staged, self.staged, self.starts = self.staged, (), ()
        for each in staged:
            each.dropped = True
            each.free_position()
