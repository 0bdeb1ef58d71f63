"""Which queue a call waits in.

The read that opens a turn has a queue of its own, and a batch takes only some from it. Under a backlog a turn then
waits before its first read, which is harmless. Waiting after it would let what it read go stale.
"""

from typing import Literal

from epochboard.schemas.commands import Held, OpenTask, Read
from epochboard.schemas.records import URGENCY, Priority
from epochboard.schemas.wire import Call
from epochboard.server.core.model.state import State

Lane = Literal["recovery", "new"] | Priority
"""`new` stands in for `normal`, for a turn that is not open yet."""


def lane_of(state: State, call: Call, priority: Priority) -> Lane:
    """Of a call that is no recovery work. Inside a task, it cannot claim more than the task's priority."""
    if state.tasks:
        held = call.parent if type(call) is OpenTask else getattr(call, "task", None)
        if type(held) is Held and (task := state.tasks.get(held.id)):
            priority = max(priority, task.priority, key=URGENCY.__getitem__)
    return "new" if type(call) is Read and priority == "normal" and call.turn not in state.turns else priority
