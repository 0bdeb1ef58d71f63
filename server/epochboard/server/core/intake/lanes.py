"""Which queue a call waits in, and what follows when one call overtakes another.

The read that opens a turn has a queue of its own, and a batch takes only some from it. Under a backlog a turn then
waits before its first read, which is harmless. Waiting after it would let what it read go stale.

A turn's end can overtake a call that would open it, whose caller has given up. That call is then taken as `known`, so
it is refused. Otherwise it would open the turn again, and nobody would end it.
"""

from collections.abc import Collection
from typing import Any, Literal

from msgspec.structs import replace

from epochboard.schemas.commands import Abort, Commit, Held, OpenTask, Read, TurnCommand
from epochboard.schemas.records import URGENCY, Priority
from epochboard.schemas.subjects import Sender
from epochboard.schemas.wire import Call
from epochboard.server.core.model.state import State

Lane = Literal["recovery", "new"] | Priority
"""`new` stands in for `normal`, for a turn that is not open yet."""

_ENDS = frozenset({Abort, Commit})


class Lanes:
    def __init__(self, state: State, kinds: Collection[type[Call]], recovery: Collection[type[Call]]) -> None:
        self._state, self._recovery = state, recovery
        self._openers = frozenset(kind for kind in kinds if issubclass(kind, TurnCommand)) - _ENDS
        self._queued: dict[tuple[Sender, str], int] = {}
        """By turn, how many queued calls would open it."""
        self._ended: set[tuple[Sender, str]] = set()
        """Those of them whose end has gone ahead."""

    def enter(self, sender: Sender, call: Any, priority: Priority) -> Lane:
        """The call must then be `taken`, or if it finds no room, `leave`."""
        kind, state = type(call), self._state
        lane: Lane = priority
        if kind in self._recovery:
            lane = "recovery"
        elif state.tasks:
            lane = self._in_task(call, priority)
        if kind not in self._openers or call.known:
            return lane
        turn = sender, call.turn
        self._queued[turn] = self._queued.get(turn, 0) + 1
        return "new" if kind is Read and lane == "normal" and call.turn not in state.turns else lane

    def taken(self, sender: Sender, call: Any) -> Any:
        """Returns the call as it is to be decided."""
        if type(call) not in _ENDS:
            return replace(call, known=True) if self.leave(sender, call) else call
        if self._queued and (sender, call.turn) in self._queued:
            self._ended.add((sender, call.turn))
        return call

    def leave(self, sender: Sender, call: Any) -> bool:
        """True if its turn's end has overtaken it."""
        if type(call) not in self._openers or call.known:
            return False
        turn = sender, call.turn
        if others := self._queued.pop(turn) - 1:
            self._queued[turn] = others
        if not (self._ended and turn in self._ended):
            return False
        if not others:
            self._ended.remove(turn)
        return True

    def _in_task(self, call: Call, priority: Priority) -> Priority:
        held = call.parent if type(call) is OpenTask else getattr(call, "task", None)
        if type(held) is Held and (task := self._state.tasks.get(held.id)):
            return max(priority, task.priority, key=URGENCY.__getitem__)
        return priority
