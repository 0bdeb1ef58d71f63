"""Which queue a call waits in.

The read that opens a turn has a queue of its own, and a batch takes only some from it. Under a backlog a turn then
waits before its first read, which is harmless. Waiting after it would let what it read go stale.
"""

from collections.abc import Collection
from typing import Any, Literal

from epochboard.schemas.commands import Held, OpenTask, Read, TurnCommand
from epochboard.schemas.records import URGENCY, Priority
from epochboard.schemas.wire import Call
from epochboard.server.core.model.state import State

Lane = Literal["recovery", "new"] | Priority
"""`new` stands in for `normal`, for a turn that is not open yet."""


class Lanes:
    def __init__(self, state: State, kinds: Collection[type[Call]], recovery: Collection[type[Call]]) -> None:
        self._state, self._recovery = state, recovery
        self._of_turns = frozenset(kind for kind in kinds if issubclass(kind, TurnCommand))
        self._unopened: dict[str, Lane] = {}
        """The turns whose first read is queued, and where."""

    def enter(self, call: Any, priority: Priority) -> Lane:
        """Once the call is out of its queue, or has found no room there, it must `leave`."""
        kind, state = type(call), self._state
        lane: Lane = priority
        if kind in self._recovery:
            lane = "recovery"
        elif state.tasks:
            lane = self._in_task(call, priority)
        if kind not in self._of_turns or call.turn in state.turns:
            return lane
        if kind is Read:
            return self._unopened.setdefault(call.turn, "new" if lane == "normal" else lane)
        # If a turn's end overtook its first read, that would open it again, and nobody would end it.
        return self._unopened.get(call.turn, lane)

    def leave(self, call: Call) -> None:
        if type(call) is Read:
            self._unopened.pop(call.turn, None)

    def _in_task(self, call: Call, priority: Priority) -> Priority:
        held = call.parent if type(call) is OpenTask else getattr(call, "task", None)
        if type(held) is Held and (task := self._state.tasks.get(held.id)):
            return max(priority, task.priority, key=URGENCY.__getitem__)
        return priority
