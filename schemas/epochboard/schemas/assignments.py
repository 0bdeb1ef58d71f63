"""The calls of triggers and started tasks, and their replies. `Serve` and `AwaitJobs` hand out their work."""

from typing import Literal

from epochboard.schemas.base import NULL, Json, Shape
from epochboard.schemas.commands import TurnCommand
from epochboard.schemas.footprints import Change
from epochboard.schemas.records import Priority
from epochboard.schemas.refusals import Refusal
from epochboard.schemas.wire import Command, Query

Final = Literal["done", "dropped"]


def of_task(task: str) -> str:
    """The id of a started task's assignment."""
    return f"task:{task}"


class AddTrigger(Command, frozen=True):
    """Changes nothing if the trigger is there already. `beginning` counts only when it is new."""

    name: str
    prefix: str
    beginning: bool = False
    priority: Priority = "normal"


class RemoveTrigger(Command, frozen=True):
    """Its changes that are not handled yet are dropped."""

    name: str
    reason: str = ""


class Receive(TurnCommand, frozen=True):
    """Records that the turn is shown an assignment's change, or the result of its task."""

    assignment: str
    fence: int = 0
    """For a change: as it was assigned."""


class Received(Shape, frozen=True):
    change: Change | None = None
    """None for a result, and for a change that has since been retracted or forgotten."""
    at: int = 0
    """The epoch of the read, or 0 if none was recorded."""


class GiveBack(Command, frozen=True):
    """Ends a worker's go at an assignment that no commit and no `CloseTask` has finished.

    `waits`: until the time `until`, or until `key` has a value or `effect` or the started `task` an outcome.
    `raised`: it counts as an attempt. `hopeless`: it would only fail again, so a person is asked.
    `skipped`: there was nothing to commit. `cut_off`: through no fault of its own, so it does not count.
    `unwritten`: a commit did finish it, and then its files could not be written, so a person is told.
    """

    assignment: str
    fence: int
    outcome: Literal["waits", "raised", "hopeless", "skipped", "cut_off", "unwritten"]
    error: str = ""
    """It is logged, so it holds no values."""
    until: float = 0.0
    key: str = ""
    effect: str = ""
    task: str = ""


class AwaitStarted(Query, frozen=True):
    task: str
    wait: float


class Ended(Shape, frozen=True):
    ready: bool
    result: Json = NULL
    refusal: Refusal | None = None
    """Why there is no result."""
    doing: str = ""
    """If it is not ready: what it is doing, in words."""
