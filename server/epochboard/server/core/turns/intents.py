"""Intents: first come first served, all resources or none.

A turn gives up its intents before it waits, so no two turns can wait for each other. It never waits
for a turn of one of its task's ancestors, which may well be waiting for it.
"""

from collections.abc import Iterable

from epochboard.schemas import commands, queries
from epochboard.schemas.base import Ready
from epochboard.schemas.events import Aborted, Committed, Queued, Released, Reserved
from epochboard.schemas.footprints import Claim
from epochboard.schemas.records import Task
from epochboard.schemas.refusals import invalid
from epochboard.server.core.authority import grants
from epochboard.server.core.authority.ownership import enter, expired, forgotten, own_turn, was_aborted
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.indexes import Claims
from epochboard.server.core.model.state import State, Turn
from epochboard.server.core.model.wakeups import SETTINGS, NotYet, Wait


def intend(d: Decision, c: commands.Intend) -> commands.Granted:
    turn, task = enter(d, c)
    earlier = own_turn(d, c.replaces) if c.replaces != c.turn else None
    taint = earlier.taint if earlier else _taint_of_ended(d, c) if c.replaces and turn is None else ""
    asked = _permitted(d, c, task)
    task_id = task.id if task else ""
    if earlier is not None:
        _check_succession(d, earlier, task_id, c.claim)
        d.emit(Aborted(earlier.agent, earlier.id, d.caller.session, "a new attempt replaces it", task_id, c.turn))
        d.endings.note(d.caller.session, earlier.id, d.caller.seq)
        advance(d)
    if asked == Claim() and not c.replaces:
        if turn is not None and turn.claim is not None:
            _release(d, turn, "")
        return commands.Granted(True, turn.opened if turn else 0)

    claim = _joined(asked, turn.claim if turn and turn.claim else Claim())
    if turn is not None and turn.claim == claim:
        return commands.Granted(not turn.queued_at, turn.opened)
    queue = Claims()
    for id in d.state.index.queue:
        queue.add(id, d.state.turns[id].claim or Claim())
    # What it has already, those in the queue are waiting for: only what it adds can jump them.
    granted = turn.claim if turn and turn.claim and not turn.queued_at else Claim()
    added = Claim(
        tuple(sorted({*claim.exclusive} - {*granted.exclusive})),
        tuple(sorted({*claim.shared} - {*granted.shared})),
        tuple(sorted({*claim.prefixes} - {*granted.prefixes})),
    )
    if _must_wait(d.state, c.turn, task_id, added, queue):
        enqueue(d, c.turn, task_id, claim, taint)
    else:
        d.emit(Reserved(d.caller.agent, c.turn, d.caller.session, claim, task_id, taint))
        d.agenda.wake(("intent", c.turn))
        d.heat.granted_at_once(added.exclusive)
    turn = d.state.turns[c.turn]
    return commands.Granted(not turn.queued_at, turn.opened)


def _taint_of_ended(d: Decision, c: commands.Intend) -> str:
    """Of an earlier attempt that is not open. If the log does not have it, that attempt's draft must not be used."""
    if c.taken_back:
        event = d.history.kept(c.taken_back) if 0 < c.taken_back <= d.state.epoch else None
        if type(event) is Committed and (event.agent, event.turn) == (d.caller.agent, c.replaces):
            return event.taint
    if c.taken_back or was_aborted(d, c.replaces):
        raise expired()
    return ""


def learned(d: Decision, c: commands.Read, task: Task | None) -> commands.Granted | None:
    """Takes an intent for a read, if it reads a hot key that it is expected to write."""
    hot = tuple(key for key in c.expected if d.heat.is_hot(key, d.now) and grants.may_write(d, task, key))
    if set(hot).isdisjoint(c.keys):
        return None
    return intend(d, commands.Intend(Claim(hot), turn=c.turn, known=c.known, task=c.task))


def _check_succession(d: Decision, earlier: Turn, task_id: str, claim: Claim) -> None:
    """A new attempt is handed the earlier one's draft, so it must not escape what bound that one."""
    if earlier.task != task_id:
        raise invalid("A turn's attempts stay in the task that the first began in.")
    if earlier.forgot:
        raise forgotten("This turn read")
    for barrier in d.state.barriers:
        if 0 < earlier.start < barrier.epoch and (key := next(filter(barrier.covers, claim.exclusive), None)):
            raise forgotten(f"This turn started earlier, and would write {key!r}:")


def _permitted(d: Decision, c: commands.Intend, task: Task | None) -> Claim:
    likely = tuple(key for key in c.likely if grants.may_write(d, task, key))
    exclusive = c.claim.exclusive + likely
    shared = c.claim.shared + tuple(key for key in c.likely if not grants.may_write(d, task, key))
    for key in exclusive:
        grants.need_write(d, task, key)
    for key in shared:
        grants.need_read(d, task, key)
    return Claim(exclusive, shared, tuple(p for each in c.claim.prefixes for p in grants.readable(d, task, each)))


def _joined(a: Claim, b: Claim) -> Claim:
    exclusive = {*a.exclusive, *b.exclusive}
    shared = {*a.shared, *b.shared} - exclusive
    return Claim(tuple(sorted(exclusive)), tuple(sorted(shared)), tuple(sorted({*a.prefixes, *b.prefixes})))


def _must_wait(state: State, id: str, task_id: str, claim: Claim, ahead: Claims | None) -> bool:
    task = state.tasks.get(task_id)
    ancestors = task.ancestors if task else ()
    borrows = False
    for holder in state.index.reserved.against(claim):
        if state.turns[holder].task in ancestors:
            borrows = True
        elif holder != id:
            return True
    # Those ahead are waiting for the ancestor that it borrows from, so it cannot wait for them either.
    return not borrows and ahead is not None and any(other != id for other in ahead.against(claim))


def blocks(state: State, id: str, task_id: str, keys: Iterable[str]) -> bool:
    """Whether a commit of these keys must queue, as another turn has reserved one of them."""
    return _must_wait(state, id, task_id, Claim(tuple(keys)), None)


def enqueue(d: Decision, id: str, task_id: str, claim: Claim, taint: str = "") -> None:
    turn = d.state.turns.get(id)
    if turn is not None and turn.queued_at and turn.claim == claim:
        return
    gives_up = turn is not None and turn.claim is not None
    d.emit(Queued(d.caller.agent, id, d.caller.session, claim, task_id, taint))
    d.agenda.wake(("intent", id))
    d.heat.queued(claim.exclusive, d.now)
    if gives_up:
        advance(d)


def advance(d: Decision, _: str = "") -> None:
    """Grants whatever the queue now allows."""
    ahead = Claims()
    for id in list(d.state.index.queue):
        turn = d.state.turns[id]
        claim = turn.claim or Claim()
        if _must_wait(d.state, id, turn.task, claim, ahead):
            ahead.add(id, claim)
        else:
            d.emit(Reserved(turn.agent, id, turn.session, claim, turn.task))
            d.agenda.wake(("intent", id))


def await_grant(d: Decision, q: queries.AwaitGrant) -> Ready | NotYet:
    turn = own_turn(d, q.turn)
    if turn is not None and turn.queued_at:
        return NotYet(Ready(False), [("turn", q.turn)])
    return Ready(True)


def examine(d: Decision, id: str) -> Wait | None:
    """A lapsed intent leaves its turn open: the commit is still checked, so only its place is lost."""
    turn, settings = d.state.turns.get(id), d.state.settings
    if turn is None or turn.claim is None:
        return None
    wait = d.lease(turn.session, settings.lease)
    task = d.state.tasks.get(turn.task)
    limit = max(turn.reserved_at, d.presence.excused) + settings.max_hold
    if wait is None or wait.at is None:
        _release(d, turn, "its client fell silent")
    elif turn.task and (task is None or task.state != "running"):
        _release(d, turn, "its task is no longer running")
    elif not turn.queued_at and d.presence.passed(limit):
        _release(d, turn, f"it held its intent for the maximum of {settings.max_hold:g} s")
    else:
        return Wait([SETTINGS, ("Task", turn.task)], wait.at if turn.queued_at else min(wait.at, limit))
    return None


def _release(d: Decision, turn: Turn, reason: str) -> None:
    d.emit(Released(turn.agent, turn.id, turn.session, reason))
    advance(d)
