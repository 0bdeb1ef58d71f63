"""Ending a turn without a commit: at its client's word, or when it has been open too long."""

from epochboard.schemas import commands
from epochboard.schemas.base import Done
from epochboard.schemas.events import Aborted
from epochboard.schemas.subjects import is_name
from epochboard.server.core.authority.ownership import own_turn
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.state import Turn
from epochboard.server.core.model.wakeups import SETTINGS, Wait
from epochboard.server.core.turns import intents


def abort(d: Decision, c: commands.Abort) -> Done:
    if turn := own_turn(d, c.turn):
        end(d, turn, "")
    if turn or is_name(c.turn):
        d.endings.note(d.caller.session, c.turn, d.caller.seq)
    return Done(d.state.epoch)


def end(d: Decision, turn: Turn, reason: str) -> None:
    claimed = turn.claim is not None
    d.emit(Aborted(turn.agent, turn.id, turn.session, reason, turn.task))
    if claimed:
        intents.advance(d)


def examine_ages(d: Decision, _: str) -> Wait:
    """Aborts the turns that a living client has left open for too long."""
    age = d.state.settings.max_turn_age
    while (oldest := next(iter(d.state.turns.values()), None)) and oldest.opened_at + age <= d.now:
        end(d, oldest, f"it was open for more than {age:g} s")
    return Wait([SETTINGS], (oldest.opened_at if oldest else d.now) + age)
